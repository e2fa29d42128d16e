"""Parsing of the index stream by idx-split and idx-sql."""

import gzip
import hashlib
import json
import random

import pytest

from support.files import create_files
from support.index_stream import build_record, parse_csv_rows
from support.process import run_command

FIRST_RECORD = build_record("/a.txt", "a")
ESCAPED_RECORD = build_record('/d/"b"\\.txt', "b", width=3, height=4)
PLAIN_RECORD = build_record("/c", "c")
ESCAPED_FILE_LINE = ESCAPED_RECORD[: ESCAPED_RECORD.index(b"meta:")]
UTF8_BOM = b"\xef\xbb\xbf"

parametrize_readers = pytest.mark.parametrize(
    "command", [["idx-split", "meta"], ["idx-split", "file"], ["idx-sql"]], ids=" ".join
)


def split_to_json(stream):
    """Return the objects that `idx-split json` writes for `stream`."""
    output = run_command("idx-split", "json", stdin=stream).stdout
    return [json.loads(line) for line in output.splitlines()]


@parametrize_readers
@pytest.mark.parametrize("second_record", [ESCAPED_RECORD, PLAIN_RECORD], ids=["escaped", "plain"])
def test_crlf_bom_and_blank_lines_do_not_change_output(command, second_record, sqlite):
    def convert_stream(stream):
        """Return the output, or for SQL its effect, since the text depends on block boundaries."""
        if command != ["idx-sql"]:
            return run_command(*command, stdin=stream).stdout
        sqlite.path.unlink(missing_ok=True)
        sqlite.load_index(stream, "--create")
        return sqlite.dump_tables()

    clean_stream = FIRST_RECORD + second_record
    expected = convert_stream(clean_stream)
    assert convert_stream(clean_stream.replace(b"\n", b"\r\n")) == expected
    assert convert_stream(UTF8_BOM + FIRST_RECORD + UTF8_BOM + second_record) == expected
    assert convert_stream(b"\n" + clean_stream.replace(b"\n", b" \n\t\n")) == expected
    assert convert_stream(clean_stream.removesuffix(b"\n")) == expected


