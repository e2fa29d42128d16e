"""A pool of forked worker processes that returns results in job order.

The standard library's pools take longer to import than a small run takes in total, cannot tell
which job a dead worker had, and do not let a job split itself into subjobs.
"""

import fcntl
import gc
import os
import pickle
import resource
import select
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, BinaryIO, NoReturn

from filefeed.core.errors import FatalError, is_debug_enabled
from filefeed.core.signals import TERMINATION_SIGNALS, install_termination_handler

MAX_WORKERS = 256
_MAX_INHERITED_FD = 4 * MAX_WORKERS + 64  # for two pools; closerange may try every number
_MAX_BUFFERED_BYTES = 48 << 20  # of results that wait for an earlier, slower job
_TOTAL_PIPE_BYTES = 4 << 20  # per pool; above 64 MiB per user, Linux creates only tiny pipes
_GC_THRESHOLD_OBJECTS = 50_000  # above what a typical job allocates and then frees
_PROGRESS_INTERVAL_MS = 500
_LENGTH_PREFIX_BYTES = 8
_CRASH_SIGNALS = {signal.SIGABRT, signal.SIGBUS, signal.SIGILL, signal.SIGSEGV, signal.SIGTRAP}


class WorkerError(FatalError):
    """A worker could not be started, or has died."""


class PartialResult[Job, Result]:
    """The `result` for the first part of a job. The results of `subjobs` are yielded after it."""

    def __init__(self, result: Result, subjobs: Sequence[Job]) -> None:
        self.result = result
        self.subjobs = subjobs


type JobFunction[Job, Result] = Callable[[Job], Result | PartialResult[Job, Result]]


def get_cpu_count() -> int:
    return os.process_cpu_count() or 1


class _Task:
    """A job and, once a worker has responded, its result."""

    def __init__(self, job: object) -> None:
        self.job = job
        self.response_bytes = 0  # 0 until the response arrives
        self.result: Any = None
        self.subtasks: list[_Task] = []


class _Worker:
    """The parent's handle on one worker process."""

    def __init__(self, run_job: JobFunction[Any, Any], pipe_bytes: int) -> None:
        job_read_fd, job_write_fd = os.pipe()
        response_read_fd, response_write_fd = os.pipe()
        for fd in job_write_fd, response_write_fd:
            with suppress(PermissionError):  # the user's pipe quota is exhausted
                fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, pipe_bytes)
        self.pid = os.fork()
        if not self.pid:
            _run_worker(run_job, job_read_fd, response_write_fd)
        os.close(job_read_fd)
        os.close(response_write_fd)
        self.job_fd = job_write_fd
        self.response_stream = open(response_read_fd, "rb")  # noqa: SIM115
        self.task: _Task | None = None

    def kill(self) -> int:
        """Kill the process if it is running, and return its exit code."""
        os.kill(self.pid, signal.SIGKILL)
        os.close(self.job_fd)
        self.response_stream.close()
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


