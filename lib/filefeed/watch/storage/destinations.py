"""The destinations of a watch's batches: SQLite, a server, standard output only, or a dry run."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from filefeed.core.path_text import decode_with_escapes
from filefeed.core.reporter import Reporter
from filefeed.watch.batch import Batch, Records, format_record_time
from filefeed.watch.position import PositionUpdates
from filefeed.watch.settings import STDIN_LOCATION, Settings
from filefeed.watch.storage import id_ranges
from filefeed.watch.storage.base import Store, generate_token
from filefeed.watch.storage.commit import commit_batch
from filefeed.watch.storage.output import RecordWriter
from filefeed.watch.storage.reader import iter_pages
from filefeed.watch.storage.resumption import (
    WatchStatus,
    create_initial_status,
    find_server_watch,
    initialize_counts,
    read_status,
    save_status,
)
from filefeed.watch.storage.retention import delete_records_before
from filefeed.watch.storage.sqlite import SqliteStore
from filefeed.watch.storage.watch_state import StoredWatch, WatchState

_RETENTION_INTERVAL_SECONDS = 1


class Destination(ABC):
    """Stores the batches of the watch with `settings`, and passes their records to a writer."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._is_stdin = settings.location == STDIN_LOCATION
        self._state = WatchState()

    @abstractmethod
    def load_status(self) -> WatchStatus:
        """Return what the watch resumes from. The state has the origin of the records."""

    @abstractmethod
    def write_batch(self, batch: Batch, write_records: RecordWriter | None) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def iter_unprinted_records(self) -> Iterator[Records]:
        """Yield the stored records whose output was not confirmed before the last exit."""
        return iter(())

    def delete_expired_records(self) -> bool:
        """Run at most one transaction. Return whether expired records remain."""
        return False

    def _resume_from(self, status: WatchStatus, origin: int) -> WatchStatus:
        location = decode_with_escapes(self._settings.location)
        self._state = replace(
            status.state, host=self._settings.host, location=location, origin=origin
        )
        return WatchStatus(self._state, status.positions)


class DatabaseDestination(Destination):
    """Commits each batch to the store of `watch`, and then prints it."""

    def __init__(self, settings: Settings, watch: StoredWatch) -> None:
        super().__init__(settings)
        self._watch = watch
        self._next_retention_time = 0.0
        watch.store.create_collection()

    def load_status(self) -> WatchStatus:
        id_ranges.index_all_records(self._watch.store)
        status = self._read_status()
        if status.state.error_count is None:
            status = status._replace(state=initialize_counts(self._watch))
        return self._resume_from(status, self._watch.store.read_origin())

    def write_batch(self, batch: Batch, write_records: RecordWriter | None) -> None:
        records, self._state = commit_batch(
            self._watch,
            self._state,
            batch,
            is_printing=bool(write_records),
            is_strict=not self._is_stdin,  # standard input cannot be read again
        )
        self._copy_state(batch.position_updates)
        if write_records and (records or records.removed_ids):
            write_records(records)
            self._watch.store.run_transaction(self._confirm_output)

    def iter_unprinted_records(self) -> Iterator[Records]:
        for first_id, last_id in self._state.unprinted_ranges:
            yield from iter_pages(self._watch.store, first_id, last_id)

    def delete_expired_records(self) -> bool:
        retention_seconds = self._settings.retention_seconds
        if not retention_seconds or time.monotonic() < self._next_retention_time:
            return False
        cutoff_time = format_record_time(datetime.now(UTC) - timedelta(seconds=retention_seconds))
        if result := delete_records_before(self._watch, cutoff_time):
            stored = result.state
            counts = {"record_count": stored.record_count, "error_count": stored.error_count}
            self._state = replace(self._state, **counts)
            self._copy_state({})
            if result.has_more:
                return True
        self._next_retention_time = time.monotonic() + _RETENTION_INTERVAL_SECONDS
        return False

    def close(self) -> None:
        self._watch.store.close()

    def _read_status(self) -> WatchStatus:
        return read_status(self._watch)

    def _copy_state(self, position_updates: PositionUpdates) -> None:
        """Called after each change of the stored state."""

    def _confirm_output(self) -> None:
        self._watch.store.get_last_id(lock=True)
        state = self._watch.get_state()
        if state.token == self._state.token:
            self._watch.set_state(replace(state, unprinted_ranges=()))


