"""The two policies for input files: leave them in place, or move them out of HOTFOLDER."""

import os
from collections.abc import Iterator
from typing import Protocol

from xxhash import xxh3_64_hexdigest

from filefeed.core.path_text import join_path, quote_path
from filefeed.ingest.errors import (
    FileUnavailableError,
    IncompleteInputError,
    InvalidInputError,
    UnreadableInputError,
)
from filefeed.ingest.filesystem import ensure_directories, path_exists, sync_paths, write_file
from filefeed.ingest.locks import is_retry_running
from filefeed.ingest.model.delivery import Delivery, DeliveryLog, create_file_delivery, get_file_key
from filefeed.ingest.model.input_file import InputFile, get_stat_signature
from filefeed.ingest.model.submission import Submission
from filefeed.ingest.results.journal import Journal, JournalEntry
from filefeed.ingest.results.json_lines import encode_result
from filefeed.ingest.routing import failed_files, mover
from filefeed.ingest.service.batch import BatchResult
from filefeed.ingest.settings import Settings

type ReadError = FileUnavailableError | InvalidInputError

_UNAVAILABLE_RETRY_SECONDS = 0.1
_UNKNOWN_WRITER_SETTLE_FACTOR = 30  # multiplies SETTLE if a writer cannot be detected
_MAX_MOVE_ATTEMPTS = 3  # another ingester may take the chosen target path first


class Router(Protocol):
    """The steps of a worker that differ between operands and the files in HOTFOLDER."""

    target_directories: tuple[bytes, ...]  # must be writable before anything is stored

    def lock_file(self, file: InputFile) -> None:
        """Exclude other ingesters from the open `file`, or raise FileUnavailableError."""

    def defer_file(self, file: InputFile, error: ReadError, result: BatchResult) -> bool:
        """Return True and schedule a retry in `result`, or False if `error` fails `file` now."""

    def assign_deliveries(self, submissions: list[Submission]) -> None:
        """Set `delivery` of `submissions`, unless each counts as the latest delivery."""

    def mark_in_progress(self, submissions: list[Submission]) -> list[bytes]:
        """Set `is_resumed` of `submissions`. Return the files to remove after the batch."""

    def route_succeeded(self, submissions: list[Submission], result: BatchResult) -> None:
        """Finish the stored `submissions`, and add their outcomes to `result`."""

    def route_failed(self, submissions: list[Submission], result: BatchResult) -> None:
        """Finish the failed `submissions`, and add their outcomes to `result`."""


class InPlaceRouter:
    """The `Router` for operands and --check. No file is locked, retried or moved."""

    target_directories: tuple[bytes, ...] = ()

    def lock_file(self, file: InputFile) -> None:
        pass

    def defer_file(self, file: InputFile, error: ReadError, result: BatchResult) -> bool:
        return False

    def assign_deliveries(self, submissions: list[Submission]) -> None:
        pass

    def mark_in_progress(self, submissions: list[Submission]) -> list[bytes]:
        return []

    def route_succeeded(self, submissions: list[Submission], result: BatchResult) -> None:
        for submission in submissions:
            path = submission.file.path
            result.add_outcome(submission, encode_result(submission, path), path)

    route_failed = route_succeeded


