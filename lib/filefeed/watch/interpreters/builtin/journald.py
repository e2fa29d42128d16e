"""The output of `journalctl -o json`, in which every value is a string, an array or null."""

from contextlib import suppress
from functools import partial

from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import Format, ParseError, coerce_number
from filefeed.watch.interpreters.builtin.json import parse_object
from filefeed.watch.interpreters.times import format_unix_time

# Free text and hexadecimal values, which may consist of digits.
_TEXT_NAMES = frozenset((
    "MESSAGE", "SYSLOG_IDENTIFIER", "_COMM", "_CMDLINE", "_HOSTNAME", "_CAP_EFFECTIVE",
    "_SYSTEMD_SESSION", "_UDEV_SYSNAME", "CONTAINER_ID", "CONTAINER_NAME", "CONTAINER_TAG",
))  # fmt: skip


def _parse_entry(text_names: frozenset[str], text: str) -> Fields:
    entry = parse_object(text)
    fields: Fields = {"time": _get_entry_time(entry, text)}
    for name, value in entry.items():
        if type(value) is str:
            fields[name] = value if name in text_names else coerce_number(value)
        elif value is not None:  # null replaces a value of over 4096 bytes
            fields[name] = _decode_byte_arrays(value)
    return fields


def _get_entry_time(entry: Fields, text: str) -> str:
    """Return the time at which the entry was sent if it is known, else when it was received."""
    for name in "_SOURCE_REALTIME_TIMESTAMP", "__REALTIME_TIMESTAMP":
        with suppress(TypeError, ValueError, OverflowError):
            if name in entry:
                return format_unix_time(int(entry[name]))
    raise ParseError("expected a journal entry with __REALTIME_TIMESTAMP", found=text)


def _decode_byte_arrays(value: object) -> object:
    """Decode an array of bytes as text. Any other array has the values of a repeated field."""
    if not isinstance(value, list):
        return value
    try:
        return bytes(value).decode(errors="backslashreplace")
    except TypeError, ValueError:
        return list(map(_decode_byte_arrays, value))


FORMAT = Format(lambda context: partial(_parse_entry, _TEXT_NAMES | context.text_names))
