"""fcntl byte-range locks, and the lease test for open writers."""

import fcntl
import os
import signal
import stat
import struct
from contextlib import suppress
from typing import NamedTuple

_STRUCT_FLOCK = struct.Struct("hhqqi4x")  # l_type, l_whence, l_start, l_len, l_pid
_STRUCT_STATFS_BYTES = 256  # more than on any architecture; f_type is the first field

# The f_type of NFS, CIFS and SMB2, which refuse a lease with EAGAIN unless the server has
# delegated the file to this client.
_NETWORK_FILE_SYSTEMS = 0x6969, 0xFF534D42, 0xFE534D42


class LockInfo(NamedTuple):
    """The result of F_GETLK or F_OFD_GETLK."""

    lock_type: int  # F_UNLCK if no lock conflicts
    pid: int  # of the conflicting lock's owner


def run_lock_command(
    fd: int, command: int, lock_type: int, start: int = 0, length: int = 0
) -> LockInfo:
    """Run the fcntl lock `command` on `length` bytes from `start`. Length 0 means no end."""
    request = _STRUCT_FLOCK.pack(lock_type, os.SEEK_SET, start, length, 0)
    result_type, _, _, _, pid = _STRUCT_FLOCK.unpack(fcntl.fcntl(fd, command, request))
    return LockInfo(result_type, pid)


def has_writer(fd: int) -> bool | None:
    """Return whether any process has the file open for writing. `fd` must be read-only.

    Return None if the kernel refuses the lease, as for another user's file or on NFS.
    A writer that has closed the file and will reopen it is not detected.
    """
    try:
        # An open during the lease signals this process, and the default SIGIO would kill it.
        fcntl.fcntl(fd, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except BlockingIOError:
        return None if _is_network_file(fd) else True
    except OSError:
        return None
    fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def _is_network_file(fd: int) -> bool:
    import ctypes  # slow to import, and needed only for a file with a writer

    statfs = ctypes.create_string_buffer(_STRUCT_STATFS_BYTES)
    ctypes.pythonapi.fstatfs(fd, statfs)  # on failure, f_type remains 0
    return ctypes.c_ulong.from_buffer(statfs).value in _NETWORK_FILE_SYSTEMS


def has_visible_writer(fd: int) -> bool:
    """Return whether /proc shows a process that has the file `fd` open for writing. This is slow.

    It does not show other hosts and containers, nor other users' files without CAP_SYS_PTRACE.
    """
    path = os.readlink(f"/proc/self/fd/{fd}")
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
            for link in links:
                with suppress(OSError):  # the mode of a link reflects the access mode of the file
                    if os.readlink(link) == path and os.lstat(link).st_mode & stat.S_IWUSR:
                        return True
    return False
