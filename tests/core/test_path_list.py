"""The parser behind `sys-file-indexer --files-from` and `rtv-ingest -`."""

import random
from pathlib import Path

import pytest

from filefeed.core.errors import FatalError
from filefeed.core.path_list import PathListParser


def parse_list(*chunks, is_null_delimited=False):
    parser = PathListParser("list", is_null_delimited=is_null_delimited)
    return [path for chunk in (*chunks, b"") for path in parser.parse_chunk(chunk)]


@pytest.mark.parametrize(
    "data", [b"a\nb c\n", b"a\nb c", b"\xef\xbb\xbfa\r\n\r\nb c\r\n", b"a\rb c\r", b" a \n\t\nb c "]
)
def test_line_ends_bom_and_padding_are_dropped(data):
    assert parse_list(data) == [b"a", b"b c"]


@pytest.mark.parametrize("name", [" padded ", "a\rb", "<name>", " "])
@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_existing_file_keeps_its_exact_name(name, line_end):
    Path(name).touch()
    assert parse_list(name.encode() + line_end) == [name.encode()]


def test_existing_file_keeps_its_padding_between_carriage_returns():
    Path(" b").touch()
    assert parse_list(b" a\r b\r") == [b"a", b" b"]


def test_null_delimited_paths_are_unchanged():
    assert parse_list(b" a\r\n\0\0b", is_null_delimited=True) == [b" a\r\n", b"b"]


@pytest.mark.parametrize("delimiter", [b"\n", b"\r\n", b"\r", b"\0"])
def test_chunk_boundaries_do_not_change_the_result(delimiter):
    rng = random.Random(1)
    paths = [b"directory/%d" % index for index in range(3000)]
    data = delimiter.join(paths)
    offsets = sorted(rng.sample(range(1, len(data)), 200))
    chunks = [data[start:end] for start, end in zip([0, *offsets], [*offsets, None], strict=True)]
    assert parse_list(*chunks, is_null_delimited=delimiter == b"\0") == paths


@pytest.mark.parametrize(
    ("data", "expected_message"),
    [(b"a\0b\0", "add -0"), (b"x" * 5000, "over 4096 bytes"), (b"<?xml?>\n<a/>\n", "found XML")],
)
def test_other_input_is_refused(data, expected_message):
    with pytest.raises(FatalError, match=expected_message):
        parse_list(data)
