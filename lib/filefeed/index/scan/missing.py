"""Detect the files of the delta that have been deleted, and implement --keep-missing."""

import time
from collections.abc import Generator, Iterable, Iterator
from itertools import batched
from typing import NamedTuple

from filefeed.core.errors import FatalError
from filefeed.core.path_text import quote_path
from filefeed.core.reporter import Reporter
from filefeed.index.delta.cache import DeltaCache
from filefeed.index.delta.cached_record import (
    CachedRecord,
    get_latest_records,
    parse_records,
    serialize_as_missing,
)
from filefeed.index.delta.extent_index import ExtentIndex
from filefeed.index.scan.scanner import IndexBatch, ReadFailure, scan_batches
from filefeed.index.settings import Settings
from filefeed.index.tree.filters import PathFilter
from filefeed.index.tree.selection import PathSelection
from filefeed.index.tree.walker import DirectoryListing, TreeWalker

_FILES_PER_LOOKUP = 512
# --force is required if the number of newly missing files exceeds both of these ratios.
_MAX_MISSING_PER_KNOWN_FILE = 100
_MAX_MISSING_PER_FOUND_FILE = 2


class UnseenFiles(NamedTuple):
    """Cached records of files for which the scan produces no record."""

    # If false, the files are out of scope: unreadable, excluded, or not in a scanned directory.
    is_deleted: bool
    records_by_identifier: dict[bytes, CachedRecord]


class UnseenNames(NamedTuple):
    """Names of files in one directory for which the scan produces no record."""

    directory_path: bytes  # in the letter case of identifiers, like `joined_names`
    joined_names: bytes  # joined by slashes, in a quarter of the memory of a list
    is_deleted: bool  # see UnseenFiles

    def split_names(self) -> list[bytes]:
        return self.joined_names.split(b"/")


class TreeComparison(NamedTuple):
    """The files of an ExtentIndex, compared with the traversal."""

    known_file_count: int  # files that were found
    unseen_names: list[UnseenNames]  # the other files, if they are in this shard


class MissingFileDetector:
    """Runs the whole traversal of `walker` on construction, and compares it with `delta`."""

    def __init__(self, walker: TreeWalker, delta: DeltaCache, settings: Settings) -> None:
        # Reading the clock first makes any file that appears later newer than a missing record.
        self.start_time = int(time.time())
        self._base_path = walker.base_path
        self._delta = delta
        self._settings = settings
        self._listings = [(directory, b"/".join(names)) for directory, names in walker]
        # Everything that is compared with identifiers needs their letter case.
        fold_case = delta.fold_case
        self._subtree_paths = set(map(fold_case, _iter_selected_subtrees(walker.selection)))
        self._unreadable_paths = set(map(fold_case, walker.unreadable_paths))
        self._filter = PathFilter(
            settings._replace(
                exclude_patterns=list(map(fold_case, settings.exclude_patterns)),
                processing_paths=list(map(fold_case, settings.processing_paths)),
                base_prefixes=list(map(fold_case, settings.base_prefixes)),
            )
        )
        self._found_file_count = walker.other_shard_file_count
        self._found_names_by_directory: dict[bytes, list[bytes]] = {}
        for directory, joined_names in self._listings:
            self._found_file_count += joined_names.count(b"/") + 1
            directory_path = fold_case(directory.relative_path)
            found_names = self._found_names_by_directory.setdefault(directory_path, [])
            found_names.append(fold_case(joined_names))
        self.delta_comparison = self.compare_files(delta)

    def iter_listings(self) -> Iterator[DirectoryListing]:
        """Yield the listings of the traversal again."""
        for directory, joined_names in self._listings:
            yield directory, joined_names.split(b"/")

    def compare_files(self, expected_files: ExtentIndex) -> TreeComparison:
        """Find the `expected_files` that the traversal did not list."""
        known_file_count = 0
        unseen_names = []
        for directory_path in expected_files.list_directories():
            expected_names = expected_files.read_file_names(directory_path)
            found_names = b"/".join(self._found_names_by_directory.get(directory_path, ()))
            unlisted_names = expected_names.difference(found_names.split(b"/"))
            known_file_count += len(expected_names) - len(unlisted_names)
            if shard_names := self._filter.filter_shard(directory_path, sorted(unlisted_names)):
                unseen_names += self._classify_names(directory_path, shard_names)
        return TreeComparison(known_file_count, unseen_names)

    def classify_failures(self, failures: Iterable[ReadFailure]) -> list[UnseenNames]:
        """Return the names of the files in `failures`, which were listed but not read."""
        fold_case = self._delta.fold_case
        grouped_names: dict[tuple[bytes, bool], list[bytes]] = {}
        for failure in failures:
            is_deleted = isinstance(failure.error, FileNotFoundError | NotADirectoryError)
            group_key = failure.directory.relative_path, is_deleted
            grouped_names.setdefault(group_key, []).extend(failure.names)
        return [
            UnseenNames(fold_case(directory_path), fold_case(b"/".join(names)), is_deleted)
            for (directory_path, is_deleted), names in grouped_names.items()
        ]

    def iter_unlisted_files(self) -> Iterator[UnseenFiles]:
        """Yield the cached records of the files in this shard that the traversal did not find."""
        for unseen in self.delta_comparison.unseen_names:
            yield from self.read_cached_records(unseen)

    def read_cached_records(self, unseen: UnseenNames) -> Iterator[UnseenFiles]:
        """Yield the cached records of `unseen`, in one batch per result of `look_up_files`."""
        for identifiers, text in look_up_files(self._delta, unseen):
            latest_records = get_latest_records(parse_records(text), self._settings)
            records_by_identifier = {
                identifier: latest_records[identifier]
                for identifier in identifiers
                if identifier in latest_records
            }
            yield UnseenFiles(unseen.is_deleted, records_by_identifier)

    def check_delta_deletions(self) -> None:
        """Call `check_mass_deletion` for the files of the delta that are newly missing."""
        unseen_names = self.delta_comparison.unseen_names
        unseen_count = sum(len(unseen.split_names()) for unseen in unseen_names)
        if unseen_count <= _MAX_MISSING_PER_FOUND_FILE * self._found_file_count:
            return  # too few to fail the check, so their records need not be parsed
        missing_count = sum(
            not cached.is_missing()
            for unseen in self.iter_unlisted_files()
            if unseen.is_deleted
            for cached in unseen.records_by_identifier.values()
        )
        self.check_mass_deletion(missing_count, self.delta_comparison.known_file_count, "the delta")

    def check_mass_deletion(self, missing_count: int, known_count: int, source_name: str) -> None:
        """Raise FatalError if so many files of `source_name` are missing that a mount has failed.

        An empty mount point may still contain a few files, because TYPO3 recreates some of its own.
        """
        if (
            missing_count > _MAX_MISSING_PER_KNOWN_FILE * known_count
            and missing_count > _MAX_MISSING_PER_FOUND_FILE * self._found_file_count
        ):
            quantifier = "nearly all" if known_count else "all"
            raise FatalError(
                f"{quote_path(self._base_path)}: {quantifier} files of {source_name} are missing"
                f" ({missing_count:,}); check that the file system is mounted,"
                " or use --force to flag them as missing"
            )

    def _classify_names(self, directory_path: bytes, names: list[bytes]) -> list[UnseenNames]:
        """Divide the unlisted `names` into those that are deleted and those out of scope."""
        deleted_names = []
        if self._is_in_scope(directory_path):
            deleted_names = [
                name
                for name in self._filter.filter_files(directory_path, names)
                if directory_path + name not in self._unreadable_paths
            ]
        out_of_scope_names = sorted(set(names).difference(deleted_names))
        return [
            UnseenNames(directory_path, b"/".join(subset), is_deleted)
            for subset, is_deleted in [(deleted_names, True), (out_of_scope_names, False)]
            if subset
        ]

    def _is_in_scope(self, directory_path: bytes) -> bool:
        """Return whether the traversal would list all of `directory_path` if it existed."""
        path = b"/"
        is_selected = path in self._subtree_paths
        for name in directory_path.split(b"/")[1:-1]:
            if path in self._unreadable_paths or not self._filter.filter_directories(path, [name]):
                return False
            path += name + b"/"
            is_selected = is_selected or path in self._subtree_paths
        return is_selected and path not in self._unreadable_paths


