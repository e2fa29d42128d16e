"""Decode file content, and find line boundaries in encoded bytes."""

import codecs
from functools import cache
from typing import NamedTuple

# The UTF-32-LE byte order mark (BOM) starts with that of UTF-16-LE, so it is tested first.
_ENCODING_BY_BOM = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_BOMS = tuple(_ENCODING_BY_BOM)
_BOM_FREE_ENCODINGS = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
# Limits the text of undecodable input, because each U+FFFD takes 3 bytes in UTF-8.
_MAX_LOSSY_DECODE_BYTES = 16 << 20
# Stripped from the start of a line: a sparse-file hole, or the BOM of a concatenated file.
_LINE_PREFIX_CHARACTERS = "\0\ufeff"


class DecodedText(NamedTuple):
    """Text in which invalid bytes are replaced by U+FFFD. `is_valid` is true if there are none."""

    text: str
    is_valid: bool


class DecodedLines(NamedTuple):
    """Lines without their line endings, in which invalid bytes are replaced by U+FFFD."""

    texts: list[str]
    raw_lines: list[bytes]  # the bytes of every line; empty if all lines are valid
    invalid_indexes: set[int]


class Codec:
    """A text encoding. The `data` passed to its methods must start at a character boundary."""

    def __init__(self, encoding: str) -> None:
        """Raise LookupError or ValueError if `encoding` does not name a text encoding."""
        self.name = _BOM_FREE_ENCODINGS.get(codecs.lookup(encoding).name, encoding)
        self.newline = "\n".encode(self.name)
        self.unit_size = len(self.newline)  # bytes per code unit

    def decode_text(self, data: bytes) -> DecodedText:
        """Decode `data`. If it is invalid, decode only its first _MAX_LOSSY_DECODE_BYTES."""
        try:
            return DecodedText(data.decode(self.name), is_valid=True)
        except UnicodeError:
            text = data[:_MAX_LOSSY_DECODE_BYTES].decode(self.name, "replace")
            return DecodedText(text, is_valid=False)

    def decode_lines(self, data: bytes) -> DecodedLines:
        """Decode `data`, split it at each newline, and apply `normalize_lines`."""
        try:
            return DecodedLines(normalize_lines(data.decode(self.name)).split("\n"), [], set())
        except UnicodeError:
            lines = DecodedLines([], self._split_lines(data), set())
        for index, raw_line in enumerate(lines.raw_lines):
            try:
                text = raw_line.decode(self.name)
            except UnicodeError:
                text = raw_line.decode(self.name, "replace")
                lines.invalid_indexes.add(index)
            lines.texts.append(normalize_lines(text))
        return lines

    def find_first_line_end(self, data: bytes, start: int = 0) -> int:
        """Return the offset after the first newline in `data[start:]`, or 0 if there is none."""
        offset = data.find(self.newline, start)
        while offset > 0 and offset % self.unit_size:  # the match spans two code units
            offset = data.find(self.newline, offset + 1)
        return offset + self.unit_size if offset >= 0 else 0

    def find_last_line_end(self, data: bytes, end: int) -> int:
        """Return the offset after the last newline in `data[:end]`, or 0 if there is none."""
        offset = data.rfind(self.newline, 0, end)
        while offset > 0 and offset % self.unit_size:
            offset = data.rfind(self.newline, 0, offset + self.unit_size - 1)
        return offset + self.unit_size if offset >= 0 else 0

    def _split_lines(self, data: bytes) -> list[bytes]:
        if self.unit_size == 1:
            return data.split(self.newline)
        lines, start = [], 0
        while end := self.find_first_line_end(data, start):
            lines.append(data[start : end - self.unit_size])
            start = end
        return [*lines, data[start:]]


_get_cached_codec = cache(Codec)


def select_codec(first_bytes: bytes, default_encoding: str) -> Codec:
    """Return the codec for the BOM that `first_bytes` starts with, else for `default_encoding`."""
    if not first_bytes.startswith(_BOMS):
        return _get_cached_codec(default_encoding)
    matches = (name for bom, name in _ENCODING_BY_BOM.items() if first_bytes.startswith(bom))
    return _get_cached_codec(next(matches))


def normalize_lines(text: str) -> str:
    """Remove the carriage return that ends a line of `text`, and NULs and BOMs that start one."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").removesuffix("\r")
    if any(character in text for character in _LINE_PREFIX_CHARACTERS):
        text = "\n".join([line.lstrip(_LINE_PREFIX_CHARACTERS) for line in text.split("\n")])
    return text
