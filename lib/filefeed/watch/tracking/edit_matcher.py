"""Decide whether a file is a new version of the file that had its path before."""

import math

from filefeed.watch.discovery.rotation_names import (
    get_rotation_number,
    is_active_log,
    list_backup_paths,
    strip_backup_suffix,
)
from filefeed.watch.encoding import select_codec
from filefeed.watch.position import Position
from filefeed.watch.reading.byte_source import TAIL_SIZE_BYTES, ByteSource
from filefeed.watch.reading.fingerprint import (
    PREFIX_SIZE_BYTES,
    advance_position,
    contains_prefix,
    get_prefix_line_hashes,
    hash_lines,
    matches_prefix,
    unpack_line_hashes,
)
from filefeed.watch.reading.relocation import Relocation, find_stored_lines
from filefeed.watch.tracking.candidate import (
    MAX_REPEATED_BYTES,
    OPERATION_SECONDS,
    Candidate,
    Evidence,
)
from filefeed.watch.tracking.decision import RETRY, Action, Decision, import_in_doubt
from filefeed.watch.tracking.file_table import FileState, FileTable, TrackedFile
from filefeed.watch.tracking.identity import IdentityMatch, compare_identity
from filefeed.watch.tracking.position_index import get_path_key
from filefeed.watch.tracking.position_table import LinePositionTable

_SAVE_SECONDS = 0.1  # the longest gap between the steps of an editor's save
_REWRITE_SECONDS = 60  # how long a file that is rewritten in place may stay shorter
_MIN_SHARED_LINES_IF_REPLACED = 8
_COMPARED_BYTES = 64


