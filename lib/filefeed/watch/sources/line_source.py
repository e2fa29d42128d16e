"""Line mode: read the tracked files round-robin, across rotation, truncation and deletion."""

import time
from os.path import join

from filefeed.core.inotify import DirectoryEvent, EventFlag
from filefeed.core.path_text import quote_path
from filefeed.watch.batch import Batch
from filefeed.watch.discovery.rotation_names import (
    get_active_log_path,
    has_backup_suffix,
    is_rotated_path,
)
from filefeed.watch.discovery.scanner import PathChanges, Scanner
from filefeed.watch.discovery.selection import FileKind
from filefeed.watch.interpreters.runner import InterpreterRunner
from filefeed.watch.position import Position
from filefeed.watch.reading.binary_detection import is_binary_file
from filefeed.watch.reading.byte_source import ByteSource
from filefeed.watch.reading.line_reader import LineReader, ReadStatus
from filefeed.watch.settings import IDLE_TIMEOUT_SECONDS, Settings
from filefeed.watch.sources.file_scheduler import FileScheduler, get_file_order
from filefeed.watch.sources.position_assigner import PositionAssigner
from filefeed.watch.tracking.file_table import FileState, FileTable, TrackedFile
from filefeed.watch.tracking.position_table import LinePositionTable

_POLL_DELAY_SECONDS = 0.1  # for a file whose changes cause no event
# How long an idle unlinked file stays open if the kernel cannot tell whether it has a writer.
_UNLINKED_TIMEOUT_SECONDS = 30


