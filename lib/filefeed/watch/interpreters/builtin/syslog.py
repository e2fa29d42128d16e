"""Syslog messages (RFC 3164 and RFC 5424), as sent and as syslog daemons write them to files."""

import re
from datetime import date
from functools import partial

from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import Format, ParseError, coerce_number
from filefeed.watch.interpreters.times import (
    MINUTE_LENGTH,
    UTC_SUFFIX,
    convert_to_utc,
    get_latest_date,
)

_MAX_PRIORITY = 191
_NIL_VALUE = "-"

# The structured data of RFC 5424: [id name="value" ...]
_VALUE = r'"((?:[^"\\]|\\.)*+)"'
_NAME = r'([^ ="\]]++)'
_ELEMENT = rf"\[{_NAME}((?: {_NAME}={_VALUE})*+)\]"
_find_elements = re.compile(_ELEMENT, re.DOTALL).findall
_find_parameters = re.compile(f" {_NAME}={_VALUE}", re.DOTALL).findall
_decode_escapes = partial(re.compile(r'\\(["\\\]])').sub, r"\1")

_match_rfc5424 = re.compile(
    r"(?s)(?:<([0-9]{1,3})>)?1 ([^ ]++) ([^ ]++) ([^ ]++) ([^ ]++) ([^ ]++)"
    rf" (?:-|((?:{_ELEMENT})++))(?: \ufeff?(?P<message>.*))?"
).fullmatch
_match_rfc3164 = re.compile(
    r"(?s)(?:<([0-9]{1,3})>)?"
    r"([A-Za-z]{3} +[0-9]{1,2} (?:[0-9]{4} )?[0-9:.]{8,}"  # Jan  5 10:00:00
    r"|[0-9]{4}[-/][^ ]++(?: [0-9]{1,2}:[0-9]{2}(?:[:.,][0-9]++)*+(?:Z|[-+][0-9:]++)?(?![^ ]))?+"
    r"(?: (?:[-+][0-9]{2}:?[0-9]{2}|UTC|GMT)(?= ))?)"  # 2027-01-05 10:00:00 +0100
    r" ++(?:([^ \[]++)(?<!:)(?: ++|\z))?"  # host
    # The app may contain spaces only if a numeric pid follows it.
    r"(?:([^ \[:]++(?: [^\[:]{1,64}+(?<! )(?=\[[0-9]++\]:))?)(?:\[([^ \]]++)\])?: ?)?"
    r"(.*)"
).fullmatch
_match_rfc3164_time = re.compile(r"[A-Za-z]{3} .[0-9] ..:..:[0-5][0-9]").fullmatch


def _parse_message(latest_date: date, text: str) -> Fields:
    message_id, structured_data = _NIL_VALUE, None
    if match := _match_rfc3164(text):
        priority, time, host, app, pid, message = match.groups()
    elif match := _match_rfc5424(text):
        priority, time, host, app, pid, message_id, structured_data = match.groups()[:7]
        message = match["message"]
    else:
        raise ParseError("expected a syslog message", found=text)
    fields: Fields = {}
    if priority:
        if int(priority) > _MAX_PRIORITY:
            raise ParseError(f"expected a syslog priority up to {_MAX_PRIORITY}", found=priority)
        fields["facility"], fields["severity"] = divmod(int(priority), 8)
    if time != _NIL_VALUE:
        fields["time"] = _convert_time(time, latest_date)
    if host and host != _NIL_VALUE:
        fields["host"] = host
    if app and app != _NIL_VALUE:
        fields["app"] = app
    if pid and pid != _NIL_VALUE:
        fields["pid"] = coerce_number(pid) if pid.isdigit() else pid
    if message_id != _NIL_VALUE:
        fields["msgid"] = message_id
    if structured_data:
        fields["data"] = {
            element_id: _parse_parameters(parameters)
            for element_id, parameters, *_ in _find_elements(structured_data)
        }
    if message is not None:
        fields["message"] = message
    return fields


def _parse_parameters(text: str) -> dict[str, str | list[str]]:
    """Return the parameters of one element. A repeated name has a list of values."""
    values_by_name: dict[str, list[str]] = {}
    for name, value in _find_parameters(text):
        values_by_name.setdefault(name, []).append(_decode_escapes(value))
    return {
        name: values if len(values) > 1 else values[0] for name, values in values_by_name.items()
    }


def _convert_time(text: str, latest_date: date) -> str:
    if _match_rfc3164_time(text):  # convert only the minute, whose result is cached
        minute = convert_to_utc(f"{text[:-2]}00", latest_date)[:MINUTE_LENGTH]
        return f"{minute}{text[-3:]}{UTC_SUFFIX}"
    return convert_to_utc(text, latest_date)


FORMAT = Format(
    lambda context: partial(_parse_message, get_latest_date(context.mtime)),
    has_fixed_names=True,
    has_local_time=True,
)
