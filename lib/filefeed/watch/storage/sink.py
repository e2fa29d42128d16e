"""The interface of a watch to its storage and to standard output."""

from contextlib import closing

from filefeed.core.reporter import Reporter
from filefeed.watch.batch import Batch
from filefeed.watch.position import Position
from filefeed.watch.settings import STDIN_LOCATION, Settings
from filefeed.watch.storage import destinations
from filefeed.watch.storage.base import Store
from filefeed.watch.storage.output import RecordWriter, create_writer
from filefeed.watch.storage.resumption import (
    WatchStatus,
    get_local_key,
    initialize_counts,
    read_status,
)
from filefeed.watch.storage.sqlite import SqliteStore
from filefeed.watch.storage.wal_throttle import WalThrottle
from filefeed.watch.storage.watch_state import StoredWatch


class Sink:
    """Stores and prints the batches of the watch with the registry entry `entry_name`.

    `remote_store` is the server of --into. `output_format` is json, sql, or "" for no output.
    """

    def __init__(
        self,
        settings: Settings,
        entry_name: str,
        remote_store: Store | None,
        output_format: str,
        reporter: Reporter,
    ) -> None:
        self.is_printing = bool(output_format)
        self._settings = settings
        self._output_format = output_format
        self._reporter = reporter
        self._write_records: RecordWriter | None = None
        self._wal_throttle: WalThrottle | None = None
        self._destination = self._open_destination(
            get_local_key(entry_name, settings), remote_store
        )

    def resume_watch(self) -> list[Position] | None:
        """Return the positions, or None at the first start. Print what a crash left unprinted."""
        state, positions = self._destination.load_status()
        if self.is_printing:
            self._write_records = self._write_records or create_writer(
                self._output_format, self._settings.collection.name, state.origin, self._reporter
            )
            for records in self._destination.iter_unprinted_records():
                self._write_records(records)
        return positions if state.token else None

    def write_batch(self, batch: Batch) -> None:
        """Store and print `batch`. Raise StateConflictError if resume_watch is required first."""
        batch.omits_text = self._settings.no_text
        self._destination.write_batch(batch, self._write_records)
        if self._wal_throttle:
            self._wal_throttle.count_commit(batch.size_bytes)

    def delete_expired_records(self) -> bool:
        """Apply --retention in at most one transaction. Return whether to call it again now."""
        return self._destination.delete_expired_records()

    def get_commit_delay(self) -> float:
        """Return 0 if a live watch may write a batch, else the seconds until the next call."""
        return self._wal_throttle.get_delay() if self._wal_throttle else 0

    def close(self) -> None:
        self._destination.close()

    def _open_destination(self, key: str, remote_store: Store | None) -> destinations.Destination:
        settings = self._settings
        if settings.dry_run:
            return destinations.DryRunDestination(settings, key, remote_store, self._reporter)
        is_only_copy = settings.into == "sqlite" and settings.location == STDIN_LOCATION
        store = SqliteStore(settings.collection, self._reporter, create=True, durable=is_only_copy)
        self._wal_throttle = store.wal_throttle
        local_watch = StoredWatch(store, key)
        if remote_store:
            return destinations.ServerDestination(settings, local_watch, remote_store)
        if settings.into == "-":
            return destinations.PrintOnlyDestination(settings, local_watch)
        return destinations.DatabaseDestination(settings, local_watch)


def read_watch_status(settings: Settings, entry_name: str, reporter: Reporter) -> WatchStatus:
    """Return the state and positions of a watch from its datastore, without using a server."""
    with closing(SqliteStore(settings.collection, reporter, create=False)) as store:
        watch = StoredWatch(store, get_local_key(entry_name, settings))
        status = read_status(watch)
        if status.state.error_count is None and settings.into == "sqlite" and store.find_origin():
            store.create_collection()  # for the internal tables
            return status._replace(state=initialize_counts(watch))
        return status
