"""logfmt: name=value pairs, with double quotes around a value that contains spaces."""

import re
from functools import partial

import msgspec

from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import Format, ParseError, coerce_number

_find_pairs = re.compile(
    r'(?s)([^\s="]++)(?:(=)(?:("[^"\\]*+(?:\\.[^"\\]*+)*+")|(?!")(\S*+)))?(?!\S)\s*+|(\S.*)'
).findall
_BOOLEANS = {"true": True, "false": False}


def _parse_pairs(text_names: frozenset[str], text: str) -> Fields | None:
    fields: Fields = {}
    for name, equals_sign, quoted, unquoted, invalid_rest in _find_pairs(text):
        if quoted:
            fields[name] = _decode_escapes(quoted) if "\\" in quoted else quoted[1:-1]
        elif equals_sign:
            if unquoted in _BOOLEANS:
                fields[name] = _BOOLEANS[unquoted]
            else:
                fields[name] = unquoted if name in text_names else coerce_number(unquoted)
        elif invalid_rest:
            raise ParseError('expected name=value or name="value"', found=invalid_rest)
        else:
            fields[name] = True
    if fields and "=" not in text:
        raise ParseError("expected at least one name=value pair", found=text)
    return fields or None


def _decode_escapes(quoted: str) -> str:
    """Return the content of the string literal `quoted`."""
    try:
        return msgspec.json.decode(quoted, type=str)
    except msgspec.MsgspecError:  # an invalid escape, as in a Windows path
        return re.sub(r'\\(["\\])', r"\1", quoted[1:-1])


FORMAT = Format(lambda context: partial(_parse_pairs, context.text_names))
