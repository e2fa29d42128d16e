"""Partition files into jobs for worker processes, and yield their records in traversal order."""

import math
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import NamedTuple

from filefeed.core.errors import format_os_error
from filefeed.core.process_pool import PartialResult, ProcessPool
from filefeed.core.reporter import Reporter
from filefeed.index.content.hasher import FileHasher
from filefeed.index.delta.cache import DeltaCache
from filefeed.index.delta.cached_record import (
    CachedRecord,
    get_identifier,
    get_latest_records,
    get_text,
    parse_records,
)
from filefeed.index.delta.extent_index import ExtentIndex
from filefeed.index.format import record
from filefeed.index.format.reader import FieldValues
from filefeed.index.scan.cache_validation import find_unchanged_records, reuse_cached_record
from filefeed.index.scan.comparison import compare_existing_file, find_intact_files
from filefeed.index.settings import Settings
from filefeed.index.tree.walker import Directory, DirectoryListing

_FILES_PER_JOB = 512
_MAX_BYTES_PER_JOB = 16 << 20
_TYPICAL_RECORD_BYTES = 512
_CLOCK_LAG_SECONDS = 0.02  # file timestamps come from a clock that lags by up to one kernel tick


class RowFilter(NamedTuple):
    """Selects the records that differ from the `rows` of a database."""

    rows: ExtentIndex
    # Runs in a worker. Takes records by identifier, the parsed values of some of them,
    # and text of `rows`. Returns the records to output.
    select_records: Callable[[dict[bytes, bytes], dict[bytes, FieldValues], bytes], bytes]


class IndexBatch(NamedTuple):
    """Whole records, by destination."""

    stored: bytes  # for the --update file
    output: bytes  # for stdout


class FileGroup(NamedTuple):
    """Files of one directory that belong to one job."""

    directory: Directory
    names: list[bytes]
    cached_text: bytes  # text of the delta that includes the records of `names`
    row_text: bytes  # the same for the rows of the RowFilter


class Job(NamedTuple):
    """The input of one call in a worker process."""

    groups: list[FileGroup]
    crash_count: int = 0  # how many workers have crashed on it

    def is_single_file(self) -> bool:
        return len(self.groups) == 1 and len(self.groups[0].names) == 1


class ReadFailure(NamedTuple):
    """Files in `directory` that have no record because of `error`."""

    directory: Directory
    names: list[bytes]
    error: OSError


class JobResult(NamedTuple):
    """The output of one job."""

    batch: IndexBatch  # with --verify, comparisons instead of records
    file_count: int
    failures: list[ReadFailure]


def scan_files(
    listings: Iterable[DirectoryListing], delta: DeltaCache, settings: Settings, reporter: Reporter
) -> Generator[bytes]:
    """Yield only the output of `scan_batches`."""
    with closing(scan_batches(listings, delta, settings, reporter)) as batches:
        yield from (batch.output for batch in batches)


def scan_batches(
    listings: Iterable[DirectoryListing],
    delta: DeltaCache,
    settings: Settings,
    reporter: Reporter,
    failures: list[ReadFailure] | None = None,
    row_filter: RowFilter | None = None,
) -> Generator[IndexBatch]:
    """Yield the records of the files in `listings`, or their comparisons for --verify.

    Unreadable files are reported, and appended to `failures` if that is given.
    """

    def run_job(job: Job) -> PartialResult[Job, JobResult]:
        if job.crash_count and not job.is_single_file():
            return PartialResult(JobResult(IndexBatch(b"", b""), 0, []), _isolate_files(job))
        return _JobRunner(job, settings, row_filter).run_job()

    def refresh_progress() -> None:
        reporter.add_progress(0, "files")

    with ProcessPool[Job, JobResult](run_job, settings.worker_count, _get_retry_job) as pool:
        for result in pool.map(_create_jobs(listings, delta, row_filter), refresh_progress):
            for failure in result.failures:
                reporter.report_error(format_os_error(failure.error))
            if failures is not None:
                failures += result.failures
            reporter.add_progress(result.file_count, "files")
            if result.batch.stored:
                yield result.batch


def _get_retry_job(job: Job) -> Job | None:
    """Return the job to run after a worker has crashed on `job`, or None after the third crash.

    The first retry reads each file in its own job, and without mmap, which raises SIGBUS if the
    file shrinks. The second retry also omits the size, because PDFium may crash on a damaged PDF.
    """
    return Job(job.groups, job.crash_count + 1) if job.crash_count < 2 else None


def _isolate_files(job: Job) -> list[Job]:
    """Return one subjob for each file of `job`."""
    return [
        Job([group._replace(names=[name])], job.crash_count)
        for group in job.groups
        for name in group.names
    ]


