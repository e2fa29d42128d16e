"""The settings of a watch, and their parsing from the command line."""

import os
import re
import stat
import sys
from datetime import UTC, datetime, timedelta
from os.path import join, realpath

from msgspec import Struct, field

from filefeed.core.arguments import (
    Arguments,
    build_value_error,
    parse_choice,
    parse_regex,
    parse_size,
)
from filefeed.core.errors import FatalError, UsageError
from filefeed.core.path_text import decode_with_escapes, quote_path
from filefeed.watch.encoding import Codec
from filefeed.watch.location import normalize_location

STDIN_LOCATION = b"-"
# A file that is unchanged for this long is assumed to have no write in progress.
IDLE_TIMEOUT_SECONDS = 2.0

_NAME_PATTERN = rb"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
_FIELD_TYPES = "text", "integer", "real", "time"
_SECONDS_BY_UNIT = {b"s": 1, b"m": 60, b"h": 3600, b"d": 86400}
_MAX_DURATION_DAYS = 36_500
_MAX_RECORD_BYTES = 900 << 20  # below SQLite's limit for the size of a row


class Collection(Struct, frozen=True):
    """The table `name` in the datastore directory `home`/`datastore`."""

    home: bytes
    datastore: str
    name: str

    def __str__(self) -> str:
        return f"{self.datastore}.{self.name}"

    @property
    def database_path(self) -> bytes:
        return self.get_datastore_path(b"data.db")

    def get_datastore_path(self, *parts: bytes) -> bytes:
        """Return the path of `parts` in the datastore directory."""
        return join(self.home, self.datastore.encode(), *parts)


class Settings(Struct, frozen=True):
    """The options of a watch. The registry stores them as JSON, so they contain no password.

    To rename an attribute, keep its JSON key with `field(name=...)`.
    """

    collection: Collection
    location: bytes
    mode: str = "line"
    interpreter: str = ""
    into: str = "sqlite"  # or "mysql", or "-" if records are only printed
    is_directory: bool = field(default=False, name="is_folder")
    ftp_root: bytes = b""
    include: tuple[bytes, ...] = ()
    exclude: tuple[bytes, ...] = ()
    once: bool = False
    poll: bool = False
    from_end: bool = False
    multiline: str = ""
    encoding: str = "utf-8"
    max_line_bytes: int = field(default=0, name="max_line")
    max_file_bytes: int = field(default=0, name="max_file")
    host: str = ""
    field_types: dict[str, str] = {}  # "text", "integer", "real" or "time", by field name
    no_text: bool = False  # store neither _txt nor _raw
    retention_seconds: int = 0  # 0 keeps all records
    dry_run: bool = False


def parse_settings(arguments: Arguments) -> Settings:
    """Return the settings of start-watch. Raise UsageError if they do not suit the location."""
    mode = arguments["MODE"] or b"line"
    if mode not in (b"line", b"file"):
        raise build_value_error("MODE", "line or file before the interpreter", mode)
    location = parse_location(arguments)
    is_stdin = location == STDIN_LOCATION
    if is_stdin and not sys.stdin:
        raise FatalError("standard input is closed")
    is_directory = not is_stdin and _is_directory(location)
    if not is_directory and (is_stdin or os.path.exists(location)):
        if mode == b"file":
            raise UsageError(f"file mode requires a directory, found {quote_path(location)}")
        if arguments["--include"] or arguments["--exclude"]:
            raise UsageError(
                f"--include and --exclude require a directory, found {quote_path(location)}"
            )
    multiline = _decode_argument(arguments["--multiline"])
    if multiline and mode == b"file":
        raise UsageError("--multiline cannot be combined with file mode")
    _check_storage_options(arguments)
    return Settings(
        parse_collection(arguments),
        location,
        mode.decode(),
        _decode_argument(arguments["INTERPRETER"]),
        into={None: "sqlite", b"-": "-"}.get(arguments["--into"], "mysql"),
        is_directory=is_directory,
        ftp_root=_parse_ftp_root(arguments),
        include=tuple(arguments["--include"]),
        exclude=tuple(arguments["--exclude"]),
        once=arguments["--once"],
        poll=arguments["--poll"],
        from_end=arguments["--from-end"],
        multiline=multiline and parse_regex("--multiline", multiline).pattern,
        encoding=_parse_encoding(arguments["--encoding"]),
        max_line_bytes=parse_size("--max-line", arguments["--max-line"], _MAX_RECORD_BYTES),
        max_file_bytes=parse_size("--max-file", arguments["--max-file"], _MAX_RECORD_BYTES),
        host=_decode_argument(arguments["--host"]) or os.uname().nodename,
        field_types=_parse_field_types(arguments["--type"]),
        no_text=arguments["--no-text"],
        retention_seconds=_parse_retention(arguments["--retention"]),
        dry_run=arguments["--dry-run"],
    )


def parse_reinterpret_settings(arguments: Arguments) -> Settings:
    """Return the settings of reinterpret, which has no location."""
    if not arguments["INTERPRETER"]:
        raise UsageError("INTERPRETER is empty")
    return Settings(
        parse_collection(arguments),
        location=b"",
        interpreter=_decode_argument(arguments["INTERPRETER"]),
        field_types=_parse_field_types(arguments["--type"]),
    )


