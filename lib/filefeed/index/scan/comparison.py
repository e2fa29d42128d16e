"""Classify a file for --verify as new, changed, corrupt, unknown, moved or gone."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from stat import ST_MTIME, ST_SIZE
from typing import NamedTuple

from filefeed.index.content.hasher import FileHasher
from filefeed.index.delta.cached_record import CachedRecord
from filefeed.index.format.reader import FieldValues
from filefeed.index.format.record import escape_field, unescape_field

_MAX_SMALL_FILE_BYTES = 1 << 16


class FileState(NamedTuple):
    """A file on disk, or as its record describes it."""

    identifier: bytes
    digest: bytes
    size: int
    mtime: int


class Difference(NamedTuple):
    """One line of the output of --verify."""

    status: str
    identifiers: tuple[bytes, ...]  # for a moved file, the old one and the new one


def find_intact_files(
    cached_records: dict[bytes, CachedRecord],
    dir_fd: int,
    files: Iterable[tuple[bytes, bytes]],
    hasher: FileHasher,
) -> dict[bytes, FieldValues]:
    """Return the `cached_records` that match their `files`, (identifier, name) pairs in `dir_fd`.

    This is a fast path for small files. It stops at the first large one, where the job may split.
    """
    intact_records: dict[bytes, FieldValues] = {}
    for identifier, name in files:
        cached = cached_records.get(identifier)
        if cached and not cached.is_missing():
            size = int(cached.size)
            if size > _MAX_SMALL_FILE_BYTES:
                break
            if hasher.has_digest(dir_fd, name, size, cached.sha1):
                intact_records[identifier] = cached
    return intact_records


def compare_existing_file(
    identifier: bytes,
    cached: CachedRecord | None,
    stat_result: os.stat_result,
    digest: bytes,
    use_md5: bool,
) -> bytes:
    """Compare the current `stat_result` and `digest` of `identifier` with its record `cached`.

    Return a line for `parse_comparison`, or an empty string if the file matches its record.
    """
    size, mtime = stat_result[ST_SIZE], stat_result[ST_MTIME]
    if cached is None or cached.is_missing():
        status = b"new"
    elif digest == cached.sha1:
        return b""
    elif not cached.has_digest(use_md5):
        status = b"unknown"
    elif size == int(cached.size) and mtime == int(cached.modification_date):
        status = b"corrupt"
    else:
        status = b"changed"
    return b"%b %b %d %d %b\n" % (status, digest, size, mtime, escape_field(identifier))


def parse_comparison(line: bytes) -> tuple[str, FileState]:
    """Return the status and the file in a `line` of `compare_existing_file`."""
    status, digest, size, mtime, identifier = line.split(b" ", 4)
    return status.decode(), FileState(unescape_field(identifier), digest, int(size), int(mtime))


def _get_name(file: FileState) -> bytes:
    return file.identifier.rpartition(b"/")[2]


# Keys that pair a deleted file with a new one, from the strongest evidence to the weakest.
# All empty files have the same digest, so they must also have the same mtime.
_MOVE_KEYS: tuple[Callable[[FileState], object], ...] = (
    lambda file: (file.digest, file.mtime, _get_name(file)),
    lambda file: (file.digest, file.mtime if file.size == 0 else _get_name(file)),
    lambda file: (file.digest, file.mtime),
    lambda file: (file.digest, file.mtime if file.size == 0 else None),
)


def match_moved_files(
    deleted_files: list[FileState], new_files: list[FileState]
) -> Iterator[Difference]:
    """Yield each of `deleted_files` as moved or gone, and then the remaining `new_files`.

    Files with equal keys are paired in the order of their paths.
    """
    new_identifiers_by_old: dict[bytes, bytes] = {}
    unmatched_files = sorted(new_files)
    deleted_files = sorted(deleted_files)
    for get_key in _MOVE_KEYS:
        old_identifiers_by_key: defaultdict[object, list[bytes]] = defaultdict(list)
        for file in reversed(deleted_files):
            if file.identifier not in new_identifiers_by_old:
                old_identifiers_by_key[get_key(file)].append(file.identifier)
        candidates, unmatched_files = unmatched_files, []
        for file in candidates:
            if old_identifiers := old_identifiers_by_key.get(get_key(file)):
                new_identifiers_by_old[old_identifiers.pop()] = file.identifier
            else:
                unmatched_files.append(file)
    for file in deleted_files:
        if new_identifier := new_identifiers_by_old.get(file.identifier):
            yield Difference("moved", (file.identifier, new_identifier))
        else:
            yield Difference("gone", (file.identifier,))
    for file in unmatched_files:
        yield Difference("new", (file.identifier,))