class EditMatcher:
    """Compares a candidate with its *predecessor*, the last file or content at its path."""

    def __init__(self, files: FileTable, positions: LinePositionTable, encoding: str) -> None:
        self._files = files
        self._positions = positions
        self._encoding = encoding

    def match_edit(self, candidate: Candidate) -> Decision | None:
        """Return a decision unless `candidate` has nothing in common with a predecessor."""
        if origins := self._find_replaced_files(candidate):
            if any(origin.state == FileState.WAITING for origin in origins):
                return RETRY
            for origin in reversed(origins):
                position, source = origin.position, self._files.open_file(origin)
                if position and source and _can_continue(position):
                    return self._match_replacement(candidate, origin, position, source)
        orphans = [
            position
            for position in self._positions.orphans.find_items(get_path_key(candidate.path))
            if candidate.path in (position.path, strip_backup_suffix(position.path))
        ]
        if not orphans:
            return None
        position = max(orphans, key=lambda position: position.orphaned_at or math.inf)
        if not _can_continue(position):
            return None
        return self._compare_versions(candidate, position, position.orphaned_at)

    def _find_replaced_files(self, candidate: Candidate) -> list[TrackedFile]:
        """Return the backups of `candidate`, then the open files that it replaced, oldest first."""
        files = self._files
        origins = [
            *filter(None, map(files.by_path.get, list_backup_paths(candidate.path))),
            *files.unlinked.find_items(get_path_key(candidate.path)),
        ]
        if candidate.file in origins:
            del origins[origins.index(candidate.file) :]
        return [origin for origin in origins if strip_backup_suffix(origin.path) == candidate.path]

    def _match_replacement(
        self, candidate: Candidate, origin: TrackedFile, position: Position, source: ByteSource
    ) -> Decision | None:
        """Compare `candidate` with the file `origin` that it replaced, which may have a writer."""
        if self._is_contained_in(candidate, origin, position, source):
            return Decision(Action.SKIP_CONTENT, position, offset=candidate.size)
        decision = self._compare_versions(candidate, position, origin.unlinked_at)
        is_continued = decision and decision.action == Action.CONTINUE
        unread_data = source.read_at(position.offset, _COMPARED_BYTES).strip(b"\0")
        if unread_data and decision and is_continued:
            offset = position.offset if decision.offset is None else decision.offset
            first_line = unread_data.splitlines(keepends=True)[0]
            next_data = candidate.source.read_at(offset, len(first_line))
            is_older = origin.change_tracker.mtime_ns < candidate.mtime_ns
            if next_data != first_line and not (is_older and first_line.startswith(next_data)):
                unread_data = b""  # it was written after the editor had read the file
        age_seconds = candidate.age_seconds
        has_busy_writer = origin.change_tracker.get_idle_seconds() < age_seconds
        if unread_data and (age_seconds < OPERATION_SECONDS or not has_busy_writer):
            return Decision(Action.RETRY, origin=origin)
        return decision._replace(action=Action.FORK) if decision and is_continued else decision

    def _is_contained_in(
        self, candidate: Candidate, origin: TrackedFile, position: Position, source: ByteSource
    ) -> bool:
        """Return whether the writer has continued `origin`, and that was read past the edit."""
        if candidate.source.is_stream or origin.change_tracker.mtime_ns < candidate.mtime_ns:
            return False
        end = Position(0, start_offset=candidate.start_offset)
        advance_position(end, candidate.size, candidate.source.read_at)
        found = find_stored_lines(end, source, position.start_offset)
        return bool(
            found
            and found.has_last_line
            and found.shared_line_count >= _limit_line_count(Evidence.MODERATE, end)
            and found.offset < position.resume_offset
        )

    def _compare_versions(
        self, candidate: Candidate, position: Position, removed_at: float
    ) -> Decision | None:
        """Compare `candidate` with the content that is stored for its predecessor.

        `removed_at` is the Unix time since which that content is known to be gone, or else 0.
        """
        file = candidate.file
        gap_seconds = candidate.created_by - removed_at if removed_at else 0
        is_recreated = (
            position.is_deleted
            or compare_identity(position, file.file_id, file.generation) == IdentityMatch.REUSED
            or (
                get_rotation_number(candidate.path) is not None
                and is_active_log(candidate.active_log_path, self._files.by_path)
            )
        )
        if candidate.starts_with(position):
            return _match_same_start(candidate, position, gap_seconds, is_recreated)
        if candidate.source.is_stream:
            return None
        is_timely = gap_seconds <= (_REWRITE_SECONDS if position.is_overwritten else _SAVE_SECONDS)
        is_shorter = contains_prefix(position, candidate.source)
        is_recent = file.change_tracker.get_idle_seconds() < _SAVE_SECONDS and file.kinds_by_path
        is_rewritten = is_shorter and candidate.size >= MAX_REPEATED_BYTES
        if (is_rewritten and is_recent) or candidate.may_be_unfinished(_SAVE_SECONDS):
            return RETRY
        found = find_stored_lines(position, candidate.source, candidate.start_offset)
        # `contains_prefix` compares samples, and so can miss an edit.
        is_shorter = is_shorter and not (found and found.has_last_line)
        if is_shorter and (decision := _match_shorter(candidate, position)):
            return decision
        if found and _is_edit(candidate, position, found, is_timely and not is_recreated):
            unit_size = select_codec(position.first_bytes, self._encoding).unit_size
            offset = found.offset + -found.offset % unit_size
            return Decision(Action.CONTINUE, position, offset=offset)
        if not is_timely:
            return None
        has_same_prefix = position.offset >= PREFIX_SIZE_BYTES and matches_prefix(
            position, candidate.source
        )
        if (found and found.shared_line_count >= Evidence.MODERATE) or (
            has_same_prefix and candidate.get_evidence(PREFIX_SIZE_BYTES) >= Evidence.MODERATE
        ):
            return import_in_doubt("cannot tell whether it was edited or replaced")
        return None


def _can_continue(position: Position) -> bool:
    return not (position.is_forked or position.is_ignored or position.is_binary)


