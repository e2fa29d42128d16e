"""Moves files to another directory or file system, and never overwrites a different file."""

import errno
import filecmp
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from itertools import count

from filefeed.core.errors import format_os_error
from filefeed.core.path_text import join_path, quote_path
from filefeed.ingest.errors import TransientError
from filefeed.ingest.filesystem import (
    get_temporary_path,
    path_exists,
    read_file,
    remove_file,
    rename_no_replace,
    sync_paths,
    write_file,
)
from filefeed.ingest.model.input_file import PENDING_DELETE_PREFIX, InputFile

# The target path of each file to move. All targets are in one directory.
type Targets = dict[InputFile, bytes]

_NAME_MAX_BYTES = 255
_MAX_STEM_BYTES = 200
_MAX_EXTENSION_BYTES = 8


def iter_candidate_paths(
    file: InputFile, directory: bytes, suffix_bytes: int = 0
) -> Iterator[bytes]:
    """Yield the endless sequence of possible paths for `file` in `directory`.

    The names are the original one, STEM.FINGERPRINT.EXT, STEM.FINGERPRINT-1.EXT, and so on. Each
    is short enough for a suffix of `suffix_bytes` bytes to be appended.
    """
    if len(file.name) + suffix_bytes <= _NAME_MAX_BYTES:
        yield join_path(directory, file.name)
    stem, extension = os.path.splitext(file.name)
    if len(stem) > _MAX_STEM_BYTES:
        stem = stem[:_MAX_STEM_BYTES].decode(errors="ignore").encode()  # no partial character
    for index in count():
        infix = file.compute_fingerprint() + (b"-%d" % index if index else b"")
        yield join_path(directory, b"%b.%b%b" % (stem, infix, extension[:_MAX_EXTENSION_BYTES]))


def choose_target(file: InputFile, directory: bytes, suffix_bytes: int = 0) -> bytes:
    """Return the first of `iter_candidate_paths` that is unused or has the content of `file`."""
    for path in iter_candidate_paths(file, directory, suffix_bytes):
        if not path_exists(path) or has_same_content(file, path):
            break
    return path


def has_same_content(file: InputFile, path: bytes) -> bool:
    """Return whether `path` is a readable regular file with the content of `file`."""
    try:
        stat_result = os.lstat(path)
        if not stat.S_ISREG(stat_result.st_mode) or stat_result.st_size != file.target_stat.st_size:
            return False
        if file.content is None:
            return filecmp.cmp(file.path, path, shallow=False)
        return read_file(path) == file.content
    except FileNotFoundError, PermissionError:
        return False


def move_files(targets: Targets) -> Iterator[InputFile]:
    """Move each file in `targets`, and yield it when it is at its target.

    A file is neither moved nor yielded if it has changed since it was read, or if a different
    file now has its target path. The target of a symbolic link is copied, and the link is removed.
    """
    to_copy: Targets = {}
    copied: Targets = {}  # the target has the content, and the source remains to be deleted
    for file, target in targets.items():
        if path_exists(target):
            if has_same_content(file, target):
                copied[file] = target
        elif file.is_link:
            to_copy[file] = target
        elif file.is_unchanged():
            try:
                rename_no_replace(file.path, target)
            except OSError as error:
                if error.errno == errno.EXDEV:
                    to_copy[file] = target
                elif error.errno != errno.EEXIST and path_exists(file.path):
                    raise
            else:
                if file.is_unchanged(target) or not path_exists(target):
                    yield file
                else:  # a writer replaced the file between the check and the rename
                    _undo_rename(file, target)
    copied |= _copy_files(to_copy)
    if copied:
        sync_paths([*set(map(os.path.dirname, copied.values())), *copied.values()])
    for file in copied:
        _delete_source(file)
        yield file


def _undo_rename(file: InputFile, target: bytes) -> None:
    """Rename `target` back into the directory of `file`, under the first unused name."""
    for path in iter_candidate_paths(file, os.path.dirname(file.path)):
        with suppress(FileExistsError):
            rename_no_replace(target, path)
            return


def _copy_files(targets: Targets) -> Targets:
    """Copy each file in `targets` to a temporary file, sync that, and rename it to the target.

    Return the part of `targets` that was copied.
    """
    # The name depends on the source: another ingester may be copying to the same target.
    temporary_paths = {
        file: get_temporary_path(target, (file.path, file.link_stat.st_ino))
        for file, target in targets.items()
    }
    copied = {}
    try:
        written = [
            file for file in targets if _copy_file(file, temporary_paths[file], targets[file])
        ]
        sync_paths(temporary_paths.values())
        for file in written:
            if file.is_unchanged():
                with suppress(FileExistsError):
                    rename_no_replace(temporary_paths[file], targets[file])
                    copied[file] = targets[file]
    finally:
        for temporary_path in temporary_paths.values():
            remove_file(temporary_path)
    return copied


def _copy_file(file: InputFile, temporary_path: bytes, target: bytes) -> bool:
    """Copy `file` to `temporary_path`. Return False if it has vanished. Errors name `target`."""
    source = file.path
    remove_file(temporary_path)
    write_file(temporary_path, b"", mode=0o600)  # private until it has the mode of `source`
    try:
        if file.content is None:
            shutil.copyfile(source, temporary_path)
        else:
            write_file(temporary_path, file.content)
    except FileNotFoundError:
        return False
    except OSError as error:  # error.filename is `source` even if the target disk is full
        raise TransientError(
            f"{quote_path(source)}: cannot copy it to {format_os_error(error, target)}"
        ) from None
    with suppress(OSError):  # as in mv(1): a network mount may not support modes or timestamps
        shutil.copystat(source, temporary_path)
    return True


def _delete_source(file: InputFile) -> None:
    """Unlink `file`, but not a new file that concurrently replaces it.

    The file is first renamed with PENDING_DELETE_PREFIX and then checked again. If it proves to
    be a new file, or the process crashes, it is ingested later under its original name.
    """
    if not file.is_unchanged():
        return
    path = join_path(os.path.dirname(file.path), PENDING_DELETE_PREFIX + file.name)
    try:
        rename_no_replace(file.path, path)
    except OSError:  # the prefixed name is too long or in use
        path = file.path
    if file.is_unchanged(path):
        os.unlink(path)
