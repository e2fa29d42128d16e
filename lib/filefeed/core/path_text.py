"""Conversions of byte paths to text. A path may hold any bytes, whatever the locale.

The three decoders differ only in how they represent a byte that is not valid UTF-8. Each is
part of a released output format.
"""


def join_path(*parts: bytes) -> bytes:
    """Join `parts` with slashes. Unlike os.path.join, an absolute part discards nothing."""
    return b"/".join(parts)


def decode_lossless(path: bytes) -> str:
    """Decode `path`, mapping an invalid byte to a lone surrogate, as rtv-ingest outputs it."""
    return path.decode(errors="surrogateescape")


def decode_with_escapes(path: bytes) -> str:
    r"""Decode `path`, mapping an invalid byte to the text \xNN, as bc-watch outputs it."""
    return path.decode(errors="backslashreplace")


def decode_with_replacement(path: bytes) -> str:
    """Decode `path`, mapping an invalid byte to U+FFFD, as idx-split outputs it."""
    return path.decode(errors="replace")


def quote_path(path: bytes) -> str:
    """Return `path` for a message: unchanged if all of it is visible, else in $'...' quotes."""
    text = decode_lossless(path)
    if text and text.isprintable() and text == text.strip():
        return text
    return "$'" + escape_unprintable(text.replace("\\", "\\\\").replace("'", "\\'")) + "'"


def escape_unprintable(text: str) -> str:
    r"""Replace each unprintable character of `text` with a \xNN escape per UTF-8 byte."""
    return "".join(char if char.isprintable() else _escape_character(char) for char in text)


def _escape_character(char: str) -> str:
    is_undecoded_byte = "\udc80" <= char <= "\udcff"
    encoded = char.encode(errors="surrogateescape" if is_undecoded_byte else "surrogatepass")
    return "".join(f"\\x{byte:02x}" for byte in encoded)
