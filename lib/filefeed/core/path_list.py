"""An incremental parser of path lists, delimited by line ends or by NUL."""

import os
from codecs import BOM_UTF8

from filefeed.core.errors import FatalError

_PATH_MAX_BYTES = 4096


class PathListParser:
    """Splits the input named `input_name` into paths.

    Unless `is_null_delimited`, a line ends in LF, CRLF or CR. A BOM, blank lines and white space
    around a path are dropped, unless a file with exactly that name exists.
    """

    def __init__(self, input_name: str, *, is_null_delimited: bool) -> None:
        self._input_name = input_name
        self._is_null_delimited = is_null_delimited
        self._incomplete_entry = b""

    def parse_chunk(self, chunk: bytes) -> list[bytes]:
        """Return the paths that `chunk` completes. An empty `chunk` marks the end of the input."""
        delimiter = b"\0" if self._is_null_delimited else b"\n"
        if not self._is_null_delimited and b"\0" in chunk:
            raise FatalError(
                f"{self._input_name}: expected one path per line, found a NUL byte;"
                " add -0, or save the list as UTF-8"
            )
        *entries, remainder = (self._incomplete_entry + (chunk or delimiter)).split(delimiter)
        if not self._is_null_delimited:
            if len(remainder) > _PATH_MAX_BYTES:  # too long for a path, so a CR ends a line
                complete_lines, _, remainder = remainder.rpartition(b"\r")
                entries.append(complete_lines)
            entries = [path for line in entries for path in self._parse_line(line)]
        if max(map(len, [*entries, remainder])) > _PATH_MAX_BYTES:
            raise FatalError(
                f"{self._input_name}: expected a list of paths,"
                f" found an entry of over {_PATH_MAX_BYTES} bytes"
            )
        self._incomplete_entry = remainder
        return list(filter(None, entries))

    def _parse_line(self, line: bytes) -> list[bytes]:
        """Return the paths in the text between two LFs: several if CRs delimit them."""
        unterminated_line = line.removeprefix(BOM_UTF8).removesuffix(b"\r")
        paths = list(map(_strip_padding, unterminated_line.split(b"\r")))
        is_xml = paths[0].startswith(b"<") and paths[0].endswith(b">")
        if paths == [line] and not is_xml:
            return paths
        for exact_name in line, unterminated_line:
            if os.path.lexists(exact_name):
                return [exact_name]
        if is_xml:
            raise FatalError(f"{self._input_name}: expected a list of paths, found XML")
        return paths


def _strip_padding(path: bytes) -> bytes:
    """Remove white space around `path`, unless a file with exactly that name exists."""
    stripped_path = path.strip()
    return path if stripped_path == path or os.path.lexists(path) else stripped_path
