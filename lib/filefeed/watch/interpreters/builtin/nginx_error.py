"""The error log of nginx: TIME [LEVEL] PID#TID: *CONNECTION MESSAGE, client: ..., server: ..."""

import re

from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import Format, ParseError
from filefeed.watch.interpreters.times import convert_to_utc

_match_line = re.compile(
    r"(?s)([0-9/]{10} [0-9:]{8}) \[([a-z]++)\] ([0-9]{1,18})#([0-9]{1,18}):"
    r" ?(?:\*([0-9]{1,18}) )?(.*)"
).fullmatch
_search_context = re.compile(r", (?:udp )?client: [^ ,]*+, server: ").search
# nginx does not escape quotes in a value, and truncates a line at 2048 bytes.
_find_context_items = re.compile(
    r'(?s), (?:udp )?([a-z][a-z/ ]*+): ?(?:"(.*?)(?:"(?=, [a-z][a-z/ ]*+:)|"?\z)|([^,]*+))'
).findall
_CONTEXT_NAMES = {"client", "server", "request", "subrequest", "upstream", "host", "referrer"}


def _parse_line(text: str) -> Fields:
    if not (match := _match_line(text)):
        raise ParseError("expected a line of an nginx error log", found=text)
    time, level, pid, tid, connection, message = match.groups()
    fields: Fields = {"time": convert_to_utc(time.replace("/", "-")), "level": level}
    fields["pid"], fields["tid"] = int(pid), int(tid)
    if connection:
        fields["connection"] = int(connection)
    context = _search_context(message)
    fields["message"] = message[: context.start()] if context else message
    if context:
        for name, quoted, unquoted in _find_context_items(message, context.start()):
            if name in _CONTEXT_NAMES and (quoted or unquoted):
                fields.setdefault(name, quoted or unquoted)
    return fields


FORMAT = Format(lambda _: _parse_line, has_fixed_names=True, has_local_time=True)