def parse_time_option(option_name: str, text: bytes | None) -> datetime | None:
    """Parse an ISO 8601 time, local unless it has a zone, or a duration before now."""
    if text is None:
        return None
    if (seconds := _parse_duration(text)) is not None:
        return datetime.now(UTC) - timedelta(seconds=seconds)
    try:
        return datetime.fromisoformat(text.decode().strip().upper()).astimezone(UTC)
    except ValueError, OverflowError:
        expected = "a time such as 2027-01-05T18:30, or a duration such as 90s, 5m, 2h or 30d"
        raise build_value_error(option_name, expected, text) from None


def parse_home(arguments: Arguments) -> bytes:
    """Return the directory of the datastores: --home, $BC_HOME, or the XDG default."""
    data_home = os.environb.get(b"XDG_DATA_HOME") or os.path.expanduser(b"~/.local/share")
    home = arguments["--home"] or os.environb.get(b"BC_HOME") or join(data_home, b"bc-watch")
    return realpath(home)


def parse_collection(arguments: Arguments) -> Collection:
    """Return the collection that the operand DS.COLLECTION names."""
    operand = arguments["DS.COLLECTION"]
    pattern = rb"(%b)\.(?!(?i:sqlite_))(%b)" % (_NAME_PATTERN, _NAME_PATTERN)
    if not (match := re.fullmatch(pattern, operand)):
        raise UsageError(
            f"expected DATASTORE.COLLECTION, found {quote_path(operand)}: each name is up to 64"
            " letters, digits, _ and -, and starts with a letter or digit, but not with sqlite_"
        )
    return Collection(parse_home(arguments), match[1].decode(), match[2].decode())


def parse_location(arguments: Arguments) -> bytes:
    """Return LOCATION as an absolute path, or STDIN_LOCATION."""
    operand, ftp_root = arguments["LOCATION"], _parse_ftp_root(arguments)
    if operand == STDIN_LOCATION and not ftp_root:
        return STDIN_LOCATION
    return normalize_location(operand, ftp_root)


def _check_storage_options(arguments: Arguments) -> None:
    """Raise UsageError if an option would have no effect, or leave nothing of the records."""
    for name in "--no-text", "--type":
        if arguments[name] and not arguments["INTERPRETER"]:
            raise UsageError(f"{name} requires an interpreter")
    if arguments["--into"] == b"-":
        if arguments["--quiet"]:
            raise UsageError("--into - with --quiet would neither store nor print the records")
        if arguments["--retention"]:
            raise UsageError("--into - stores no records, so --retention has none to delete")


def _decode_argument(value: bytes | None) -> str:
    return decode_with_escapes(value or b"")


def _parse_ftp_root(arguments: Arguments) -> bytes:
    if (ftp_root := arguments["--ftp-root"]) == b"":
        raise UsageError("--ftp-root is empty")
    return realpath(ftp_root, strict=True) if ftp_root else b""


def _is_directory(path: bytes) -> bool:
    """Return whether `path` is a directory. Raise FatalError if it is a special file."""
    try:
        file_mode = os.stat(path).st_mode
    except FileNotFoundError:
        return False
    if not (stat.S_ISDIR(file_mode) or stat.S_ISREG(file_mode)):
        raise FatalError(
            f"{quote_path(path)}: not a regular file or a directory; use - to read standard input"
        )
    return stat.S_ISDIR(file_mode)


def _parse_encoding(name: bytes) -> str:
    try:
        return Codec(decode_with_escapes(name)).name
    except LookupError, ValueError:
        raise build_value_error("--encoding", "the name of a text encoding", name) from None


def _parse_field_types(values: list[bytes]) -> dict[str, str]:
    """Parse the FIELD=TYPE `values` of --type."""
    types_by_field: dict[str, str] = {}
    for value in values:
        name, _, type_text = value.rpartition(b"=")
        if not name:
            raise build_value_error("--type", "FIELD=TYPE", value)
        field_type = parse_choice("--type", type_text, _FIELD_TYPES)
        if types_by_field.setdefault(decode_with_escapes(name), field_type) != field_type:
            raise UsageError(f"--type: {quote_path(name)} is given two types")
    return types_by_field


def _parse_retention(text: bytes | None) -> int:
    if text is None:
        return 0
    if not (seconds := _parse_duration(text)):
        expected = f"a duration from 1s to {_MAX_DURATION_DAYS}d, with the unit s, m, h or d"
        raise build_value_error("--retention", expected, text)
    return seconds


def _parse_duration(text: bytes) -> int | None:
    """Parse a duration such as 90s or 30d into seconds. Return None if `text` is not one.

    The unit M is invalid: it could mean months, and read as minutes it would delete too much.
    """
    if not (match := re.fullmatch(rb"(\d{1,10}) ?([smhdSHD])", text.strip())):
        return None
    seconds = int(match[1]) * _SECONDS_BY_UNIT[match[2].lower()]
    return seconds if seconds <= _MAX_DURATION_DAYS * _SECONDS_BY_UNIT[b"d"] else None
