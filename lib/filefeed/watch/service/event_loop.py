"""The event loop of a watch: wait for a change, read a batch, and commit it."""

import gc
import math
import os
import signal
import stat
import time
from collections.abc import Generator, Iterator
from contextlib import closing, suppress

from filefeed.core.inotify import DirectoryEvent, DirectoryMonitor
from filefeed.core.reporter import Reporter
from filefeed.core.signals import GracefulStop
from filefeed.core.stdio import check_stdout_reader
from filefeed.watch.batch import BATCH_SIZE_BYTES, PARSED_BATCH_SIZE_BYTES, Batch
from filefeed.watch.discovery.scanner import Scanner
from filefeed.watch.interpreters.runner import InterpreterRunner
from filefeed.watch.reading.line_reader import LineReader
from filefeed.watch.settings import STDIN_LOCATION, Settings
from filefeed.watch.sources.base import FileSystemSource
from filefeed.watch.sources.file_source import FileSource
from filefeed.watch.sources.line_source import LineSource
from filefeed.watch.sources.stdin_source import STDIN_FD, StdinSource
from filefeed.watch.storage.sink import Sink
from filefeed.watch.storage.watch_state import StateConflictError

_RESCAN_INTERVAL_SECONDS = 10  # the minimum with inotify
_POLL_INTERVAL_SECONDS = 0.25  # the minimum without inotify
_MAX_SCAN_CPU_FRACTION = 0.005
_DEBOUNCE_SECONDS = 0.01  # between two batches, unless there is a backlog
_PERIODIC_WORK_SECONDS = 1  # between two checks for a modified plugin or for expired records
_PLUGIN_RETRY_SECONDS = 0.05  # while the file of a plugin is absent
_STOP_TIMEOUT_SECONDS = 5  # for the current batch after a termination signal
_MIN_PARALLEL_BYTES = 3 * BATCH_SIZE_BYTES  # a smaller import starts no worker process
_MAX_WORKERS = 3  # each takes about 15 MB; with three, the commits are the bottleneck
_GC_THRESHOLD = 100_000  # a batch allocates many objects, and no reference cycles


