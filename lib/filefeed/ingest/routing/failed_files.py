"""Manages LUKEFOLDER, in which each failed file NAME has two sidecar files.

NAME.error contains one line per error. NAME.failedPIDs lists the objects that the file left
unpublished in DOMS, one PID per line.
"""

import codecs
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import filterfalse, islice

from more_itertools import chunked

from filefeed.core.errors import FatalError
from filefeed.core.path_text import join_path, quote_path
from filefeed.ingest.errors import FileUnavailableError
from filefeed.ingest.filesystem import (
    ensure_directories,
    get_temporary_path,
    path_exists,
    remove_file,
    replace_file,
    sync_paths,
    write_file,
)
from filefeed.ingest.locks import lock_failures
from filefeed.ingest.model.delivery import DeliveryLog, create_file_delivery, get_file_key
from filefeed.ingest.model.input_file import InputFile, is_input_name
from filefeed.ingest.routing import mover
from filefeed.ingest.settings import Directories

_ERROR_SUFFIX = b".error"
_PID_LIST_SUFFIX = b".failedPIDs"
_MAX_SUFFIX_BYTES = len(_PID_LIST_SUFFIX)
_MAX_PID_LIST_BYTES = 16 << 20
_RETRY_BATCH_FILES = 256


class FailedPidList:
    """The .failedPIDs sidecar of `failed_path`. Neither of the two files has to exist."""

    def __init__(self, failed_path: bytes) -> None:
        self.failed_path = failed_path
        self.path = failed_path + _PID_LIST_SUFFIX

    def read_pids(self) -> list[str]:
        try:
            with open(self.path, "rb") as file:
                data = file.read(_MAX_PID_LIST_BYTES + 1)
        except FileNotFoundError:
            return []
        if len(data) > _MAX_PID_LIST_BYTES or b"\0" in data:
            raise FatalError(
                f"{quote_path(self.path)}: expected a list of PIDs in UTF-8, of at most 16 MiB"
            )
        return data.removeprefix(codecs.BOM_UTF8).decode(errors="replace").split()

    def add_pid(self, pid: str) -> None:
        old_pids = self.read_pids()
        self._update_pids(old_pids, list(dict.fromkeys([*old_pids, pid])))

    def remove_pid(self, pid: str) -> None:
        old_pids = self.read_pids()
        self._update_pids(old_pids, [other for other in dict.fromkeys(old_pids) if other != pid])

    def _update_pids(self, old_pids: list[str], new_pids: list[str]) -> None:
        """Store `new_pids` durably. An empty list is kept only if the failed file exists."""
        if not new_pids and not path_exists(self.failed_path):
            remove_file(self.path)
        elif new_pids != old_pids:
            data = "".join(f"{pid}\n" for pid in new_pids).encode()
            replace_file(self.path, data, get_temporary_path(self.path))


def find_pid_lists(failed_directory: bytes) -> list[FailedPidList]:
    """Return the non-empty PID lists in `failed_directory`, sorted by name."""
    names = sorted(os.listdir(failed_directory)) if os.path.lexists(failed_directory) else []
    pid_lists = [
        FailedPidList(join_path(failed_directory, name.removesuffix(_PID_LIST_SUFFIX)))
        for name in names
        if name.endswith(_PID_LIST_SUFFIX)
    ]
    return [pid_list for pid_list in pid_lists if pid_list.read_pids()]


def choose_failed_path(file: InputFile, failed_directory: bytes) -> bytes:
    """Return the path that `file` gets in `failed_directory` if it fails."""
    return mover.choose_target(file, failed_directory, _MAX_SUFFIX_BYTES)


def move_to_failed(targets: mover.Targets, errors: dict[InputFile, str]) -> Iterator[InputFile]:
    """Write durable sidecar files with `errors`, then move and yield as `move_files` does."""
    paths_to_sync = set()
    for file, target in targets.items():
        error_path, pid_list_path = target + _ERROR_SUFFIX, target + _PID_LIST_SUFFIX
        write_file(error_path, f"{errors[file]}\n".encode(errors="backslashreplace"))
        write_file(pid_list_path, b"", append=True)
        paths_to_sync |= {os.path.dirname(target), error_path, pid_list_path}
    sync_paths(paths_to_sync)
    yield from mover.move_files(targets)
    for target in filterfalse(path_exists, targets.values()):
        _remove_sidecar_files(target)


def remove_earlier_failures(file: InputFile, failed_directory: bytes) -> None:
    """Remove the copies of `file` in `failed_directory`, and its orphaned sidecar files.

    Only the first two candidate paths are checked: the original name and the fingerprinted one.
    """
    for path in islice(mover.iter_candidate_paths(file, failed_directory, _MAX_SUFFIX_BYTES), 2):
        if not path_exists(path):
            if path_exists(path + _ERROR_SUFFIX):
                _remove_sidecar_files(path)
        # Keep `path` if it is `file` itself: an operand may be a failed file or a link to one.
        elif mover.has_same_content(file, path) and (
            os.path.realpath(file.path) != os.path.realpath(path)
        ):
            remove_file(path)
            _remove_sidecar_files(path)


def retry_failed_files(directories: Directories) -> None:
    """Implement --retry: move every file in LUKEFOLDER back to HOTFOLDER, as the same delivery."""
    ensure_directories(directories.hot, directories.failed)
    delivery_log = DeliveryLog(directories.work)
    all_names = sorted(filter(is_input_name, os.listdir(directories.failed)))
    for names in chunked(all_names, _RETRY_BATCH_FILES):
        files = []
        for name in names:
            file = InputFile(join_path(directories.failed, name))
            with suppress(FileUnavailableError):
                file.load_stat()
                files.append(file)
        # Without the lock, a running ingester could fail a moved file again at once, and its new
        # sidecar files would be removed here.
        with lock_failures(directories.work):
            targets = {file: mover.choose_target(file, directories.hot) for file in files}
            _carry_deliveries(targets, delivery_log)
            for file in mover.move_files(targets):
                _remove_sidecar_files(file.path)


def _carry_deliveries(targets: mover.Targets, delivery_log: DeliveryLog) -> None:
    """Log each failed file under its target name. Without an entry, its ctime is its delivery."""
    old_keys = {file: get_file_key(file, file.path) for file in targets}
    logged = delivery_log.read_deliveries(old_keys.values())
    deliveries = {
        get_file_key(file, target): logged.get(old_keys[file])
        or create_file_delivery(file, file.link_stat.st_ctime_ns)
        for file, target in targets.items()
    }
    delivery_log.write_deliveries(deliveries)
    delivery_log.remove_deliveries(logged.keys() - deliveries.keys())


def _remove_sidecar_files(failed_path: bytes) -> None:
    """Remove the sidecar files of `failed_path`. A non-empty PID list is kept for --cleanup."""
    pid_list = FailedPidList(failed_path)
    if not pid_list.read_pids():
        remove_file(pid_list.path)
    remove_file(failed_path + _ERROR_SUFFIX)