@parametrize_readers
@pytest.mark.parametrize(
    ("invalid_input", "message"),
    [
        (ESCAPED_RECORD[:90], "3: the input ends inside a record"),
        (ESCAPED_RECORD[:-4], "4: the input ends inside a record"),
        (ESCAPED_FILE_LINE, "3: the input ends inside a record"),
        (ESCAPED_RECORD[:90] + PLAIN_RECORD, "3: field 10 (identifier_hash): expected 40 hex"),
        (PLAIN_RECORD.replace(b'","', b'";"'), "3: expected a comma after field 1"),
        (ESCAPED_FILE_LINE + PLAIN_RECORD, '4: expected a line that starts with "meta:"'),
        (b"\n\nhello\n" + PLAIN_RECORD, '5: expected a line that starts with "file:", found hello'),
        (build_record("/c", size="1); DROP TABLE x; --"), "3: field 16 (size): expected a number"),
        (build_record("/c", sha1="'" * 40), "3: field 15 (sha1): expected 40 hex digits"),
        (build_record("/c", width="x"), "4: field 21 (width): expected a number"),
        (build_record(""), "3: field 9 (identifier): expected a path"),
        (PLAIN_RECORD.replace(b',"1600000000"', b""), "3: expected 18 fields in the file: line"),
        (PLAIN_RECORD.replace(b"/c", b"/c\nd"), "3: field 9"),
        (build_record("/c", sha1="\0" * 40), "3: expected plain text, found a NUL byte"),
        (build_record("/c\0"), "3: expected plain text, found a NUL byte"),
        (PLAIN_RECORD.replace(b"\n", b"\r"), "3: expected LF or CRLF line endings"),
        (PLAIN_RECORD.replace(b"file:", b"file2:"), "3: this index has a newer format"),
        (build_record("/" + "x" * 2**20), "3: expected a record of at most 1 MiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_syntax_error_reports_file_and_line(tmp_path, command, invalid_input, message):
    create_files(tmp_path, {"valid": PLAIN_RECORD, "invalid": FIRST_RECORD + invalid_input})
    result = run_command(*command, "valid", "invalid", expected_status=2)
    assert f": invalid:{message}" in result.stderr
    if command == ["idx-sql"]:
        assert b"COMMIT;" not in result.stdout
    else:
        assert result.stdout == b""


@parametrize_readers
def test_line_number_is_counted_across_pipe_reads(command):
    stream = PLAIN_RECORD * 3000 + b"junk\n" + PLAIN_RECORD * 3000
    assert "standard input:6001: " in run_command(*command, stdin=stream, expected_status=2).stderr


@parametrize_readers
def test_split_csv_is_identified_in_error(command):
    large_stream = b"".join(build_record(f"/{number}") for number in range(8000))
    for dataset, stream in ("file", large_stream), ("meta", FIRST_RECORD), ("single", FIRST_RECORD):
        split_csv = run_command("idx-split", dataset, stdin=stream).stdout
        result = run_command(*command, stdin=split_csv, expected_status=2)
        assert ":1: expected an index written by sys-file-indexer, found CSV" in result.stderr


@parametrize_readers
def test_gzip_and_utf16_are_identified_in_error(command):
    for stream in gzip.compress(FIRST_RECORD, mtime=0), FIRST_RECORD.decode().encode("utf-16"):
        assert "UTF-16, compressed" in run_command(*command, stdin=stream, expected_status=2).stderr


@pytest.mark.parametrize("name", ["a\\nb", "a\\\\b", "C:\\temp\\", 'v"1.2"', 'a\\"b'])
@pytest.mark.parametrize("hash_function", [hashlib.sha1, hashlib.md5])
def test_go_record_with_unescaped_backslashes_is_decoded(name, hash_function):
    """The Go indexer escapes only quotes, so only identifier_hash disambiguates a backslash."""
    identifier_hash = hash_function(f"d/{name}".encode()).hexdigest().ljust(40, "0")
    extension = name.rpartition(".")[2] if "." in name else ""
    template = build_record("d/NAME", identifier_hash=identifier_hash, extension="EXT").decode()
    go_record = template.replace("NAME", name.replace('"', '\\"')).replace("EXT", extension)
    [actual] = split_to_json(go_record.encode())
    assert actual["identifier"] == f"d/{name}"
    assert actual["name"] == name
    assert actual["extension"] == extension


def test_identifiers_with_and_without_leading_slash_are_deduplicated():
    stream = build_record("/d/a", "new", tstamp=9) + build_record("d/a", "older", tstamp=8)
    [actual] = split_to_json(stream)
    assert actual["size"] == len("new")


@pytest.mark.parametrize("seed", range(3))
def test_newest_duplicate_record_is_kept(seed):
    """The size and width of a record hold its input position, which identifies it in the output."""
    rng = random.Random(seed)
    records, best_ranks = [], {}
    for position in range(3000):
        storage, identifier = rng.choice([1, 11]), f"/{rng.randrange(700)}"
        times = {
            "tstamp": rng.choice([9, 10]),
            "creation_date": rng.choice([-1, 5]),
            "modification_date": rng.choice([-7, 2**40]),
        }
        records.append(
            build_record(identifier, storage=storage, size=position, width=position, **times)
        )
        key = storage, identifier
        best_ranks[key] = max(best_ranks.get(key, ()), (*times.values(), position))
    expected_positions = sorted(rank[-1] for rank in best_ranks.values())
    for dataset, position_column in ("file", 15), ("meta", 20):
        rows = parse_csv_rows(run_command("idx-split", dataset, stdin=b"".join(records)).stdout)
        assert [int(row[position_column]) for row in rows] == expected_positions
        assert [int(row[0]) for row in rows] == list(range(1, len(rows) + 1))
