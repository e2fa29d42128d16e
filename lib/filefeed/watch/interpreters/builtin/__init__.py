"""The built-in formats. Each is one module, which is imported only if it is used."""

import importlib

from filefeed.watch.interpreters.base import Format

BUILTIN_NAMES = (
    "combined", "cri", "csv", "docker", "journald", "json", "logfmt", "nginx-error",
    "regex:PATTERN", "syslog", "w3c", "xml",
)  # fmt: skip


def find_builtin_format(name: str) -> Format | None:
    """Return the format that the operand INTERPRETER names, or None if it is not built in."""
    if name.startswith("regex:"):
        from filefeed.watch.interpreters.builtin import regex

        return regex.create_format(name.removeprefix("regex:"))
    if name not in BUILTIN_NAMES:
        return None
    builtin_format: Format = importlib.import_module(f"{__name__}.{name.replace('-', '_')}").FORMAT
    return builtin_format
