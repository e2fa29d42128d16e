"""The exceptions that end a command with exit status 2, and the formatting of an OSError."""

import os

from filefeed.core.path_text import quote_path


class FatalError(Exception):
    """The command cannot continue. The message names the cause."""


class UsageError(FatalError):
    """The command line is invalid. The message is followed by a reference to --help."""


def format_os_error(error: OSError, path: bytes | str | None = None) -> str:
    """Return `error` as "path: cause". `path` defaults to the error's own file name."""
    path = error.filename if path is None else path
    cause = error.strerror or str(error)
    return f"{quote_path(os.fsencode(path))}: {cause}" if isinstance(path, bytes | str) else cause


def is_debug_enabled() -> bool:
    """Return whether the environment asks for the traceback of an internal error."""
    return os.environ.get("FILEFEED_DEBUG") == "1"