def _match_same_start(
    candidate: Candidate, position: Position, gap_seconds: float, is_recreated: bool
) -> Decision | None:
    """Decide about a file that has all the stored content of its predecessor at its start.

    `gap_seconds` passed between the two, and `is_recreated` if the predecessor was deleted first.
    """
    evidence = candidate.get_evidence(position.offset)
    may_take_long = position.is_overwritten and evidence >= Evidence.MODERATE
    is_timely = gap_seconds <= (_REWRITE_SECONDS if may_take_long else _SAVE_SECONDS)
    is_edited = is_timely and not is_recreated
    if candidate.size > position.offset:
        is_continued = is_edited or evidence == Evidence.STRONG
    elif position.mtime_ns in (0, candidate.mtime_ns):  # restored, or moved between file systems
        is_continued = is_timely or bool(position.mtime_ns)
    elif evidence == Evidence.STRONG:
        is_continued = is_timely
    else:  # an editor changes something, but a job writes the same output again
        if candidate.may_be_unfinished(_SAVE_SECONDS):
            return RETRY
        is_continued = is_edited and evidence == Evidence.MODERATE and not position.is_overwritten
    if is_continued:
        return Decision(Action.CONTINUE, position)
    if evidence == Evidence.STRONG or (is_edited and not position.is_overwritten):
        return import_in_doubt("replaced by a file with the same content")
    return Decision(Action.IMPORT)


def _match_shorter(candidate: Candidate, position: Position) -> Decision | None:
    """Decide about a file that has only the start of the stored content of its predecessor."""
    evidence = candidate.get_sampled_evidence()
    if evidence < Evidence.MODERATE:
        return RETRY if candidate.may_be_unfinished(OPERATION_SECONDS) else Decision(Action.IMPORT)
    is_recent = candidate.file.change_tracker.get_idle_seconds() < _REWRITE_SECONDS
    if is_recent and candidate.file.kinds_by_path:
        return RETRY
    if evidence == Evidence.STRONG:
        return Decision(Action.CONTINUE, position, offset=candidate.size)
    return None


def _is_edit(candidate: Candidate, position: Position, found: Relocation, is_timely: bool) -> bool:
    """Return whether the content of `candidate` before `found.offset` counts as stored.

    The alternative is a job that has written its output again, with some lines changed.
    """
    start, shared_count = candidate.start_offset, found.shared_line_count
    is_strong = shared_count >= _limit_line_count(Evidence.STRONG, position)
    is_replaced = is_timely and not (position.is_overwritten or position.is_deleted)
    if not (is_strong or (is_timely and start <= position.start_offset)):
        return False
    if not found.has_last_line:
        return is_strong and (is_replaced or found.offset - start >= MAX_REPEATED_BYTES)
    stored_hashes = set(unpack_line_hashes(position.line_hashes + get_prefix_line_hashes(position)))
    head_size = min(found.offset - start, TAIL_SIZE_BYTES)
    head_hashes = hash_lines(candidate.source.read_at(start, head_size).split(b"\n")[:-1])
    if head_size < TAIL_SIZE_BYTES and stored_hashes.issuperset(head_hashes):  # nothing is new
        return shared_count >= _limit_line_count(Evidence.MODERATE, position)
    if is_replaced:
        return shared_count >= _limit_line_count(_MIN_SHARED_LINES_IF_REPLACED, position)
    is_trimmed = found.offset + PREFIX_SIZE_BYTES <= position.resume_offset
    is_long = found.offset - start >= MAX_REPEATED_BYTES
    return is_strong and (is_trimmed or is_long or not stored_hashes.isdisjoint(head_hashes[:1]))


def _limit_line_count(line_count: int, position: Position) -> int:
    """Lower `line_count` if the lines are so long that `position` has hashes of only a few."""
    if position.resume_offset - position.start_offset <= TAIL_SIZE_BYTES:
        return line_count
    return min(line_count, max(len(unpack_line_hashes(position.line_hashes)) // 2, 1))