class LineSource:
    """The FileSystemSource of line mode. `stored_positions` is None at the first start."""

    def __init__(
        self,
        settings: Settings,
        scanner: Scanner,
        reader: LineReader,
        interpreter: InterpreterRunner,
        stored_positions: list[Position] | None,
    ) -> None:
        self._settings = settings
        self._scanner = scanner
        self._reader = reader
        self._interpreter = interpreter
        self._is_first_start = stored_positions is None
        self._files = FileTable(scanner)
        self._positions = LinePositionTable(stored_positions or [])
        self._scheduler = FileScheduler(settings.once)
        self._assigner = PositionAssigner(
            settings, scanner, self._files, self._positions, self._scheduler, self._skip_content
        )
        # By the path of a log, its newest file that was read to its end, if records span files.
        self._last_files_by_log: dict[bytes, TrackedFile] = {}

    def scan_files(self) -> None:
        self._assigner.is_scan_outdated = False
        positions = [*self._positions.file_by_position, *self._positions.orphans.keys_by_item]
        known_inodes = {position.inode for position in positions}
        known_paths = (position.path for position in positions)
        unseen_paths = set(self._files.by_path)
        for found in self._scanner.scan_files(known_inodes, known_paths):
            self._files.update_path(found.path, found)
            unseen_paths.discard(found.path)
        for path in unseen_paths:
            self._files.refresh_path(path)
        if self._is_first_start:
            self._is_first_start = False
            for file in self._files.by_path.values():
                file.is_skipped = self._settings.from_end or file.kind == FileKind.ROTATED

    def apply_changes(self, changes: PathChanges, events: list[DirectoryEvent]) -> None:
        deleted_files = [
            self._files.by_path.get(join(directory, name))
            for directory, name, mask in events
            if mask & EventFlag.DELETE and not has_backup_suffix(name)
        ]
        for path, found in changes.items():
            self._files.update_path(path, found)
        for file in deleted_files:
            if file and file.position and not file.kinds_by_path:
                file.position.is_deleted = True
                self._positions.mark_changed(file.position)

    def get_next_timeout(self) -> float | None:
        if self._files.changed_files or self._assigner.has_new_orphans:
            return 0
        return self._scheduler.get_next_timeout()

    def fill_batch(self, batch: Batch) -> None:
        if self._assigner.is_scan_outdated:
            self.scan_files()
        self._assigner.assign_positions()
        visited_files: set[TrackedFile] = set()
        while not batch.is_full and (file := self._scheduler.select_next_file()):
            if file in visited_files:
                break
            try:
                if self._take_over_record(file, visited_files):
                    self._read_file(file, batch)
            except OSError as error:
                self._files.report_error(file, error)
                self._scheduler.set_state(file, FileState.CAUGHT_UP)
            visited_files.add(file)
        self._positions.flush_updates(batch, no_text=self._settings.no_text)

    def close(self) -> None:
        self._files.close_all_files()

    def _skip_content(self, source: ByteSource, position: Position) -> None:
        """Advance `position` past the content that `source` had at the first start."""
        position.is_ignored = source.is_stream
        if not source.is_stream:
            self._interpreter.parse_header(self._reader.skip_to_end(source, position), position)

    def _take_over_record(self, file: TrackedFile, visited_files: set[TrackedFile]) -> bool:
        """If the unread `file` continues the last record of its predecessor, move that record.

        Return False if `file` must not be read yet. `visited_files` are in the current batch.
        """
        position = file.position
        if not (self._interpreter.records_span_files and position and position.is_unread):
            return True
        log_path = get_active_log_path(file.path)
        if self._settings.is_directory and log_path not in self._files.by_path:
            return True  # dated or numbered files without an active log are independent
        if self._must_wait_for_rotation(file, log_path):
            self._scheduler.set_state(file, FileState.WAITING, _POLL_DELAY_SECONDS)
            return False
        predecessor = self._last_files_by_log.get(log_path)
        old_position = predecessor and predecessor.position
        if not (
            predecessor and old_position and get_file_order(predecessor) < get_file_order(file)
        ):
            return True
        if predecessor in visited_files:  # a record is replaced only after it was committed
            return False
        source, old_source = self._files.open_file(file), self._files.open_file(predecessor)
        if source and old_source:
            if self._reader.carry_record(old_source, old_position, source, position):
                self._positions.mark_changed(old_position)
                self._positions.mark_changed(position)
            old_source.release_buffer()
        return True

    def _must_wait_for_rotation(self, file: TrackedFile, log_path: bytes) -> bool:
        """Return whether a rotation that is not ready may have the record that `file` continues."""
        is_recent = time.monotonic() < file.first_seen_at + IDLE_TIMEOUT_SECONDS
        return any(
            get_file_order(rotation) < get_file_order(file)
            if rotation.position
            else is_recent and not file.is_flush_required
            for rotation in self._scheduler.list_waiting_rotations(log_path)
        )

    def _read_file(self, file: TrackedFile, batch: Batch) -> None:
        """Add the next records of the ready `file` to `batch`, and set its next state."""
        position, tracker = file.position, file.change_tracker
        once, poll = self._settings.once, self._settings.poll
        if once and position and position.ctime_ns == tracker.ctime_ns:
            self._finish_reading(file, None)
            return
        source = self._open_attached_file(file)
        if not (position and source):
            return
        # A later write is certain to change the ctime only if the ctime is not recent.
        is_ctime_stable = time.time() - tracker.ctime_ns / 1e9 > IDLE_TIMEOUT_SECONDS
        status, stable_signature = ReadStatus.END_OF_DATA, tracker.get_stable_signature()
        is_final_read = not file.kinds_by_path and tracker.is_write_complete(
            source.fd, poll, _UNLINKED_TIMEOUT_SECONDS
        )
        if source.is_stream and not tracker.is_write_complete(source.fd, poll):
            self._scheduler.set_state(file, FileState.CAUGHT_UP, _POLL_DELAY_SECONDS)
            return
        if position.is_binary:
            if self._has_become_eligible(source):
                self._assigner.detach_position(file, is_overwritten=True)
                return
        elif not (position.is_ignored or position.stat_signature == tracker.stat_signature):
            is_idle = bool(stable_signature) or is_final_read or once or source.is_stream
            status = self._read_records(file, position, source, batch, is_idle)
            if status == ReadStatus.CONTENT_MISMATCH:
                self._assigner.detach_position(file, is_overwritten=True)
                return
            if status == ReadStatus.MORE_DATA:
                file.has_backlog = position.offset < file.target_offset
                if once and file.target_offset < position.offset:  # the size that the file had
                    self._finish_reading(file, None)
                return
            if source.is_stream:
                self._finish_compressed_file(file, position, source)
        file.checked_signature = stable_signature
        if once and is_ctime_stable and not position.is_binary:
            position.ctime_ns = tracker.ctime_ns
            self._positions.mark_changed(position)
        if is_final_read and not self._may_be_compressed(file):
            if self._last_files_by_log.get(log_path := get_active_log_path(file.path)) is file:
                del self._last_files_by_log[log_path]
            self._assigner.release_file(file)
        elif not file.kinds_by_path:
            self._finish_reading(file, _POLL_DELAY_SECONDS)
        elif status == ReadStatus.INCOMPLETE_RECORD:
            self._finish_reading(file, IDLE_TIMEOUT_SECONDS - tracker.get_idle_seconds())
        else:
            self._finish_reading(file, None)

    def _may_be_compressed(self, file: TrackedFile) -> bool:
        """Return whether the deleted `file` may have to pass its last record to a waiting copy."""
        return self._interpreter.records_span_files and not all(
            rotation.position
            for rotation in self._scheduler.list_waiting_rotations(get_active_log_path(file.path))
        )

    def _read_records(
        self, file: TrackedFile, position: Position, source: ByteSource, batch: Batch, is_idle: bool
    ) -> ReadStatus:
        """Read once from `file`. If it `is_idle`, add an incomplete last record to `batch` too."""
        tracker, flush = file.change_tracker, is_idle or file.is_flush_required
        old_offset, old_incomplete_size = position.offset, position.incomplete_size
        chunks, status = self._reader.read_records(source, position, file.path, flush)
        for chunk in chunks:
            self._interpreter.parse_chunk(chunk, position, tracker.mtime)
            batch.add_chunk(self._scanner.get_record_path(file.path), chunk)
        if position.offset != old_offset or position.incomplete_size != old_incomplete_size:
            position.mtime_ns = tracker.mtime_ns
            self._positions.mark_changed(position)
            self._scheduler.timers.extend_deadline()
        return status

    def _finish_reading(self, file: TrackedFile, delay_seconds: float | None) -> None:
        """Leave `file` until it changes, or for `delay_seconds` if that is not None."""
        file.is_flush_required = file.has_backlog = False
        self._scheduler.set_state(file, FileState.CAUGHT_UP, delay_seconds)
        if self._interpreter.records_span_files and is_rotated_path(file.path):
            log_path = get_active_log_path(file.path)
            files = filter(_can_be_continued, (file, self._last_files_by_log.pop(log_path, file)))
            if last_file := max(files, key=get_file_order, default=None):
                self._last_files_by_log[log_path] = last_file

    def _has_become_eligible(self, source: ByteSource) -> bool:
        """Return whether a file that was skipped as binary is now text, or named by --include."""
        start_offset = source.find_start_offset()
        return bool(self._settings.include) or (
            start_offset is not None
            and not is_binary_file(source, start_offset, self._settings.encoding)
        )

    def _finish_compressed_file(
        self, file: TrackedFile, position: Position, source: ByteSource
    ) -> None:
        """Record in `position` that `file` is read to its end, and report corrupt data."""
        if source.decompression_error:
            self._scanner.report_once(f"{quote_path(file.path)}: {source.decompression_error}")
        position.stat_signature = file.change_tracker.stat_signature
        self._positions.mark_changed(position)
        source.release_buffer()

    def _open_attached_file(self, file: TrackedFile) -> ByteSource | None:
        """Open `file`. If it is inaccessible or its inode was reused, set its next state."""
        source = self._files.open_file(file)
        if not (source or file.kinds_by_path):
            self._assigner.release_file(file)
        elif not source:
            self._scheduler.set_state(file, FileState.CAUGHT_UP)
            self._files.refresh_path(file.path, only_if_replaced=True)
        elif file.position and file.position.generation != file.generation:
            self._assigner.detach_position(file, is_overwritten=False)
            return None
        return source


def _can_be_continued(file: TrackedFile) -> bool:
    return bool(file.position and not file.position.is_forked)
