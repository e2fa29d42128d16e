"""Access logs of Apache and nginx, in the combined or the common format."""

import re
from functools import lru_cache

from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import Format, ParseError
from filefeed.watch.interpreters.times import MINUTE_LENGTH, UTC_SUFFIX, convert_to_utc

_QUOTED_TEXT = r'([^"\\]*+(?:\\.[^"\\]*+)*+)'
_match_any_line = re.compile(
    r"(?:([^ :]++:[0-9]++) (?!- ))?"  # vhost
    r"([^ ]++(?:(?<=,) [^ ]++)*+)"  # client; a proxy may log a list of addresses
    r" ([^ ]++) (.*?) \[([^][]++)\]"  # ident, user, time; the client chooses the user freely
    rf' "{_QUOTED_TEXT}" ([0-9]{{3}}|-) ([0-9]{{1,18}}|-)'  # request, status, bytes
    rf'(?: "{_QUOTED_TEXT}" "{_QUOTED_TEXT}(?:"|\\?\z))?'  # referer, agent; may be truncated
    r"(?: ++(.*))?"
).fullmatch
_match_simple_line = re.compile(
    r"([^ ]++)(?<!,) - - \[(../.../....:..:..)(:[0-5][0-9]) ([-+]....)\]"
    r' "([A-Z]++) ([^ "]++) (HTTP/[0-9.]++)" ([0-9][0-9][0-9]) ([0-9]{1,18}+|-)'
    r' "([^"]++)" "([^"]++)"'
).fullmatch

# Apache writes \xHH and the C escapes. nginx writes \xHH, or JSON escapes with escape=json.
_ESCAPE_PATTERN = re.compile(rb'\\(?:(?:x|u00(?=[01]))([0-9A-Fa-f]{2})|(["\\bfnrtv]))')
_ESCAPE_LETTERS = bytes.maketrans(b"bfnrtv", b"\b\f\n\r\t\v")
_ESCAPED_FIELD_NAMES = "path", "request", "referer", "agent", "user", "ident"


def parse_line(text: str) -> Fields:
    """The fast path for a line without a user or an escape. It equals `parse_any_line`."""
    if "\\" in text or not (match := _match_simple_line(text)):
        return parse_any_line(text)
    client, minute, second, zone, method, path, protocol, status, size, referer, agent = (
        match.groups()
    )
    try:
        time = f"{_convert_minute(minute, zone)}{second}{UTC_SUFFIX}"
    except ParseError:
        return parse_any_line(text)
    fields = {
        "client": client, "time": time, "method": method, "path": path, "protocol": protocol,
        "status": int(status), "bytes": 0 if size == "-" else int(size),
    }  # fmt: skip
    if referer != "-":
        fields["referer"] = referer
    if agent != "-":
        fields["agent"] = agent
    return fields


def parse_any_line(text: str) -> Fields:
    if not (match := _match_any_line(text)):
        raise ParseError("expected a line in the combined or the common log format", found=text)
    vhost, client, ident, user, time, request, status, size, referer, agent, extra = match.groups()
    fields: Fields = {"client": client, "time": convert_to_utc(time)}
    request_parts = request.split(" ")
    if len(request_parts) == 3 and request_parts[2].startswith("HTTP/"):
        fields["method"], fields["path"], fields["protocol"] = request_parts
    elif request != "-":
        fields["request"] = request
    if status != "-":
        fields["status"] = int(status)
    fields["bytes"] = 0 if size == "-" else int(size)
    optional_fields = {
        "referer": referer, "agent": agent, "user": "" if user == '""' else user, "ident": ident,
        "vhost": vhost, "extra": extra,
    }  # fmt: skip
    for name, value in optional_fields.items():
        if value and value != "-":
            fields[name] = value
    if "\\" in text:
        for name in fields.keys() & _ESCAPED_FIELD_NAMES:
            fields[name] = _decode_escapes(fields[name])
    return fields


@lru_cache(256)
def _convert_minute(minute: str, zone: str) -> str:
    """Return the local `minute` in UTC, without the seconds."""
    return convert_to_utc(f"{minute}:00 {zone}")[:MINUTE_LENGTH]


def _decode_escapes(text: str) -> str:
    """Decode the escapes in `text`. Bytes that are not valid UTF-8 remain as \\xHH."""

    def decode_escape(match: re.Match[bytes]) -> bytes:
        return bytes.fromhex(match[1]) if match[1] else match[2].translate(_ESCAPE_LETTERS)

    return _ESCAPE_PATTERN.sub(decode_escape, text.encode()).decode(errors="backslashreplace")


FORMAT = Format(lambda _: parse_line, has_fixed_names=True)
