"""Implements --list and --audit, which scan an OCFL repository without modifying it."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

from more_itertools import chunked

from filefeed.core.errors import FatalError, format_os_error
from filefeed.core.path_text import quote_path
from filefeed.core.process_pool import ProcessPool
from filefeed.core.reporter import Reporter
from filefeed.core.stdio import write_stdout
from filefeed.ingest.locks import lock_objects
from filefeed.ingest.repository.ocfl import layout
from filefeed.ingest.repository.ocfl.catalog import Catalog
from filefeed.ingest.repository.ocfl.fixity import iter_fixity_errors
from filefeed.ingest.repository.ocfl.metadata import CorruptionError
from filefeed.ingest.repository.ocfl.objects import OcflObject, find_object_directory
from filefeed.ingest.results.json_lines import encode_line
from filefeed.ingest.service.single_object import describe_object, get_existing_root
from filefeed.ingest.settings import Settings

_PREFIX_DIRECTORIES_PER_JOB = 32


@dataclass
class _ScanResult:
    """What a worker found in the prefix directories of one job."""

    object_count: int = 0
    lines: list[bytes] = field(default_factory=list)
    error_messages: list[str] = field(default_factory=list)


def list_objects(settings: Settings, reporter: Reporter) -> None:
    """Describe each programme that is not withdrawn, and report the objects that cannot be read."""
    root = get_existing_root(settings.directories)
    _run_scan(root, partial(_scan_objects, _list_object), settings.worker_count, reporter)


def audit_repository(settings: Settings, reporter: Reporter) -> None:
    """Report each vanished object, and each changed, missing or unexpected file."""
    root = get_existing_root(settings.directories)
    try:
        layout.check_root_files(root)
    except CorruptionError as error:
        reporter.report_error(str(error))
    for path in layout.iter_stray_entries(root):
        reporter.report_error(
            f"{quote_path(path)}: OCFL does not allow this file or directory here"
        )
    work_directory = settings.directories.work
    for pid in sorted(Catalog(root, work_directory).read_pids()):
        if not find_object_directory(root, pid):
            reporter.report_error(f"{pid}: the object has vanished from {quote_path(root)}")
    run_job = partial(_scan_objects, partial(_audit_object, work_directory))
    _run_scan(root, run_job, settings.worker_count, reporter)


def _run_scan(
    root: bytes,
    run_job: Callable[[list[bytes]], _ScanResult],
    worker_count: int,
    reporter: Reporter,
) -> None:
    """Call `run_job` in workers on chunks of the prefix directories of `root`. Print results."""
    jobs = chunked(layout.list_prefix_directories(root), _PREFIX_DIRECTORIES_PER_JOB)
    with ProcessPool(run_job, worker_count) as pool:
        for result in pool.map(jobs):
            write_stdout(b"".join(result.lines))
            for message in result.error_messages:
                reporter.report_error(message)
            reporter.add_progress(result.object_count, "objects")


def _scan_objects(
    visit_object: Callable[[bytes, _ScanResult], None], prefix_directories: list[bytes]
) -> _ScanResult:
    """Call `visit_object` on each object directory, and record its exceptions as messages."""
    result = _ScanResult()
    for directory in layout.iter_object_directories(prefix_directories):
        result.object_count += 1
        try:
            visit_object(directory, result)
        except FatalError as error:
            result.error_messages.append(str(error))
        except OSError as error:
            result.error_messages.append(format_os_error(error))
    return result


def _list_object(directory: bytes, result: _ScanResult) -> None:
    stored = OcflObject(directory)
    if stored.summary and not stored.is_withdrawn:
        result.lines.append(encode_line(describe_object(stored)))


def _audit_object(work_directory: bytes, directory: bytes, result: _ScanResult) -> None:
    """Check the object in `directory`. An error counts only if it persists under the lock.

    The first check takes no lock, so it may see an update that is in progress.
    """
    if any(iter_fixity_errors(directory)):
        with ExitStack() as lock:
            with suppress(OSError):  # `work_directory` may be missing or read-only
                lock.enter_context(lock_objects(work_directory))
            result.error_messages += iter_fixity_errors(directory)
