"""File mode: store one record per file, and replace it when the file is rewritten or renamed."""

import os
import time
from itertools import islice
from operator import attrgetter
from os.path import join

from xxhash import xxh3_128_hexdigest

from filefeed.core.errors import format_os_error
from filefeed.core.inotify import DirectoryEvent, EventFlag
from filefeed.core.path_text import quote_path
from filefeed.watch.batch import Batch, RecordChunk
from filefeed.watch.discovery.scanner import (
    FoundFile,
    PathChanges,
    Scanner,
    get_file_id,
    get_stat_signature,
)
from filefeed.watch.discovery.selection import FileKind
from filefeed.watch.encoding import select_codec
from filefeed.watch.interpreters.runner import InterpreterRunner
from filefeed.watch.position import Position, RecordIdRef
from filefeed.watch.reading.byte_source import ByteSource, create_byte_source
from filefeed.watch.settings import IDLE_TIMEOUT_SECONDS, Settings
from filefeed.watch.sources.scheduler import RetryTimers
from filefeed.watch.tracking.change_tracker import ChangeTracker
from filefeed.watch.tracking.identity import IdentityMatch, compare_identity, read_generation
from filefeed.watch.tracking.position_index import MultiIndex
from filefeed.watch.tracking.position_table import PositionTable, find_expired_positions

_RENAME_DELAY_SECONDS = 0.02  # in which a temporary file may still be renamed to its final name
_RETRY_DELAY_SECONDS = 0.2
_WRITER_TIMEOUT_SECONDS = 60  # idle time for a file with a write event but no close event
_MAX_FILES_PER_BATCH = 1000
_WRITE_EVENTS = EventFlag.CREATE | EventFlag.MODIFY
_CLOSE_EVENTS = EventFlag.CLOSE_WRITE | EventFlag.MOVED_TO


