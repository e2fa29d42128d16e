"""Read the width and height of an image or a PDF, by the same rules as TYPO3."""

import re
import struct
from typing import BinaryIO

from filefeed.index.format.record import INT32_MAX

_SVG_LENGTH = r"\s*\+?(?P<number>\d{1,20}\.?\d*(?:[eE][-+]?\d{1,2})?)(?P<unit>[%a-zA-Z]*)"
_ABSOLUTE_SVG_UNITS = {"", "cm", "in", "mm", "pc", "pt", "px", "q"}
_MAX_SVG_PROLOG_BYTES = 1 << 20
_SVG_READ_SIZE_BYTES = 512
_DEFAULT_SVG_SIZE = 64, 64
_MAX_HEIF_HEADER_BYTES = 1 << 18
_TRANSPOSING_ORIENTATIONS = range(5, 9)  # values of the Exif tag

_PNG_HEADER_REGEX = re.compile(rb".{12}IHDR([\0-\x7f]...)([\0-\x7f]...)..", re.DOTALL)
# The marker and length of a segment and, if it is a frame header, the height and width.
_JPEG_SEGMENT = struct.Struct(">HHxHH")
_JPEG_FRAME_MARKERS = {0xFFC0, 0xFFC1, 0xFFC2}
# Tables, comments, and the application segments other than APP1, which holds the Exif data.
_JPEG_IGNORED_MARKERS = {0xFFC4, 0xFFDB, 0xFFDD, 0xFFFE, 0xFFE0, *range(0xFFE2, 0xFFF0)}


def parse_plain_header(header: bytes, mime_type: bytes) -> tuple[int, int] | None:
    """Return the size of a PNG, or of a JPEG without Exif data, that starts with `header`.

    Return None if `read_image_size` is required. For these common files, that takes longer than
    hashing 8 kB, and 20 ms per process to import imagesize.
    """
    if mime_type == b"image/png":
        if match := _PNG_HEADER_REGEX.match(header):
            return int.from_bytes(match[1]), int.from_bytes(match[2])
    elif mime_type == b"image/jpeg":
        offset, max_offset = 2, len(header) - _JPEG_SEGMENT.size
        while offset <= max_offset:
            marker, length, height, width = _JPEG_SEGMENT.unpack_from(header, offset)
            if marker not in _JPEG_IGNORED_MARKERS:
                return (width, height) if marker in _JPEG_FRAME_MARKERS else None
            offset += 2 + length
    return None


def read_image_size(file: BinaryIO, mime_type: bytes) -> tuple[int, int]:
    """Return the width and height of the image in `file`, or (0, 0) if its header is invalid.

    `mime_type` must be one of MEASURABLE_MIME_TYPES. Each library is imported when a file needs it.
    """
    width, height = _SIZE_READERS.get(mime_type, _read_raster_size)(file)
    if 0 <= width <= INT32_MAX and 0 <= height <= INT32_MAX:
        return width, height
    return 0, 0


def _read_raster_size(file: BinaryIO) -> tuple[int, int]:
    import imagesize

    size: tuple[int, int] = imagesize.get(file)
    return size


def _read_bmp_size(file: BinaryIO) -> tuple[int, int]:
    # imagesize misreads the 12-byte header of an OS/2 bitmap, which has 16-bit dimensions.
    header = file.read(22)
    if header[14:15] != b"\x0c":
        return _read_raster_size(file)
    return int.from_bytes(header[18:20], "little"), int.from_bytes(header[20:22], "little")


def _read_heif_size(file: BinaryIO) -> tuple[int, int]:
    import imagesize

    from filefeed.index.content.heif_crop import read_cropped_size

    cropped_size = read_cropped_size(file.read(_MAX_HEIF_HEADER_BYTES))
    coded_size = _read_raster_size(file)
    if not cropped_size or min(coded_size) < 0:
        return coded_size
    width, height = cropped_size
    is_transposed = imagesize.get_info(file).rotation in _TRANSPOSING_ORIENTATIONS
    return (height, width) if is_transposed else (width, height)


def _read_pdf_size(file: BinaryIO) -> tuple[int, int]:
    from filefeed.index.content.pdf_size import read_media_box_size

    return read_media_box_size(file)


def _read_svg_size(file: BinaryIO) -> tuple[int, int]:
    """Return the size that the attributes of the root element in `file` specify."""
    from lxml import etree

    parser = etree.XMLPullParser(["start"], recover=True)
    while file.tell() < _MAX_SVG_PROLOG_BYTES and (chunk := file.read(_SVG_READ_SIZE_BYTES)):
        try:
            parser.feed(chunk)
        except etree.XMLSyntaxError:
            break
        for _, root in parser.read_events():
            view_box = root.get("viewBox", "").replace(",", " ").split()
            return _choose_svg_size([root.get("width", ""), root.get("height", "")], view_box[2:])
    return 0, 0


def _choose_svg_size(lengths: list[str], view_box_lengths: list[str]) -> tuple[int, int]:
    """Return the size of an SVG whose width and height attributes are `lengths`."""
    has_view_box = len(view_box_lengths) == 2
    if not all(lengths):
        if not has_view_box:
            return _DEFAULT_SVG_SIZE
        lengths = view_box_lengths
    units = [_parse_svg_length(length)[1] for length in lengths]
    if has_view_box and not _ABSOLUTE_SVG_UNITS.issuperset(units):
        # As in TYPO3 14, only a number without a unit then overrides the viewBox.
        lengths = [view_box_lengths[axis] if units[axis] else lengths[axis] for axis in (0, 1)]
    width, height = (_parse_svg_length(length)[0] for length in lengths)
    return width, height


def _parse_svg_length(length: str) -> tuple[int, str]:
    """Return the integer part and the unit of `length`. A keyword such as `auto` is a unit."""
    match = re.match(_SVG_LENGTH, length)
    return (int(float(match["number"])), match["unit"].lower()) if match else (0, length)


_SIZE_READERS = {
    b"application/pdf": _read_pdf_size,
    b"image/bmp": _read_bmp_size,
    b"image/heic": _read_heif_size,
    b"image/heif": _read_heif_size,
    b"image/svg+xml": _read_svg_size,
}
