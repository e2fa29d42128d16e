"""Recognize the file names that log rotation, compression and editor backups produce."""

import re
from collections.abc import Container
from functools import lru_cache

_COMPRESSION_SUFFIXES = b".gz", b".bz2", b".xz", b".zst"
_BACKUP_SUFFIXES = b"~", b".bak", b".orig"
_DATE = rb"[-._](?:19|20)\d\d[-._]?\d\d(?:[-._:T]?\d)*"
# The rotation suffix is either last (app.log.1) or precedes the extension (app.1.log).
_ROTATED_NAME = re.compile(
    rb"(?s)(?P<stem>.+?)(?:(?P<last>%b|[-._]\d{10}|\.\d+|\.old)"
    rb"|(?P<inner>%b|\.\d{1,3})(?P<extension>\.[A-Za-z]+))" % (_DATE, _DATE)
)
_is_rotation_number = re.compile(rb"\.\d{1,5}").fullmatch


def strip_compression_suffix(path: bytes) -> bytes:
    """Return `path` without a final .gz, .bz2, .xz or .zst."""
    return path.rpartition(b".")[0] if has_compression_suffix(path) else path


def strip_backup_suffix(path: bytes) -> bytes:
    """Return `path` without a final ~, .bak or .orig."""
    if not has_backup_suffix(path):
        return path
    return path[:-1] if path.endswith(b"~") else path.rpartition(b".")[0]


def has_compression_suffix(path: bytes) -> bool:
    return path.endswith(_COMPRESSION_SUFFIXES)


def has_backup_suffix(path: bytes) -> bool:
    return path.endswith(_BACKUP_SUFFIXES)


def list_compression_variants(path: bytes) -> list[bytes]:
    """Return the path that decompression gives `path`, or else those that compression can."""
    if has_compression_suffix(path):
        return [strip_compression_suffix(path)]
    return [path + suffix for suffix in _COMPRESSION_SUFFIXES]


def list_backup_paths(path: bytes) -> list[bytes]:
    return [path + suffix for suffix in _BACKUP_SUFFIXES]


@lru_cache(1 << 14)
def _split_rotation_suffix(path: bytes) -> tuple[bytes, bytes]:
    """Return the path of the active log of `path`, and the number or date that `path` adds."""
    directory, slash, name = strip_compression_suffix(strip_backup_suffix(path)).rpartition(b"/")
    if not (match := _ROTATED_NAME.fullmatch(name)):
        return directory + slash + name, b""
    log_name = match["stem"] + (match["extension"] or b"")
    return directory + slash + log_name, match["last"] or match["inner"]


def get_active_log_path(path: bytes) -> bytes:
    """Return the path of the log that `path` was rotated from, or `path` if it is not rotated.

    The result is app.log for app.log.1.gz, app.log-20270105, app.1.log and app.log.bak.
    """
    return _split_rotation_suffix(path)[0]


def get_rotation_number(path: bytes) -> int | None:
    """Return 2 for app.log.2.gz or app.2.log, and None for a `path` without such a number."""
    suffix = _split_rotation_suffix(path)[1]
    return int(suffix[1:]) if _is_rotation_number(suffix) else None


def get_rotation_order(path: bytes) -> tuple[bytes, int]:
    """Return the date and the negated number in `path`, which sort the oldest rotation first."""
    number = get_rotation_number(path)
    return (_split_rotation_suffix(path)[1], 0) if number is None else (b"", -number)


def is_rotated_path(path: bytes) -> bool:
    """Return whether `path` has a rotation, compression or backup suffix."""
    return _split_rotation_suffix(path)[0] != path


def is_active_log(log_path: bytes, existing_paths: Container[bytes]) -> bool:
    """Return whether `log_path` exists, or may be between its rename and its creation."""
    return log_path in existing_paths or log_path + b".1" in existing_paths
