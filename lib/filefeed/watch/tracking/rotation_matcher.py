"""Decide whether a file without a position is new, continues a known file, or is a copy of one.

The identity that the file system gives a file comes first. Logs repeat themselves, so equal content
links two inodes only if rotation, compression or an editor can have made the one from the other.
"""

import re
import time
from functools import partial
from os.path import basename

from filefeed.core.path_text import quote_path
from filefeed.watch.discovery.rotation_names import (
    get_active_log_path,
    get_rotation_number,
    has_compression_suffix,
    is_rotated_path,
)
from filefeed.watch.discovery.selection import FileKind
from filefeed.watch.position import Position
from filefeed.watch.reading.binary_detection import is_binary_file
from filefeed.watch.reading.byte_source import MAGIC_SIZE_BYTES
from filefeed.watch.reading.fingerprint import contains_prefix, matches_content
from filefeed.watch.settings import Settings
from filefeed.watch.tracking.candidate import OPERATION_SECONDS, Candidate, Evidence
from filefeed.watch.tracking.copy_matcher import CopyMatcher
from filefeed.watch.tracking.decision import RETRY, Action, Decision, import_in_doubt
from filefeed.watch.tracking.edit_matcher import EditMatcher
from filefeed.watch.tracking.file_table import FileTable, TrackedFile
from filefeed.watch.tracking.identity import IdentityMatch, compare_identity
from filefeed.watch.tracking.position_index import get_path_key, get_successor_keys
from filefeed.watch.tracking.position_table import LinePositionTable

_RENAME_SECONDS = 0.05  # in which any new file may still be renamed over a log
_has_temporary_name = re.compile(rb"(?s)sed[A-Za-z0-9]{6}|tmp.*|.*\.(?:tmp|temp|new)").fullmatch


