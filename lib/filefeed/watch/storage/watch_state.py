"""The stored state and positions of a watch: the tables _watches and _positions."""

import msgspec
from msgspec import Struct, field
from msgspec.structs import replace

from filefeed.core.errors import FatalError
from filefeed.watch.batch import Records
from filefeed.watch.position import Position, PositionUpdates
from filefeed.watch.storage.base import Store


class StateConflictError(Exception):
    """The store differs from the last commit of the watch, which must reload its positions."""


class WatchState(Struct, frozen=True):
    """The JSON keys are the stored format; filefeed-collection(5) describes them."""

    host: str = ""
    location: str = ""
    token: int = 0  # random, and new at each commit; 0 before the first
    record_count: int = field(default=0, name="records")
    origin: int = 0  # of the collection
    # The first and last ids of the records whose output is not confirmed.
    unprinted_ranges: tuple[tuple[int, int], ...] = field(default=(), name="unprinted")
    error_count: int | None = field(default=None, name="errors")  # None if not counted yet
    last_record_time: str = field(default="", name="last_time")
    max_record_time: str = field(default="", name="max_time")  # greater if the clock was set back
    server_key: str = ""  # in the local copy of a watch into a server: its key on that server

    def add_counts(self, record_count: int, error_count: int) -> WatchState:
        """Return the state with the counts increased. They can be negative."""
        return replace(
            self,
            record_count=max(self.record_count + record_count, 0),
            error_count=None
            if self.error_count is None
            else max(self.error_count + error_count, 0),
        )

    def add_records(self, records: Records, commit_time: str) -> WatchState:
        """Return the state after `records` were stored at `commit_time`."""
        if not records:
            return self
        record_times = records.columns["_time"] if records.removed_ids else [commit_time]
        return replace(
            self.add_counts(len(records), records.error_count),
            last_record_time=commit_time,
            max_record_time=max(self.max_record_time, *record_times),
        )


def get_states_by_key(store: Store) -> dict[str, WatchState]:
    """Return the states of the watches whose records are in the collection of `store`."""
    query = "SELECT watch, state FROM _watches WHERE collection = ? AND watch LIKE ?"
    rows = store.execute(query, store.collection_name, store.watch_key_pattern)
    return {key: _decode_json(store, state, WatchState) for key, state in rows}


class StoredWatch:
    """The rows of the watch `key` in `store`. The methods require a transaction."""

    def __init__(self, store: Store, key: str) -> None:
        self.store = store
        self.key = key

    def get_state(self) -> WatchState:
        rows = self.store.execute("SELECT state FROM _watches WHERE watch = ?", self.key)
        if not rows:
            return WatchState(error_count=0)
        return _decode_json(self.store, rows[0][0], WatchState)

    def get_positions(self) -> list[Position]:
        rows = self.store.execute("SELECT state FROM _positions WHERE watch = ?", self.key)
        return [_decode_json(self.store, position, Position) for (position,) in rows]

    def set_state(self, state: WatchState) -> None:
        values = self.key, self.store.collection_name, _encode_json(state)
        self.store.execute("REPLACE INTO _watches VALUES (?, ?, ?)", *values)

    def update_positions(self, updates: PositionUpdates) -> None:
        self.store.execute_many(
            "REPLACE INTO _positions VALUES (?, ?, ?)",
            [
                (self.key, number, _encode_json(position))
                for number, position in updates.items()
                if position
            ],
        )
        self.store.execute_many(
            "DELETE FROM _positions WHERE watch = ? AND number = ?",
            [(self.key, number) for number, position in updates.items() if not position],
        )

    def delete_positions(self) -> None:
        self.store.execute("DELETE FROM _positions WHERE watch = ?", self.key)

    def add_counts(self, record_count: int, error_count: int) -> WatchState:
        """Apply WatchState.add_counts to the stored state, and return the result."""
        state = self.get_state().add_counts(record_count, error_count)
        if state.token:
            self.set_state(state)
        return state


def _encode_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _decode_json[T](store: Store, text: str, value_type: type[T]) -> T:
    try:
        return msgspec.json.decode(text, type=value_type)
    except msgspec.DecodeError as error:
        raise FatalError(f"{store}: the positions of a watch are damaged: {error}") from None
