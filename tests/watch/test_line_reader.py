"""Line mode: line boundaries, decoding, partial lines, multi-line records and standard input."""

import base64
import gzip
import os
import random
import subprocess

import pytest

from support.bc_watch import (
    WatchProcess,
    dump_collection,
    get_fields,
    get_stored_texts,
    get_texts,
    import_in_chunks,
    import_once,
    join_lines,
    make_numbered_lines,
    query_datastore,
    run_bc_watch,
)
from support.files import SPECIAL_FILE_NAMES, append_to_file, write_file
from support.process import parse_json_lines, wait_until

# In UTF-16, the last text contains the bytes of a newline across a character boundary.
TEXTS = ["plain", " spaces\t", "blåbær 日本語 😀", "a\rb\0c\x0b\x85\u2028d", "\u0a05\u0100\u0a05"]
STACK_TRACES = ["E first\n  at a\n\n  at b", "E second", "E third\n  at c"]


def test_record_has_system_columns():
    write_file("log", "same\n\nsame\n")
    first_record, second_record = import_once("log", "--host=here")
    assert first_record | {"_time": ""} == {
        "_id": 1, "_file": os.path.abspath("log"), "_txt": "same", "_host": "here", "_time": "",
    }  # fmt: skip
    assert second_record == first_record | {"_id": 2}
    recent_rows = query_datastore(
        "SELECT _id FROM c WHERE unixepoch() - unixepoch(_time) BETWEEN 0 AND 600"
    )
    assert len(recent_rows) == 2
    assert dump_collection() == [first_record, second_record]


@pytest.mark.parametrize(
    ("file_encoding", "byte_order_mark", "encoding_option"),
    [
        ("utf-8", "", "utf-8"),
        ("utf-8", "\ufeff", "latin-1"),
        ("utf-16-le", "\ufeff", "utf-8"),
        ("utf-16-le", "", "UTF-16"),
        ("utf-16-be", "\ufeff", "utf-16"),
        ("utf-16-be", "", "utf-16be"),
        ("utf-32-be", "\ufeff", "utf-32"),
        ("gb18030", "", "gb18030"),
    ],
)
def test_decoding_is_independent_of_write_boundaries(
    file_encoding, byte_order_mark, encoding_option
):
    rng = random.Random(file_encoding + encoding_option)
    content = byte_order_mark + "".join(text + rng.choice(["\n", "\r\n"]) for text in TEXTS)
    data = content.encode(file_encoding)
    import_in_chunks(data, [1, *rng.sample(range(len(data)), 3)], "--encoding", encoding_option)
    records = dump_collection()
    assert get_texts(records) == TEXTS
    assert list(map(get_fields, records)) == [{}] * len(TEXTS)


def test_undecodable_line_keeps_its_bytes_in_raw():
    """The last line is a valid U+FFFD, which must not be mistaken for a decoding error."""
    write_file("log", b"before\ncaf\xe9\r\n\xef\xbf\xbd\n")
    previous_record, invalid_record, next_record = import_once("log")
    assert invalid_record["_txt"] == "caf\ufffd"
    assert base64.b64decode(invalid_record["_raw"]) == b"caf\xe9"
    assert get_fields(previous_record) == {}
    assert get_fields(next_record) == {}
    assert query_datastore("SELECT _raw FROM c WHERE _raw IS NOT NULL") == [(b"caf\xe9",)]


def test_special_file_names_are_preserved_in_c_locale():
    for name in *SPECIAL_FILE_NAMES, "caf\udce9":
        write_file(f"logs/{name}", "é\n")
    records = import_once("logs", env={"PATH": os.environ["PATH"], "LC_ALL": "C"})
    actual_names = {record["_file"].partition("/logs/")[2] for record in records}
    assert actual_names == {*SPECIAL_FILE_NAMES, "caf\\xe9"}
    assert set(get_texts(records)) == {"é"}


def test_partial_line_is_replaced_when_completed():
    write_file("log", "one\ntw")
    assert list(map(get_fields, import_once("log"))) == [{}, {"_partial": True}]
    assert import_once("log") == []
    append_to_file("log", "o\nthree\n")
    records = import_once("log")
    assert get_texts(records) == ["two", "three"]
    assert [record["_id"] for record in records] == [2, 3]
    assert get_stored_texts() == ["one", "two", "three"]
    assert query_datastore("SELECT _id FROM c WHERE _partial IS NOT NULL") == []


