"""--retention: deletes the expired records of one watch."""

from typing import NamedTuple

from filefeed.watch.storage import id_ranges
from filefeed.watch.storage.base import Store
from filefeed.watch.storage.id_ranges import IdRange
from filefeed.watch.storage.replacements import delete_obsolete_replacements
from filefeed.watch.storage.watch_state import StoredWatch, WatchState

# A transaction ends at either limit. One range has at most the records of about one batch.
_MAX_RANGES_PER_TRANSACTION = 256
_MAX_RECORDS_PER_TRANSACTION = 4096


class DeletionResult(NamedTuple):
    state: WatchState  # with the new counts
    has_more: bool  # expired records may remain


def delete_records_before(watch: StoredWatch, time: str) -> DeletionResult | None:
    """Delete some records of `watch` whose _time precedes `time`. Return None if there are none."""
    store = watch.store

    def delete_records() -> DeletionResult:
        store.get_last_id(lock=True)
        ranges = id_ranges.find_expired_ranges(store, watch.key, time, _MAX_RANGES_PER_TRANSACTION)
        record_count = error_count = 0
        for id_range in ranges:
            range_record_count, range_error_count = _delete_from_range(store, id_range, time)
            record_count += range_record_count
            error_count += range_error_count
            if record_count >= _MAX_RECORDS_PER_TRANSACTION:
                break
        return DeletionResult(watch.add_counts(-record_count, -error_count), has_expired_range())

    def has_expired_range() -> bool:
        return bool(id_ranges.find_expired_ranges(store, watch.key, time, 1))

    if not store.run_transaction(has_expired_range, is_write=False):
        return None
    return store.run_transaction(delete_records)


def _delete_from_range(store: Store, id_range: IdRange, time: str) -> tuple[int, int]:
    """Delete the records before `time`, and shrink `id_range`. Count the records and errors."""
    in_range = f"FROM {store.table} WHERE _id BETWEEN {id_range.first_id} AND {id_range.last_id}"
    [counts] = store.execute(f"SELECT COUNT(*), COUNT(_error) {in_range} AND _time < ?", time)
    store.execute(f"DELETE {in_range} AND _time < ?", time)
    delete_obsolete_replacements(store, id_range.first_id, id_range.last_id)
    [(first_id, min_time)] = store.execute(f"SELECT MIN(_id), MIN(_time) {in_range}")
    id_ranges.delete_range(store, id_range)
    if min_time:
        id_ranges.insert_range(store, id_range._replace(first_id=first_id, min_time=min_time))
    return counts