class HotDirectoryRouter:
    """The `Router` for HOTFOLDER. It writes each result to `journal` before it moves the file.

    It defers all files during a --retry --once, unless `holds_retry_lock` says that it is that run.
    """

    def __init__(self, settings: Settings, journal: Journal, holds_retry_lock: bool) -> None:
        self._settings = settings
        self._directories = settings.directories
        self._work_directory = settings.directories.work
        self._journal = journal
        self._holds_retry_lock = holds_retry_lock
        self._delivery_log = DeliveryLog(self._work_directory)
        self._logged_deliveries: dict[bytes, Delivery] = {}  # of the current batch, by file key
        self.target_directories: tuple[bytes, ...] = (
            settings.directories.cold,
            settings.directories.failed,
        )

    def lock_file(self, file: InputFile) -> None:
        hot_directory = os.path.dirname(file.path)
        if not self._holds_retry_lock and is_retry_running(self._work_directory, hot_directory):
            raise FileUnavailableError
        file.acquire_lock(self._settings.settle_seconds)

    def defer_file(self, file: InputFile, error: ReadError, result: BatchResult) -> bool:
        delay_seconds = self._get_retry_delay(file, error)
        if delay_seconds <= 0:
            if not (isinstance(error, UnreadableInputError) and self._requires_copy(file)):
                return False
            # A copy has to read the file.
            message = f"{quote_path(file.path)}: {error}; the file remains in HOTFOLDER"
            result.unmovable_messages.append(message)
            delay_seconds = self._settings.poll_interval_seconds
        result.retry_delays[file.path] = delay_seconds
        return True

    def _get_retry_delay(self, file: InputFile, error: ReadError) -> float:
        """Return the seconds until `error` may fail `file`. A value of 0 or less means now."""
        if isinstance(error, FileUnavailableError):
            return _UNAVAILABLE_RETRY_SECONDS
        settle_seconds = self._settings.settle_seconds
        if isinstance(error, IncompleteInputError):
            if (
                file.is_lease_refused
            ):  # the writer may be real, and is then waited for without limit
                return self._settings.poll_interval_seconds
            factor = _UNKNOWN_WRITER_SETTLE_FACTOR if file.is_writer_unknown else 1
            return settle_seconds * factor - file.get_age_seconds()
        if file.is_writer_unknown and self._requires_copy(file):
            # Unlike a rename, a copy would lose the data that an undetected writer adds later.
            return settle_seconds - file.get_age_seconds()
        return 0

    def _requires_copy(self, file: InputFile) -> bool:
        """Return whether `file` is a symbolic link, or on another file system than LUKEFOLDER."""
        ensure_directories(self._directories.failed)
        return file.is_link or os.stat(self._directories.failed).st_dev != file.link_stat.st_dev

    def assign_deliveries(self, submissions: list[Submission]) -> None:
        """A file that failed earlier, and has not been modified since, keeps its delivery."""
        files = (submission.file for submission in submissions)
        keys = [get_file_key(file, file.name) for file in files]
        self._logged_deliveries = self._delivery_log.read_deliveries(keys)
        for submission, key in zip(submissions, keys, strict=True):
            submission.delivery = self._logged_deliveries.get(key) or create_file_delivery(
                submission.file, submission.file.stat_time_ns
            )

    def mark_in_progress(self, submissions: list[Submission]) -> list[bytes]:
        """If VERIFY is false, create a durable marker file for each of `submissions`.

        Only the marker distinguishes a file that was stored before a crash from a duplicate.
        """
        if self._settings.verify:
            return []
        directory = join_path(self._work_directory, b"in-hand")
        ensure_directories(directory)
        marker_paths = []
        for submission in submissions:
            key = xxh3_64_hexdigest(submission.file.name + submission.file.compute_fingerprint())
            marker_path = join_path(directory, key.encode())
            submission.is_resumed = path_exists(marker_path)
            write_file(marker_path, b"")
            marker_paths.append(marker_path)
        sync_paths([directory, *marker_paths])
        return marker_paths

    def route_succeeded(self, submissions: list[Submission], result: BatchResult) -> None:
        """Move the files to COLDFOLDER."""
        keys = {get_file_key(item.file, item.file.name) for item in submissions}
        for _ in range(_MAX_MOVE_ATTEMPTS):
            targets = {
                submission.file: mover.choose_target(submission.file, self._directories.cold)
                for submission in submissions
            }
            unmoved = self._run_moves(submissions, targets, mover.move_files(targets), result)
            submissions = []
            for submission in unmoved:
                file = submission.file
                if file.is_unchanged():
                    submissions.append(submission)
                else:  # a new file replaced it, but the content that was read is stored
                    result.add_outcome(submission, encode_result(submission, file.name), file.path)
        self._delivery_log.remove_deliveries(keys & self._logged_deliveries.keys())

    def route_failed(self, submissions: list[Submission], result: BatchResult) -> None:
        """Move the files to LUKEFOLDER."""
        errors = {submission.file: str(submission.error) for submission in submissions}
        targets = {
            file: failed_files.choose_failed_path(file, self._directories.failed) for file in errors
        }
        self._delivery_log.write_deliveries(
            {
                get_file_key(submission.file, targets[submission.file]): submission.delivery
                for submission in submissions
                if submission.delivery
            }
        )
        self._run_moves(submissions, targets, failed_files.move_to_failed(targets, errors), result)

    def _run_moves(
        self,
        submissions: list[Submission],
        targets: mover.Targets,
        moved_files: Iterator[InputFile],
        result: BatchResult,
    ) -> list[Submission]:
        """Journal the result lines, then consume `moved_files`, which moves files to `targets`.

        Add the outcome of each moved file to `result`. Return the `submissions` that were not
        moved, for which an immediate retry is scheduled.
        """
        unmoved = {submission.file: submission for submission in submissions}
        lines = {
            file: encode_result(submission, file.name, targets[file])
            for file, submission in unmoved.items()
        }
        if lines:
            entries = [
                JournalEntry(line, file.path, get_stat_signature(file.link_stat))
                for file, line in lines.items()
            ]
            result.journal_paths.append(self._journal.write_entries(entries))
        for file in moved_files:
            result.add_outcome(unmoved.pop(file), lines[file], targets[file])
        result.retry_delays |= {file.path: 0 for file in unmoved}
        return list(unmoved.values())
