"""The protocol of a repository backend, and the logic that plans and applies changes to one."""

from collections.abc import Callable, Iterator
from typing import Protocol

from filefeed.ingest import locks
from filefeed.ingest.errors import InvalidInputError
from filefeed.ingest.model.delivery import Delivery, DeliveryLog, create_immediate_delivery
from filefeed.ingest.model.identity import IdentityIndex
from filefeed.ingest.model.programme import Identifier, Programme
from filefeed.ingest.model.submission import (
    Change,
    Comparison,
    Status,
    Submission,
    collect_identifiers,
)
from filefeed.ingest.settings import Settings


class Repository(Protocol):
    """A backend that stores each programme as one object, named by a PID (persistent identifier).

    An InvalidInputError from `load_identities` or `store_changes` cannot be attributed to one file
    of a batch, so a backend that raises it there must have a `max_batch_files` of 1.
    """

    max_batch_files: int

    def prepare_batch(self, on_progress: Callable[[], None] = lambda: None) -> None:
        """Initialize at start-up and before each batch, calling `on_progress` if that is slow."""

    def load_identities(self, programmes: list[Programme]) -> IdentityIndex:
        """Return an index, by PID, that has the objects that may match `programmes`."""

    def compare_programme(
        self, submission: Submission, programme: Programme, pid: str | None
    ) -> Comparison:
        """Compare `programme` with the object `pid`, which is None if no object was found."""

    def get_version_time_ns(self, pid: str) -> int:
        """Return when the compared object `pid` last changed, or 0 if that is unknown."""

    def complete_plan(self, submission: Submission, identities: IdentityIndex) -> None:
        """Set the PIDs that can be chosen in advance, and add the programmes to `identities`."""

    def store_changes(self, submissions: list[Submission]) -> None:
        """Apply the changes. Return only when every object, also an unchanged one, is durable."""


def store_submissions(
    submissions: list[Submission], repository: Repository, settings: Settings
) -> Iterator[list[Submission]]:
    """Store `submissions` with the same result as storing them one at a time, in order.

    Yield the stored submissions in groups; the next group is not stored until the caller resumes
    the iterator. A rejected submission gets its `error` set, and is not yielded. The caller must
    hold the identifier locks of all `submissions`.
    """
    remaining = submissions
    while remaining:
        try:
            stored, remaining = _Transaction(repository, settings).store_independent(remaining)
        except InvalidInputError as error:
            (submission,) = remaining
            submission.error = str(error)
            return
        yield stored


class _Transaction:
    """Plans and stores a group of submissions, of which no two affect the same object."""

    def __init__(self, repository: Repository, settings: Settings) -> None:
        self._repository = repository
        self._settings = settings
        self._delivery_log = DeliveryLog(settings.directories.work)
        self._latest_deliveries: dict[bytes, Delivery] = {}  # by PID

    def store_independent(
        self, submissions: list[Submission]
    ) -> tuple[list[Submission], list[Submission]]:
        """Store the `submissions` that depend on no earlier one. Return them, and the deferred."""
        programmes = [programme for item in submissions for programme in item.programmes]
        identities = self._repository.load_identities(programmes)
        pid_keys = {pid.encode() for pid in _find_matching_pids(programmes, identities)}
        with locks.lock_objects(self._settings.directories.work, pid_keys):
            self._latest_deliveries = self._delivery_log.read_deliveries(pid_keys)
            accepted, deferred = self._plan_submissions(submissions, identities)
            self._repository.store_changes(accepted)
            self._log_deliveries(accepted)
        return accepted, deferred

    def _plan_submissions(
        self, submissions: list[Submission], identities: IdentityIndex
    ) -> tuple[list[Submission], list[Submission]]:
        """Return the accepted and the deferred `submissions`. The others get an `error`."""
        accepted, deferred = [], []
        used_pids: set[str | None] = set()
        pending_identifiers: set[Identifier] = set()  # that deferred submissions will add
        for submission in submissions:
            identifiers = collect_identifiers([submission])
            pids = _find_matching_pids(submission.programmes, identities)
            if pids & used_pids or identifiers & pending_identifiers:
                deferred.append(submission)
                used_pids |= pids
                pending_identifiers |= {
                    identifier
                    for identifier in identifiers
                    if not identities.has_identifier(identifier)
                }
                continue
            try:
                submission.changes = self._plan_changes(submission, identities)
                self._repository.complete_plan(submission, identities)
            except InvalidInputError as error:
                submission.changes, submission.error = [], str(error)
            else:
                accepted.append(submission)
                used_pids |= {change.pid for change in submission.changes}
        return accepted, deferred

    def _plan_changes(self, submission: Submission, identities: IdentityIndex) -> list[Change]:
        """Return a change per programme. An InvalidInputError names every rejected programme."""
        changes, error_messages = [], []
        line_numbers_by_pid: dict[str, int] = {}
        for programme in submission.programmes:
            try:
                pid = identities.resolve_programme(programme)
                if pid in line_numbers_by_pid:
                    raise InvalidInputError(
                        f"matches {pid}, as does the document at line {line_numbers_by_pid[pid]}"
                    )
                if pid:
                    line_numbers_by_pid[pid] = programme.line_number
                comparison = self._repository.compare_programme(submission, programme, pid)
                status = _decide_status(comparison, pid, submission.is_resumed, self._settings)
            except InvalidInputError as error:
                error_messages.append(f"line {programme.line_number}: {error}")
                continue
            change = Change(programme, pid, comparison, status)
            if (
                change.replaces_content
                and comparison != "absent"
                and self._is_late(submission, pid)
            ):
                change.status = "superseded"
            changes.append(change)
        if error_messages:
            raise InvalidInputError("\n".join(error_messages))
        return changes

    def _is_late(self, submission: Submission, pid: str | None) -> bool:
        """Return whether the object `pid` has had a later delivery than `submission`."""
        if not (pid and submission.delivery):
            return False
        if not (latest := self._latest_deliveries.get(pid.encode())):
            version_time_ns = self._repository.get_version_time_ns(pid)
            latest = Delivery(version_time_ns, version_time_ns, 0)
        return submission.delivery.is_older_than(latest)

    def _log_deliveries(self, submissions: list[Submission]) -> None:
        """Record each of the stored `submissions` for the objects whose latest delivery it is."""
        immediate_delivery = create_immediate_delivery()
        self._delivery_log.write_deliveries(
            {
                str(change.pid).encode(): submission.delivery or immediate_delivery
                for submission in submissions
                for change in submission.changes
                if change.replaces_content
                or (change.status == "unchanged" and not self._is_late(submission, change.pid))
            }
        )


def _find_matching_pids(programmes: list[Programme], identities: IdentityIndex) -> set[str]:
    return {match.name for programme in programmes for match in identities.iter_matches(programme)}


def _decide_status(
    comparison: Comparison, pid: str | None, is_resumed: bool, settings: Settings
) -> Status:
    """Apply VERIFY and OVERWRITE to `comparison`. Raise InvalidInputError if they forbid it."""
    if comparison in ("absent", "withdrawn"):
        return "ingested"
    if comparison == "repaired":
        return "repaired"
    if comparison == "same_in_other_collection" and not settings.overwrite:
        comparison = "same"
    if comparison == "same" and (settings.verify or is_resumed):
        return "unchanged"
    if settings.overwrite:
        return "updated"
    if comparison == "same":
        raise InvalidInputError(f"already stored as {pid}, and VERIFY and OVERWRITE are both false")
    detail = "with different content" if comparison == "different" else "but unpublished"
    raise InvalidInputError(f"already stored as {pid} {detail}, and OVERWRITE is false")
