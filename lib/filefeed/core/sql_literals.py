"""SQL string literals that mean the same under every sql_mode and client character set."""

import re

_NEEDS_HEX = re.compile(rb"[^ -&(-\[\]-~]")  # a quote, a backslash, or not printable ASCII
_HEX_TEMPLATES = {"mysql": b"_utf8mb4 X'%b'", "sqlite": b"CAST(X'%b' AS TEXT)"}


def format_string_literal(utf8_text: bytes, dialect_name: str) -> bytes:
    """Return `utf8_text` in quotes if it needs no escaping, else as a hexadecimal literal."""
    if _NEEDS_HEX.search(utf8_text):
        return _HEX_TEMPLATES[dialect_name] % utf8_text.hex().encode()
    return b"'%b'" % utf8_text
