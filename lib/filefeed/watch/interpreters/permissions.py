"""Detect plugin code that another user can modify."""

import grp
import os
import pwd
import stat
from contextlib import suppress


def find_insecure_path(path: bytes, stat_result: os.stat_result) -> bytes | None:
    """Return `path` or one of its ancestors if another user can write to it, else None.

    `stat_result` is that of the open file. If `path` is a symlink, the ancestors of both the link
    and its target are checked.
    """
    if not _is_protected(stat_result):
        return path
    for parent in os.path.dirname(os.path.realpath(path)), os.path.realpath(os.path.dirname(path)):
        # The sticky bit does not stop another user from adding a plugin to the parent itself.
        if not _is_protected(os.stat(parent)):
            return parent
        ancestor = parent
        while ancestor != b"/":
            ancestor = os.path.dirname(ancestor)
            if not _is_protected(os.stat(ancestor), accept_sticky_bit=True):
                return ancestor
    return None


def _is_protected(stat_result: os.stat_result, accept_sticky_bit: bool = False) -> bool:
    """Return whether only root and the effective user can modify the file or directory."""
    mode = stat_result.st_mode
    if stat_result.st_uid not in (0, os.geteuid()):
        return False
    if accept_sticky_bit and mode & stat.S_ISVTX:
        return True
    is_group_writable = mode & stat.S_IWGRP and not _is_user_private_group(stat_result.st_gid)
    return not (mode & stat.S_IWOTH or is_group_writable)


def _is_user_private_group(gid: int) -> bool:
    """Return whether `gid` is the user's own group, for which many systems set a umask of 002."""
    with suppress(KeyError):
        user, group = pwd.getpwuid(os.geteuid()), grp.getgrgid(gid)
        return group.gr_name == user.pw_name and set(group.gr_mem) <= {user.pw_name}
    return False