class ServerDestination(DatabaseDestination):
    """Stores in `server`. `local_watch` gets a copy of the state and positions, for list-watch."""

    def __init__(self, settings: Settings, local_watch: StoredWatch, server: Store) -> None:
        super().__init__(settings, StoredWatch(server, ""))  # _read_status finds the key
        self._local_watch = local_watch
        server.waits_for_server = True

    def load_status(self) -> WatchStatus:
        status = super().load_status()
        save_status(self._local_watch, status._replace(state=self._get_local_state()))
        return status

    def close(self) -> None:
        self._local_watch.store.close()
        super().close()

    def _read_status(self) -> WatchStatus:
        local_watch, host = self._local_watch, self._settings.host
        self._watch, status = find_server_watch(
            self._watch.store, local_watch.key, read_status(local_watch), host
        )
        if status.state.token and status.state.host != host:
            # The new token makes a host that still runs this watch reload it.
            origin = self._watch.store.read_origin()
            state = replace(status.state, host=host, origin=origin, token=generate_token())
            save_status(self._watch, status := status._replace(state=state))
        return status

    def _copy_state(self, position_updates: PositionUpdates) -> None:
        _save_changes(self._local_watch, self._get_local_state(), position_updates)

    def _get_local_state(self) -> WatchState:
        return replace(self._state, server_key=self._watch.key)


class PrintOnlyDestination(Destination):
    """--into -: prints each batch, and then stores only its positions in `watch`."""

    def __init__(self, settings: Settings, watch: StoredWatch) -> None:
        super().__init__(settings)
        self._watch = watch

    def load_status(self) -> WatchStatus:
        status = create_initial_status() if self._is_stdin else read_status(self._watch)
        return self._resume_from(status, status.state.origin or generate_token())

    def write_batch(self, batch: Batch, write_records: RecordWriter | None) -> None:
        self._state = _print_batch(self._state, batch, write_records)
        _save_changes(self._watch, self._state, batch.position_updates)

    def close(self) -> None:
        self._watch.store.close()


class DryRunDestination(Destination):
    """--dry-run: prints each batch. It reads the stored positions, and writes nothing."""

    def __init__(
        self, settings: Settings, local_key: str, server: Store | None, reporter: Reporter
    ) -> None:
        super().__init__(settings)
        self._local_key = local_key
        self._server = server
        self._reporter = reporter

    def load_status(self) -> WatchStatus:
        settings, status, last_id = self._settings, create_initial_status(), None
        if os.path.exists(settings.collection.database_path):
            with closing(SqliteStore(settings.collection, self._reporter, create=False)) as store:
                status = read_status(StoredWatch(store, self._local_key))
                last_id = _find_last_id(store)
        if self._server:
            _, status = find_server_watch(self._server, self._local_key, status, settings.host)
            last_id = _find_last_id(self._server)
        if settings.into != "-":
            state = replace(status.state, record_count=last_id or 0)
            status = create_initial_status() if last_id is None else status._replace(state=state)
        return self._resume_from(status, generate_token())

    def write_batch(self, batch: Batch, write_records: RecordWriter | None) -> None:
        self._state = _print_batch(self._state, batch, write_records)

    def close(self) -> None:
        if self._server:
            self._server.close()


def _find_last_id(store: Store) -> int | None:
    """Return the last id of the collection, or None if it does not exist."""
    return store.run_transaction(store.get_last_id, is_write=False) if store.find_origin() else None


def _print_batch(state: WatchState, batch: Batch, write_records: RecordWriter | None) -> WatchState:
    """Print `batch` with the ids after `state.record_count`, and return the new state."""
    records, last_id = batch.assign_ids(state.record_count, state.host)
    commit_time = records.columns["_time"][0] if records else ""
    records.advance_replacement_times({}, state.max_record_time)
    if write_records and (records or records.removed_ids):
        write_records(records)
    state = state.add_records(records, commit_time)
    return replace(state, token=generate_token(), record_count=last_id)


def _save_changes(watch: StoredWatch, state: WatchState, position_updates: PositionUpdates) -> None:
    def write_changes() -> None:
        watch.set_state(state)
        watch.update_positions(position_updates)

    watch.store.run_transaction(write_changes)
