"""Read the size of the first page of a PDF, as the `identify` command that TYPO3 runs does."""

from collections.abc import Buffer
from io import RawIOBase
from typing import BinaryIO

import pypdfium2  # type: ignore[import-untyped]

_MAX_SYNTAX_READ_BYTES = 4096  # PDFium requests more only for the data of a stream


class _PdfReader(RawIOBase):
    """Reads `file` for PDFium. While `omit_streams` is true, large streams read as zeros."""

    def __init__(self, file: BinaryIO) -> None:
        self.omit_streams = False
        self._file = file

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Buffer) -> int:
        view = memoryview(buffer).cast("B")
        is_omitted = self.omit_streams and len(view) > _MAX_SYNTAX_READ_BYTES
        data = bytes(len(view)) if is_omitted else self._file.read(len(view))
        view[: len(data)] = data
        return len(data)


def read_media_box_size(file: BinaryIO) -> tuple[int, int]:
    """Return the rotated size in points of the first page's MediaBox, or (0, 0) if that fails."""
    reader = _PdfReader(file)
    try:
        with pypdfium2.PdfDocument(reader) as document:
            document.get_page_size(0)  # caches the page's attributes, which may be in a stream
            # Loading a page parses its content, which can take seconds and gigabytes.
            reader.omit_streams = True
            # get_mediabox ignores an inherited box. An empty CropBox stands for the MediaBox.
            document[0].set_cropbox(0, 0, 0, 0)
            width, height = document.get_page_size(0)
        return round(width), round(height)
    except pypdfium2.PdfiumError, OverflowError:  # damaged, or requires a password
        return 0, 0
