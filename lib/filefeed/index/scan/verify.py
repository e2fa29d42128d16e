"""--verify: hash a tree again, and list its differences from an index."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from itertools import batched

from filefeed.core import stdio
from filefeed.core.errors import FatalError
from filefeed.core.path_text import quote_path
from filefeed.core.reporter import Reporter
from filefeed.index.delta.cache import DeltaCache
from filefeed.index.scan.comparison import (
    Difference,
    FileState,
    match_moved_files,
    parse_comparison,
)
from filefeed.index.scan.missing import MissingFileDetector
from filefeed.index.scan.scanner import scan_files
from filefeed.index.settings import DEFAULT_STORAGE, Settings
from filefeed.index.tree.walker import TreeWalker

_LINES_PER_WRITE = 1000


def verify_tree(
    index_path: bytes,
    walker: TreeWalker,
    settings: Settings,
    storage: int | None,
    reporter: Reporter,
) -> None:
    """Write a line to stdout for each file that differs between `walker` and `index_path`.

    The index determines the hash function, and the storage if `storage` is None. If there are
    differences, their counts are reported as an error.
    """
    index_name = stdio.format_input_name(index_path)
    counts_by_status: Counter[str] = Counter()
    with DeltaCache(settings) as delta:
        if error := delta.load_index(index_path, validate_fields=True):
            raise error
        if storage is None:
            # TYPO3 uses storage 0 for files that are outside every configured storage.
            storage = min(delta.storages - {0} or delta.storages or {DEFAULT_STORAGE})
        elif delta.storages and storage not in delta.storages:
            raise FatalError(f"{index_name}: contains no record of storage {storage}")
        settings = settings._replace(storage=storage, use_md5=delta.uses_md5)
        if index_path != stdio.STDIN_PATH:
            walker.exclude_files(index_path)
        detector = MissingFileDetector(walker, delta, settings)
        with closing(scan_files(detector.iter_listings(), delta, settings, reporter)) as batches:
            for differences in _iter_differences(batches, _read_deleted_files(detector)):
                stdio.write_stdout("".join(map(_format_difference, differences)).encode())
                counts_by_status.update(difference.status for difference in differences)
    if counts_by_status:
        summary = ", ".join(
            f"{count:,} {status}" for status, count in sorted(counts_by_status.items())
        )
        reporter.report_error(f"{index_name}: the tree differs: {summary}")


def _read_deleted_files(detector: MissingFileDetector) -> list[FileState]:
    """Return the files that `detector` did not find, unless their records say so already."""
    return [
        FileState(identifier, cached.sha1, int(cached.size), int(cached.modification_date))
        for unseen in detector.iter_unlisted_files()
        if unseen.is_deleted
        for identifier, cached in unseen.records_by_identifier.items()
        if not cached.is_missing()
    ]


def _iter_differences(
    batches: Iterable[bytes], deleted_files: list[FileState]
) -> Iterator[Sequence[Difference]]:
    """Yield the differences in the `batches` of a scan, each as soon as its status is certain.

    A new file with the digest of one of `deleted_files` may have moved, which is decided last.
    """
    deleted_digests = {file.digest for file in deleted_files}
    move_candidates = []
    for batch in batches:
        differences = []
        for status, file in map(parse_comparison, batch.splitlines()):
            if status == "new" and file.digest in deleted_digests:
                move_candidates.append(file)
            else:
                differences.append(Difference(status, (file.identifier,)))
        yield differences
    remaining_differences = match_moved_files(deleted_files, move_candidates)
    yield from batched(remaining_differences, _LINES_PER_WRITE, strict=False)


def _format_difference(difference: Difference) -> str:
    return "\t".join((difference.status, *map(quote_path, difference.identifiers))) + "\n"