def test_partial_line_is_stored_after_idle_timeout():
    write_file("log", "hal")
    with WatchProcess("log") as watch:
        assert get_fields(watch.read_json_lines(1)[0]) == {"_partial": True}
        append_to_file("log", "f\n")
        assert watch.read_texts(2) == ["hal", "half"]
    assert get_stored_texts() == ["half"]


def test_partial_line_is_completed_from_rotated_file():
    write_file("log", "one\ntw")
    import_once("log")
    append_to_file("log", "o\n")
    os.rename("log", "log.1")
    write_file("log", "three\n")
    import_once("log")
    assert get_stored_texts() == ["one", "two", "three"]


def test_from_end_skips_only_complete_lines_of_first_start():
    write_file("logs/a", "old\nhal")
    write_file("logs/b.gz", gzip.compress(b"old\n"))
    assert import_once("logs", "--from-end") == []
    append_to_file("logs/a", "f\n")
    write_file("logs/c", "new\n")
    assert sorted(get_texts(import_once("logs", "--from-end"))) == ["half", "new"]


@pytest.mark.parametrize("seed", range(3))
def test_multiline_records_are_independent_of_write_boundaries(seed):
    data = join_lines(STACK_TRACES).encode()
    import_in_chunks(data, random.Random(seed).sample(range(len(data)), 4), "--multiline=^E")
    assert get_stored_texts() == STACK_TRACES


def test_multiline_records_span_batches():
    expected = [f"E {number}" + "\n  at frame" * (number % 40) for number in range(20_000)]
    write_file("log", join_lines(expected))
    assert get_texts(import_once("log", "--multiline=^E")) == expected


def test_multiline_record_over_max_line_is_split():
    content = join_lines(["E first"], make_numbered_lines("  at", 1000), ["E second"])
    write_file("log", content)
    texts = get_texts(import_once("log", "--multiline=^E", "--max-line=1K"))
    assert join_lines(texts) == content
    assert texts[-1] == "E second"


@pytest.mark.parametrize("max_line_bytes", [100, 3 << 20])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_line_over_max_line_is_reported_and_skipped(max_line_bytes, encoding):
    longest_line = "x" * (max_line_bytes // len("x".encode(encoding)))
    lines = ["a", longest_line, longest_line + "x", "b", longest_line * 3, "c"]
    write_file("log", join_lines(lines).encode(encoding))
    options = "--max-line", max_line_bytes, "--encoding", encoding
    result = run_bc_watch("--once", "log", "ds.c", *options, expected_status=1)
    assert get_texts(parse_json_lines(result.stdout)) == ["a", longest_line, "b", "c"]
    assert result.stderr.count(f"log: skipped a line longer than {max_line_bytes:,} bytes") == 2
    assert import_once("log", *options) == []


def test_restart_inside_oversized_line_skips_its_remainder():
    write_file("log", "x" * 500)
    run_bc_watch("--once", "log", "ds.c", "--max-line=100", expected_status=1)
    append_to_file("log", "still the same line\nnext\n")
    assert get_texts(import_once("log", "--max-line=100")) == ["next"]


def test_stdin_is_imported_in_full_by_every_run():
    lines = make_numbered_lines("line", 200_000)
    records = import_once("-", stdin=join_lines(lines).encode() + b"last")
    assert get_texts(records) == [*lines, "last"]
    assert records[-1]["_file"] == "-"
    assert get_texts(import_once("-", stdin=b"last\n")) == ["last"]


def test_partial_line_from_open_pipe_is_stored_when_idle_and_on_stop():
    with WatchProcess("-", stdin=subprocess.PIPE, bufsize=0) as watch:
        watch.stdin.write(b"one\ntw")
        assert watch.read_texts(2) == ["one", "tw"]
        watch.stdin.write(b"o\nthr")
        wait_until(lambda: "two" in get_stored_texts())
        watch.stop_gracefully()
    assert get_stored_texts() == ["one", "two", "thr"]
