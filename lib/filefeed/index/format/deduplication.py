"""Find the records of a stream that a newer record for the same file supersedes."""

from collections.abc import Sequence
from itertools import chain, count
from operator import add, itemgetter
from typing import NamedTuple

from xxhash import xxh3_128_digest

from filefeed.index.format.grammar import FieldNames
from filefeed.index.format.reader import FieldValues
from filefeed.index.format.record import add_leading_slashes

DATES = "creation_date..modification_date"  # the field range with the ctime and the mtime

_KEY_BYTES = 16
_TIME_BITS = 66  # holds the difference of any two signed 19-digit numbers


class BlockSummary(NamedTuple):
    """The data that deduplication needs from the records of one block, in compact form."""

    file_keys: bytes  # per record, a 128-bit hash of its storage and identifier
    tstamps: bytes  # one line per record
    dates: bytes  # one line per record, with its DATES


def summarize_records(records: Sequence[FieldValues], field_names: FieldNames) -> BlockSummary:
    """Summarize `records`, whose `field_names` include tstamp, storage, identifier and DATES."""
    tstamps, storages, identifiers, dates = (
        list(map(itemgetter(field_names.index(name)), records))
        for name in ("tstamp", "storage", "identifier", DATES)
    )
    storage_paths = map(add, storages, add_leading_slashes(identifiers), strict=True)
    file_keys = map(xxh3_128_digest, storage_paths)
    return BlockSummary(b"".join(file_keys), b"\n".join(tstamps), b"\n".join(dates))


class Deduplicator:
    """Collects the summaries of all blocks. Records are numbered from 0 in input order."""

    def __init__(self) -> None:
        self.record_count = 0
        self._summaries: list[BlockSummary] = []
        self._distinct_key_prefixes: set[int] = set()  # to rule out duplicates cheaply

    def add_summary(self, summary: BlockSummary) -> None:
        """Add the `summary` of the next block."""
        self._summaries.append(summary)
        key_prefixes = memoryview(summary.file_keys).cast("Q")[::2]
        self._distinct_key_prefixes.update(key_prefixes.tolist())
        self.record_count += len(key_prefixes)

    def find_superseded(self) -> set[int]:
        """Return the indexes of the superseded records. Call this once, after the last block.

        Of the records for one file, the one with the highest (tstamp, ctime, mtime, index) is kept.
        """
        if len(self._distinct_key_prefixes) == self.record_count:
            return set()
        self._distinct_key_prefixes.clear()
        file_keys = (
            summary.file_keys[offset : offset + _KEY_BYTES]
            for summary in self._summaries
            for offset in range(0, len(summary.file_keys), _KEY_BYTES)
        )
        tstamps = chain.from_iterable(summary.tstamps.split() for summary in self._summaries)
        dates = chain.from_iterable(summary.dates.split() for summary in self._summaries)
        best_ranks: dict[bytes, int] = {}
        superseded = set()
        for index, file_key, tstamp, date_fields in zip(
            count(), file_keys, map(int, tstamps), dates
        ):
            ctime, mtime = map(int, date_fields.split(b'","'))
            # One integer sorts like the tuple, and needs less memory.
            packed_times = (((tstamp << _TIME_BITS) + ctime) << _TIME_BITS) + mtime
            rank = packed_times * self.record_count + index
            best_rank = best_ranks.setdefault(file_key, rank)
            if best_rank != rank:
                best_ranks[file_key] = max(rank, best_rank)
                superseded.add(min(rank, best_rank) % self.record_count)
        return superseded
