"""The location of a watch: the path by which it is known, and what that path resolves to."""

import os
from os.path import abspath, join, realpath

from filefeed.core.arguments import build_value_error
from filefeed.core.errors import FatalError, UsageError
from filefeed.core.path_text import quote_path


def normalize_location(operand: bytes, ftp_root: bytes) -> bytes:
    """Return the LOCATION `operand`, which is not -, as an absolute path.

    Symlinks are kept, because their targets may change, unless `..` follows them.
    """
    path = operand
    if ftp_root:
        if not operand.startswith(b"/"):
            raise build_value_error("LOCATION", "an absolute path with --ftp-root", operand)
        path = join(ftp_root, operand.lstrip(b"/"))
        if not is_within_directory(realpath(path), ftp_root):
            raise FatalError(f"{quote_path(operand)}: resolves to a path outside --ftp-root")
    if not path:
        raise UsageError("LOCATION is empty")
    parent, separator, rest = join(path, b"").rpartition(b"/../")
    path = abspath(join(realpath(parent + separator), rest.lstrip(b"/")) if separator else path)
    return b"/" + path.lstrip(b"/")  # abspath keeps two leading slashes


def resolve_directories(path: bytes) -> bytes:
    """Return `path` with all symlinks resolved, except a final symlink to a file."""
    directory, name = os.path.split(path.rstrip(b"/"))
    return realpath(path) if os.path.isdir(path) else join(realpath(directory), name)


def is_within_directory(path: bytes, directory: bytes) -> bool:
    """Return whether `path` is `directory` or below it. Both must be canonical."""
    return join(path, b"").startswith(join(directory, b""))
