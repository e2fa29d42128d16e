"""--type: convert fields to the types that the user declares."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import partial

import msgspec

from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import ParseContext, ParseError, Parser
from filefeed.watch.interpreters.times import convert_to_utc, format_unix_time, get_latest_date

_ABSENT_VALUES = "", "-"
_match_integer = re.compile(r"([-+]?)0*([0-9]{1,19})(?:\.0*)?").fullmatch
_match_real = re.compile(r"[-+]?(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?").fullmatch
# Seconds, followed by the digits of milli-, micro- or nanoseconds, or by a decimal fraction.
_match_unix_time = re.compile(r"([0-9]{9,10})((?:[0-9]{3}){0,3}|\.[0-9]+)").fullmatch


def apply_field_types(parse: Parser, context: ParseContext) -> Parser:
    """Return a parser that converts the fields of `parse` to `context.field_types`.

    A value that cannot be converted is omitted, so that its column keeps one type, and is
    reported as a ParseError with the other fields.
    """
    if not context.field_types:
        return parse
    converters_by_type: dict[str, Callable[[str], object]] = {
        "text": str,
        "integer": _convert_integer,
        "real": _convert_real,
        "time": partial(_convert_time, get_latest_date(context.mtime)),
    }
    converters = {name: converters_by_type[kind] for name, kind in context.field_types.items()}

    def parse_and_convert(text: str) -> Fields | None:
        try:
            fields = parse(text)
        except ParseError as error:
            _convert_fields(error.fields, converters)
            raise
        if fields and (conversion_error := _convert_fields(fields, converters)):
            raise conversion_error
        return fields

    return parse_and_convert


def _convert_fields(
    fields: Fields, converters: dict[str, Callable[[str], object]]
) -> ParseError | None:
    """Convert `fields` in place, and return the first error."""
    first_error = None
    for name, convert in converters.items():
        if (value := fields.get(name)) is None:
            continue
        text = value if isinstance(value, str) else msgspec.json.encode(value).decode()
        if convert is not str and (text := text.strip()) in _ABSENT_VALUES:
            del fields[name]
            continue
        try:
            fields[name] = convert(text)
        except ParseError as error:
            del fields[name]
            error.add_prefix(f"field {name}")
            error.fields = fields
            first_error = first_error or error
    return first_error


def _convert_integer(text: str) -> int:
    if (match := _match_integer(text)) and -(1 << 63) <= (
        value := int(match[1] + match[2])
    ) < 1 << 63:
        return value
    raise ParseError("expected a 64-bit integer", found=text)


def _convert_real(text: str) -> float:
    if _match_real(text) and math.isfinite(value := float(text)):
        return value
    raise ParseError("expected a real number", found=text)


def _convert_time(latest_date: date, text: str) -> str:
    if match := _match_unix_time(text):
        fraction = match[2].removeprefix(".")
        return format_unix_time(int(f"{match[1]}{fraction:0<6.6}"))
    if text.isdigit() and len(text) != len("20270105"):
        # datetime.fromisoformat would take the ninth digit for the separator.
        with suppress(ParseError):
            return convert_to_utc(f"{text[:8]}T{text[8:]}")
        raise ParseError("expected a valid time", found=text)
    return convert_to_utc(text, latest_date)
