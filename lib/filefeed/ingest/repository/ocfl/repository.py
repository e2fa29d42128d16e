"""Implements the `Repository` protocol on an OCFL 1.1 storage root."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import islice

from filefeed.ingest.errors import InvalidInputError
from filefeed.ingest.filesystem import restrict_umask
from filefeed.ingest.model.identity import IdentityIndex
from filefeed.ingest.model.programme import Programme, Summary
from filefeed.ingest.model.submission import Change, Comparison, Submission
from filefeed.ingest.repository.ocfl import versions
from filefeed.ingest.repository.ocfl.comparison import compare_with_object, is_earlier_delivery
from filefeed.ingest.repository.ocfl.identifier_index import IndexEntry
from filefeed.ingest.repository.ocfl.metadata import CorruptionError
from filefeed.ingest.repository.ocfl.objects import OcflObject, find_object_directory
from filefeed.ingest.repository.ocfl.pids import derive_collection_pid, iter_candidate_pids
from filefeed.ingest.repository.ocfl.repair import ObjectRepair
from filefeed.ingest.repository.ocfl.storage_root import StorageRoot
from filefeed.ingest.settings import Directories

_DERIVED_PID_COUNT = 2  # of the candidate PIDs of a programme, those that are always examined


class OcflRepository:
    """The storage root `directories.repository`. `Repository` documents the public methods."""

    max_batch_files = 256

    def __init__(self, directories: Directories) -> None:
        self._root = StorageRoot(directories)
        self._compared_objects: dict[str, OcflObject] = {}  # by PID, in the current transaction
        self._unidentified_pids: set[str] = set()  # of damaged objects that the index lacks

    def prepare_batch(self, on_progress: Callable[[], None] = lambda: None) -> None:
        self._root.update_index(on_progress)

    def load_identities(self, programmes: list[Programme]) -> IdentityIndex:
        """Verify each match in the index against its object, unless that is damaged or missing."""
        self._compared_objects.clear()
        self._unidentified_pids.clear()
        identifiers = {identifier for item in programmes for identifier in item.identifiers}
        identities = self._root.index.load_identities(identifiers)
        examined_pids: set[str] = set()
        for programme in programmes:
            pids = {match.name for match in identities.iter_matches(programme)}
            if not pids:  # the index lacks an object that was damaged, or was restored afterwards
                pids.update(islice(iter_candidate_pids(programme), _DERIVED_PID_COUNT))
            for pid in pids - examined_pids:
                self._examine_object(pid, programme, identities)
            examined_pids |= pids
        return identities

    def _examine_object(self, pid: str, programme: Programme, identities: IdentityIndex) -> None:
        """Put the object `pid`, which `programme` may belong to, into `identities`."""
        if not (directory := find_object_directory(self._root.path, pid)):
            return
        try:
            if summary := OcflObject(directory).summary:
                identities.set_record(pid, summary.kind, summary.identifiers)
        except CorruptionError:
            if pid not in identities:
                identities.merge_programme(pid, programme)
                self._unidentified_pids.add(pid)

    def compare_programme(
        self, submission: Submission, programme: Programme, pid: str | None
    ) -> Comparison:
        """First restore the damaged files that `programme` reproduces."""
        if not pid or not (directory := find_object_directory(self._root.path, pid)):
            return "absent"
        with self._repair_object(directory) as repair:
            stored = self._compared_objects[pid] = repair.restore_programme(submission, programme)
            if not stored.summary:
                raise CorruptionError(directory, "it stores no programme")
            is_repair = repair.has_restored_files or pid in self._unidentified_pids
            if is_repair and is_earlier_delivery(submission, programme, stored):
                return "repaired"
            if pid in self._unidentified_pids:  # it may be another programme
                raise CorruptionError(directory, "its identifiers could not be read")
            if stored.is_withdrawn:
                return "withdrawn"
            return compare_with_object(submission, programme, stored)

    @contextmanager
    def _repair_object(self, directory: bytes) -> Iterator[ObjectRepair]:
        """Yield a repair of `directory`. Damage that remains fails only the current file."""
        try:
            with restrict_umask(self._root.umask):
                yield ObjectRepair(directory, self._root.work_directory)
        except CorruptionError as error:
            raise InvalidInputError(
                f"{error}; deliver the original file again, or restore the object from a backup"
            ) from None

    def get_version_time_ns(self, pid: str) -> int:
        with suppress(ValueError):  # another tool may have written the time
            created = datetime.fromisoformat(self._compared_objects[pid].version.created)
            return int(created.timestamp()) * 10**9
        return 0

    def complete_plan(self, submission: Submission, identities: IdentityIndex) -> None:
        if submission.collection:
            self._plan_collection(submission)
        for change in submission.changes:
            if change.replaces_content:
                change.pid = change.pid or self._choose_pid(change.programme, identities)
                identities.merge_programme(change.pid, change.programme)

    def _choose_pid(self, programme: Programme, identities: IdentityIndex) -> str:
        """Return a PID that no object has. That of a vanished object is in `identities`."""
        return next(
            pid
            for pid in iter_candidate_pids(programme)
            if pid not in identities and not find_object_directory(self._root.path, pid)
        )

    def _plan_collection(self, submission: Submission) -> None:
        """Repair the object that has the file of `submission`, or plan to create it if needed."""
        pid = derive_collection_pid(submission.file.sha512)
        if directory := find_object_directory(self._root.path, pid):
            with self._repair_object(directory) as repair:
                repair.restore_content(versions.build_collection_content(submission).values())
            submission.collection_pid = pid
            submission.collection_status = "repaired" if repair.has_restored_files else "unchanged"
        elif any(self._needs_collection(change, pid) for change in submission.changes):
            submission.collection_pid = pid
            submission.collection_status = "ingested"

    def _needs_collection(self, change: Change, collection_pid: str) -> bool:
        """Return whether `change` requires the object `collection_pid`, which does not exist."""
        if change.status not in ("unchanged", "repaired"):
            return True
        reference = self._compared_objects[str(change.pid)].metadata.collection
        is_referenced = reference is not None and reference.pid == collection_pid
        return is_referenced or change.comparison == "same_in_other_collection"

    def store_changes(self, submissions: list[Submission]) -> None:
        index_entries = [
            IndexEntry(str(change.pid), self._merge_identifiers(change))
            for submission in submissions
            for change in submission.changes
            if change.replaces_content or change.status == "repaired"
        ]
        new_versions = self._iter_new_versions(submissions, dict(index_entries))
        self._root.commit_versions(new_versions, index_entries, self._compared_objects)

    def _merge_identifiers(self, change: Change) -> Summary:
        stored = self._compared_objects.get(str(change.pid))
        previous_identifiers = stored.summary.identifiers if stored and stored.summary else []
        return versions.merge_identifiers(change.programme, previous_identifiers)

    def _iter_new_versions(
        self, submissions: list[Submission], summaries_by_pid: dict[str, Summary]
    ) -> Iterator[versions.NewVersion]:
        for submission in submissions:
            if submission.collection_status == "ingested":
                yield versions.build_collection_version(submission)
            for change in submission.changes:
                stored = self._compared_objects.get(pid := str(change.pid))
                if change.replaces_content:
                    summary = summaries_by_pid[pid]
                    yield versions.build_programme_version(submission, change, summary, stored)
                elif (
                    stored
                    and change.status == "superseded"
                    and not submission.collection
                    and submission.file.sha512 not in stored.inventory.manifest
                ):
                    yield versions.build_superseded_version(submission, stored)
