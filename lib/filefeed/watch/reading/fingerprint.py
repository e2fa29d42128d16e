"""Compute the content fingerprint of a position, and compare files with it.

A fingerprint has three parts: the first bytes of the file (`prefix`), hashes of samples at
exponentially growing offsets (`sample_hashes`), and a hash of the bytes before the position's
offset (`tail_hash`). The hashes of the last lines (`line_hashes`) serve to find
those lines again after an edit.
"""

import struct
from collections.abc import Callable, Iterator

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest, xxh32_intdigest

from filefeed.watch.position import Position
from filefeed.watch.reading.byte_source import TAIL_SIZE_BYTES, ByteSource

PREFIX_SIZE_BYTES = 1024
_SAMPLE_SIZE_BYTES = 256
_MAX_LINE_HASH_COUNT = 128
_MAX_BOM_BYTES = 4

type ReadAt = Callable[[int, int], bytes]


def advance_position(
    position: Position, offset: int, read_at: ReadAt, incomplete_size: int = 0
) -> None:
    """Move `position` to `offset`, and update its fingerprint from `read_at(offset, size)`.

    The last `incomplete_size` bytes are a record that the writer may still continue.
    """
    start = position.start_offset
    if len(position.prefix) < PREFIX_SIZE_BYTES or offset < start + PREFIX_SIZE_BYTES:
        prefix_size = max(min(offset - start, PREFIX_SIZE_BYTES), 0)
        position.prefix = read_at(start, prefix_size) or position.prefix
    sample_offsets = list(_iter_sample_offsets(start, offset))
    new_hashes = (
        xxh3_64_hexdigest(read_at(sample_offset, _SAMPLE_SIZE_BYTES))
        for sample_offset in sample_offsets[len(position.sample_hashes) :]
    )
    position.sample_hashes = (*position.sample_hashes[: len(sample_offsets)], *new_hashes)
    tail_size = min(offset, TAIL_SIZE_BYTES)
    position.tail_hash = xxh3_64_hexdigest(read_at(offset - tail_size, tail_size))
    position.offset, position.incomplete_size = offset, incomplete_size
    position.line_hashes = _hash_last_lines(position.resume_offset, read_at)


def move_position(position: Position, source: ByteSource, offset: int) -> None:
    """Make `position` describe the edited `source`, in which its complete lines end at `offset`."""
    position.start_offset = source.find_start_offset() or 0
    _set_prefix(position, b"")
    position.sample_hashes, position.is_skipping_line = (), False
    advance_position(position, offset, source.read_at)


def conceal_prefix(position: Position) -> Position:
    """Return `position` with a hash in place of the text in its prefix."""
    prefix = position.prefix
    if len(prefix) <= _MAX_BOM_BYTES:
        return position
    return replace(
        position,
        prefix=prefix[:_MAX_BOM_BYTES],
        prefix_size=len(prefix),
        prefix_hash=xxh3_64_hexdigest(prefix),
        prefix_line_hashes=get_prefix_line_hashes(position),
    )


def restore_prefix(position: Position, source: ByteSource) -> bool:
    """Undo `conceal_prefix`. Return False if `source` does not have the prefix."""
    if position.prefix_hash:
        if not matches_prefix(position, source):
            return False
        _set_prefix(position, source.read_at(position.start_offset, position.prefix_size))
    return True


def get_prefix_line_hashes(position: Position) -> bytes:
    """Return the hashes of the complete lines in the prefix of `position`, concealed or not."""
    return position.prefix_line_hashes or _pack_line_hashes(position.prefix.split(b"\n")[:-1])


def _set_prefix(position: Position, prefix: bytes) -> None:
    position.prefix, position.prefix_line_hashes = prefix, b""
    position.prefix_size, position.prefix_hash = 0, ""


def add_line_hashes(position: Position, source: ByteSource) -> None:
    """Compute `position.line_hashes`, which earlier releases did not store, from `source`."""
    if not source.is_stream:
        position.line_hashes = _hash_last_lines(position.resume_offset, source.read_at)


def hash_lines(lines: list[bytes]) -> list[int]:
    """Return the hash of each of `lines`, without trailing white space such as a CR."""
    return list(map(xxh32_intdigest, map(bytes.rstrip, lines)))


def unpack_line_hashes(line_hashes: bytes) -> tuple[int, ...]:
    return struct.unpack(f"<{len(line_hashes) // 4}I", line_hashes)


def _hash_last_lines(offset: int, read_at: ReadAt) -> bytes:
    """Return the value of `Position.line_hashes` for the complete lines before `offset`."""
    size = min(offset, TAIL_SIZE_BYTES)
    lines = read_at(offset - size, size).split(b"\n")[size < offset : -1]
    return _pack_line_hashes(lines[-_MAX_LINE_HASH_COUNT:])


def _pack_line_hashes(lines: list[bytes]) -> bytes:
    return struct.pack(f"<{len(lines)}I", *hash_lines(lines))


def matches_tail(position: Position, tail: bytes) -> bool:
    """Return whether `tail`, the bytes before `position.offset`, equals what was stored."""
    return not position.tail_hash or position.tail_hash == xxh3_64_hexdigest(tail)


def matches_prefix(position: Position, source: ByteSource) -> bool:
    """Return whether `source` has `position.prefix` at `position.start_offset`."""
    if position.prefix_hash:
        prefix = source.read_at(position.start_offset, position.prefix_size)
        return xxh3_64_hexdigest(prefix) == position.prefix_hash
    return source.read_at(position.start_offset, len(position.prefix)) == position.prefix


def matches_content(position: Position, source: ByteSource) -> bool:
    """Return whether `source` starts with all the content that is stored for `position`."""
    return (
        matches_prefix(position, source)
        and _matches_samples(position, source, position.offset)
        and matches_tail(position, source.read_tail(position.offset))
    )


def contains_prefix(position: Position, source: ByteSource) -> bool:
    """Return whether all of `source` is a proper prefix of the content stored for `position`."""
    start, size = position.start_offset, source.get_size()
    if not start < size < position.offset:
        return False
    if size - start >= (position.prefix_size or len(position.prefix)):
        return matches_prefix(position, source) and _matches_samples(position, source, size)
    data = source.read_at(start, size - start)
    if position.prefix_hash:  # only complete lines can be compared
        line_hashes = _pack_line_hashes(data.split(b"\n")[:-1])
        return position.prefix_line_hashes.startswith(line_hashes) and (
            position.prefix.startswith(data[:_MAX_BOM_BYTES])
        )
    return position.prefix.startswith(data)


def _matches_samples(position: Position, source: ByteSource, end: int) -> bool:
    """Return whether the samples of `source` before offset `end` have the stored hashes."""
    offsets = _iter_sample_offsets(position.start_offset, end)
    return all(
        xxh3_64_hexdigest(source.read_at(offset, _SAMPLE_SIZE_BYTES)) == expected_hash
        for offset, expected_hash in zip(offsets, position.sample_hashes, strict=False)
    )


def _iter_sample_offsets(start: int, end: int) -> Iterator[int]:
    """Yield the offsets of the samples that end 2, 4, 8... KiB after `start`, up to `end`."""
    distance = 2 * PREFIX_SIZE_BYTES
    while start + distance <= end:
        yield start + distance - _SAMPLE_SIZE_BYTES
        distance *= 2