class ProcessPool[Job, Result]:
    """Calls `run_job` in up to `worker_count` processes, which are forked on demand.

    The death of a worker raises WorkerError. The exception is a crash, as in a native library or
    when a mapped file shrinks: if `get_crash_fallback` returns a job, that replaces the worker's.
    """

    def __init__(
        self,
        run_job: JobFunction[Job, Result],
        worker_count: int,
        get_crash_fallback: Callable[[Job], Job | None] = lambda job: None,
    ) -> None:
        self._run_job = run_job
        self._worker_count = min(worker_count, MAX_WORKERS)
        self._get_crash_fallback: Callable[[Any], object] = get_crash_fallback
        self._workers_by_fd: dict[int, _Worker] = {}
        self._idle_workers: list[_Worker] = []
        self._unsent_tasks: deque[_Task] = deque()
        self._buffered_bytes = 0
        self._poller = select.poll()

    def __enter__(self) -> ProcessPool[Job, Result]:
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, exit codes are discarded
        return self

    def __exit__(self, *exception_info: object) -> None:
        while self._workers_by_fd:
            self._workers_by_fd.popitem()[1].kill()

    def map(
        self, jobs: Iterable[Job], on_progress: Callable[[], None] = lambda: None
    ) -> Iterator[Result]:
        """Yield the results of `jobs` in order, and re-raise an exception that a job raised.

        While waiting for a result, call `on_progress` at least twice a second.
        """
        new_tasks = map(_Task, jobs)
        ordered_tasks: deque[_Task] = deque()
        while True:
            while self._idle_workers or len(self._workers_by_fd) < self._worker_count:
                if self._unsent_tasks:
                    self._send_task(self._unsent_tasks.popleft())
                elif self._buffered_bytes < _MAX_BUFFERED_BYTES and (task := next(new_tasks, None)):
                    ordered_tasks.append(task)
                    self._send_task(task)
                else:
                    break
            if not ordered_tasks:
                return
            if ordered_tasks[0].response_bytes:
                task = ordered_tasks.popleft()
                ordered_tasks.extendleft(reversed(task.subtasks))
                self._buffered_bytes -= task.response_bytes
                if isinstance(task.result, Exception):
                    raise task.result
                yield task.result
            else:
                on_progress()
                for fd, _ in self._poller.poll(_PROGRESS_INTERVAL_MS):
                    self._receive_response(fd)

    def _send_task(self, task: _Task) -> None:
        worker = self._idle_workers.pop() if self._idle_workers else self._start_worker()
        worker.task = task
        with suppress(BrokenPipeError):  # the worker is dead, which _receive_response detects
            _write_message(worker.job_fd, task.job)

    def _start_worker(self) -> _Worker:
        # Block signals until the parent has registered the worker and the worker has reset them.
        previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, TERMINATION_SIGNALS)
        try:
            worker = _Worker(self._run_job, _TOTAL_PIPE_BYTES // self._worker_count // 2)
            self._workers_by_fd[worker.response_stream.fileno()] = worker
        except OSError as error:
            raise WorkerError(f"cannot start a worker: {error.strerror}") from None
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
        self._poller.register(worker.response_stream, select.POLLIN)
        return worker

    def _receive_response(self, fd: int) -> None:
        """Store the response of the worker that `fd` belongs to, or handle its death."""
        worker = self._workers_by_fd[fd]
        task, worker.task = worker.task, None
        response = _read_message(worker.response_stream)
        if task and response:
            task.job, task.response_bytes, task.result = None, len(response), pickle.loads(response)
            if isinstance(task.result, PartialResult):
                task.subtasks = list(map(_Task, task.result.subjobs))
                task.result = task.result.result
            self._unsent_tasks.extendleft(reversed(task.subtasks))
            self._buffered_bytes += task.response_bytes
            self._idle_workers.append(worker)
            return
        self._poller.unregister(fd)
        exit_code = self._workers_by_fd.pop(fd).kill()
        if task and -exit_code in _CRASH_SIGNALS and (job := self._get_crash_fallback(task.job)):
            task.job = job
            self._unsent_tasks.appendleft(task)
            return
        cause = signal.strsignal(-exit_code) if exit_code < 0 else f"exit status {exit_code}"
        raise WorkerError(f"a worker died ({cause}), so the output is incomplete")


def _run_worker(run_job: JobFunction[Any, Any], job_fd: int, response_fd: int) -> NoReturn:
    """Run the jobs from `job_fd` and write their results to `response_fd`, until end of file."""
    try:
        install_termination_handler(signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, TERMINATION_SIGNALS)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        gc.freeze()  # a collection would copy every inherited page that holds an object
        gc.set_threshold(_GC_THRESHOLD_OBJECTS)
        # An inherited copy of stdout or of another worker's pipe would hide EOF from its reader.
        low_fd, high_fd = sorted((job_fd, response_fd))
        os.closerange(0, min(low_fd, 2))
        os.closerange(3, low_fd)
        os.closerange(low_fd + 1, high_fd)
        os.closerange(high_fd + 1, _MAX_INHERITED_FD)
        with open(job_fd, "rb") as job_stream:
            while message := _read_message(job_stream):
                try:
                    result = run_job(pickle.loads(message))
                except Exception as error:
                    _attach_traceback(error)
                    result = error
                _write_message(response_fd, result)
    finally:
        os._exit(1)


def _attach_traceback(error: Exception) -> None:
    """Copy the traceback of `error` into a note, because pickle drops tracebacks."""
    if is_debug_enabled():
        import traceback

        error.add_note("In a worker process:\n" + "".join(traceback.format_tb(error.__traceback__)))


def _write_message(fd: int, message: object) -> None:
    data = pickle.dumps(message)
    with open(fd, "wb", closefd=False) as stream:
        stream.write(len(data).to_bytes(_LENGTH_PREFIX_BYTES))
        stream.write(data)


def _read_message(stream: BinaryIO) -> bytes | None:
    """Return the next pickled message. At end of file the result is empty or None."""
    length = int.from_bytes(stream.read(_LENGTH_PREFIX_BYTES))
    data = stream.read(length)
    return data if len(data) == length else None
