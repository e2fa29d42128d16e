"""Decide from the stat result of a file whether its cached record is still valid."""

import os
from collections.abc import Iterable
from stat import S_ISLNK, S_ISREG, ST_CTIME, ST_MTIME, ST_SIZE

from filefeed.index.content.hasher import FileHasher
from filefeed.index.delta.cached_record import CachedRecord, get_identifier
from filefeed.index.format.go_compat import RELIABLE_MIME_TYPES, is_go_record
from filefeed.index.format.reader import FieldValues
from filefeed.index.format.record import MD5_PADDING, NULL_DIGEST, ContentFields
from filefeed.index.settings import Settings
from filefeed.index.tree.walker import RenameIntervals


def find_unchanged_records(
    records: list[FieldValues],
    dir_fd: int,
    files: Iterable[tuple[bytes, bytes]],
    rename_intervals: RenameIntervals,
    settings: Settings,
) -> dict[bytes, FieldValues]:
    """Return the valid `records` of `files`, which are (identifier, name) pairs in `dir_fd`.

    This is the common case of `reuse_cached_record`, at half the cost: a regular file whose only
    record needs no unescaping and is newer than every rename. Any other file is left out.
    """
    records_by_identifier = dict(zip(map(get_identifier, records), records, strict=True))
    if len(records_by_identifier) < len(records) or b"\\" in b"".join(records_by_identifier):
        return {}
    expected_storage, use_md5 = b"%d" % settings.storage, settings.use_md5
    last_rename_time = max((end for _, end in rename_intervals), default=0)
    unchanged_records = {}
    for identifier, name in files:
        if not (values := records_by_identifier.get(identifier)):
            continue
        try:
            file_mode, _, _, _, _, _, file_size, _, file_mtime, file_ctime = os.lstat(
                name, dir_fd=dir_fd
            )
        except OSError:
            continue
        _, tstamp, missing, storage, _, _, digest, size, ctime, mtime, _, _, _ = values
        if (
            file_size == int(size)
            and file_mtime == int(mtime)
            and file_ctime == int(ctime) < int(tstamp) > last_rename_time
            and S_ISREG(file_mode)
            and missing == b"0"
            and storage == expected_storage
            and digest.endswith(MD5_PADDING) == use_md5
            and digest != NULL_DIGEST
        ):
            unchanged_records[identifier] = values
    return unchanged_records


def reuse_cached_record(
    cached: CachedRecord,
    dir_fd: int,
    name: bytes,
    rename_intervals: RenameIntervals,
    settings: Settings,
    hasher: FileHasher,
) -> bytes | tuple[os.stat_result, ContentFields] | None:
    """Compare `cached` with the file `name` in `dir_fd`, and return one of:

    - the text of `cached`, if the whole record is valid;
    - the values for a new record, if the digest is valid but other fields must be updated;
    - None, if the file must be hashed again.
    """
    if cached.is_missing() or not cached.has_digest(settings.use_md5):
        return None
    stat_result = os.lstat(name, dir_fd=dir_fd)
    if S_ISLNK(stat_result.st_mode):
        rename_intervals = (*rename_intervals, (0, stat_result[ST_CTIME]))
        stat_result = os.stat(name, dir_fd=dir_fd)
    size, mtime, ctime = stat_result[ST_SIZE], stat_result[ST_MTIME], stat_result[ST_CTIME]
    if size != int(cached.size) or mtime != int(cached.modification_date):
        return None
    is_from_go = is_go_record(cached)  # if so, creation_date is not the ctime
    has_same_ctime = ctime == int(cached.creation_date)
    if not settings.trust_mtime:
        read_time = int(cached.tstamp)
        # A change in the same second as the read may have happened after the read.
        if ctime >= read_time or not (has_same_ctime or is_from_go):
            return None
        for interval_start, interval_end in rename_intervals:
            if interval_start < read_time <= interval_end:
                return None
    if has_same_ctime and not is_from_go:
        return cached.text
    content = cached.get_content_fields()
    if is_from_go and cached.mime_type not in RELIABLE_MIME_TYPES:
        content = hasher.redetect_type(dir_fd, name, content, size)
    return stat_result, content
