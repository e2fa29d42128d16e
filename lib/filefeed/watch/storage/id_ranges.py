"""The table _ranges: a block range index from ids to their watch and their span of _time.

It costs one row per commit or less, where an index on _time would cost one per record. Every
record up to the end of the last range is in exactly one range. Records after it were written by a
release without this table, and `index_new_records` adds them. The functions require a transaction.
"""

from collections.abc import Iterable
from functools import cache
from itertools import groupby
from typing import NamedTuple

from filefeed.watch.storage.base import Store
from filefeed.watch.storage.watch_state import WatchState, get_states_by_key

MAX_MERGED_IDS = 4096  # a range of this size is not extended by a later commit
_RECORDS_PER_INDEX_STEP = 16384
_SELECT = "SELECT first_id, last_id, watch, min_time, max_time FROM _ranges WHERE collection = ?"
_WHERE_KEY = "WHERE collection = ? AND first_id = ?"


class IdRange(NamedTuple):
    first_id: int
    last_id: int
    watch_key: str  # "" if the watch is unknown
    min_time: str
    max_time: str


def get_last_range(store: Store) -> IdRange | None:
    rows = store.execute(f"{_SELECT} ORDER BY first_id DESC LIMIT 1", store.collection_name)
    return IdRange(*rows[0]) if rows else None


def get_indexed_id(store: Store) -> int:
    """Return the id up to which all records are in a range."""
    last_range = get_last_range(store)
    return last_range.last_id if last_range else 0


def find_expired_ranges(store: Store, watch_key: str, time: str, max_count: int) -> list[IdRange]:
    """Return the oldest ranges of a watch that may contain a record before `time`."""
    query = f"{_SELECT} AND watch = ? AND min_time < ? ORDER BY min_time LIMIT ?"
    rows = store.execute(query, store.collection_name, watch_key, time, max_count)
    return list(map(IdRange._make, rows))


def find_id_spans(store: Store, since: str, until: str) -> list[tuple[int, int]]:
    """Return disjoint spans of ids, in order, that include all records in [`since`, `until`)."""
    # The grouping bounds the result if interleaved watches have made many short ranges.
    query = (
        "SELECT MIN(first_id), MAX(last_id) FROM _ranges"
        " WHERE collection = ? AND max_time >= ? AND min_time < ? GROUP BY first_id >> 14"
    )
    spans = store.execute(query, store.collection_name, since, until)
    return sorted([*spans, (get_indexed_id(store) + 1, store.get_last_id())])


def group_by_range(store: Store, ids: Iterable[int]) -> list[tuple[IdRange | None, list[int]]]:
    """Pair each range that contains some of `ids` with those ids, and None with the others."""
    id_range: IdRange | None = None

    def find_range(record_id: int) -> IdRange | None:
        nonlocal id_range
        if not id_range or record_id > id_range.last_id:
            query = f"{_SELECT} AND first_id <= ? ORDER BY first_id DESC LIMIT 1"
            rows = store.execute(query, store.collection_name, record_id)
            id_range = IdRange(*rows[0]) if rows else None
        return id_range if id_range and record_id <= id_range.last_id else None

    return [(key, list(group)) for key, group in groupby(sorted(ids), find_range)]


def insert_range(store: Store, id_range: IdRange) -> None:
    store.execute("INSERT INTO _ranges VALUES (?, ?, ?, ?, ?, ?)", store.collection_name, *id_range)


def delete_range(store: Store, id_range: IdRange) -> None:
    store.execute(f"DELETE FROM _ranges {_WHERE_KEY}", store.collection_name, id_range.first_id)


def extend_range(store: Store, id_range: IdRange, last_id: int, time: str) -> None:
    """Make `id_range` end at `last_id`, and include `time`, which must not precede its min_time."""
    values = last_id, max(id_range.max_time, time), store.collection_name, id_range.first_id
    store.execute(f"UPDATE _ranges SET last_id = ?, max_time = ? {_WHERE_KEY}", *values)


def append_range(store: Store, new_range: IdRange, last_range: IdRange | None) -> None:
    """Add `new_range` after `last_range`, or merge the two."""
    if (
        last_range
        and last_range.watch_key == new_range.watch_key
        and last_range.min_time <= new_range.min_time
        and last_range.last_id + 1 == new_range.first_id
        and new_range.first_id - last_range.first_id < MAX_MERGED_IDS
    ):
        extend_range(store, last_range, new_range.last_id, new_range.max_time)
    else:
        insert_range(store, new_range)


def index_new_records(store: Store) -> bool:
    """Add ranges for some of the records after the last range. Return False if there are none."""
    query = f"SELECT _id, _time, _host, _file FROM {store.table} WHERE _id > ? ORDER BY _id LIMIT ?"
    if not (rows := store.execute(query, get_indexed_id(store), _RECORDS_PER_INDEX_STEP)):
        return False
    states_by_key = get_states_by_key(store)
    infer_watch_key = cache(lambda host, path: _infer_watch_key(states_by_key, host, path))
    for watch_key, group in groupby(rows, lambda row: infer_watch_key(*row[2:])):
        ids, times, *_ = zip(*group, strict=True)
        insert_range(store, IdRange(ids[0], ids[-1], watch_key, min(times), max(times)))
    return True


def index_all_records(store: Store) -> None:
    """Repeat index_new_records in transactions of its own."""

    def index_next_records() -> bool:
        store.get_last_id(lock=True)
        return index_new_records(store)

    while store.run_transaction(index_next_records):
        pass


def count_errors(store: Store, watch_key: str) -> tuple[int, str]:
    """Return the number of records of a watch that have _error, and the greatest _time."""
    query = (
        f"SELECT COUNT(record._error), MAX(record._time) FROM _ranges JOIN {store.table} AS record"
        " ON record._id BETWEEN _ranges.first_id AND _ranges.last_id"
        " WHERE _ranges.collection = ? AND _ranges.watch = ?"
    )
    [(error_count, max_time)] = store.execute(query, store.collection_name, watch_key)
    return error_count, max_time or ""


def _infer_watch_key(states_by_key: dict[str, WatchState], host: str, path: str) -> str:
    """Return the only watch that can have stored a record with this _host and _file, or ""."""
    keys = list(states_by_key)
    if len(keys) > 1:
        keys = [
            key
            for key, state in states_by_key.items()
            if f"{path}/".startswith(f"{state.location.rstrip('/')}/")
        ]
    if len(keys) > 1:
        keys = [key for key in keys if states_by_key[key].host == host]
    return keys[0] if len(keys) == 1 else ""
