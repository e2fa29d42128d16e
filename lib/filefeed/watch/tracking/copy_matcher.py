"""Decide whether a file is a copy of a file that the watch still has open."""

import os

from filefeed.core.path_text import quote_path
from filefeed.watch.discovery.rotation_names import (
    get_active_log_path,
    has_backup_suffix,
    has_compression_suffix,
    list_compression_variants,
)
from filefeed.watch.position import Position
from filefeed.watch.tracking.candidate import (
    MAX_REPEATED_BYTES,
    OPERATION_SECONDS,
    Candidate,
    Evidence,
)
from filefeed.watch.tracking.decision import RETRY, Action, Decision, import_in_doubt
from filefeed.watch.tracking.file_table import FileState, FileTable, TrackedFile
from filefeed.watch.tracking.position_index import get_successor_keys

_PENDING_STATES = FileState.UNMATCHED, FileState.WAITING


class CopyMatcher:
    """Compares a candidate with its *origin*, the file that it is named after."""

    def __init__(self, files: FileTable) -> None:
        self._files = files

    def match_conversion(self, candidate: Candidate) -> Decision | None:
        """Recognize a compressed or decompressed file, or the rotation of a deleted file."""
        for origin in self._find_conversion_origins(candidate):
            source = self._files.open_file(origin)
            if not (source and candidate.is_prefix_of(source)):
                continue
            if not (position := origin.position):
                if origin.state in _PENDING_STATES and not source.is_stream:
                    return RETRY
                continue
            if position.is_ignored or (position.is_forked and not origin.kinds_by_path):
                continue
            if candidate.is_rotated and not candidate.is_write_complete:
                return RETRY
            if source.is_stream and not self._is_decompressed_copy(candidate, origin):
                if candidate.may_be_unfinished(OPERATION_SECONDS):
                    return RETRY
                continue
            if not position.is_binary and _has_unread_part(candidate, position):
                return Decision(Action.RETRY, origin=origin)
            if position.offset == candidate.size and candidate.starts_with(position):
                return Decision(Action.FORK, position)
            return Decision(Action.SKIP_CONTENT, position, offset=candidate.size)
        return None

    def match_copy(self, candidate: Candidate) -> Decision | None:
        """Compare a rotation with its active log, which copytruncate may have truncated or not."""
        origin = self._files.find_active_log(candidate.file) if candidate.is_rotated else None
        if not (origin and (source := self._files.open_file(origin))):
            return None
        is_prefix = candidate.is_prefix_of(source)
        origin_size = source.get_size()
        if not (position := origin.position):
            return Decision(Action.DEFER) if is_prefix and origin.state in _PENDING_STATES else None
        # Validate after the comparison, so that a truncation between the two is detected.
        if not self._files.has_stored_content(origin):
            return Decision(Action.INVALIDATE, position)
        if position.is_binary:
            return None
        if not is_prefix:
            return _separate_from_origin(candidate, position)
        if not candidate.is_write_complete:
            return RETRY
        return _match_prefix_copy(candidate, origin, position, origin_size)

    def _find_conversion_origins(self, candidate: Candidate) -> list[TrackedFile]:
        files, log_path = self._files, candidate.active_log_path
        origins = [
            origin
            for path in list_compression_variants(candidate.path)
            if path != log_path
            and (origin := files.by_path.get(path))
            and not (files.is_path_stale(path, origin) and _is_linked(origin))
        ]
        if candidate.is_rotated:
            keys = get_successor_keys(candidate.path, candidate.mtime_ns, files.by_path)
            unlinked_files = files.unlinked.find_items(*keys)
            unlinked_files.sort(key=lambda file: file.change_tracker.mtime_ns != candidate.mtime_ns)
            origins += [origin for origin in unlinked_files if origin.path != candidate.path]
        return [origin for origin in origins if origin is not candidate.file]

    def _is_decompressed_copy(self, candidate: Candidate, origin: TrackedFile) -> bool:
        """Return whether `candidate` has all the content of the compressed `origin` by design."""
        if not origin.source or origin.source.get_size() != candidate.size:
            return False
        return (
            candidate.mtime_ns == origin.change_tracker.mtime_ns
            or get_active_log_path(origin.path) != candidate.path
            or candidate.get_evidence(candidate.size) >= Evidence.MODERATE
        )


def _match_prefix_copy(
    candidate: Candidate, origin: TrackedFile, position: Position, origin_size: int
) -> Decision | None:
    """Decide about a complete rotation whose active log `origin` starts with the same content.

    Either the log was not truncated after the copy, or its writer has repeated itself.
    """
    evidence, tracker = candidate.get_evidence(candidate.size), candidate.file.change_tracker
    is_recent = tracker.get_idle_seconds() < OPERATION_SECONDS
    predates_origin = candidate.predates_position(position)
    has_same_size = candidate.size == origin_size
    is_origin_newer = origin.change_tracker.mtime_ns > candidate.mtime_ns
    is_copy = (
        has_backup_suffix(candidate.path)
        or (evidence == Evidence.STRONG and candidate.size >= MAX_REPEATED_BYTES)
        or (evidence == Evidence.STRONG and not (has_same_size or predates_origin))
    )
    if is_copy:
        if _has_unread_part(candidate, position):
            return Decision(Action.RETRY, origin=origin)
        return Decision(Action.SKIP_CONTENT, position, offset=candidate.size)
    if has_same_size and not is_origin_newer:
        is_archive = has_compression_suffix(candidate.path)
        if evidence >= Evidence.WEAK or not (predates_origin or is_archive):
            return Decision(Action.DEFER)  # the next change of the log decides
    if is_recent and not (has_same_size and is_origin_newer):
        return RETRY  # the truncation may be imminent
    decision = _separate_from_origin(candidate, position) or Decision(Action.IMPORT)
    if evidence >= Evidence.MODERATE and not has_same_size:
        warning = import_in_doubt(f"{quote_path(origin.path)} starts with the same lines").warning
        return decision._replace(warning=warning)
    return decision


def _separate_from_origin(candidate: Candidate, position: Position) -> Decision | None:
    """Give `position` to the rotation `candidate` if that holds the content that was stored.

    The log that has the position is then read from its start.
    """
    is_original = (
        position.offset > position.start_offset
        and not candidate.predates_position(position)
        and position.mtime_ns <= candidate.mtime_ns
        and candidate.starts_with(position)
    )
    return Decision(Action.CONTINUE, position) if is_original else None


def _is_linked(file: TrackedFile) -> bool:
    """Return whether the open `file` still has a path, which may not be the known one."""
    return bool(file.source and os.fstat(file.source.fd).st_nlink)


def _has_unread_part(candidate: Candidate, position: Position) -> bool:
    """Return whether `candidate` has data beyond the offset of `position`, apart from NULs."""
    return bool(candidate.source.read_at(position.offset, 64).strip(b"\0"))