class FileSource:
    """The FileSystemSource of file mode. `stored_positions` is None at the first start.

    A record follows its inode through renames, and its path through a replacement that the watch
    observes. A position is orphaned while its path does not exist.
    """

    def __init__(
        self,
        settings: Settings,
        scanner: Scanner,
        interpreter: InterpreterRunner,
        stored_positions: list[Position] | None,
    ) -> None:
        self._settings = settings
        self._scanner = scanner
        self._interpreter = interpreter
        self._skips_existing = stored_positions is None and settings.from_end
        self._positions = PositionTable(stored_positions or [])
        self._by_path = {position.path: position for position in stored_positions or ()}
        self._by_inode: MultiIndex[Position] = MultiIndex()
        for position in self._by_path.values():
            self._by_inode.add(position, position.inode)
        self._unverified = set(self._by_path.values())  # this run has not seen their files yet
        self._pending_renames: dict[Position, bytes] = {}  # the new path of each position
        self._timers: RetryTimers[bytes] = RetryTimers(settings.once)
        self._read_delay_seconds = 0.0  # stays 0 during the first scan
        self._ready_paths: dict[bytes, None] = {}  # an ordered set
        # The state of the files that are not stored yet, by path.
        self._change_trackers: dict[bytes, ChangeTracker] = {}
        self._writer_timeouts: dict[bytes, float] = {}
        self._rejected_signatures: dict[bytes, str] = {}  # of oversized and corrupt files

    def scan_files(self) -> None:
        unseen_paths, file_count = set(self._by_path), 0
        for found in self._scanner.scan_files((), ()):
            self._update_path(found.path, found)
            unseen_paths.discard(found.path)
            file_count += found.kind == FileKind.INCLUDED
        self._skips_existing = False
        self._read_delay_seconds = _RENAME_DELAY_SECONDS
        if self._scanner.is_scan_complete:
            for path in unseen_paths:
                self._update_path(path, self._scanner.stat_path(path))
            # Without any file, the location may be a mount point whose file system is not mounted.
            if file_count:
                self._delete_expired_positions(file_count)

    def apply_changes(self, changes: PathChanges, events: list[DirectoryEvent]) -> None:
        for directory, name, mask in events:
            if mask & EventFlag.DELETE and (position := self._by_path.get(join(directory, name))):
                position.is_deleted = True
                self._positions.mark_changed(position)
        for path, found in changes.items():
            self._update_path(path, found)
        for directory, name, mask in events:
            path = join(directory, name)
            if mask & (_WRITE_EVENTS | _CLOSE_EVENTS) and path in self._change_trackers:
                self._writer_timeouts[path] = 0 if mask & _CLOSE_EVENTS else _WRITER_TIMEOUT_SECONDS

    def get_next_timeout(self) -> float | None:
        return 0 if self._ready_paths else self._timers.get_next_timeout()

    def fill_batch(self, batch: Batch) -> None:
        self._apply_renames(batch)
        self._ready_paths |= dict.fromkeys(self._timers.pop_due_keys())
        for path in list(islice(self._ready_paths, _MAX_FILES_PER_BATCH)):
            if batch.is_full:
                break
            del self._ready_paths[path]
            is_finished = True
            if (fd := self._scanner.open_file(path)) is not None:
                try:
                    is_finished = self._read_file(path, fd, batch)
                except OSError as error:
                    self._scanner.report_once(format_os_error(error, path))
                finally:
                    os.close(fd)
            self._timers.set_timer(path, None if is_finished else _RETRY_DELAY_SECONDS)
            if is_finished:
                self._change_trackers.pop(path, None)
                self._writer_timeouts.pop(path, None)
        self._positions.flush_updates(batch)

    def close(self) -> None:
        """Do nothing: file mode keeps no file open between batches."""

    def _update_path(self, path: bytes, found: FoundFile | None) -> None:
        """Record that `path` now refers to `found`, and schedule it if it is new or changed."""
        position = self._by_path.get(path)
        if not found or found.kind != FileKind.INCLUDED:
            if position and not position.orphaned_at:
                position.orphaned_at = time.time()
                self._positions.mark_changed(position)
            return
        stat_result = found.stat_result
        stat_signature = get_stat_signature(stat_result)
        if self._skips_existing:
            position = Position(self._positions.allocate_number(), path)
            self._save_position(position, stat_result, stat_signature)
        elif (
            position
            and position.stat_signature == stat_signature
            and position.inode == stat_result.st_ino
            and position.ctime_ns == stat_result.st_ctime_ns
            and not (position.orphaned_at or position.is_deleted)
        ):
            self._unverified.discard(position)
        elif self._rejected_signatures.get(path) != stat_signature:
            self._change_trackers.setdefault(path, ChangeTracker(stat_result))
            self._timers.set_timer(path, self._read_delay_seconds)
            self._detect_rename(path, stat_result)

    def _detect_rename(self, path: bytes, stat_result: os.stat_result) -> None:
        """Queue a rename if the file at `path` is stored under a path that it no longer has."""
        for position in self._by_inode.find_items(stat_result.st_ino):
            if position.path == path:
                continue
            old_file = self._scanner.stat_path(position.path)
            is_hard_link = old_file and get_file_id(old_file.stat_result) == get_file_id(
                stat_result
            )
            if not is_hard_link and self._is_stored_file(path, position):
                self._pending_renames[position] = path
                return

    def _is_stored_file(self, path: bytes, position: Position) -> bool:
        """Return whether `path` is the file of `position`, and not one that reuses its inode."""
        if (fd := self._scanner.open_file(path)) is None:
            return False
        try:
            stat_result = os.fstat(fd)
            identity = compare_identity(position, get_file_id(stat_result), read_generation(fd))
            if identity != IdentityMatch.UNVERIFIED or position.file_mtime != stat_result.st_mtime:
                return identity == IdentityMatch.SAME
            if not position.record_hash:  # it was skipped by --from-end, or is not read yet
                return position.stat_signature in ("", get_stat_signature(stat_result))
            data = self._read_content(create_byte_source(fd))
            return xxh3_128_hexdigest(data or b"") == position.record_hash
        except OSError:
            return False
        finally:
            os.close(fd)

    def _apply_renames(self, batch: Batch) -> None:
        """Move the renamed positions to their new paths, so that their records are replaced."""
        by_path = self._by_path
        positions = [
            position for position in self._pending_renames if by_path.get(position.path) is position
        ]
        for position in positions:  # first, because one file may take the old path of another
            del by_path[position.path]
        for position in positions:
            new_path = self._pending_renames[position]
            overwritten_position = by_path.get(new_path)
            if overwritten_position and self._is_replaced_by_rename(overwritten_position):
                # A temporary file was renamed over the file that it rewrites: delete its record.
                batch.add_chunk(new_path, RecordChunk([], 0, replaced_ref=position.record_ref))
                self._delete_position(position)
                continue
            if overwritten_position:
                self._delete_position(overwritten_position)
            position.path, position.orphaned_at, position.is_deleted = new_path, 0, False
            position.stat_signature = ""
            if not self._is_record_expired(position):  # otherwise the rename would import it again
                position.record_hash = ""
            by_path[new_path] = position
            self._positions.mark_changed(position)
        self._pending_renames.clear()

    def _is_record_expired(self, position: Position) -> bool:
        """Return whether --retention has deleted the record of `position`, or is about to."""
        age_seconds = time.time() - (position.stored_at or position.file_mtime)
        return 0 < self._settings.retention_seconds <= age_seconds

    def _read_file(self, path: bytes, fd: int, batch: Batch) -> bool:
        """Add the file `path`, open as `fd`, to `batch`. Return False if it must be retried."""
        stat_result = os.fstat(fd)
        tracker = self._change_trackers.setdefault(path, ChangeTracker(stat_result))
        tracker.update_stat(stat_result)
        timeout_seconds = self._writer_timeouts.get(path, IDLE_TIMEOUT_SECONDS)
        # The kernel creates a file before it counts the creating process as a writer.
        is_being_created = (
            timeout_seconds
            and not stat_result.st_size
            and tracker.get_idle_seconds() < _RETRY_DELAY_SECONDS
        )
        poll = self._settings.poll
        if is_being_created or not tracker.is_write_complete(fd, poll, timeout_seconds):
            return False
        stable_signature = tracker.get_stable_signature()
        source, max_size = create_byte_source(fd), self._settings.max_file_bytes
        data = self._read_content(source)
        if tracker.update_stat(os.fstat(fd)):  # it changed during the read
            return False
        self._timers.extend_deadline()
        if data is None or source.decompression_error:
            cause = (
                source.decompression_error
                or f"skipped a file larger than {max_size:,} bytes (see --max-file)"
            )
            self._scanner.report_once(f"{quote_path(path)}: {cause}")
            self._rejected_signatures[path] = tracker.stat_signature
            return True
        content_hash, generation = xxh3_128_hexdigest(data), read_generation(fd)
        position = self._by_path.get(path)
        if position and not self._is_new_version(position, stat_result, generation, content_hash):
            self._delete_position(position)
            position = None
        position = position or Position(self._positions.allocate_number(), path)
        is_skipped = not position.record_hash and position.stat_signature == tracker.stat_signature
        if content_hash != position.record_hash and not is_skipped:
            chunk = self._decode_file(data)
            chunk.replaced_ref = position.record_ref
            chunk.id_ref = position.record_ref = RecordIdRef()
            position.record_hash, position.stored_at = content_hash, int(time.time())
            self._interpreter.parse_chunk(chunk, position, tracker.mtime)
            batch.add_chunk(self._scanner.get_record_path(path), chunk)
        position.generation = generation
        stat_signature = tracker.stat_signature if is_skipped else stable_signature
        self._save_position(position, stat_result, stat_signature)
        return True

    def _read_content(self, source: ByteSource) -> bytes | None:
        """Return all of `source`, or None if it exceeds --max-file."""
        max_size = self._settings.max_file_bytes
        if source.read_at(max_size, 1):
            return None
        return source.read_at(0, min(source.get_size(), max_size))

    def _is_new_version(
        self, position: Position, stat_result: os.stat_result, generation: int, content_hash: str
    ) -> bool:
        """Return whether the file at `position.path` takes over the record of `position`.

        Otherwise it is a later file that reuses the path, and gets a record of its own.
        """
        identity = compare_identity(position, get_file_id(stat_result), generation)
        is_restored = position.file_mtime == stat_result.st_mtime and position.record_hash in (
            content_hash,
            "",
        )
        if identity == IdentityMatch.SAME or is_restored or self._is_replaced_by_rename(position):
            return True
        if position.orphaned_at or position.is_deleted or identity == IdentityMatch.REUSED:
            return False
        # A write in place changes the mtime.
        if identity == IdentityMatch.UNVERIFIED and position.file_mtime != stat_result.st_mtime:
            return True
        if position.record_ref:
            message = "replaced or recreated since the last run; its previous record is kept"
            self._scanner.warn_about_file(position.path, message)
        return False

    def _is_replaced_by_rename(self, position: Position) -> bool:
        """Return whether the watch saw another file take the path of `position` without a gap."""
        has_gap = position.orphaned_at and time.time() > position.orphaned_at + IDLE_TIMEOUT_SECONDS
        return not (has_gap or position.is_deleted or position in self._unverified)

    def _decode_file(self, data: bytes) -> RecordChunk:
        """Return the file content `data` as one record, without a BOM and with LF for CR LF."""
        text, is_valid = select_codec(data, self._settings.encoding).decode_text(data)
        text = text.removeprefix("\ufeff").replace("\r\n", "\n")
        return RecordChunk([text], len(data), {} if is_valid else {0: data})

    def _save_position(
        self, position: Position, stat_result: os.stat_result, stat_signature: str
    ) -> None:
        """Record in `position` that the file described by `stat_result` is stored."""
        position.device, position.inode = get_file_id(stat_result)
        position.file_mtime, position.ctime_ns = stat_result.st_mtime, stat_result.st_ctime_ns
        position.stat_signature = stat_signature
        position.orphaned_at, position.is_deleted = 0, False
        self._by_path[position.path] = position
        self._by_inode.add(position, position.inode)
        self._unverified.discard(position)
        self._positions.mark_changed(position)

    def _delete_expired_positions(self, file_count: int) -> None:
        orphans = (
            position
            for position in self._by_path.values()
            if position.orphaned_at and position not in self._pending_renames
        )
        for position in find_expired_positions(orphans, file_count, attrgetter("is_deleted")):
            self._delete_position(position)

    def _delete_position(self, position: Position) -> None:
        if self._by_path.get(position.path) is position:
            del self._by_path[position.path]
        self._by_inode.discard(position)
        self._unverified.discard(position)
        self._positions.mark_deleted(position)
