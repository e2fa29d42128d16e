"""Parse the next batches in worker processes while the caller commits the current one.

A worker changes nothing outside its memory. So the batches are committed in the same order and
with the same content as without workers, and the death of a worker loses nothing.
"""

from collections import deque
from collections.abc import Generator, Iterator
from contextlib import suppress
from typing import NamedTuple

from filefeed.core.process_pool import ProcessPool, WorkerError
from filefeed.watch.batch import BATCH_SIZE_BYTES, Batch, RecordChunk
from filefeed.watch.field_table import Fields, FieldTable, FieldViews
from filefeed.watch.interpreters.runner import InterpreterRunner, ParseRequest

_MAX_JOB_BYTES = 2 * BATCH_SIZE_BYTES  # limits the memory for copies of very large records


class _Job(NamedTuple):
    """The chunks of one batch, and the views of their FieldTable that the worker must compute."""

    requests: list[ParseRequest]
    column_names: set[str]
    requires_json: bool


class _ChunkResult(NamedTuple):
    texts: list[str] | None  # None if they are unchanged
    raw_by_index: dict[int, bytes]
    errors_by_index: dict[int, str]


class _JobResult(NamedTuple):
    chunk_results: list[_ChunkResult]
    views: FieldViews


class _PendingBatch(NamedTuple):
    batch: Batch
    requests: list[ParseRequest]
    job: _Job | None  # None if this process parses `requests`


class ParallelParser:
    """Runs `interpreter` in up to `worker_count` processes.

    To transfer dicts takes as long as to parse again. So a worker returns only those views of the
    fields that the destination has used in earlier batches, starting with `previous_batch`.
    """

    def __init__(
        self, interpreter: InterpreterRunner, worker_count: int, previous_batch: Batch
    ) -> None:
        self._interpreter = interpreter
        self._worker_count = worker_count
        self._pending_batches: deque[_PendingBatch] = deque()
        self._column_names: set[str] = set()
        self._requires_json = False
        self._add_used_views(previous_batch)

    def parse_batches(self, batches: Iterator[Batch]) -> Generator[Batch]:
        """Read ahead in `batches`, whose source uses the interpreter, and yield them parsed."""
        with suppress(WorkerError), ProcessPool(self._run_job, self._worker_count) as pool:
            for result in pool.map(self._iter_jobs(batches)):
                yield (batch := self._complete_batch(result))
                self._add_used_views(batch)
        while self._pending_batches:  # after a WorkerError, continue without workers
            yield self._complete_batch(None)
        yield from batches

    def _add_used_views(self, batch: Batch) -> None:
        views = batch.get_fields().views
        self._column_names.update(views.columns_by_name)
        self._requires_json |= views.json_lines is not None

    def _iter_jobs(self, batches: Iterator[Batch]) -> Iterator[_Job | None]:
        while True:
            with self._interpreter.defer_parsing() as requests:
                if (batch := next(batches, None)) is None:
                    return
            batch.copy_positions()
            job = None
            deferred_count = sum(len(request.chunk.texts) for request in requests)
            if deferred_count == batch.record_count and batch.size_bytes <= _MAX_JOB_BYTES:
                copies = list(map(_copy_request, requests))
                job = _Job(copies, self._column_names, self._requires_json)
            self._pending_batches.append(_PendingBatch(batch, requests, job))
            yield job

    def _run_job(self, job: _Job | None) -> _JobResult | None:
        """Run in a worker."""
        if not job:
            return None
        original_texts = [request.chunk.texts for request in job.requests]
        table = FieldTable(_parse_rows(self._interpreter, job.requests))
        if job.column_names:
            for name in job.column_names.intersection(table.get_names()):
                table.get_column(name)
        if job.requires_json:
            table.get_json_lines()
        chunk_results = [
            _ChunkResult(
                None if chunk.texts == texts else chunk.texts,
                chunk.raw_by_index,
                chunk.errors_by_index,
            )
            for (chunk, *_), texts in zip(job.requests, original_texts, strict=True)
        ]
        return _JobResult(chunk_results, table.views)

    def _complete_batch(self, result: _JobResult | None) -> Batch:
        """Apply `result` to the oldest pending batch. Without a result, parse that batch here."""
        batch, requests, job = self._pending_batches.popleft()
        if job and result:
            for (chunk, *_), parsed in zip(requests, result.chunk_results, strict=True):
                texts, chunk.raw_by_index, chunk.errors_by_index = parsed
                chunk.texts = chunk.texts if texts is None else texts
            if batch.record_count:
                batch.set_fields(_PrecomputedTable(result.views, self._interpreter, job))
        else:
            _parse_rows(self._interpreter, requests)
        for request in requests:
            self._interpreter.count_errors(request)
        return batch


class _PrecomputedTable(FieldTable):
    """Has the `views` from a worker and at least one row. For another view, it repeats `job`."""

    def __init__(self, views: FieldViews, interpreter: InterpreterRunner, job: _Job) -> None:
        super().__init__([])
        self.views = views
        self._interpreter = interpreter
        self._job = job

    def __bool__(self) -> bool:
        return True

    def get_rows(self) -> list[Fields]:
        self._rows = self._rows or _parse_rows(self._interpreter, self._job.requests)
        return self._rows


def _copy_request(request: ParseRequest) -> ParseRequest:
    """Return a request for the same records, whose result leaves `request.chunk` unchanged."""
    chunk = request.chunk
    return request._replace(chunk=RecordChunk(chunk.texts, 0, chunk.raw_by_index, chunk.is_partial))


def _parse_rows(interpreter: InterpreterRunner, requests: list[ParseRequest]) -> list[Fields]:
    """Parse the chunks of `requests` in place, and return the fields of all their records."""
    rows = []
    for request in requests:
        interpreter.run_request(request)
        rows += request.chunk.fields
    return rows