def _iter_selected_subtrees(root_selection: PathSelection) -> Iterator[bytes]:
    """Yield the relative paths of the directories that `root_selection` selects as a whole."""
    stack = [(b"/", root_selection)]
    while stack:
        path, selection = stack.pop()
        if selection is None:
            yield path
        else:
            stack += [
                (path + name + b"/", child) for name, child in selection.items() if child != {}
            ]


def look_up_files(records: ExtentIndex, unseen: UnseenNames) -> Iterator[tuple[list[bytes], bytes]]:
    """Yield batches of the identifiers of `unseen`, with text that includes their `records`."""
    read_text = records.create_record_lookup(unseen.directory_path)
    for names in map(list, batched(unseen.split_names(), _FILES_PER_LOOKUP, strict=False)):
        yield [unseen.directory_path + name for name in names], read_text(names)


def scan_with_missing_files(
    walker: TreeWalker, delta: DeltaCache, settings: Settings, reporter: Reporter, *, force: bool
) -> Generator[IndexBatch]:
    """Like `scan_batches`, but also yield a record with missing = 1 for each deleted file.

    The cached records of files that are out of scope are stored, but not output.
    Unless `force` is true, raise FatalError if nearly all files of `delta` are missing.
    """
    detector = MissingFileDetector(walker, delta, settings)
    if not force:
        detector.check_delta_deletions()
    for unseen in detector.delta_comparison.unseen_names:
        yield from serialize_unseen_files(detector, unseen)
    failures: list[ReadFailure] = []
    yield from scan_batches(detector.iter_listings(), delta, settings, reporter, failures)
    for unseen in detector.classify_failures(failures):
        yield from serialize_unseen_files(detector, unseen)


def serialize_unseen_files(
    detector: MissingFileDetector, unseen: UnseenNames
) -> Iterator[IndexBatch]:
    """Yield the cached records of `unseen`: with missing = 1 if deleted, or else only to store."""
    for is_deleted, records_by_identifier in detector.read_cached_records(unseen):
        if is_deleted:
            records = b"".join(
                serialize_as_missing(identifier, cached, detector.start_time)
                for identifier, cached in records_by_identifier.items()
            )
            yield IndexBatch(stored=records, output=records)
        else:
            records = b"".join(cached.text for cached in records_by_identifier.values())
            yield IndexBatch(stored=records, output=b"")
