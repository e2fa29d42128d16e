"""Find the last stored lines of a position in a file that was edited or trimmed."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from filefeed.watch.position import Position
from filefeed.watch.reading.byte_source import ByteSource
from filefeed.watch.reading.fingerprint import hash_lines, unpack_line_hashes

_SEARCH_BLOCK_BYTES = 1 << 20


class Relocation(NamedTuple):
    """Where the stored content ends in a file, and the evidence for it."""

    offset: int  # after the last stored line that the file still has
    shared_line_count: int  # stored lines that occur once, and in the stored order
    has_last_line: bool  # false if the last stored line was removed or changed


def find_stored_lines(position: Position, source: ByteSource, start: int) -> Relocation | None:
    """Search `source` from offset `start` for the lines in `position.line_hashes`.

    A line that is repeated identifies no offset, so only unique lines count. Return None if there
    are none, or if their order differs.
    """
    stored_hashes = unpack_line_hashes(position.line_hashes)
    counts = Counter(stored_hashes)
    indexes = {value: index for index, value in enumerate(stored_hashes) if counts[value] == 1}
    ends_by_hash: dict[int, int] = {}
    for block_offset, lines in _iter_line_blocks(source, start):
        if not indexes:
            break
        hashes = hash_lines(lines)
        if indexes.keys().isdisjoint(hashes):
            continue
        for value, end in zip(hashes, accumulate(len(line) + 1 for line in lines), strict=True):
            if value in ends_by_hash:
                del ends_by_hash[value], indexes[value]
            elif value in indexes:
                ends_by_hash[value] = block_offset + end
    found_indexes = [indexes[value] for value in ends_by_hash]
    if not found_indexes or any(first > second for first, second in pairwise(found_indexes)):
        return None

    offset = max(ends_by_hash.values())
    remaining_hashes = stored_hashes[found_indexes[-1] + 1 :]
    _, lines = next(_iter_line_blocks(source, offset), (0, []))
    lines = lines[: len(remaining_hashes)]
    for line, value, expected in zip(lines, hash_lines(lines), remaining_hashes, strict=False):
        if value != expected:
            break
        offset += len(line) + 1
    has_last_line = tuple(hash_lines(lines)) == remaining_hashes
    return Relocation(offset, len(found_indexes), has_last_line)


def _iter_line_blocks(source: ByteSource, offset: int) -> Iterator[tuple[int, list[bytes]]]:
    """Yield the offset and the complete lines of each block of `source` from `offset`."""
    while block := source.read_at(offset, _SEARCH_BLOCK_BYTES):
        *lines, rest = block.split(b"\n")
        yield offset, lines
        offset += len(block) - len(rest) if lines else len(block)
