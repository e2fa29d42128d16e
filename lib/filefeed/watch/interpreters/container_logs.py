"""What the docker and cri formats share: joining the fragments of a long line.

A container runtime splits a long line into fragments. It copies stdout and stderr independently,
so lines of the other stream can come between them. A *group* is a run of log lines that ends where
neither stream has an unfinished line. It contains one record per line that the container wrote.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import Format, ParseContext, ParseError
from filefeed.watch.interpreters.times import convert_to_utc

# After this many lines without a further fragment, an unfinished line is assumed to have ended.
_MAX_LINES_BETWEEN_FRAGMENTS = 100


class Fragment(NamedTuple):
    """One line of a container log."""

    time: str
    stream: str
    message: str
    is_last: bool  # it ends the line that the container wrote
    attributes: Fields | None = None


# Takes one line, and raises ParseError if it is invalid.
type FragmentParser = Callable[[str], Fragment]


def create_container_format(parse_fragment: FragmentParser) -> Format:
    """Return the format of the logs whose lines `parse_fragment` parses."""
    return Format(
        lambda context: partial(_parse_record, parse_fragment, context),
        group_lines=partial(_find_group_boundaries, parse_fragment),
        split_group=partial(_split_group, parse_fragment),
        has_fixed_names=True,
    )


def _find_group_boundaries(
    parse_fragment: FragmentParser, lines: list[str], header: str, is_flush: bool
) -> list[int]:
    """The LineGrouper of container logs."""
    boundaries = [0]
    deadlines_by_stream: dict[str, int] = {}  # the last index at which its line can continue
    for index, line in enumerate(lines):
        try:
            fragment = parse_fragment(line)
        except ParseError:
            pass
        else:
            if not fragment.is_last:
                deadlines_by_stream[fragment.stream] = index + _MAX_LINES_BETWEEN_FRAGMENTS + 1
            elif deadlines_by_stream:
                deadlines_by_stream.pop(fragment.stream, None)
        if not deadlines_by_stream or max(deadlines_by_stream.values()) <= index:
            deadlines_by_stream.clear()
            boundaries.append(index + 1)
    return boundaries


def _split_group(parse_fragment: FragmentParser, lines: list[str]) -> list[list[int]]:
    """Return the line indexes of each record, in the order of the records' first lines."""
    records: list[list[int]] = []
    unfinished_by_stream: dict[str, list[int]] = {}
    for index, line in enumerate(lines):
        try:
            fragment = parse_fragment(line)
        except ParseError:
            records += [[index]] if line else []
            continue
        if not (record := unfinished_by_stream.pop(fragment.stream, [])):
            records.append(record)
        record.append(index)
        if not fragment.is_last:
            unfinished_by_stream[fragment.stream] = record
    return records


def _parse_record(parse_fragment: FragmentParser, context: ParseContext, text: str) -> Fields:
    if "\n" in text:
        fragment = _join_fragments(parse_fragment, text, context.raw_by_text.get(text))
    else:
        fragment = parse_fragment(text)
    time = convert_to_utc(fragment.time)
    fields: Fields = {"time": time, "stream": fragment.stream, "message": fragment.message}
    if fragment.attributes:
        fields["attrs"] = fragment.attributes
    return fields


def _join_fragments(parse_fragment: FragmentParser, text: str, raw: bytes | None) -> Fragment:
    """Return the first fragment in `text`, with the messages of all its fragments."""
    fragments = list(map(parse_fragment, text.strip("\n").split("\n")))
    if raw:  # containerd may split a line inside a UTF-8 sequence, so decode after joining
        with suppress(ParseError):
            fragments = list(map(parse_fragment, raw.decode(errors="surrogateescape").split("\n")))
    first = fragments[0]
    if any(fragment.is_last for fragment in fragments[:-1]):
        raise ParseError("expected one message per record, found several; use line mode")
    message = "".join(fragment.message for fragment in fragments)
    return first._replace(message=message.encode(errors="surrogateescape").decode(errors="replace"))