def _create_jobs(
    listings: Iterable[DirectoryListing], delta: DeltaCache, row_filter: RowFilter | None
) -> Iterator[Job]:
    """Partition `listings` into jobs of about _FILES_PER_JOB files or cached records."""
    groups: list[FileGroup] = []
    file_count = 0
    for directory, all_names in listings:
        read_cached_text = delta.create_record_lookup(directory.relative_path)
        read_rows = row_filter and row_filter.rows.create_record_lookup(directory.relative_path)
        for start in range(0, len(all_names), _FILES_PER_JOB):
            names = all_names[start : start + _FILES_PER_JOB]
            cached_text = read_cached_text(names)
            groups.append(
                FileGroup(directory, names, cached_text, read_rows(names) if read_rows else b"")
            )
            file_count += max(len(names), len(cached_text) // _TYPICAL_RECORD_BYTES)
            if file_count >= _FILES_PER_JOB:
                yield Job(groups)
                groups, file_count = [], 0
    if groups:
        yield Job(groups)


def _split_job(current_group: FileGroup, later_groups: list[FileGroup]) -> list[Job]:
    """Return subjobs for the files that remain when a job reaches _MAX_BYTES_PER_JOB.

    The first file of `current_group`, which exceeded the limit, gets its own job. The other files
    of `current_group` are split in half, and so are `later_groups`.
    """
    names = current_group.names
    middle_name_index = (len(names) + 1) // 2
    middle_group_index = len(later_groups) // 2
    group_lists = [
        [current_group._replace(names=name_slice)]
        for name_slice in (names[:1], names[1:middle_name_index], names[middle_name_index:])
        if name_slice
    ]
    group_lists += [later_groups[:middle_group_index], later_groups[middle_group_index:]]
    return [Job(groups) for groups in group_lists if groups]


class _JobRunner:
    """Runs one job in a worker process."""

    def __init__(self, job: Job, settings: Settings, row_filter: RowFilter | None) -> None:
        self._row_filter = row_filter
        self._groups = job.groups
        self._settings = settings
        self._hasher = FileHasher(
            read_time=int(time.time() - _CLOCK_LAG_SECONDS),
            use_md5=settings.use_md5,
            use_mmap=job.crash_count < 1,
            detect_type=not settings.verify,
            measure_size=job.crash_count < 2,
        )
        self._remaining_bytes = math.inf if job.is_single_file() else _MAX_BYTES_PER_JOB
        self._outputs: list[bytes] = []  # one per file
        self._selected_records: list[bytes] = []  # the results of the RowFilter
        self._failures: list[ReadFailure] = []

    def run_job(self) -> PartialResult[Job, JobResult]:
        """Process the files of the job in order.

        File sizes are unknown until fstat, so files beyond _MAX_BYTES_PER_JOB become subjobs.
        """
        subjobs = []
        for index, group in enumerate(self._groups):
            try:
                dir_fd = os.open(group.directory.path, os.O_PATH | os.O_DIRECTORY)
            except OSError as error:
                self._failures.append(ReadFailure(group.directory, group.names, error))
                continue
            remaining_names = self._process_group(dir_fd, group)
            os.close(dir_fd)
            if remaining_names:
                later_groups = self._groups[index + 1 :]
                subjobs = _split_job(group._replace(names=remaining_names), later_groups)
                break
        stored = b"".join(self._outputs)
        batch = IndexBatch(stored, b"".join(self._selected_records) if self._row_filter else stored)
        result = JobResult(batch, len(self._outputs), self._failures)
        return PartialResult(result, subjobs)

    def _process_group(self, dir_fd: int, group: FileGroup) -> list[bytes]:
        """Process `group`, whose directory is `dir_fd`. Return the names beyond the byte limit."""
        directory, names, _, row_text = group
        settings = self._settings
        identifiers = [directory.relative_path + name for name in names]
        if settings.lowercase:
            identifiers = list(map(record.lowercase_path, identifiers))
        storage = b"%d" % settings.storage
        folder_hash = record.hash_parent_path(identifiers[0])
        unchanged_records, cached_records = self._look_up_records(dir_fd, group, identifiers)
        outputs: dict[bytes, bytes] = {}  # by identifier
        remaining_names = []
        # Local variables avoid attribute lookups in the loop.
        hash_file = self._hasher.hash_file
        verify, rename_intervals = settings.verify, directory.rename_intervals
        for identifier, name in zip(identifiers, names, strict=True):
            if identifier in unchanged_records:
                outputs[identifier] = b"" if verify else get_text(unchanged_records[identifier])
                continue
            cached = cached_records.get(identifier)
            try:
                reused = None
                if cached and not verify:
                    reused = reuse_cached_record(
                        cached, dir_fd, name, rename_intervals, settings, self._hasher
                    )
                if isinstance(reused, bytes):
                    outputs[identifier] = reused
                    continue
                stat_result, content = reused or hash_file(dir_fd, name, self._remaining_bytes)
            except OSError as error:
                error.filename = directory.path + name
                self._failures.append(ReadFailure(directory, [name], error))
                continue
            if content is None:
                remaining_names = names[names.index(name) :]
                break
            if not reused:
                self._remaining_bytes -= stat_result.st_size
            if verify:
                output = compare_existing_file(
                    identifier, cached, stat_result, content.digest, settings.use_md5
                )
            else:
                output = record.serialize_record(
                    storage, folder_hash, identifier, name, stat_result, content
                )
                if cached:
                    output = record.copy_uids(output, cached.text)
            outputs[identifier] = output
        self._outputs += outputs.values()
        if self._row_filter:
            selected = self._row_filter.select_records(outputs, unchanged_records, row_text)
            self._selected_records.append(selected)
        return remaining_names

    def _look_up_records(
        self, dir_fd: int, group: FileGroup, identifiers: list[bytes]
    ) -> tuple[dict[bytes, FieldValues], dict[bytes, CachedRecord]]:
        """Return the records of `group` that are certainly valid, and those of its other files."""
        if not group.cached_text:
            return {}, {}
        settings, records = self._settings, parse_records(group.cached_text)
        files = zip(identifiers, group.names, strict=True)
        if settings.verify:
            latest_records = get_latest_records(records, settings)
            return find_intact_files(latest_records, dir_fd, files, self._hasher), latest_records
        unchanged = find_unchanged_records(
            records, dir_fd, files, group.directory.rename_intervals, settings
        )
        if len(unchanged) == len(identifiers):
            return unchanged, {}
        other_records = (values for values in records if get_identifier(values) not in unchanged)
        return unchanged, get_latest_records(other_records, settings)
