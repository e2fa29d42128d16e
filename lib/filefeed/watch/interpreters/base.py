"""The interface of a parser, and the conversions that several formats share."""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct

from filefeed.watch.batch import LineGrouper
from filefeed.watch.field_table import Fields

# Takes the text of one record. Returns None to drop the record, or raises ParseError.
type Parser = Callable[[str], Fields | None]
# Takes the lines of a group, and returns the line indexes of each record.
type GroupSplitter = Callable[[list[str]], list[list[int]]]

_MAX_FOUND_LENGTH = 200
# Group 1 matches a float. An integer has at most 18 digits, so that it fits in 64 bits.
_match_number = re.compile(
    r"(?:0|-?[1-9][0-9]{0,17})"
    r"|(-?(?:0|[1-9][0-9]{0,17})\.[0-9]+|-?[0-9](?:\.[0-9]+)?[eE][-+][0-9]{1,2})"
).fullmatch


class ParseError(Exception):
    """The text does not have the expected format. The message becomes the record's _error.

    `cause` must not quote the input, because it is all that --no-text stores. `found` is the
    offending input, and `detail` the message of a library. `fields` are those that were parsed.
    """

    def __init__(
        self, cause: str, *, found: str = "", detail: str = "", fields: Fields | None = None
    ) -> None:
        found = found and f', found "{found[:_MAX_FOUND_LENGTH]}"'
        super().__init__(cause + found + (detail and f": {detail}"))
        self.cause = cause
        self.fields = fields or {}

    def add_prefix(self, prefix: str) -> None:
        """Put `prefix`, which tells where the error is, before the message."""
        self.cause = f"{prefix}: {self.cause}"
        self.args = (f"{prefix}: {self}",)


class ParseContext(Struct):
    """All that a parser may depend on, apart from the text."""

    mtime: float  # of the file; supplies the year of a time that has none
    is_whole_file: bool = False  # file mode
    field_types: Mapping[str, str] = {}  # --type
    raw_by_text: Mapping[str, bytes] = {}  # the bytes of the records that failed to decode
    header: str = ""  # per-file state; only a format with `find_header` reads and assigns it

    @property
    def text_names(self) -> frozenset[str]:
        """The fields whose --type forbids the conversion of their text to a number."""
        types = self.field_types
        return frozenset(name for name in types if types[name] in ("text", "time"))


class Format(NamedTuple):
    """An interpreter: a parser factory, and the properties of its input and output."""

    create_parser: Callable[[ParseContext], Parser]
    # Set if a record can span lines.
    group_lines: LineGrouper | None = None
    # Set if the lines of several records can be interleaved in one group.
    split_group: GroupSplitter | None = None
    # Set if and only if parsing depends on per-file state. Takes the first lines of a file, and
    # returns ParseContext.header after them.
    find_header: Callable[[list[str]], str] | None = None
    # Takes texts and the header before them. Returns whether parsing them may assign the header.
    changes_header: Callable[[list[str], str], bool] = lambda texts, header: False
    is_builtin: bool = True
    has_fixed_names: bool = False  # no field name comes from the input
    has_local_time: bool = False  # the field `time` may depend on TZ and ParseContext.mtime


def coerce_number(text: str) -> str | int | float:
    """Return the number that `text` spells, or `text` if it has a leading zero or 19+ digits."""
    if text >= ":" or not (match := _match_number(text)):  # ":" sorts after "-" and the digits
        return text
    return float(text) if match.lastindex else int(text)


def collect_rows(parse_row: Parser, texts_by_line_number: Iterable[tuple[int, str]]) -> Fields:
    """Return the rows of a whole file as the field `rows`. Raise the first error at the end."""
    rows: list[Fields] = []
    first_error = None
    for line_number, text in texts_by_line_number:
        try:
            row = parse_row(text)
        except ParseError as error:
            row = error.fields
            if not first_error:
                first_error = error
                error.add_prefix(f"line {line_number}")
        if row:
            rows.append(row)
    if first_error:
        first_error.fields = {"rows": rows}
        raise first_error
    return {"rows": rows}


def describe_exception(error: BaseException) -> str:
    """Return the type and message of `error`, as text that can be encoded in UTF-8."""
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return text.encode(errors="backslashreplace").decode()