class RotationMatcher:
    """Three rules, from the strongest evidence to the weakest. Each returns None or a decision.

    A rule must be applied to all unmatched files before the next rule is applied to any.
    """

    def __init__(self, settings: Settings, files: FileTable, positions: LinePositionTable) -> None:
        self._settings = settings
        self._files = files
        self._positions = positions
        self._copy_matcher = CopyMatcher(files)
        self._edit_matcher = EditMatcher(files, positions, settings.encoding)

    def match_by_identity(self, file: TrackedFile) -> Decision | None:
        """Find the orphaned position that has the inode of `file`."""
        tracker, decision = file.change_tracker, None
        for position in self._positions.orphans.find_items(file.inode):
            if position.is_overwritten:
                continue
            has_same_path = position.path == file.path
            if file.kind == FileKind.EXCLUDED and position.is_included and has_same_path:
                return Decision(Action.IGNORE)  # the globs have changed since the previous run
            is_unchanged = position.ctime_ns == tracker.ctime_ns and position.mtime_ns
            if is_unchanged and has_same_path and not file.source:
                return Decision(Action.CONTINUE, position)
            if not (source := self._files.open_file(file)):
                return Decision(Action.IGNORE)
            identity = compare_identity(position, file.file_id, file.generation)
            if identity == IdentityMatch.SAME or (
                identity == IdentityMatch.UNVERIFIED and _is_plausible_rename(position, file)
            ):
                if position.stat_signature == tracker.stat_signature or matches_content(
                    position, source
                ):
                    return Decision(Action.CONTINUE, position)
                if identity == IdentityMatch.SAME or has_same_path:
                    decision = Decision(Action.INVALIDATE, position)
        return decision

    def match_rotation(self, file: TrackedFile) -> Decision | None:
        """Find the position that the rotated `file` continues.

        This precedes the active logs: if old content is in a rotation, it is new in the log.
        """
        if not is_rotated_path(file.path):
            return None
        if isinstance(candidate := self._create_candidate(file), Decision):
            return candidate
        conversion = self._copy_matcher.match_conversion(candidate)
        if conversion and conversion.action is not Action.SKIP_CONTENT:
            return conversion
        # Being the start of an open file is weaker evidence than having the mtime of an orphan.
        continuation = self._match_orphans(candidate)
        orphan = continuation and continuation.position
        if conversion and not (orphan and orphan.mtime_ns == candidate.mtime_ns):
            return conversion
        return continuation

    def match_by_content(self, file: TrackedFile, is_following: bool) -> Decision:
        """Decide whether `file` is a copy, an edited version, or new.

        `is_following` is true if `file` has appeared while the watch was running.
        """
        if isinstance(candidate := self._create_candidate(file), Decision):
            return candidate
        decision = (
            self._copy_matcher.match_conversion(candidate)
            or self._match_shorter_copy(candidate)
            or self._copy_matcher.match_copy(candidate)
            or self._match_orphans(candidate, is_late=True)
            or self._edit_matcher.match_edit(candidate)
            or self._match_new_file(candidate, is_following)
        )
        if decision.action is not Action.IMPORT:
            return decision
        if file.kind >= FileKind.EXCLUDED and not file.rotated_from:
            return Decision(Action.IGNORE)
        settings, start_offset = self._settings, candidate.start_offset
        skips_binary_files = settings.is_directory and not settings.include
        if skips_binary_files and is_binary_file(candidate.source, start_offset, settings.encoding):
            return Decision(Action.SKIP_BINARY)
        return Decision(Action.IMPORT, offset=start_offset, warning=decision.warning)

    def _create_candidate(self, file: TrackedFile) -> Candidate | Decision:
        """Return a snapshot of `file`, or the decision for a file that is not usable yet."""
        if not (source := self._files.open_file(file)):
            return Decision(Action.IGNORE)
        # An active log is not tested for writers: the lease can block a writer that opens it.
        is_active = file.kinds_by_path and not source.is_stream and not is_rotated_path(file.path)
        is_complete = not is_active and file.change_tracker.is_write_complete(
            source.fd, self._settings.poll
        )
        is_compressed = source.is_stream or (
            has_compression_suffix(file.path) and source.get_size() < MAGIC_SIZE_BYTES
        )
        if is_compressed and not is_complete:
            return RETRY
        if (start_offset := source.find_start_offset()) is None:
            return Decision(Action.IGNORE)
        file.first_seen_at = file.first_seen_at or time.monotonic()
        candidate = Candidate(file, source, is_complete, start_offset)
        # A compressor may have written its first or last bytes since the file was opened above.
        new_source = self._files.open_file(file)
        if new_source is not source and (is_compressed or not new_source or new_source.is_stream):
            return RETRY
        return candidate if candidate.prefix else RETRY

    def _find_orphans(self, candidate: Candidate) -> list[Position]:
        """Return the orphans at other paths from which rotation can have made `candidate`."""
        if not self._positions.orphans.keys_by_item:
            return []
        keys = get_successor_keys(candidate.path, candidate.mtime_ns, self._files.by_path)
        return [
            position
            for position in self._positions.orphans.find_items(*keys)
            if _can_rotate(position, candidate)
        ]

    def _match_orphans(self, candidate: Candidate, *, is_late: bool = False) -> Decision | None:
        """Find an orphan whose content `candidate` starts with.

        With `is_late`, a candidate that was created later qualifies too, given strong evidence.
        """
        orphans = self._find_orphans(candidate)
        for position in sorted(orphans, key=partial(_rank_orphan, candidate)):
            is_timely = _is_timely(candidate, position)
            if not ((is_timely or is_late) and candidate.starts_with(position)):
                continue
            min_evidence = Evidence.NONE if is_timely else Evidence.STRONG
            if not candidate.is_rotated and candidate.mtime_ns != position.mtime_ns:
                min_evidence = max(min_evidence, Evidence.MODERATE)  # gunzip keeps the mtime
            if not min_evidence or candidate.get_evidence(position.offset) >= min_evidence:
                return Decision(Action.CONTINUE, position)
        return None

    def _match_shorter_copy(self, candidate: Candidate) -> Decision | None:
        """Recognize the copy of a log that was read further between its copy and its truncation."""
        for position in self._find_orphans(candidate) if candidate.is_rotated else ():
            if not (
                _is_timely(candidate, position)
                and position.start_offset == candidate.start_offset
                and contains_prefix(position, candidate.source)
            ):
                continue
            if not candidate.is_write_complete:
                return RETRY
            if _was_copied_before_last_read(candidate, position):
                return Decision(Action.SKIP_CONTENT, position, offset=candidate.size)
        return None

    def _match_new_file(self, candidate: Candidate, is_following: bool) -> Decision:
        """Import `candidate`, unless it may be a temporary file that is about to replace a log."""
        file = candidate.file
        is_known_path = (
            self._positions.orphans.has_key(file.path) or not self._settings.is_directory
        )
        if is_following and not (candidate.is_rotated or is_known_path):
            is_suspect = _has_temporary_name(
                basename(file.path)
            ) or self._files.has_file_with_start(file.path, candidate.prefix)
            if is_suspect and candidate.may_be_unfinished(OPERATION_SECONDS):
                return RETRY
            if file.kinds_by_path and candidate.age_seconds < _RENAME_SECONDS:
                return RETRY
        for position in self._positions.orphans.find_items(file.inode):
            identity = compare_identity(position, file.file_id, file.generation)
            if identity == IdentityMatch.UNVERIFIED and (
                position.path != file.path and candidate.starts_with(position)
            ):
                return import_in_doubt(f"cannot tell whether it was {quote_path(position.path)}")
        return Decision(Action.IMPORT)


