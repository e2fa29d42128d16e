"""Processes one batch of files in a worker process: read, parse, store and route."""

from contextlib import ExitStack

from filefeed.core.errors import FatalError, format_os_error
from filefeed.core.path_text import quote_path
from filefeed.ingest.errors import FileUnavailableError, InvalidInputError, TransientError
from filefeed.ingest.filesystem import ensure_directories, ensure_private_directory, remove_file
from filefeed.ingest.locks import SharedCounter, lock_failures, lock_identifiers
from filefeed.ingest.model.input_file import InputFile
from filefeed.ingest.model.submission import Submission, collect_identifiers
from filefeed.ingest.parser.documents import parse_document
from filefeed.ingest.parser.trees import load_schema
from filefeed.ingest.repository.base import Repository, store_submissions
from filefeed.ingest.routing.failed_files import remove_earlier_failures
from filefeed.ingest.service.batch import Batch, BatchResult
from filefeed.ingest.service.failure_streak import FailureStreak
from filefeed.ingest.service.routers import Router
from filefeed.ingest.settings import Settings


class Worker:
    """Stores files in `repository` and passes them to `router`. With no repository, only validates.

    Create it before the pool forks, so that all worker processes share its counters.
    """

    def __init__(self, settings: Settings, repository: Repository | None, router: Router) -> None:
        self._settings = settings
        self._directories = settings.directories
        self._schema = load_schema(settings.schema_path) if settings.schema_path else None
        self._repository = repository
        self._router = router
        # Batches acquire their identifier locks in sequence, so that of two files for the same
        # programme, the later one is stored last. This is the number of the batch that is next.
        self._lock_sequence = SharedCounter()
        self.failure_streak = FailureStreak(settings.max_failures)

    def process_batch(self, batch: Batch) -> BatchResult:
        """Process `batch`. An error that no input file caused is returned in `error`."""
        result = BatchResult(batch.paths)
        try:
            with ExitStack() as open_files:
                submissions = [
                    submission
                    for path in batch.paths
                    if (submission := self._read_submission(path, open_files, result))
                ]
                if self._repository:
                    self._ingest_submissions(batch, submissions, self._repository, result)
                else:
                    self._router.route_succeeded(submissions, result)
        except FatalError as error:
            result.error = error
        except OSError as error:
            result.error = TransientError(format_os_error(error))
        except MemoryError:
            result.error = FatalError("out of memory")
        finally:
            if self._repository:
                self._advance_lock_sequence(batch)
        return result

    def _read_submission(
        self, path: bytes, open_files: ExitStack, result: BatchResult
    ) -> Submission | None:
        """Read and parse `path`, which stays open until `open_files` is closed.

        Return None if the file is deferred in `result`. An invalid file has its `error` set.
        """
        file = InputFile(path)
        try:
            file.load_stat()
            file.open_descriptor(open_files)
            self._router.lock_file(file)
            content = file.read_content(self._settings.max_size_bytes)
            document = parse_document(content, self._schema, self._settings.id_source)
        except (FileUnavailableError, InvalidInputError) as error:
            is_deferred = self._router.defer_file(file, error, result)
            return None if is_deferred else Submission(file, error=str(error))
        except OSError as error:
            raise TransientError(format_os_error(error, path)) from None
        except MemoryError:
            raise FatalError(f"{quote_path(path)}: out of memory") from None
        return Submission(file, document.programmes, document.collection)

    def _ingest_submissions(
        self,
        batch: Batch,
        submissions: list[Submission],
        repository: Repository,
        result: BatchResult,
    ) -> None:
        """Store the valid `submissions` of `batch` in `repository`, and route all of them."""
        work_directory = self._directories.work
        self._directories.check_distinct()
        ensure_private_directory(work_directory)
        ensure_directories(*self._router.target_directories)
        repository.prepare_batch()
        self._router.assign_deliveries(submissions)
        valid_submissions = [submission for submission in submissions if not submission.error]
        marker_paths = self._router.mark_in_progress(valid_submissions)
        lock_keys = [identifier.to_key() for identifier in collect_identifiers(valid_submissions)]
        self._lock_sequence.wait_until_reached(batch.sequence_number)
        with lock_identifiers(work_directory, lock_keys):
            self._advance_lock_sequence(batch)
            # A file is moved before the next file for the same programme is stored. Otherwise a
            # restart after a crash could store the older file again, over the newer one.
            for stored in store_submissions(valid_submissions, repository, self._settings):
                for submission in stored:
                    remove_earlier_failures(submission.file, self._directories.failed)
                self._router.route_succeeded(stored, result)
        # Failures beyond MAXFAILS are neither moved nor reported.
        if failed := self.failure_streak.select_failures(batch, submissions, result):
            with lock_failures(work_directory):
                self._router.route_failed(failed, result)
        for marker_path in marker_paths:
            remove_file(marker_path)

    def _advance_lock_sequence(self, batch: Batch) -> None:
        """Let the batch after `batch` acquire its locks. A second call has no effect."""
        self._lock_sequence.wait_until_reached(batch.sequence_number)
        if self._lock_sequence.get_value() == batch.sequence_number:
            self._lock_sequence.set_value(batch.sequence_number + 1)
