"""Count the bytes that a watch has not stored yet."""

import os

from filefeed.core.inotify import DirectoryMonitor
from filefeed.core.reporter import Reporter
from filefeed.watch.discovery.scanner import (
    FoundFile,
    Scanner,
    get_file_id,
    get_stat_signature,
)
from filefeed.watch.discovery.selection import FileKind
from filefeed.watch.position import Position
from filefeed.watch.reading.byte_source import create_byte_source
from filefeed.watch.reading.fingerprint import matches_content
from filefeed.watch.settings import STDIN_LOCATION, Settings


def count_unread_bytes(settings: Settings, positions: list[Position], reporter: Reporter) -> int:
    """Return the total size of the watched files, less what `positions` record as stored."""
    if settings.location == STDIN_LOCATION:
        return 0
    scanner = Scanner(settings, DirectoryMonitor(use_polling=True), reporter)
    positions_by_inode = {position.inode: position for position in positions}
    files_by_id = {
        get_file_id(found.stat_result): found
        for found in scanner.scan_files(positions_by_inode, ())
    }
    unread_size = 0
    for found in files_by_id.values():
        position = positions_by_inode.get(found.stat_result.st_ino)
        is_rotation = settings.mode == "line" and (position or found.kind == FileKind.ROTATED)
        if found.kind == FileKind.INCLUDED or is_rotation:
            unread_size += found.stat_result.st_size
            if position:
                unread_size -= _get_stored_size(found, position, settings.mode, scanner)
    return unread_size


def _get_stored_size(found: FoundFile, position: Position, mode: str, scanner: Scanner) -> int:
    """Return how many bytes of the file `found` are stored according to `position`."""
    size = found.stat_result.st_size
    is_skipped = position.is_ignored or position.is_binary
    if is_skipped or position.stat_signature == get_stat_signature(found.stat_result):
        return size
    if mode == "file":
        return size if position.file_mtime == found.stat_result.st_mtime else 0
    if (fd := scanner.open_file(found.path)) is None:
        return 0
    try:
        source = create_byte_source(fd)
        is_continued = not source.is_stream and matches_content(position, source)
        return min(position.offset, size) if is_continued else 0
    finally:
        os.close(fd)
