"""The main loop: sends batches of queued files to the workers, and reports their results."""

import math
import time
from collections.abc import Callable, Iterator
from itertools import count

from filefeed.core.errors import FatalError, format_os_error
from filefeed.core.path_text import quote_path
from filefeed.core.process_pool import ProcessPool
from filefeed.core.reporter import Reporter
from filefeed.ingest.errors import TransientError
from filefeed.ingest.repository.base import Repository
from filefeed.ingest.results.journal import Journal
from filefeed.ingest.results.writer import ResultWriter
from filefeed.ingest.service.backoff import Backoff
from filefeed.ingest.service.batch import Batch, BatchResult
from filefeed.ingest.service.routers import HotDirectoryRouter, InPlaceRouter
from filefeed.ingest.service.shutdown import ShutdownMonitor
from filefeed.ingest.service.worker import Worker
from filefeed.ingest.settings import Settings
from filefeed.ingest.sources.hot_directory import HotDirectorySource
from filefeed.ingest.sources.operands import OperandSource

_STOP_POLL_SECONDS = 0.2
_MAX_IN_FLIGHT_FILES = 512  # over all workers; a stop request waits for these
_MAX_BATCH_BYTES = 4 << 20
_MAX_CHECK_BATCH_FILES = 256


class _StopRequestedError(Exception):
    """Aborts the rebuild of the identifier index."""


class _BatchIterator(Iterator[Batch]):
    """Yields the results of `take_batch`, and raises StopIteration for each None.

    Unlike a generator, it can yield again afterwards. The pool can therefore start a file that
    arrives while another worker is still busy.
    """

    def __init__(self, take_batch: Callable[[], Batch | None]) -> None:
        self._take_batch = take_batch

    def __next__(self) -> Batch:
        if batch := self._take_batch():
            return batch
        raise StopIteration


