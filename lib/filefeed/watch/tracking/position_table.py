"""The positions of a watch in memory: numbering, uncommitted changes, attachment and expiry."""

import time
from collections.abc import Callable, Iterable
from itertools import count

from filefeed.watch.batch import Batch
from filefeed.watch.discovery.rotation_names import is_rotated_path
from filefeed.watch.position import Position, PositionUpdates
from filefeed.watch.reading.fingerprint import conceal_prefix
from filefeed.watch.settings import IDLE_TIMEOUT_SECONDS
from filefeed.watch.tracking.file_table import TrackedFile
from filefeed.watch.tracking.identity import IdentityMatch, compare_identity
from filefeed.watch.tracking.position_index import MultiIndex, get_predecessor_keys

_ORPHAN_RETENTION_SECONDS = 7 * 86400
_MAX_ORPHAN_COUNT = 20_000  # or the number of attached positions, if that is higher


class PositionTable:
    """Numbers new positions, and collects the changes for the next batch. Both modes use it."""

    def __init__(self, stored_positions: list[Position]) -> None:
        last_number = max((position.number for position in stored_positions), default=0)
        self._numbers = count(last_number + 1)
        self._updates: PositionUpdates = {}

    def allocate_number(self) -> int:
        return next(self._numbers)

    def mark_changed(self, position: Position) -> None:
        self._updates[position.number] = position

    def mark_deleted(self, position: Position) -> None:
        self._updates[position.number] = None

    def flush_updates(self, batch: Batch, *, no_text: bool = False) -> None:
        """Move the changes since the last call to `batch`, with `no_text` without the prefixes."""
        for number, position in self._updates.items():
            stored_position = conceal_prefix(position) if position and no_text else position
            batch.position_updates[number] = stored_position
        self._updates.clear()


class LinePositionTable(PositionTable):
    """The positions of line mode. Each is attached to a tracked file, or orphaned.

    All of `stored_positions` are orphaned until they are matched.
    """

    def __init__(self, stored_positions: list[Position]) -> None:
        super().__init__(stored_positions)
        self.file_by_position: dict[Position, TrackedFile] = {}
        self.orphans: MultiIndex[Position] = MultiIndex()  # by inode, and by predecessor keys
        # The orphans that had a file in the previous run or until now, and whose successor may be
        # among the files that are still being matched. Their `orphaned_at` is still 0.
        self.displaced = {
            position: None for position in stored_positions if not position.orphaned_at
        }
        # The stored positions are indexed by name only if no file has their inode.
        self._unindexed = dict.fromkeys(stored_positions)
        for position in stored_positions:
            self.orphans.add(position, position.inode)

    def index_orphans(self) -> None:
        """Make the stored positions that are still orphaned searchable by name."""
        for position in list(self._unindexed):
            self._add_orphan(position)
        self._unindexed.clear()

    def attach_position(self, position: Position, file: TrackedFile) -> None:
        """Make the new or orphaned `position` the position of `file`."""
        identity = *file.file_id, file.generation
        is_unchanged = (
            position in self._unindexed
            and position in self.displaced
            and (position.device, position.inode, position.generation) == identity
        )
        self._remove_orphan(position)
        file.position = position
        self.file_by_position[position] = file
        position.device, position.inode, position.generation = identity
        position.orphaned_at, position.is_overwritten, position.is_deleted = 0, False, False
        if not is_unchanged:
            self.mark_changed(position)
        for orphan in self.orphans.find_items(position.inode):
            if compare_identity(orphan, file.file_id, file.generation) == IdentityMatch.REUSED or (
                orphan.device in (0, position.device) and not orphan.is_overwritten
            ):
                orphan.inode = 0
                self._add_orphan(orphan)
                self.mark_changed(orphan)

    def detach_position(self, file: TrackedFile) -> None:
        """Orphan the position of `file`."""
        if position := file.position:
            file.position, file.first_seen_at = None, 0
            del self.file_by_position[position]
            self.displaced[position] = None
            self._add_orphan(position)
            self.mark_changed(position)

    def settle_orphan(self, position: Position) -> None:
        """Record that no file continues the displaced `position`."""
        del self.displaced[position]
        position.orphaned_at = time.time()
        self.mark_changed(position)

    def delete_position(self, position: Position) -> None:
        """Delete the orphaned `position`."""
        self._remove_orphan(position)
        self.mark_deleted(position)

    def delete_expired(self) -> None:
        """Delete the orphans that no file can continue, and those past the retention time."""
        orphans = [
            position for position in self.orphans.keys_by_item if position not in self.displaced
        ]
        latest_times: dict[bytes, float] = {}
        for position in orphans:
            latest_times[position.path] = max(
                latest_times.get(position.path, 0), position.orphaned_at
            )

        def is_obsolete(position: Position) -> bool:
            is_gone = not position.inode or position.is_overwritten
            is_superseded = position.orphaned_at < latest_times[position.path]
            if position.is_forked or position.is_binary or is_rotated_path(position.path):
                return is_gone or is_superseded
            return is_gone and is_superseded

        for position in find_expired_positions(orphans, len(self.file_by_position), is_obsolete):
            self.delete_position(position)

    def _add_orphan(self, position: Position) -> None:
        self.orphans.add(
            position, position.inode, *get_predecessor_keys(position.path, position.mtime_ns)
        )

    def _remove_orphan(self, position: Position) -> None:
        self.orphans.discard(position)
        self.displaced.pop(position, None)
        self._unindexed.pop(position, None)


def find_expired_positions(
    orphans: Iterable[Position], attached_count: int, is_obsolete: Callable[[Position], bool]
) -> list[Position]:
    """Return the `orphans` that are past their retention time, or the oldest beyond the limit.

    An orphan that `is_obsolete` is retained only as long as its successor may take to appear.
    """
    newest_first = sorted(orphans, key=lambda position: -position.orphaned_at)
    max_count = max(_MAX_ORPHAN_COUNT, attached_count)
    now = time.time()
    return [
        position
        for rank, position in enumerate(newest_first)
        if rank >= max_count
        or now - position.orphaned_at
        > (IDLE_TIMEOUT_SECONDS if is_obsolete(position) else _ORPHAN_RETENTION_SECONDS)
    ]
