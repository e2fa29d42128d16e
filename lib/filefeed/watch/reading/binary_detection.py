"""Recognize a file that is not text by its first bytes."""

import re

from filefeed.watch.encoding import select_codec
from filefeed.watch.reading.byte_source import TAIL_SIZE_BYTES, ByteSource

# The control characters, except those that format text or a terminal: BEL to CR, and ESC.
_CONTROL_BYTES = bytes([*range(7), *range(14, 27), *range(28, 32)])
_CONTROL_RUN = re.compile(b"[%b]+" % _CONTROL_BYTES)
_MIN_RUN_COUNT = 3
_MIN_RUNS_PER_BYTE = 0.01


def is_binary_file(source: ByteSource, start_offset: int, encoding: str) -> bool:
    """Return whether `source`, whose first byte that is not NUL is at `start_offset`, is not text.

    Text can have a few runs of NULs, left by a crash, or other control characters as separators.
    """
    data = source.read_at(start_offset - start_offset % 4, TAIL_SIZE_BYTES).rstrip(b"\0")
    if len(data.translate(None, _CONTROL_BYTES)) == len(data):
        return False
    codec = select_codec(data, encoding)
    text, is_valid = codec.decode_text(data[: len(data) - len(data) % codec.unit_size])
    run_count = len(_CONTROL_RUN.findall(text.encode(errors="replace")))
    return run_count >= max(_MIN_RUN_COUNT, _MIN_RUNS_PER_BYTE * len(text)) and (
        "\0" in text or not is_valid
    )
