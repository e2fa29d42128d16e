"""The identity that a file system gives a file: device, inode, and generation or birth time."""

import fcntl
import struct
from collections.abc import Callable
from enum import Enum, auto
from functools import cache

from filefeed.watch.discovery.scanner import FileId
from filefeed.watch.position import Position

_FS_IOC_GETVERSION = 0x80087601
_AT_EMPTY_PATH = 0x1000
_STATX_BTIME = 0x800
_STRUCT_STATX = struct.Struct("I76xqI164x")  # stx_mask, and the two members of stx_btime


class IdentityMatch(Enum):
    """Whether a file is the file of a position."""

    SAME = auto()
    UNVERIFIED = auto()  # the inode number is equal, but it may have been reused
    REUSED = auto()  # the inode number is equal, and the file of the position was deleted
    DIFFERENT = auto()


def compare_identity(position: Position, file_id: FileId, generation: int) -> IdentityMatch:
    """Compare the identity in `position` with that of the file `file_id` with `generation`.

    A device number can change at each mount, so an equal generation overrides it.
    """
    device, inode = file_id
    if position.inode != inode:
        return IdentityMatch.DIFFERENT
    if not (generation and position.generation):
        return IdentityMatch.UNVERIFIED
    if generation == position.generation:
        return IdentityMatch.SAME
    return IdentityMatch.REUSED if position.device in (0, device) else IdentityMatch.DIFFERENT


def read_generation(fd: int) -> int:
    """Return the generation of the inode of `fd`, else its birth time in nanoseconds, else 0."""
    try:
        generation = int.from_bytes(fcntl.ioctl(fd, _FS_IOC_GETVERSION, bytes(8)), "little")
    except OSError:
        generation = 0
    return generation or _load_birth_time_reader()(fd)


@cache
def _load_birth_time_reader() -> Callable[[int], int]:
    """Return a function that calls statx(2), which the `os` module of Python 3.14 lacks."""
    import ctypes

    statx = getattr(ctypes.CDLL(None), "statx", None)
    buffer = ctypes.create_string_buffer(_STRUCT_STATX.size)

    def read_birth_time(fd: int) -> int:
        if not statx or statx(fd, b"", _AT_EMPTY_PATH, _STATX_BTIME, buffer):
            return 0
        mask, seconds, nanoseconds = _STRUCT_STATX.unpack(buffer)
        return int(seconds * 10**9 + nanoseconds) if mask & _STATX_BTIME else 0

    return read_birth_time
