"""Scan a tree, and output only the records that a load into the database would act on."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack
from functools import partial

from filefeed.core.errors import FatalError
from filefeed.core.mysql import MySqlAddress
from filefeed.core.path_text import quote_path
from filefeed.core.reporter import Reporter
from filefeed.index.delta.cache import DeltaCache
from filefeed.index.diff.record_selection import select_changed_records, serialize_missing_rows
from filefeed.index.diff.row_cache import RowCache
from filefeed.index.diff.storage import apply_storage_settings, check_storage_root, read_storages
from filefeed.index.scan.missing import (
    MissingFileDetector,
    UnseenNames,
    look_up_files,
    serialize_unseen_files,
)
from filefeed.index.scan.scanner import IndexBatch, ReadFailure, RowFilter, scan_batches
from filefeed.index.settings import Settings
from filefeed.index.tree.walker import TreeWalker

# A tree can be mistaken for another only if it lacks this many files for each file that it has.
_MIN_MISSING_PER_MATCH = 10
# Fewer files than this may all have been renamed or replaced in the right tree.
_MIN_UNRELATED_FILE_COUNT = 20


class DatabaseDiffer(ExitStack):
    """A context manager that reads the rows in the background, until `scan_differences` needs them.

    The rows are a snapshot from before the traversal. With a later one, a file that an editor
    has added since the traversal would count as missing.
    """

    def __init__(self, dsn: bytes, base_path: bytes, settings: Settings, *, force: bool) -> None:
        """Connect to `dsn`. Unless `force` is true, check that `base_path` is the storage root."""
        super().__init__()
        address = MySqlAddress(dsn)
        storages = read_storages(address)
        self.settings = apply_storage_settings(settings, storages)
        self._base_path = base_path
        self._force = force
        self._has_storage_row = settings.storage in storages
        self._is_root_confirmed = (
            self._has_storage_row
            and not force
            and check_storage_root(base_path, settings.storage, storages)
        )
        self._rows = self.enter_context(RowCache(address, self.settings))
        self._rows.start_reading()

    def scan_differences(
        self, walker: TreeWalker, delta: DeltaCache, reporter: Reporter
    ) -> Generator[IndexBatch]:
        """Like `scan_with_missing_files`, but the rows decide which records are output.

        The record of a deleted file is stored only as long as its row is not flagged.
        """
        detector = MissingFileDetector(walker, delta, self.settings)
        self._rows.wait_for_rows(reporter)
        row_comparison = detector.compare_files(self._rows)
        deleted_names = [unseen for unseen in row_comparison.unseen_names if unseen.is_deleted]
        if not self._force:
            self._check_deletions(detector, deleted_names, row_comparison.known_file_count)
        out_of_scope_names = [
            unseen for unseen in detector.delta_comparison.unseen_names if not unseen.is_deleted
        ]
        yield from self._serialize_unseen_files(detector, deleted_names + out_of_scope_names)
        failures: list[ReadFailure] = []
        select_records = partial(select_changed_records, detector.start_time)
        yield from scan_batches(
            detector.iter_listings(),
            delta,
            self.settings,
            reporter,
            failures,
            RowFilter(self._rows, select_records),
        )
        yield from self._serialize_unseen_files(detector, detector.classify_failures(failures))

    def _serialize_unseen_files(
        self, detector: MissingFileDetector, unseen_names: Iterable[UnseenNames]
    ) -> Iterator[IndexBatch]:
        for unseen in unseen_names:
            if not unseen.is_deleted:
                yield from serialize_unseen_files(detector, unseen)
                continue
            for (identifiers, row_text), (_, cached_records) in zip(
                look_up_files(self._rows, unseen), detector.read_cached_records(unseen), strict=True
            ):
                records = serialize_missing_rows(
                    self.settings, detector.start_time, identifiers, cached_records, row_text
                )
                yield IndexBatch(stored=records, output=records)

    def _check_deletions(
        self, detector: MissingFileDetector, deleted_names: list[UnseenNames], known_count: int
    ) -> None:
        """Raise FatalError if the tree is probably not mounted, or belongs to another storage."""
        storage_name = f"storage {self.settings.storage}"
        missing_count = sum(len(unseen.split_names()) for unseen in deleted_names)
        detector.check_mass_deletion(missing_count, known_count, storage_name)
        detector.check_delta_deletions()
        if not self._has_storage_row or missing_count <= _MIN_MISSING_PER_MATCH * known_count:
            return
        if self._is_root_confirmed:
            # Another site has a root of the same name. A renamed directory keeps its file names.
            missing_names = {name for unseen in deleted_names for name in unseen.split_names()}
            match_count = known_count + sum(
                self._rows.fold_case(name) in missing_names
                for _, names in detector.iter_listings()
                for name in names
            )
            if missing_count < max(_MIN_MISSING_PER_MATCH * match_count, _MIN_UNRELATED_FILE_COUNT):
                return
        raise FatalError(
            f"{quote_path(self._base_path)}: expected the files of {storage_name},"
            f" found {known_count:,} of {known_count + missing_count:,};"
            " check the directory, the database and --storage, or use --force"
        )