class EventLoop:
    """Moves the records at `settings.location` through `interpreter` into `sink`."""

    def __init__(
        self, settings: Settings, interpreter: InterpreterRunner, sink: Sink, reporter: Reporter
    ) -> None:
        self._settings = settings
        self._interpreter = interpreter
        self._sink = sink
        self._reporter = reporter
        self._batch_size = PARSED_BATCH_SIZE_BYTES if settings.interpreter else BATCH_SIZE_BYTES
        self._reader = LineReader(
            settings.encoding,
            settings.max_line_bytes,
            interpreter.group_lines,
            reporter,
            self._batch_size,
        )
        self._is_stdin = settings.location == STDIN_LOCATION
        self._monitor = DirectoryMonitor(
            use_polling=settings.poll or settings.once or self._is_stdin
        )
        is_stdout_pipe = sink.is_printing and stat.S_ISFIFO(os.fstat(1).st_mode)
        self._output_pipe_fds = [1] if is_stdout_pipe else []
        self._wakeup_fd, wakeup_write_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup_write_fd, warn_on_full_buffer=False)
        self._stop = GracefulStop(_STOP_TIMEOUT_SECONDS)

    def run_watch(self) -> None:
        """Run until a termination signal, the end of stdin or, with --once, the end of the data."""
        gc.set_threshold(_GC_THRESHOLD)
        _raise_mmap_threshold()
        while True:
            with suppress(StateConflictError):  # restart from the positions that the store has
                if self._is_stdin:
                    self._follow_stdin()
                else:
                    self._follow_files()
                break
        self._interpreter.report_parse_errors(is_final=True)
        self._sink.close()

    def reraise_signal(self) -> None:
        """Terminate by the signal that ended `run_watch`, except the SIGTERM of a live watch."""
        if self._stop.signal_number != signal.SIGTERM or self._settings.once:
            self._stop.reraise_signal()
        self._stop.cancel_timeout()

    def _follow_files(self) -> None:
        with closing(self._read_batches()) as batches:
            total_size_bytes = 0
            for batch in batches:
                self._commit_batch(batch)
                total_size_bytes += batch.size_bytes
                # A live watch does not read ahead, because new records would wait in the queue.
                if self._settings.once and total_size_bytes >= _MIN_PARALLEL_BYTES:
                    self._commit_in_parallel(batch, batches)

    def _commit_in_parallel(self, previous_batch: Batch, batches: Iterator[Batch]) -> None:
        """Commit all remaining `batches`, if worker processes can parse them."""
        from filefeed.core.process_pool import get_cpu_count

        worker_count = min(get_cpu_count(), _MAX_WORKERS)
        if worker_count > 1 and self._interpreter.is_builtin:
            from filefeed.watch.interpreters.parallel_parser import ParallelParser

            parser = ParallelParser(self._interpreter, worker_count, previous_batch)
            with closing(parser.parse_batches(batches)) as parsed_batches:
                for batch in parsed_batches:
                    self._commit_batch(batch)

    def _read_batches(self) -> Generator[Batch]:
        """Wait for changes of the files, and yield the batches to commit."""
        settings = self._settings
        scanner = Scanner(settings, self._monitor, self._reporter)
        next_scan_time = wakeup_time = 0.0
        is_first_batch = True
        with closing(self._create_source(scanner)) as source:
            while not self._stop.signal_number:
                if is_scan_due := time.monotonic() >= next_scan_time:
                    next_scan_time = self._scan_files(source, scanner)
                timeout_seconds: float | None = self._get_read_delay()
                if not timeout_seconds:
                    source.fill_batch(batch := Batch(self._batch_size))
                    # An empty commit detects a server that restarted without the last commits.
                    if batch or is_first_batch or (is_scan_due and settings.into == "mysql"):
                        yield batch
                    is_first_batch, timeout_seconds = False, source.get_next_timeout()
                    if self._sink.delete_expired_records():
                        timeout_seconds = 0
                    if settings.once and timeout_seconds is None:
                        return
                if timeout_seconds != 0:  # frequent small writes then share one transaction
                    time.sleep(max(wakeup_time + _DEBOUNCE_SECONDS - time.monotonic(), 0))
                events = self._wait_for_events(timeout_seconds, next_scan_time)
                wakeup_time = time.monotonic()
                if events is None or (changes := scanner.resolve_events(events)) is None:
                    next_scan_time = 0
                else:
                    source.apply_changes(changes, events)

    def _get_read_delay(self) -> float:
        """Return the seconds to wait before files can be read, or 0 if they can be read now."""
        if not self._interpreter.is_available():
            return _PLUGIN_RETRY_SECONDS
        return 0 if self._settings.once else self._sink.get_commit_delay()

    def _create_source(self, scanner: Scanner) -> FileSystemSource:
        positions = self._sink.resume_watch()
        if self._settings.mode == "file":
            return FileSource(self._settings, scanner, self._interpreter, positions)
        return LineSource(self._settings, scanner, self._reader, self._interpreter, positions)

    def _scan_files(self, source: FileSystemSource, scanner: Scanner) -> float:
        """Scan the location, and return the monotonic time at which the next scan is due."""
        start_cpu_seconds = time.thread_time()
        source.scan_files()
        if self._settings.once:
            return math.inf
        has_events = self._monitor.has_all_watches and scanner.location_exists
        min_interval_seconds = _RESCAN_INTERVAL_SECONDS if has_events else _POLL_INTERVAL_SECONDS
        cpu_seconds = time.thread_time() - start_cpu_seconds
        return time.monotonic() + max(min_interval_seconds, cpu_seconds / _MAX_SCAN_CPU_FRACTION)

    def _follow_stdin(self) -> None:
        self._sink.resume_watch()
        source = StdinSource(self._reader, self._interpreter)
        is_committing = False
        try:
            while not (self._stop.signal_number or source.is_at_eof):
                if self._interpreter.is_available():
                    if not self._settings.once:
                        time.sleep(self._sink.get_commit_delay())
                    source.fill_batch(batch := Batch(self._batch_size))
                    if is_committing := bool(batch):
                        self._commit_batch(batch)
                    is_committing = False
                    if not self._sink.delete_expired_records():
                        self._wait_for_events(source.get_next_timeout(), math.inf, STDIN_FD)
                else:
                    self._wait_for_events(_PLUGIN_RETRY_SECONDS, math.inf)
        finally:
            # Data that was read from a pipe cannot be read again, so store it if the store works.
            for batch in () if is_committing else source.drain_buffer():
                self._commit_batch(batch)
        while not self._stop.signal_number and self._sink.delete_expired_records():
            pass

    def _commit_batch(self, batch: Batch) -> None:
        self._sink.write_batch(batch)
        if self._settings.once and not (self._sink.is_printing and os.isatty(1)):
            self._reporter.add_progress(batch.record_count, "records")

    def _wait_for_events(
        self, timeout_seconds: float | None, deadline: float, *input_fds: int
    ) -> list[DirectoryEvent] | None:
        """Wait for events, a signal or `input_fds`, up to `timeout_seconds` and `deadline`.

        Return the events, or None if some were lost.
        """
        if not self._settings.once:
            self._interpreter.report_parse_errors()
        has_periodic_work = self._interpreter.is_plugin or self._settings.retention_seconds
        timeout_seconds = min(
            math.inf if timeout_seconds is None else timeout_seconds,
            deadline - time.monotonic(),
            _PERIODIC_WORK_SECONDS if has_periodic_work else _RESCAN_INTERVAL_SECONDS,
        )
        pipe_fds = self._output_pipe_fds
        events = self._monitor.wait_for_events(
            timeout_seconds, [self._wakeup_fd, *pipe_fds, *input_fds]
        )
        with suppress(BlockingIOError):
            os.read(self._wakeup_fd, 4096)
        if timeout_seconds and pipe_fds:
            check_stdout_reader()
        return events


def _raise_mmap_threshold() -> None:
    """Free a large block. glibc then reuses the memory of each batch instead of unmapping it."""
    bytes(8 << 20)
