"""Seeded fuzz tests of the index stream parser."""

import json
import os
import random
import re
import sqlite3
from contextlib import closing

import pytest

from filefeed.core.errors import FatalError
from filefeed.core.reporter import Reporter
from filefeed.index.format.reader import Block, extract_fields
from filefeed.index.split.writer import write_dataset
from filefeed.index.sql.writer import write_sql_script
from support.files import SPECIAL_FILE_NAMES
from support.index_stream import build_record, parse_index
from support.process import run_command

FUZZ_TOKENS = [
    b'"', b'","', b"\\", b"\n", b"\r", b"\0", b"%", b"%b", b"-", b"/", b"9" * 25, b"\xff", b"UID",
    b"file:", b"meta:", b"'", b"\xef\xbb\xbf", b"0", b"7", b"\x1f", b"@", b":", b"[", b"?", b"(",
]  # fmt: skip
# Matches both lines of a record whose fifth field, `missing`, is 0.
PRESENT_RECORD_PATTERN = re.compile(rb'^file:(?:"-?\w+",){4}"0".*\n.*\n', re.MULTILINE)


def mutate_bytes(rng, data):
    """Return `data` with up to five random insertions, deletions or replacements."""
    for _ in range(rng.choice([1, 1, 2, 5])):
        offset = rng.randrange(len(data) + 1)
        token = rng.choice([*FUZZ_TOKENS, b""])
        deleted_length = rng.choice([0, 0, 1, 3, 45])
        data = data[:offset] + token + data[offset + deleted_length :]
    return data


def iter_mutated_streams(seed):
    """Yield 150 mutated streams, each of one native record and one record of the Go indexer."""
    rng = random.Random(seed)
    for uid in range(1, 151):
        name, go_name = rng.sample([*SPECIAL_FILE_NAMES, *"abcdefghijklmnop"], 2)
        fields = rng.choice([{}, {}, {"uid": uid, "meta_uid": uid}, {"missing": 1}])
        yield mutate_bytes(rng, build_record(f"/{name}", **fields) + build_record(f"d/{go_name}"))


def is_accepted(write_function, *arguments, **options):
    """Return whether a call of `write_function` completes without a fatal error."""
    try:
        write_function(*arguments, **options)
    except FatalError:
        return False
    return True


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.filterwarnings("ignore:.*multi-threaded")  # pytest's faulthandler runs a thread
def test_mutated_index_is_rejected_or_gives_valid_output(seed, capfdbinary):
    outcomes = set()
    for data in iter_mutated_streams(seed):
        blocks, reporter = [Block("index", 1, data)], Reporter("test")
        is_valid = is_accepted(write_sql_script, blocks, reporter, "sqlite", create_tables=True)
        script = capfdbinary.readouterr().out.decode("ascii")
        assert is_accepted(write_dataset, "json", blocks, reporter) == is_valid
        records = [json.loads(line) for line in capfdbinary.readouterr().out.splitlines()]
        outcomes.add(is_valid)
        if is_valid and not reporter.has_errors:
            with closing(sqlite3.connect(":memory:")) as database:
                database.executescript(script)
                names = [name for (name,) in database.execute("SELECT name FROM sys_file")]
            assert names == [record["name"] for record in records if not record["missing"]]
    assert outcomes == {True, False}


@pytest.mark.parametrize("seed", range(3))
def test_mutated_delta_gives_valid_index(seed, tree, tmp_path):
    record_with_nul = build_record("/Case", extension="\0", tstamp=1800000000)
    (tmp_path / "delta").write_bytes(b"\n".join([*iter_mutated_streams(seed), record_with_nul]))
    for name in SPECIAL_FILE_NAMES:
        (tree / name).touch()
        os.utime(tree / name, (0, 1600000000))
    options = "-delta", "delta", "--trust-mtime", "--keep-missing", "--force"
    output = run_command("sys-file-indexer", *options, tree, expected_status=1).stdout
    valid_records = extract_fields(Block("index", 1, output), ("uid", "pid"))
    assert len(valid_records) == output.count(b"\n") / 2
    present_records = b"".join(PRESENT_RECORD_PATTERN.findall(output))
    assert sorted(parse_index(present_records)) == sorted(f"/{name}" for name in SPECIAL_FILE_NAMES)


@pytest.mark.parametrize("repeated_text", [b'","' + b"a" * 40, b'","a'])
def test_long_line_of_partial_matches_is_rejected(repeated_text):
    """A regex that backtracks on this line would exceed the command timeout."""
    line_prefix = build_record("/\\").partition(b'","","text')[0]
    line = line_prefix + repeated_text * (900_000 // len(repeated_text))
    assert (
        ":1: "
        in run_command("idx-split", "file", stdin=line + b"\nmeta:\n", expected_status=2).stderr
    )
