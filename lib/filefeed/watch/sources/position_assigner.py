"""Run the matcher over the files without a position, and apply its decisions."""

import time
from collections.abc import Callable
from copy import copy
from os.path import basename

from filefeed.watch.discovery.rotation_names import (
    get_active_log_path,
    get_rotation_order,
    has_compression_suffix,
    is_rotated_path,
)
from filefeed.watch.discovery.scanner import Scanner
from filefeed.watch.discovery.selection import FileKind
from filefeed.watch.position import Position
from filefeed.watch.reading.byte_source import BEYOND_EOF_OFFSET, ByteSource
from filefeed.watch.reading.fingerprint import (
    PREFIX_SIZE_BYTES,
    add_line_hashes,
    advance_position,
    move_position,
)
from filefeed.watch.settings import Settings
from filefeed.watch.sources.file_scheduler import FileScheduler
from filefeed.watch.tracking.decision import RETRY, Action, Decision
from filefeed.watch.tracking.file_table import FileState, FileTable, TrackedFile
from filefeed.watch.tracking.position_table import LinePositionTable
from filefeed.watch.tracking.rotation_matcher import RotationMatcher

_EXPIRY_INTERVAL_SECONDS = 1
_MIN_RETRY_SECONDS = 0.05
_MAX_RETRY_SECONDS = 0.5


