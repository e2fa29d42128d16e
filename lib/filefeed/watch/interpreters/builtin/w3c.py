"""The W3C extended log file format, as IIS writes it. A #Fields directive names the fields."""

import re
from functools import lru_cache, partial

from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import (
    Format,
    ParseContext,
    ParseError,
    Parser,
    coerce_number,
    collect_rows,
)
from filefeed.watch.interpreters.field_types import apply_field_types
from filefeed.watch.interpreters.times import UTC_SUFFIX, convert_to_utc

_FIELDS_DIRECTIVE = "#Fields:"
# A quoted string, in which a quote is doubled, or an unquoted value.
_find_values = re.compile(r'"((?:[^"]++|"")*+)"(?![^ \t])|([^ \t]++)').findall
# URIs, user names and HTTP headers are text, even if they consist of digits.
_is_text_field = re.compile(r"(?i)-uri|username|\(").search


def _create_parser(context: ParseContext) -> Parser:
    parse_line = partial(_parse_line, context, context.text_names)
    if not context.is_whole_file:
        return parse_line
    parse_row = apply_field_types(parse_line, context)
    return lambda text: collect_rows(parse_row, enumerate(text.split("\n"), 1))


def _parse_line(context: ParseContext, text_names: frozenset[str], text: str) -> Fields | None:
    if text.startswith(_FIELDS_DIRECTIVE):
        context.header = text
    if text.startswith("#") or not text.strip():
        return None
    if not context.header.startswith(_FIELDS_DIRECTIVE):
        raise ParseError("expected a #Fields directive before the first entry", found=text)
    columns = _parse_header(context.header, text_names)
    values = _split_values(text, len(columns))
    if len(values) != len(columns):
        raise ParseError(f"expected {len(columns)} values as in #Fields, found {len(values)}")
    fields: Fields = {
        name: value if is_text else coerce_number(value)
        for (name, is_text), value in zip(columns, values, strict=True)
        if value != "-"
    }
    if "date" in fields and "time" in fields:  # the specification requires UTC
        fields["time"] = convert_to_utc(f"{fields.pop('date')}T{fields['time']}{UTC_SUFFIX}")
    return fields


@lru_cache(256)
def _parse_header(header: str, text_names: frozenset[str]) -> list[tuple[str, bool]]:
    """Return the name of each field, and whether its value is always text."""
    names = header.removeprefix(_FIELDS_DIRECTIVE).split()
    return [(name, name in text_names or bool(_is_text_field(name))) for name in names]


def _split_values(text: str, expected_count: int) -> list[str]:
    """Split at white space outside quoted strings, or else at every separator."""
    if '"' in text or "\t" in text or "  " in text:
        values = [unquoted or quoted.replace('""', '"') for quoted, unquoted in _find_values(text)]
        if len(values) == expected_count:
            return values
    # IIS does not treat quotes specially, and a value between tabs may contain spaces.
    return text.strip(" ").split("\t" if "\t" in text else " ")


def _find_header(lines: list[str]) -> str:
    return next((line for line in reversed(lines) if line.startswith(_FIELDS_DIRECTIVE)), "")


FORMAT = Format(
    _create_parser,
    find_header=_find_header,
    changes_header=lambda texts, header: bool(_find_header(texts)),
)
