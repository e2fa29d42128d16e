"""Split an index stream into blocks of whole records, validate them, and extract fields."""

import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterable, Iterator
from contextlib import suppress
from io import FileIO
from typing import NamedTuple

from filefeed.core import stdio
from filefeed.core.errors import FatalError
from filefeed.index.format import go_compat, grammar
from filefeed.index.format.grammar import FieldNames

# The values of one record, still escaped, in the order of the requested FieldNames.
type FieldValues = tuple[bytes, ...]

_MAX_RECORD_BYTES = 1 << 20
_READ_SIZE_BYTES = 1 << 19
_MMAP_THRESHOLD_BYTES = 4 << 20


class Block(NamedTuple):
    """Consecutive lines of an index stream that start and end at a record boundary."""

    source_name: str  # the input file, as shown in messages
    first_line_number: int
    data: bytes


class MalformedIndexError(FatalError):
    """The input is not a valid index stream."""


class TruncatedIndexError(MalformedIndexError):
    """The input ends inside a record."""


def read_blocks(paths: Iterable[bytes]) -> Iterator[Block]:
    """Yield the blocks of each index file in `paths`. The path "-" is standard input."""
    for path in paths:
        source_name = stdio.format_input_name(path)
        try:
            with stdio.open_input(path) as file:
                yield from read_file_blocks(file, source_name)
        except OSError as error:
            raise FatalError(f"{source_name}: {error.strerror}") from None


def read_file_blocks(file: FileIO, source_name: str) -> Iterator[Block]:
    """Yield every byte of `file` in blocks, each as soon as a read completes a record.

    The blocks are not validated, and the last one may end inside a record.
    """
    _raise_malloc_thresholds()
    line_number, buffer = 1, b""
    while chunk := os.read(file.fileno(), _READ_SIZE_BYTES):
        buffer += chunk
        last_meta_offset = buffer.rfind(b"\nmeta:", 0, buffer.rfind(b"\n") + 1)
        if last_meta_offset >= 0:
            end_offset = buffer.index(b"\n", last_meta_offset + 1) + 1
            yield Block(source_name, line_number, buffer[:end_offset])
            line_number += buffer.count(b"\n", 0, end_offset)
            buffer = buffer[end_offset:]
        elif len(buffer) > _MAX_RECORD_BYTES:
            with suppress(TruncatedIndexError):  # any other syntax error is more informative
                _normalize_block(Block(source_name, line_number, buffer))
            raise MalformedIndexError(
                f"{source_name}:{line_number}: expected a record of at most 1 MiB,"
                " found a longer one"
            )
    if buffer:
        yield Block(source_name, line_number, buffer)


def _raise_malloc_thresholds() -> None:
    """Make glibc reuse the memory of freed blocks, instead of faulting in new pages for each.

    Freeing a mapped allocation raises the mmap and trim thresholds to its size; see mallopt(3).
    """
    bytes(_MMAP_THRESHOLD_BYTES)


def extract_fields(block: Block, field_names: FieldNames) -> list[FieldValues]:
    """Validate each record of `block`, and return its values for two or more `field_names`."""
    data = block.data
    if data.endswith(b"\n") and b"\\" not in data and b"\0" not in data:
        records = grammar.compile_record_regex(field_names, fast_path=True).findall(data)
        if 2 * len(records) == data.count(b"\n"):  # every line matched
            return records
    regex = grammar.compile_record_regex(field_names, fast_path=False)
    return regex.findall(_normalize_block(block))


def find_syntax_error(block: Block) -> MalformedIndexError | None:
    """Return the error for the first invalid line of `block`, or None if the block is valid."""
    try:
        extract_fields(block, ("uid",))
    except MalformedIndexError as error:
        return error
    return None


def get_record_locations(block: Block) -> list[str]:
    """Return "file:line" for each record of `block`, for use in messages."""
    return [
        f"{block.source_name}:{line_number}"
        for line_number, line in _iter_lines(block)
        if line.startswith(b"file:")
    ]


def _iter_lines(block: Block) -> Iterator[tuple[int, bytes]]:
    """Yield the number and the stripped text of each non-blank line of `block`."""
    for line_number, raw_line in enumerate(block.data.split(b"\n"), block.first_line_number):
        # After `cat`, a byte order mark can occur on any line.
        if line := raw_line.removeprefix(BOM_UTF8).strip():
            yield line_number, line


def _normalize_block(block: Block) -> bytes:
    """Return the records of `block` in canonical form. Raise at the first invalid line."""
    lines = []
    expected_prefix, next_prefix = "file:", "meta:"
    for line_number, line in _iter_lines(block):
        if b"\\" in line:
            line = go_compat.escape_file_line(line)
        if not grammar.compile_line_regex(expected_prefix).fullmatch(line):
            raise _create_line_error(block, line_number, line, expected_prefix)
        lines.append(line + b"\n")
        expected_prefix, next_prefix = next_prefix, expected_prefix
    if expected_prefix == "meta:":
        raise TruncatedIndexError(
            f"{block.source_name}:{line_number}: the input ends inside a record:"
            " expected a meta: line"
        )
    return b"".join(lines)


def _create_line_error(
    block: Block, line_number: int, line: bytes, expected_prefix: str
) -> FatalError:
    """Return the exception for the invalid `line`, which is at `line_number` in `block`."""
    location = f"{block.source_name}:{line_number}"
    description = _describe_syntax_error(line, expected_prefix)
    is_unterminated = line_number == block.first_line_number + block.data.count(b"\n")
    has_valid_start = line.startswith(expected_prefix.encode()[: len(line)])
    if is_unterminated and has_valid_start and b"\r" not in line:
        return TruncatedIndexError(f"{location}: the input ends inside a record: {description}")
    if re.match(rb"file\d+:", line):
        return FatalError(f"{location}: this index has a newer format; upgrade filefeed")
    return MalformedIndexError(f"{location}: {description}")


def _describe_syntax_error(line: bytes, expected_prefix: str) -> str:
    """Return a message that explains why `line` is not a valid line with `expected_prefix`."""
    if b"\0" in line:
        return "expected plain text, found a NUL byte; the input is UTF-16, compressed or binary"
    if re.match(rb'"?\d+"?[,;\t]', line):
        return "expected an index written by sys-file-indexer, found CSV that is already split"
    if not line.startswith(expected_prefix.encode()):
        excerpt = grammar.quote_excerpt(line)
        return f'expected a line that starts with "{expected_prefix}", found {excerpt}'
    if b"\rmeta:" in line:
        return "expected LF or CRLF line endings, found CR alone; convert them to LF"
    return grammar.describe_field_error(expected_prefix, line)
