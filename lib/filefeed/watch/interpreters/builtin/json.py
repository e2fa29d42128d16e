"""A JSON object or array."""

import json
import math
import re
from functools import partial

import msgspec

from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import Format, ParseContext, ParseError, Parser

_decode_strict = msgspec.json.Decoder().decode
# Group 1 matches what must be kept: an escaped backslash or a surrogate pair.
_SURROGATE_PATTERN = re.compile(r"(?i)(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f][0-9a-f]{2}")


def parse_object(text: str) -> Fields:
    """Return the members of the object `text`, or the array `text` as the field `items`."""
    try:
        value = _decode_strict(text)
    except msgspec.MsgspecError as error:
        try:
            value = _decode_lenient(_replace_lone_surrogates(text))
        except ValueError:
            raise ParseError("expected JSON", detail=str(error)) from None
    if type(value) is dict:
        return value
    if type(value) is list:
        return {"items": value}
    raise ParseError("expected a JSON object or array", found=text)


def _parse_finite_float(text: str) -> float | None:
    return value if math.isfinite(value := float(text)) else None


# Python and other languages write NaN and Infinity. Neither database can store them.
_decode_lenient = json.JSONDecoder(
    parse_float=_parse_finite_float, parse_constant=lambda _: None
).decode
_decode_numbers_as_text = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=str
).decode


def _replace_lone_surrogates(text: str) -> str:
    return _SURROGATE_PATTERN.sub(lambda match: match[1] or "\ufffd", text)


def _parse_with_literal_floats(text_names: frozenset[str], text: str) -> Fields:
    """Like `parse_object`, but keep a float in `text_names` as it is written, such as 1.10."""
    fields = parse_object(text)
    if float_names := [name for name in text_names if type(fields.get(name)) is float]:
        literals = _decode_numbers_as_text(text)
        fields |= {name: literals[name] for name in float_names}
    return fields


def _create_parser(context: ParseContext) -> Parser:
    text_names = context.text_names
    return partial(_parse_with_literal_floats, text_names) if text_names else parse_object


FORMAT = Format(_create_parser)
