"""Search the directories near a log for the file that it was rotated to (logrotate's olddir)."""

import os
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from os.path import basename, dirname

from filefeed.watch.discovery.rotation_names import get_active_log_path
from filefeed.watch.position import Position


def find_moved_logs(
    positions: Iterable[Position], scanned_directories: Container[bytes], include_own: bool
) -> Iterator[bytes]:
    """Yield the paths that have the inode of one of `positions`, or the name of its rotation.

    The subdirectories, the parent and the siblings of a position's directory are searched, except
    for `scanned_directories`. The directory itself is searched if `include_own` is true.
    """
    positions = list(positions)
    inodes = {position.inode for position in positions}
    names = {basename(get_active_log_path(position.path)) for position in positions}
    own_directories = {dirname(position.path) for position in positions}
    parents = {
        directory
        for directory in own_directories | set(map(dirname, own_directories))
        if directory not in scanned_directories
    }
    subdirectories = {
        entry.path
        for parent in parents
        for entry in _list_if_readable(parent)
        if entry.is_dir(follow_symlinks=False) and entry.path not in scanned_directories
    }
    directories = (parents | subdirectories) - own_directories
    for directory in directories | own_directories if include_own else directories:
        for entry in _list_if_readable(directory):
            log_name = get_active_log_path(entry.name)
            if entry.inode() in inodes or (log_name != entry.name and log_name in names):
                yield entry.path


def _list_if_readable(directory: bytes) -> list[os.DirEntry[bytes]]:
    with suppress(OSError):
        return list(os.scandir(directory))
    return []