def _is_timely(candidate: Candidate, position: Position) -> bool:
    """Return whether `candidate` existed when the content of `position` disappeared."""
    return not position.orphaned_at or candidate.created_by <= position.orphaned_at


def _was_copied_before_last_read(candidate: Candidate, position: Position) -> bool:
    """Return whether `candidate` is a copy, and not another log that starts with the same lines."""
    evidence = candidate.get_sampled_evidence()
    if candidate.mtime_ns <= position.mtime_ns:
        return evidence >= Evidence.WEAK or not candidate.predates_position(position)
    # Not every compressor keeps the mtime, and earlier releases stored none.
    return evidence >= (Evidence.STRONG if position.mtime_ns else Evidence.WEAK)


def _is_plausible_rename(position: Position, file: TrackedFile) -> bool:
    """Return whether `file` is that of `position`, if its inode number may have been reused."""
    old_path, new_path = position.path, file.path
    if old_path == new_path or position.mtime_ns == file.change_tracker.mtime_ns:
        return True
    if position.device not in (0, file.file_id[0]):
        return False
    if basename(old_path) in (basename(new_path), basename(get_active_log_path(new_path))):
        return True
    is_same_log = get_active_log_path(old_path) == get_active_log_path(new_path)
    return is_same_log and not position.mtime_ns and _has_higher_number(new_path, old_path)


def _has_higher_number(path: bytes, other_path: bytes) -> bool:
    number, other_number = get_rotation_number(path), get_rotation_number(other_path)
    return number is not None and other_number is not None and number > other_number


def _can_rotate(position: Position, candidate: Candidate) -> bool:
    """Return whether `candidate` can continue `position`, which has one of its successor keys."""
    if position.is_binary:
        return False
    if position.path == candidate.path:  # otherwise it is a new version: see EditMatcher
        return position.mtime_ns == candidate.mtime_ns or position.is_ignored
    if get_path_key(position.path) == get_path_key(candidate.path):
        return not position.is_forked or position.mtime_ns == candidate.mtime_ns
    if not is_rotated_path(position.path):
        return not (position.is_forked or position.is_ignored)
    return _has_higher_number(candidate.path, position.path) and not position.is_forked


def _rank_orphan(candidate: Candidate, position: Position) -> tuple[bool, int, int]:
    """Return a sort key for the orphans that `candidate` may continue.

    Compressors keep the mtime. Otherwise the oldest rotation takes the oldest position.
    """
    number = get_rotation_number(position.path)
    age = -1 if number is None else number
    return position.mtime_ns != candidate.mtime_ns, -age, -position.offset
