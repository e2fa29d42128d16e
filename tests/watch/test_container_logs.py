"""The docker and cri interpreters join the fragments of a line, per stream."""

import json
import random

import pytest

from support.bc_watch import dump_collection, import_in_chunks, import_once
from support.files import append_to_file, write_file

TIME = "2027-01-05T10:00:00.000000001Z"

pytestmark = pytest.mark.parametrize("interpreter", ["docker", "cri"])


def format_fragment(interpreter, stream, message, is_last=True):
    if interpreter == "cri":
        return f"{TIME} {stream} {'F' if is_last else 'P'} {message}\n"
    entry = {"log": message + "\n" * is_last, "stream": stream, "time": TIME}
    return json.dumps(entry, separators=(",", ":")) + "\n"


def get_messages(records):
    return [(record["stream"], record["message"]) for record in records]


def test_interleaved_fragments_are_joined_per_stream(interpreter):
    lines = [
        format_fragment(interpreter, "stdout", "a ", is_last=False),
        format_fragment(interpreter, "stderr", "x"),
        format_fragment(interpreter, "stderr", "y", is_last=False),
        format_fragment(interpreter, "stdout", "b\\n", is_last=False),
        format_fragment(interpreter, "stdout", "c"),
        format_fragment(interpreter, "stderr", "z"),
    ]
    write_file("log", "".join(lines))
    records = import_once("log", "line", interpreter)
    assert get_messages(records) == [("stdout", "a b\\nc"), ("stderr", "x"), ("stderr", "yz")]
    assert records[2]["_txt"] == (lines[2] + lines[5]).removesuffix("\n")


def test_unfinished_line_does_not_hide_other_stream_and_is_completed(interpreter, into_options):
    write_file("log", format_fragment(interpreter, "stdout", "a", is_last=False))
    append_to_file("log", format_fragment(interpreter, "stderr", "x"))
    import_once("log", "line", interpreter, *into_options)
    assert get_messages(dump_collection(*into_options)) == [("stdout", "a"), ("stderr", "x")]
    append_to_file("log", format_fragment(interpreter, "stderr", "y"))
    append_to_file("log", format_fragment(interpreter, "stdout", "b"))
    import_once("log", "line", interpreter, *into_options)
    expected = [("stdout", "ab"), ("stderr", "x"), ("stderr", "y")]
    assert get_messages(dump_collection(*into_options)) == expected


def test_line_that_is_never_finished_does_not_hold_later_lines(interpreter):
    write_file("log", format_fragment(interpreter, "stdout", "a", is_last=False))
    append_to_file("log", format_fragment(interpreter, "stderr", "x") * 150)
    assert len(import_once("log", "line", interpreter)) == 151
    append_to_file("log", format_fragment(interpreter, "stderr", "y"))
    assert get_messages(import_once("log", "line", interpreter)) == [("stderr", "y")]


def test_invalid_line_between_fragments_is_its_own_record(interpreter):
    write_file("log", format_fragment(interpreter, "stdout", "a", is_last=False) + "invalid\n")
    append_to_file("log", format_fragment(interpreter, "stdout", "b"))
    joined_record, invalid_record = import_once("log", "line", interpreter, expect_stderr=True)
    assert joined_record["message"] == "ab"
    assert invalid_record["_txt"] == "invalid"


def test_invalid_bytes_in_fragments_keep_message(interpreter):
    """containerd splits at a byte count. Docker replaces such bytes, so they mean corruption."""
    text = (
        format_fragment(interpreter, "stdout", "a@", is_last=False)
        + format_fragment(interpreter, "stderr", "x")
        + format_fragment(interpreter, "stdout", "#b")
    )
    write_file("log", text.encode().replace(b"@", b"\xc3").replace(b"#", b"\xa9"))
    joined_record, other_record = import_once("log", "line", interpreter)
    assert joined_record["message"] == {"cri": "aéb", "docker": "a\ufffd\ufffdb"}[interpreter]
    assert "_raw" in joined_record
    assert "_raw" not in other_record


@pytest.mark.parametrize("seed", range(2))
def test_records_are_independent_of_write_boundaries(interpreter, seed):
    rng = random.Random(seed)
    lines, expected, unfinished_by_stream = [], [], {}
    for number in range(100):
        stream, is_last = rng.choice(["stdout", "stderr"]), rng.random() < 0.5
        lines.append(format_fragment(interpreter, stream, f"{number} ", is_last))
        if not (record := unfinished_by_stream.pop(stream, None)):
            expected.append(record := [stream, ""])
        record[1] += f"{number} "
        if not is_last:
            unfinished_by_stream[stream] = record
    data = "".join(lines).encode()
    import_in_chunks(data, rng.sample(range(1, len(data)), 8), "-q", "line", interpreter)
    assert get_messages(dump_collection()) == list(map(tuple, expected))
