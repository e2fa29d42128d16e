"""Assign uids to the rows of idx-split: keep those in the input, and allocate the others."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count

from filefeed.core.errors import FatalError
from filefeed.index.format.reader import Block, extract_fields
from filefeed.index.format.record import UNASSIGNED_UID

# The uids of a record's metadata row and file row, in the column order of the meta dataset.
# 0 means unassigned.
type UidPair = tuple[int, int]


def extract_given_uids(block: Block, file_uid_fields: Iterable[bytes]) -> list[UidPair]:
    """Return the uids of the records in `block`; empty if its `file_uid_fields` are all "UID"."""
    if set(file_uid_fields) <= {UNASSIGNED_UID}:
        return []
    return [
        (_parse_uid(meta_uid), _parse_uid(file_uid))
        for file_uid, meta_uid in extract_fields(block, ("uid", "meta_uid"))
    ]


def _parse_uid(field: bytes) -> int:
    return 0 if field == UNASSIGNED_UID else int(field)


class UidAllocator:
    """Allocates `first_uid`, `first_uid + uid_step` and so on, skipping uids in the input."""

    def __init__(self, first_uid: int, uid_step: int) -> None:
        self._first_uid = first_uid
        self._uid_step = uid_step
        self._given_uids: dict[int, UidPair] = {}  # by record index

    def add_given_uids(self, first_record_index: int, uid_pairs: list[UidPair]) -> None:
        """Store the `uid_pairs` of consecutive records, starting at `first_record_index`."""
        self._given_uids.update(enumerate(uid_pairs, first_record_index))

    def allocate_uids(self, record_count: int, superseded: set[int]) -> Iterator[UidPair]:
        """Return the uids of each record whose index is not in `superseded`, in input order.

        Raise FatalError if two of those records have the same uid in the input.
        """
        if not self._given_uids:
            return zip(self._iter_uid_sequence(), self._iter_uid_sequence(), strict=False)
        uid_pairs = [
            self._given_uids.get(index, (0, 0))
            for index in range(record_count)
            if index not in superseded
        ]
        for table_uids in zip(*uid_pairs, strict=True):
            for uid, file_count in Counter(filter(None, table_uids)).most_common(1):
                if file_count > 1:
                    raise FatalError(f"the input gives uid {uid} to {file_count} different files")
        return self._fill_unassigned_uids(uid_pairs)

    def _iter_uid_sequence(self) -> Iterator[int]:
        return count(self._first_uid, self._uid_step)

    def _fill_unassigned_uids(self, uid_pairs: list[UidPair]) -> Iterator[UidPair]:
        """Yield `uid_pairs`, with the zeros of each pair replaced by the next unused uid."""
        used_uids = {uid for uid_pair in self._given_uids.values() for uid in uid_pair}
        unused_uids = (uid for uid in self._iter_uid_sequence() if uid not in used_uids)
        for meta_uid, file_uid in uid_pairs:
            new_uid = 0 if meta_uid and file_uid else next(unused_uids)
            yield meta_uid or new_uid, file_uid or new_uid
