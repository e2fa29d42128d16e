"""Lock, load and atomically replace the index file of --update."""

import fcntl
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from filefeed.core.errors import FatalError, format_os_error
from filefeed.core.path_text import quote_path
from filefeed.core.reporter import Reporter
from filefeed.core.stdio import STDIN_PATH
from filefeed.index.delta.cache import DeltaCache
from filefeed.index.format.reader import MalformedIndexError, TruncatedIndexError

_TEMP_FILE_FLAGS = os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW
_NEW_FILE_MODE = 0o600


class UpdateFile:
    """A context manager that writes a new index to `temp_path`, and renames it to `target_path`.

    The temporary file is also the lock file. Its name is fixed, so killed runs leave at most one.
    """

    def __init__(self, given_path: bytes) -> None:
        is_other_file_type = os.path.exists(given_path or b".") and not os.path.isfile(given_path)
        if given_path == STDIN_PATH or is_other_file_type:
            raise FatalError(f"{quote_path(given_path)}: --update requires a regular file")
        self._given_path = given_path
        self.target_path = os.path.realpath(given_path)
        directory, name = os.path.split(self.target_path)
        self.temp_path = os.path.join(directory, b".%b.new" % name)
        self._is_committed = False

    def __enter__(self) -> UpdateFile:
        """Lock and truncate the temporary file. Raise FatalError if another process has it."""
        while True:
            with self._convert_os_errors():
                self._temp_fd = os.open(self.temp_path, _TEMP_FILE_FLAGS, _NEW_FILE_MODE)
                try:
                    fcntl.flock(self._temp_fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    raise FatalError(
                        f"{quote_path(self._given_path)}: another run is updating it"
                    ) from None
                # Retry if the previous lock holder renamed or removed the file after the open.
                with suppress(FileNotFoundError):
                    if os.path.samestat(os.fstat(self._temp_fd), os.stat(self.temp_path)):
                        os.ftruncate(self._temp_fd, 0)
                        return self
            os.close(self._temp_fd)

    def __exit__(self, *exception_info: object) -> None:
        with suppress(OSError):
            if not self._is_committed:
                os.unlink(self.temp_path)
            os.close(self._temp_fd)

    def load_previous_index(self, delta: DeltaCache, storage: int, reporter: Reporter) -> None:
        """If the target file exists, load it into the empty `delta`, and copy its mode and owner.

        Raise FatalError if the file is unreadable, is not an index, or has no record of `storage`.
        """
        try:
            target_stat = os.stat(self.target_path)
        except FileNotFoundError:
            with suppress(PermissionError):  # a killed run may have left a more permissive mode
                os.fchmod(self._temp_fd, _NEW_FILE_MODE)
            return
        with suppress(PermissionError):
            os.fchmod(self._temp_fd, stat.S_IMODE(target_stat.st_mode))
            owner_uid = target_stat.st_uid if os.geteuid() == 0 else -1
            os.fchown(self._temp_fd, owner_uid, target_stat.st_gid)
        error = delta.load_index(self._given_path)
        if error and not isinstance(error, TruncatedIndexError):
            is_partly_valid = delta.storages and isinstance(error, MalformedIndexError)
            if not is_partly_valid:
                raise FatalError(f"{error} (--update replaces only an index that it can read)")
            reporter.report_error(f"{error} (indexing without that part of the file)")
        if delta.storages and storage not in delta.storages:
            raise FatalError(
                f"{quote_path(self._given_path)}: expected an index of storage {storage},"
                f" found storage {min(delta.storages)}; use a separate file for each storage"
            )

    def write_records(self, records: bytes) -> None:
        """Append `records` to the temporary file."""
        with self._convert_os_errors(), open(self._temp_fd, "wb", closefd=False) as temp_file:
            temp_file.write(records)

    def commit_index(self) -> None:
        """Flush the temporary file to disk, and rename it over the target file."""
        with self._convert_os_errors():
            os.fsync(self._temp_fd)
            # Set this first: after the rename, `temp_path` may belong to another run.
            self._is_committed = True
            os.rename(self.temp_path, self.target_path)

    @contextmanager
    def _convert_os_errors(self) -> Iterator[None]:
        """Convert an OSError to a FatalError that names the temporary file."""
        try:
            yield
        except OSError as error:
            message = format_os_error(error, self.temp_path)
            raise FatalError(f"{message} (the temporary file for --update)") from None
