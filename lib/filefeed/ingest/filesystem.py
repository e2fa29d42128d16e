"""File operations that are durable across a power failure and replace no file unintentionally."""

import ctypes
import errno
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress

from xxhash import xxh3_64_hexdigest

from filefeed.core.path_text import join_path, quote_path
from filefeed.ingest.errors import TransientError

libc = ctypes.CDLL(None, use_errno=True)

_AT_FDCWD = -100
_RENAME_NOREPLACE = 1
_MAX_FSYNC_CALLS = 100


def path_exists(path: bytes) -> bool:
    """Like `os.path.lexists`, but faster for a missing path, because nothing is raised."""
    return os.access(path, os.F_OK, effective_ids=True, follow_symlinks=False)


@contextmanager
def open_descriptor(path: bytes, flags: int = os.O_RDONLY) -> Iterator[int]:
    """Yield a file descriptor for `path`, opened with `flags`, and close it afterwards."""
    descriptor = os.open(path, flags, 0o666)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def read_file(path: bytes) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.readall()


def write_file(path: bytes, data: bytes, *, append: bool = False, mode: int = 0o666) -> None:
    """Write `data` to `path` without syncing it. `mode` applies if the file is created."""
    flags = os.O_WRONLY | os.O_CREAT | (os.O_APPEND if append else os.O_TRUNC)
    descriptor = os.open(path, flags, mode)
    try:
        try:
            remaining = memoryview(data)
            while remaining:
                remaining = remaining[os.write(descriptor, remaining) :]
        finally:
            os.close(descriptor)  # NFS may report a full disk only here
    except OSError as error:
        error.filename = path
        raise


def replace_file(path: bytes, data: bytes, temporary_path: bytes) -> None:
    """Set the content of `path` to `data`, atomically and durably, by renaming `temporary_path`."""
    try:
        write_file(temporary_path, data)
        sync_paths([temporary_path])
        os.rename(temporary_path, path)
    finally:
        remove_file(temporary_path)
    sync_paths([os.path.dirname(path)])


def get_temporary_path(path: bytes, writer_key: object = None) -> bytes:
    """Return a hidden path in the directory of `path`, distinct for each `writer_key`.

    The result is deterministic, so a retry overwrites the temporary file that a crash left.
    """
    directory, name = os.path.split(path)
    digest = xxh3_64_hexdigest(b"%b %r" % (name, writer_key))
    return join_path(directory, f".{digest}.tmp".encode())


def remove_file(path: bytes) -> None:
    """Unlink `path` if it exists."""
    with suppress(FileNotFoundError):
        os.unlink(path)


def rename_no_replace(source: bytes, target: bytes) -> None:
    """Rename `source` to `target`. Raise FileExistsError if `target` exists."""
    if libc.renameat2(_AT_FDCWD, source, _AT_FDCWD, target, _RENAME_NOREPLACE) == 0:
        return
    code = ctypes.get_errno()
    if code != errno.EINVAL:
        path = source if code in (errno.EPERM, errno.EBUSY) else target
        raise OSError(code, os.strerror(code), path)
    # NFS does not support RENAME_NOREPLACE. Reserving `target` with an empty file would close the
    # race between the test and the rename, but a crash would leave that file behind.
    if os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, os.strerror(errno.EEXIST), target)
    os.rename(source, target)


def sync_paths(paths: Collection[bytes]) -> None:
    """Flush `paths`, which are files and directories of one file system, to stable storage.

    Above `_MAX_FSYNC_CALLS` paths, one syncfs replaces the fsync calls. It is ten times as fast,
    but also waits for the data that other programs wrote.
    """
    if len(paths) > _MAX_FSYNC_CALLS:
        _sync_file_system(next(iter(paths)))
        return
    for path in paths:
        with open_descriptor(path) as descriptor:
            try:
                os.fsync(descriptor)
            except OSError as error:
                error.filename = path
                raise


def _sync_file_system(path: bytes) -> None:
    with open_descriptor(path) as descriptor:
        if libc.syncfs(descriptor) != 0:
            code = ctypes.get_errno()
            raise OSError(code, os.strerror(code), path)


def ensure_directories(*directories: bytes, writable: bool = True) -> None:
    """Create the missing `directories`. If `writable` is true, check their permissions too.

    A dangling symbolic link is a TransientError: its target may be on a network mount that is down.
    """
    for directory in directories:
        if not os.path.lexists(directory):
            os.makedirs(directory, exist_ok=True)
        if not os.path.isdir(directory):
            raise TransientError(f"{quote_path(directory)}: not a directory")
        if writable and not os.access(directory, os.R_OK | os.W_OK | os.X_OK, effective_ids=True):
            raise TransientError(f"{quote_path(directory)}: no permission to modify this directory")


def ensure_private_directory(directory: bytes) -> None:
    """Like `ensure_directories`, but a new `directory` gives other users no access."""
    if not os.path.lexists(directory):
        os.makedirs(directory, 0o777 & ~get_private_umask(), exist_ok=True)
    ensure_directories(directory)


def get_private_umask() -> int:
    """Return the umask bits that exclude others, and the group unless the umask lets it write."""
    with restrict_umask(0) as umask:
        return 0o077 if umask & 0o020 else 0o007


@contextmanager
def restrict_umask(bits: int) -> Iterator[int]:
    """Add `bits` to the umask of the process until the context ends. Yield the previous umask."""
    umask = os.umask(0o077)
    os.umask(umask | bits)
    try:
        yield umask
    finally:
        os.umask(umask)
