"""Reads and writes index streams independently of the product's code."""

import hashlib
import os
import re

from support.process import run_command

FILE_FIELDS = (
    "uid", "pid", "tstamp", "last_indexed", "missing", "storage", "type", "metadata", "identifier",
    "identifier_hash", "folder_hash", "extension", "mime_type", "name", "sha1", "size",
    "creation_date", "modification_date",
)  # fmt: skip

_ESCAPES = {"\\": "\\\\", '"': '\\"', "\n": "\\n", "\r": "\\r"}
_UNESCAPES = {escaped: raw for raw, escaped in _ESCAPES.items()}
_FIELD_PATTERN = r'"((?:[^"\\]|\\[\\"nr])*)"'


def run_indexer(*args, **options):
    """Run sys-file-indexer with `args`, and return its stdout."""
    return run_command("sys-file-indexer", *args, **options).stdout


def compute_sha1(data):
    return hashlib.sha1(os.fsencode(data)).hexdigest()


def parse_csv_rows(data):
    """Parse the CSV dialect of the index into lists of unescaped fields."""
    *lines, unterminated_line = os.fsdecode(data).split("\n")
    assert unterminated_line == ""
    return [_parse_csv_line(line) for line in lines]


def _parse_csv_line(line):
    assert re.fullmatch(f"{_FIELD_PATTERN}(?:,{_FIELD_PATTERN})*", line), line
    return [
        re.sub(r"\\.", lambda match: _UNESCAPES[match[0]], field)
        for field in re.findall(_FIELD_PATTERN, line)
    ]


def parse_index(stream):
    """Return the records of `stream` as dicts of strings, by identifier and in order."""
    rows = parse_csv_rows(re.sub(rb"file:(.*\n)meta:(.*\n)", rb"\1\2", stream))
    records = {}
    for file_row, meta_row in zip(rows[::2], rows[1::2], strict=True):
        assert len(meta_row) == 25
        record = dict(zip(FILE_FIELDS, file_row, strict=True))
        record |= {"width": meta_row[20], "height": meta_row[21]}
        assert record["identifier"] not in records
        records[record["identifier"]] = record
    return records


def strip_timestamps(stream):
    """Return the records of `stream` as a list, with `tstamp` (the time of the scan) as None."""
    return [record | {"tstamp": None} for record in parse_index(stream).values()]


def build_record(identifier, content="", *, width=0, height=0, meta_uid="UID", **overrides):
    """Return the two index lines for a file with `content`. `overrides` replaces file fields."""
    directory, _, name = identifier.rpartition("/")
    fields = dict.fromkeys(FILE_FIELDS, 0) | {
        "uid": "UID", "tstamp": 1700000100, "storage": 1, "type": 1, "identifier": identifier,
        "identifier_hash": compute_sha1(identifier), "folder_hash": compute_sha1(directory or "/"),
        "extension": name.rpartition(".")[2] if "." in name else "", "mime_type": "text/plain",
        "name": name, "sha1": compute_sha1(content), "size": len(content),
        "creation_date": 1700000000, "modification_date": 1600000000,
    } | overrides  # fmt: skip
    tstamp = fields["tstamp"]
    meta_row = [meta_uid, 0, tstamp, tstamp, 0, 0, 0, "", 0, 0, 0, "", *[0] * 6]
    meta_row += [fields["uid"], "", width, height, "", "", 0]
    return os.fsencode(f"file:{_format_csv_line(fields.values())}meta:{_format_csv_line(meta_row)}")


def _format_csv_line(values):
    escape_table = str.maketrans(_ESCAPES)
    return ",".join(f'"{str(value).translate(escape_table)}"' for value in values) + "\n"
