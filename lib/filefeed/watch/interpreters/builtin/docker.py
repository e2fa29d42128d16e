"""Docker's json-file logs: {"log": "message\\n", "stream": "stdout", "time": "..."}."""

import msgspec

from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import ParseError
from filefeed.watch.interpreters.container_logs import Fragment, create_container_format


class _Entry(msgspec.Struct):
    time: str
    stream: str
    log: str = ""  # lacks the final newline in all fragments but the last
    attrs: Fields | None = None  # from the log options tag, labels and env


_decode_entry = msgspec.json.Decoder(_Entry).decode


def _parse_fragment(line: str) -> Fragment:
    try:
        entry = _decode_entry(line)
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        raise ParseError("expected a Docker json-file entry", detail=str(error)) from None
    is_last = entry.log.endswith("\n")
    message = entry.log[:-1].removesuffix("\r") if is_last else entry.log  # a TTY writes CR LF
    return Fragment(entry.time, entry.stream, message, is_last, entry.attrs)


FORMAT = create_container_format(_parse_fragment)