class PositionAssigner:
    """Attaches and detaches positions. `skip_content` moves a new position past a file's data."""

    def __init__(
        self,
        settings: Settings,
        scanner: Scanner,
        files: FileTable,
        positions: LinePositionTable,
        scheduler: FileScheduler,
        skip_content: Callable[[ByteSource, Position], None],
    ) -> None:
        self.is_scan_outdated = False  # a log was renamed between the scan and its matching
        self._settings = settings
        self._scanner = scanner
        self._files = files
        self._positions = positions
        self._scheduler = scheduler
        self._skip_content = skip_content
        self._matcher = RotationMatcher(settings, files, positions)
        self._unmatched_files = scheduler.files_by_state[FileState.UNMATCHED]
        self._is_following = False  # true after the first scan, except with --once
        self._searched_positions: set[Position] = set()  # among the displaced positions
        # The positions of the previous run, until they are continued or their loss is reported.
        self._previous_positions = {
            position
            for position in positions.displaced
            if not (position.is_overwritten or position.is_deleted)
        }
        self.has_new_orphans = bool(positions.displaced)
        # The logs that were found truncated in this round. The next starts from the first rule.
        self._postponed_names: set[bytes] = set()
        self._next_expiry_time = 0.0

    def assign_positions(self) -> None:
        """Schedule the changed and the due files, and match those that have no position."""
        for file in self._scheduler.timers.pop_due_keys():
            self._schedule_file(file)
        self._schedule_changed_files()
        if self._unmatched_files or self.has_new_orphans:
            self.has_new_orphans = False
            self._postponed_names.clear()
            self._match_known_files()
            if self._search_moved_logs():
                self._match_known_files()
            self._apply_rule(self._match_by_content, _get_content_order)
            self._settle_orphans()
        self._delete_expired_positions()
        self._is_following = not self._settings.once

    def detach_position(self, file: TrackedFile, *, is_overwritten: bool) -> None:
        """Orphan the position of `file`, whose inode has other content if `is_overwritten`."""
        if position := file.position:
            position.is_overwritten = is_overwritten
            if file.is_deleted:
                position.inode = 0
            self._positions.detach_position(file)
            self.has_new_orphans = True
            self._files.reset_source(file)
            self._scheduler.set_state(file, FileState.UNMATCHED)
            for state in FileState.IGNORED, FileState.DEFERRED, FileState.WAITING:
                self._scheduler.wake_rotations(get_active_log_path(position.path), state)

    def release_file(self, file: TrackedFile) -> None:
        """Orphan the position of the unlinked `file`, and stop tracking the file."""
        self.detach_position(file, is_overwritten=False)
        self._scheduler.set_state(file, FileState.RELEASED)
        self._files.remove_file(file)
        self.has_new_orphans |= self._positions.orphans.has_key(file.inode)

    def _schedule_changed_files(self) -> None:
        while files := self._files.pop_changed_files():
            for file in files:
                self._schedule_file(file)
            # The event for an active log may not have arrived yet.
            for log_path in {
                get_active_log_path(file.path)
                for file in files
                if self._is_following and not file.position and is_rotated_path(file.path)
            }:
                self._files.refresh_path(log_path, only_if_replaced=True)

    def _schedule_file(self, file: TrackedFile) -> None:
        """Queue `file` for matching or for reading, or release it if it is unlinked and closed."""
        position = file.position
        if not (file.kinds_by_path or file.source):
            self.release_file(file)
            return
        # After a truncation and a rename, the position keeps the path that its content had.
        if position and position.path != file.path and self._is_overwritten(file):
            self.detach_position(file, is_overwritten=True)
            return
        self._scheduler.set_state(file, FileState.READY if position else FileState.UNMATCHED)
        if position:
            self._scheduler.wake_rotations(position.path, FileState.DEFERRED)
            self._update_path(file, position, is_attached_now=False)

    def _is_overwritten(self, file: TrackedFile) -> bool:
        """Return whether the plain, open `file` has lost the content of its position."""
        try:
            is_plain = file.source and not file.source.is_stream
            return bool(is_plain) and not self._files.has_stored_content(file)
        except OSError:  # reading it reports the error
            return False

    def _update_path(self, file: TrackedFile, position: Position, is_attached_now: bool) -> None:
        """Record the path of `file` in `position`, and queue it before its log if it is rotated."""
        old_path, is_included = position.path, file.kind == FileKind.INCLUDED
        if old_path != file.path or position.is_included != is_included:
            position.path, position.is_included = file.path, is_included
            self._positions.mark_changed(position)
        may_have_backlog = is_attached_now or old_path != file.path or position.is_unread
        if may_have_backlog and is_rotated_path(file.path):
            active_log = self._files.find_active_log(file, old_path)
            log_path = active_log.path if active_log else get_active_log_path(file.path)
            file.has_backlog = True
            _set_target_offset(file)
            self._scheduler.add_rotation(file, log_path)
            if file.kind == FileKind.UNRELATED and old_path == log_path:
                self._include_later_rotations(file, log_path)

    def _include_later_rotations(self, rotation: TrackedFile, log_path: bytes) -> None:
        """Import the files to which `log_path` was rotated after `rotation`, in its directory."""
        name_path, order = get_active_log_path(rotation.path), get_rotation_order(rotation.path)
        if name_path != log_path:
            self._scheduler.wake_rotations(name_path, FileState.IGNORED)
            for file in self._unmatched_files:
                is_later = get_rotation_order(file.path) > order and is_rotated_path(file.path)
                if is_later and get_active_log_path(file.path) == name_path:
                    file.rotated_from = log_path

    def _match_known_files(self) -> None:
        if self._positions.orphans.keys_by_item:
            self._apply_rule(self._matcher.match_by_identity)
            self._positions.index_orphans()
        self._apply_rule(self._match_rotation, _get_rotation_order)

    def _match_rotation(self, file: TrackedFile) -> Decision | None:
        decision = self._matcher.match_rotation(file)
        takes_orphan = decision and decision.action is Action.CONTINUE
        return RETRY if takes_orphan and self._has_waiting_predecessor(file) else decision

    def _has_waiting_predecessor(self, file: TrackedFile) -> bool:
        """Return whether an older rotation, which has the first claim to a position, must wait."""
        log_path, order = get_active_log_path(file.path), get_rotation_order(file.path)
        return bool(file.kinds_by_path) and any(
            not rotation.position
            and (file.path == log_path or get_rotation_order(rotation.path) < order)
            for rotation in self._scheduler.list_waiting_rotations(log_path)
        )

    def _match_by_content(self, file: TrackedFile) -> Decision:
        decision = self._matcher.match_by_content(file, self._is_following)
        is_linked = decision.position or decision.warning
        if (
            is_linked
            and decision.action is not Action.INVALIDATE
            and self._has_waiting_predecessor(file)
        ):
            return RETRY
        if decision.action is not Action.RETRY:
            self._scheduler.wake_rotations(file.path, FileState.DEFERRED)
        return decision

    def _search_moved_logs(self) -> bool:
        """Look outside the watch for the displaced positions. Return whether any file was found."""
        positions = [
            position
            for position in self._positions.displaced
            if position not in self._searched_positions and self._may_be_moved(position)
        ]
        if not positions:
            return False
        self._searched_positions.update(positions)
        found_files = list(self._scanner.find_moved_files(positions, self._is_following))
        for found in found_files:
            self._files.update_path(found.path, found)
            if (file := self._files.by_path[found.path]).state is FileState.IGNORED:
                self._scheduler.set_state(file, FileState.UNMATCHED)
        self._schedule_changed_files()
        return bool(found_files)

    def _may_be_moved(self, position: Position) -> bool:
        """Return whether the content of `position` may have been rotated, and not just deleted."""
        if position.is_forked or position.is_binary or position.is_ignored:
            return False
        return not is_rotated_path(position.path) and (
            position.path in self._files.by_path or not self._settings.is_directory
        )

    def _apply_rule(
        self,
        match_file: Callable[[TrackedFile], Decision | None],
        get_order: Callable[[TrackedFile], tuple[object, ...]] | None = None,
    ) -> None:
        """Apply what `match_file` decides about each unmatched file, sorted by `get_order`."""
        files = self._unmatched_files
        for file in sorted(files, key=get_order) if get_order else list(files):
            if self._postponed_names and _get_log_name(file.path) in self._postponed_names:
                continue
            try:
                if file in files and (decision := match_file(file)):
                    self._apply_decision(file, decision)
            except OSError as error:
                self._files.report_error(file, error)
                self._ignore_file(file)
            if file.source:
                file.source.release_buffer()

    def _apply_decision(self, file: TrackedFile, decision: Decision) -> None:
        scheduler, position = self._scheduler, decision.position
        if decision.warning:
            self._scanner.warn_about_file(file.path, decision.warning)
            self._previous_positions -= set(self._positions.orphans.find_items(file.path))
        match decision.action:
            case Action.IGNORE:
                self._ignore_file(file)
            case Action.DEFER:
                scheduler.set_state(file, FileState.DEFERRED)
            case Action.RETRY:
                scheduler.set_state(file, FileState.WAITING, _get_retry_delay(file))
                if (origin := decision.origin) and origin.position:
                    origin.is_flush_required = True
                    scheduler.set_state(origin, FileState.READY)
            case Action.INVALIDATE if position:
                position.is_overwritten = True
                self._positions.mark_changed(position)
                if owner := self._positions.file_by_position.get(position):
                    self.detach_position(owner, is_overwritten=True)
                    self._postponed_names.add(_get_log_name(owner.path))
            case Action.CONTINUE if position:
                if owner := self._positions.file_by_position.get(position):
                    self.detach_position(owner, is_overwritten=True)
                self._continue_position(file, position, decision.offset)
            case Action.FORK if position:
                successor = copy(position)
                successor.number = self._positions.allocate_number()
                successor.is_forked = False
                position.is_forked, position.record_ref = True, None
                self._positions.mark_changed(position)
                self._continue_position(file, successor, decision.offset)
            case _:
                self._create_position(file, decision)

    def _ignore_file(self, file: TrackedFile) -> None:
        """Leave `file` without a position until it changes."""
        if not file.kinds_by_path:
            self.release_file(file)
            return
        is_rotating = self._positions.orphans.has_key(file.inode) or is_rotated_path(file.path)
        if is_rotating and not file.source and self._files.is_path_stale(file.path, file):
            self._scheduler.set_state(file, FileState.WAITING, _MIN_RETRY_SECONDS)
            self.is_scan_outdated = True
            return
        self._scheduler.set_state(file, FileState.IGNORED)
        file.is_skipped = False
        if file.source or file.kind >= FileKind.EXCLUDED:
            file.checked_signature = file.change_tracker.get_stable_signature()
        if file.kind >= FileKind.EXCLUDED:
            self._files.close_file(file)

    def _continue_position(self, file: TrackedFile, position: Position, offset: int | None) -> None:
        """Attach `position` to `file`, in which its content ends at `offset` if that is given."""
        if not (source := file.source):
            file.generation = position.generation  # its ctime is unchanged
        elif offset is not None:
            move_position(position, source, offset)
            self._positions.mark_changed(position)
        elif not position.mtime_ns:  # it is from an earlier release
            add_line_hashes(position, source)
            position.mtime_ns = file.change_tracker.mtime_ns
            self._positions.mark_changed(position)
        if position.inode != file.inode:
            position.attached_at, position.stat_signature = time.time(), ""
        self._attach_position(file, position)

    def _create_position(self, file: TrackedFile, decision: Decision) -> None:
        """Attach a new position to `file`, at its start or after the content to skip."""
        position = Position(self._positions.allocate_number(), attached_at=time.time())
        source = file.source
        if decision.action is Action.SKIP_BINARY:
            position.is_binary = True
            message = "skipped a binary file; use --include to import it, or --encoding"
            self._scanner.warn_about_file(file.path, message)
        elif source and decision.offset is not None:
            original = decision.position
            start = (source.find_start_offset() or 0) if original else decision.offset
            position.start_offset = start
            position.offset = start - start % 4  # a character boundary in every encoding
            position.prefix = source.read_at(start, PREFIX_SIZE_BYTES).rstrip(b"\0")
            if original:
                position.csv_header, position.is_binary = original.csv_header, original.is_binary
                advance_position(position, decision.offset, source.read_at)
                self._mark_copied(original)
            elif file.is_skipped:
                self._skip_content(source, position)
        position.mtime_ns = file.change_tracker.mtime_ns
        self._attach_position(file, position)

    def _mark_copied(self, position: Position) -> None:
        """Let no other file continue `position`, unless that is the position of an active log."""
        owner = self._positions.file_by_position.get(position)
        if owner and owner.kinds_by_path and not is_rotated_path(position.path):
            position.is_copied = True
        else:
            position.is_forked = True
        self._positions.mark_changed(position)

    def _attach_position(self, file: TrackedFile, position: Position) -> None:
        self._positions.attach_position(position, file)
        self._previous_positions.discard(position)
        self._searched_positions.discard(position)
        if file.source:
            _set_target_offset(file)
            self._files.register_start(file, position.prefix)
        file.is_skipped, file.first_seen_at = False, time.monotonic()
        self._scheduler.set_state(file, FileState.READY)
        self._update_path(file, position, is_attached_now=True)

    def _settle_orphans(self) -> None:
        """Give up on the displaced positions that no undecided file can continue."""
        positions = self._positions
        if not positions.displaced:
            return
        waiting_files = *self._scheduler.files_by_state[FileState.WAITING], *self._unmatched_files
        waiting_names = {_get_log_name(file.path) for file in waiting_files if not file.position}
        for position in list(positions.displaced):
            # A file that is excluded or unreadable has not been compared.
            file = self._files.by_file_id.get((position.device, position.inode))
            is_uncompared = file and not (file.source or file.position or position.is_overwritten)
            if not is_uncompared and _get_log_name(position.path) not in waiting_names:
                positions.settle_orphan(position)
                self._searched_positions.discard(position)
                self._report_if_lost(position)

    def _delete_expired_positions(self) -> None:
        positions, now = self._positions, time.monotonic()
        # Without any file, the location may be a mount point whose file system is not mounted.
        is_available = self._scanner.is_scan_complete and positions.file_by_position
        if is_available and now >= self._next_expiry_time:
            self._next_expiry_time = now + _EXPIRY_INTERVAL_SECONDS
            positions.delete_expired()

    def _report_if_lost(self, position: Position) -> None:
        """Warn if `position` is that of a log that was rotated to an unknown file between runs."""
        if position not in self._previous_positions:
            return
        self._previous_positions.remove(position)
        file = self._files.by_path.get(position.path)
        # An excluded or unreadable file has not been compared.
        is_compared = not file or (
            file.kind == FileKind.INCLUDED and (file.source or file.position)
        )
        if is_compared and self._may_be_moved(position) and not position.is_copied:
            self._scanner.warn_about_file(
                position.path,
                "truncated or replaced since the last run, and its previous content was not found;"
                f" any lines after byte {position.offset:,} of that content are not imported",
            )


def _set_target_offset(file: TrackedFile) -> None:
    if source := file.source:
        file.target_offset = BEYOND_EOF_OFFSET if source.is_stream else source.get_size()


def _get_retry_delay(file: TrackedFile) -> float:
    """Return a delay that grows with the time for which `file` has been waiting."""
    age_seconds = time.monotonic() - file.first_seen_at if file.first_seen_at else 0
    return min(max(age_seconds / 4, _MIN_RETRY_SECONDS), _MAX_RETRY_SECONDS)


def _get_log_name(path: bytes) -> bytes:
    return basename(get_active_log_path(path))


def _get_rotation_order(file: TrackedFile) -> tuple[object, ...]:
    """Sort the oldest rotation first, and a plain file before its compressed copy."""
    path = file.path
    return get_rotation_order(path), has_compression_suffix(path), file.change_tracker.mtime_ns


def _get_content_order(file: TrackedFile) -> tuple[object, ...]:
    """Sort each file before those that may be its copies: unlinked, then active, then rotated."""
    path, mtime_ns = file.path, file.change_tracker.mtime_ns
    return bool(file.kinds_by_path), is_rotated_path(path), has_compression_suffix(path), mtime_ns
