"""Resolve a path one component at a time, to learn which symlinks it depends on."""

import os
from os.path import dirname, join
from typing import NamedTuple

_MAX_SYMLINK_COUNT = 40  # the kernel's limit for one path


class ResolvedPath(NamedTuple):
    """A path without symlinks, and the symlinks that led to it."""

    target: bytes
    owners_by_symlink: dict[bytes, int]  # user IDs

    @property
    def untrusted_owners(self) -> set[int]:
        """The owners of the symlinks, except root and the user of this process."""
        return set(self.owners_by_symlink.values()) - {0, os.geteuid()}


def resolve_symlinks(path: bytes) -> ResolvedPath:
    """Resolve the absolute `path`. A component that does not exist is kept as it is."""
    target, owners_by_symlink, symlink_count = b"/", {}, 0
    pending_names = path.split(b"/")[::-1]
    while pending_names:
        name = pending_names.pop()
        if name == b"..":
            target = dirname(target)
        elif name not in (b"", b"."):
            parent, target = target, join(target, name)
            if symlink_count < _MAX_SYMLINK_COUNT and (symlink := _read_symlink(target)):
                content, owners_by_symlink[target] = symlink
                symlink_count += 1
                target = b"/" if content.startswith(b"/") else parent
                pending_names += content.split(b"/")[::-1]
    return ResolvedPath(target, owners_by_symlink)


def _read_symlink(path: bytes) -> tuple[bytes, int] | None:
    """Return the content and the owner of `path`, or None if it is not a symlink.

    Both come from one descriptor, so the symlink cannot be replaced between the two calls.
    """
    try:
        fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    except OSError:
        return None
    try:
        return os.readlink(b"", dir_fd=fd), os.fstat(fd).st_uid
    except OSError:
        return None
    finally:
        os.close(fd)
