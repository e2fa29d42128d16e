"""Read the clean aperture (the `clap` property) of a HEIF image, which imagesize ignores.

HEVC codes even dimensions only, so an encoder pads the image and stores the true size as a crop.
"""

import struct
from collections.abc import Iterator
from io import BytesIO

_BOX_HEADER = struct.Struct(">I4s")  # the length of the whole box, and its type
_VERSION_AND_FLAGS_BYTES = 4


def read_cropped_size(header: bytes) -> tuple[int, int] | None:
    """Return the size of the primary image after cropping and before rotation.

    `header` is the start of the file. Return None if it has no valid crop for that image.
    """
    try:
        meta_boxes = dict(
            _iter_boxes(dict(_iter_boxes(header))[b"meta"][_VERSION_AND_FLAGS_BYTES:])
        )
        primary_item_id = int.from_bytes(meta_boxes[b"pitm"][_VERSION_AND_FLAGS_BYTES:])
        property_boxes = dict(_iter_boxes(meta_boxes[b"iprp"]))
        properties = dict(enumerate(_iter_boxes(property_boxes[b"ipco"]), 1))
        indexes = _find_property_indexes(property_boxes[b"ipma"], primary_item_id)
        clean_aperture = dict(properties[index] for index in indexes if index)[b"clap"]
        width, width_divisor, height, height_divisor = struct.unpack_from(">4I", clean_aperture)
        return round(width / width_divisor), round(height / height_divisor)
    except KeyError, ZeroDivisionError, struct.error:
        return None


def _iter_boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and the payload of each box in `data`, up to one without a 32-bit length."""
    offset = 0
    while offset + _BOX_HEADER.size <= len(data):
        length, box_type = _BOX_HEADER.unpack_from(data, offset)
        if length < _BOX_HEADER.size:
            return
        yield box_type, data[offset + _BOX_HEADER.size : offset + length]
        offset += length


def _find_property_indexes(associations: bytes, item_id: int) -> list[int]:
    """Return the indexes that the `ipma` payload `associations` lists for `item_id`."""
    stream = BytesIO(associations)
    version, flags, _ = struct.unpack(">B2xBI", stream.read(8))
    item_id_bytes = 4 if version else 2
    index_bytes, index_mask = (2, 0x7FFF) if flags & 1 else (1, 0x7F)  # the top bit is a flag
    while entry_id := stream.read(item_id_bytes):
        index_count = int.from_bytes(stream.read(1))
        indexes = [int.from_bytes(stream.read(index_bytes)) for _ in range(index_count)]
        if int.from_bytes(entry_id) == item_id:
            return [index & index_mask for index in indexes]
    return []
