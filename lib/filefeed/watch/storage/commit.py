"""Commits a batch: its records, the positions and the state of the watch, in one transaction."""

from typing import NamedTuple

from msgspec.structs import replace

from filefeed.watch.batch import Batch, Records
from filefeed.watch.storage import id_ranges
from filefeed.watch.storage.base import InsertFunction, Store, format_id_condition, generate_token
from filefeed.watch.storage.id_ranges import IdRange
from filefeed.watch.storage.replacements import add_replacements
from filefeed.watch.storage.watch_state import StateConflictError, StoredWatch, WatchState


class CommitResult(NamedTuple):
    records: Records
    state: WatchState


def commit_batch(
    watch: StoredWatch, state: WatchState, batch: Batch, *, is_printing: bool, is_strict: bool
) -> CommitResult:
    """Commit `batch` for the watch whose last known state is `state`.

    With `is_strict`, raise StateConflictError if the store has a different commit of the watch.
    With `is_printing`, the records are marked as unprinted.
    """
    store, token = watch.store, generate_token()
    result: CommitResult | None = None

    def write_batch(insert_records: InsertFunction) -> CommitResult:
        nonlocal result
        previous_last_id = store.get_last_id(lock=True)
        stored_state = watch.get_state()
        if result and stored_state.token == token:
            return result  # the previous attempt was committed, but the response was lost
        if is_strict and stored_state.token != state.token:
            raise StateConflictError
        records, last_id = batch.assign_ids(previous_last_id, state.host)
        # The counts are those of the store, because reinterpret changes them too.
        new_state = replace(
            stored_state,
            host=state.host,
            location=state.location,
            origin=state.origin,
            token=token,
            unprinted_ranges=_get_ranges(records, previous_last_id, last_id) * is_printing,
        )
        if records or records.removed_ids:
            new_state = _write_records(watch, new_state, records, previous_last_id, last_id)
        if records:
            insert_records(records)
        watch.set_state(new_state)
        watch.update_positions(batch.position_updates)
        result = CommitResult(records, new_state)
        return result

    return store.run_insert_transaction(batch.get_fields(), write_batch)


def _get_ranges(
    records: Records, previous_last_id: int, last_id: int
) -> tuple[tuple[int, int], ...]:
    """Return the first and last id of each run of replaced or new records."""
    ranges = [(record_id, record_id) for record_id in records.removed_ids]
    return (*ranges, *[(previous_last_id + 1, last_id)] * (last_id > previous_last_id))


def _write_records(
    watch: StoredWatch, state: WatchState, records: Records, previous_last_id: int, last_id: int
) -> WatchState:
    """Update all tables for `records`, except for their insertion. Return the new `state`."""
    store = watch.store
    last_range = id_ranges.get_last_range(store)
    if (last_range.last_id if last_range else 0) < previous_last_id:
        while id_ranges.index_new_records(store):
            last_range = id_ranges.get_last_range(store)
    commit_time = records.columns["_time"][0] if records else ""
    if last_id > previous_last_id:
        new_range = IdRange(previous_last_id + 1, last_id, watch.key, commit_time, commit_time)
        id_ranges.append_range(store, new_range, last_range)
        store.execute(
            "UPDATE _collections SET last_id = ? WHERE name = ?", last_id, store.collection_name
        )
    if records.removed_ids:
        state = _remove_old_versions(watch, state, records, previous_last_id)
    return state.add_records(records, commit_time)


def _remove_old_versions(
    watch: StoredWatch, state: WatchState, records: Records, previous_last_id: int
) -> WatchState:
    """Delete `records.removed_ids`, and log those that are replaced. Return the new `state`."""
    store = watch.store
    source = f"FROM {store.table} WHERE {format_id_condition(records.removed_ids)}"
    rows = store.execute(f"SELECT _id, _time, _error IS NOT NULL {source}")
    store.execute(f"DELETE {source}")
    old_times_by_id = {record_id: time for record_id, time, _ in rows}
    if new_times_by_id := records.advance_replacement_times(old_times_by_id, state.max_record_time):
        add_replacements(store, list(new_times_by_id), previous_last_id)
        _index_replacements(store, watch.key, new_times_by_id)
    return state.add_counts(-len(rows), -sum(has_error for *_, has_error in rows))


def _index_replacements(store: Store, watch_key: str, times_by_id: dict[int, str]) -> None:
    for id_range, ids in id_ranges.group_by_range(store, times_by_id):
        if id_range:
            max_time = max(times_by_id[record_id] for record_id in ids)
            id_ranges.extend_range(store, id_range, id_range.last_id, max_time)
        else:  # the old versions had expired
            for record_id in ids:
                time = times_by_id[record_id]
                id_ranges.insert_range(store, IdRange(record_id, record_id, watch_key, time, time))