class Dispatcher:
    """Processes the files of `source` until it is finished, a stop is requested or an error occurs.

    For --check, `repository` and `shutdown` are None: files are only validated, MAXFAILS does not
    apply, and a signal ends the command immediately. If `is_watching` is true, a TransientError is
    retried instead of ending the run. `holds_retry_lock` is true for --retry --once.
    """

    def __init__(
        self,
        source: HotDirectorySource | OperandSource,
        settings: Settings,
        reporter: Reporter,
        *,
        repository: Repository | None = None,
        shutdown: ShutdownMonitor | None = None,
        is_watching: bool = False,
        holds_retry_lock: bool = False,
    ) -> None:
        self._source = source
        self._settings = settings
        self._reporter = reporter
        self._repository = repository
        self._shutdown = shutdown
        self._is_watching = is_watching
        journal = Journal(settings.directories) if isinstance(source, HotDirectorySource) else None
        router = (
            HotDirectoryRouter(settings, journal, holds_retry_lock) if journal else InPlaceRouter()
        )
        self._worker = Worker(settings, repository, router)
        self._writer = ResultWriter(journal, self._is_stop_requested)
        self._backoff = Backoff()
        self._sequence_numbers = count()
        self._reported_unmovable: set[str] = set()
        self._fatal_error: FatalError | None = None  # raised when no batch is in flight any more

    def process_files(self) -> None:
        """Run the main loop. Raise FatalError if it ends early, except at a stop while watching."""
        self._writer.replay_journal()
        self._prepare_repository()
        with ProcessPool(self._worker.process_batch, self._settings.worker_count) as pool:
            while not (self._should_exit() or self._source.is_finished):
                if self._backoff.is_waiting():
                    time.sleep(_STOP_POLL_SECONDS)
                    continue
                self._fill_queue(_STOP_POLL_SECONDS)
                for result in pool.map(_BatchIterator(self._take_batch)):
                    self._handle_result(result)
        self._writer.raise_pending_error()
        if self._shutdown:
            self._shutdown.reraise_interrupt()
        if self._fatal_error:
            raise self._fatal_error
        if not (self._is_watching or self._source.is_finished):
            self._fill_queue(0)  # the last batch may have been the final one
            if not self._source.is_finished:
                raise FatalError("stopped on request before all files were processed")

    def _prepare_repository(self) -> None:
        """Do slow initialization once, before the workers are forked."""

        def report_progress() -> None:
            self._reporter.add_progress(1, "objects indexed")
            if self._is_stop_requested():
                raise _StopRequestedError

        try:
            if self._repository:
                self._repository.prepare_batch(report_progress)
        except TransientError as error:
            self._handle_error(error)
        except _StopRequestedError:
            pass

    def _is_stop_requested(self) -> bool:
        return self._shutdown is not None and self._shutdown.is_stop_requested()

    def _should_exit(self) -> bool:
        return bool(self._fatal_error or self._writer.error or self._is_stop_requested())

    def _fill_queue(self, timeout_seconds: float) -> None:
        """Fill the queue of the source. No error is raised, which would kill the busy workers."""
        try:
            self._source.fill_queue(timeout_seconds)
        except FatalError as error:
            self._handle_error(error)
        except OSError as error:
            self._handle_error(TransientError(format_os_error(error)))

    def _take_batch(self) -> Batch | None:
        """Remove the next batch from the queue. Return None if no batch should start now."""
        if self._should_exit() or self._backoff.is_waiting():
            return None
        self._fill_queue(0)
        queue = self._source.queue
        if self._fatal_error or not queue:
            return None
        max_files = self._get_max_batch_files()
        paths: list[bytes] = []
        batch_bytes = 0
        while queue and len(paths) < max_files and batch_bytes < _MAX_BATCH_BYTES:
            queued_file = queue.popleft()
            paths.append(queued_file.path)
            batch_bytes += queued_file.size_bytes
        return Batch(next(self._sequence_numbers), paths)

    def _get_max_batch_files(self) -> int:
        """Return a batch size that divides the queue among the workers, or 1 during an outage."""
        if self._backoff.error_message:
            return 1
        limit = self._repository.max_batch_files if self._repository else _MAX_CHECK_BATCH_FILES
        file_count = min(len(self._source.queue), _MAX_IN_FLIGHT_FILES)
        return min(limit, math.ceil(file_count / self._settings.worker_count))

    def _handle_result(self, result: BatchResult) -> None:
        self._worker.failure_streak.record_result(result)
        self._writer.write_lines(result.get_lines(), result.journal_paths)
        self._report_failures(result)
        if isinstance(self._source, HotDirectorySource):
            self._source.complete_batch(result.paths, result.retry_delays)
        if self._worker.failure_streak.has_reached_limit():
            max_failures = self._settings.max_failures
            self._handle_error(
                FatalError(f"stopped: the consecutive failures reached MAXFAILS ({max_failures})")
            )
        if result.error:
            self._handle_error(result.error)
        elif self._backoff.error_message and result.has_succeeded_file:
            self._reporter.report_warning("ingest resumed")
            self._backoff.record_success()
        if not self._is_watching:
            self._reporter.add_progress(len(result.lines_by_path), "files")

    def _report_failures(self, result: BatchResult) -> None:
        """Report each failed file, and each unmovable file the first time that it is seen."""
        new_unmovable = [
            message
            for message in result.unmovable_messages
            if message not in self._reported_unmovable
        ]
        self._reported_unmovable.update(new_unmovable)
        if not self._writer.has_timed_out:  # stderr may be the same blocked pipe
            for message in result.failure_messages + new_unmovable:
                self._reporter.report_error(message)

    def _handle_error(self, error: FatalError) -> None:
        """Schedule a retry if `error` is transient and HOTFOLDER is watched, else end the run."""
        if not (self._is_watching and isinstance(error, TransientError)):
            self._fatal_error = self._fatal_error or error
            return
        is_new_error = str(error) != self._backoff.error_message
        self._backoff.record_error(str(error))
        if is_new_error:
            hot_directory = quote_path(self._settings.directories.hot)
            self._reporter.report_warning(
                f"{error}; files remain in HOTFOLDER ({hot_directory}); "
                f"retrying in {self._backoff.delay_seconds:g} s"
            )
        if isinstance(self._source, HotDirectorySource):
            self._source.reset_queue()
