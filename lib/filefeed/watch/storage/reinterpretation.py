"""The storage side of reinterpret: replaces the fields and _error of stored records."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial
from itertools import compress
from typing import NamedTuple

from filefeed.watch.batch import Records
from filefeed.watch.field_table import Fields, FieldTable
from filefeed.watch.storage import id_ranges
from filefeed.watch.storage.base import InsertFunction, Store, format_id_condition
from filefeed.watch.storage.reader import iter_pages
from filefeed.watch.storage.watch_state import StoredWatch

# Returns the fields of each record, and the errors by index.
type ParseFunction = Callable[[Records], tuple[list[Fields], dict[int, str]]]


class ReinterpretedPage(NamedTuple):
    record_count: int
    error_count: int
    skipped_count: int  # records without _txt


def reinterpret_records(
    store: Store, parse_records: ParseFunction, errors_only: bool
) -> Iterator[ReinterpretedPage]:
    """Apply `parse_records` to the records that have _txt, and commit each page separately.

    A record that is replaced or deleted while it is being parsed is left as it is.
    """
    store.read_origin()
    store.create_collection()  # for the internal tables
    id_ranges.index_all_records(store)
    last_id = store.run_transaction(store.get_last_id, is_write=False)
    conditions = ["_error IS NOT NULL"] if errors_only else []
    for page in iter_pages(store, 1, last_id, *conditions):
        has_text = [text is not None for text in page.columns["_txt"]]
        if records := _filter_records(page, has_text):
            fields, errors_by_index = parse_records(records)
            errors = list(map(errors_by_index.get, range(len(records))))
            records = Records(records.columns | {"_error": errors}, FieldTable(fields))
        while records:
            replace_page = partial(_replace_if_unchanged, store, records)
            is_unchanged = store.run_insert_transaction(records.fields, replace_page)
            if all(is_unchanged):
                break
            records = _filter_records(records, is_unchanged)
        yield ReinterpretedPage(len(records), records.error_count, has_text.count(False))


def _replace_if_unchanged(store: Store, records: Records, insert: InsertFunction) -> list[bool]:
    """Return for each record whether it is still stored. Write `records` only if all are."""
    store.get_last_id(lock=True)
    ids = records.columns["_id"]
    source = f"FROM {store.table} WHERE {format_id_condition(ids)}"
    rows = store.execute(f"SELECT _id, _time, _error IS NOT NULL {source}")
    times_by_id = {record_id: time for record_id, time, _ in rows}
    pairs = zip(ids, records.columns["_time"], strict=True)
    is_unchanged = [times_by_id.get(record_id) == time for record_id, time in pairs]
    if all(is_unchanged):
        store.execute(f"DELETE {source}")  # unlike an UPDATE, this clears every old field column
        insert(records)
        errors_by_id = dict(zip(ids, records.columns["_error"], strict=True))
        error_deltas_by_id = {
            record_id: delta
            for record_id, _, had_error in rows
            if (delta := (errors_by_id[record_id] is not None) - had_error)
        }
        _update_error_counts(store, error_deltas_by_id)
    return is_unchanged


def _update_error_counts(store: Store, deltas_by_id: dict[int, int]) -> None:
    deltas_by_key: Counter[str] = Counter()
    for id_range, ids in id_ranges.group_by_range(store, deltas_by_id):
        if id_range:
            deltas_by_key[id_range.watch_key] += sum(deltas_by_id[record_id] for record_id in ids)
    for watch_key, delta in deltas_by_key.items():
        StoredWatch(store, watch_key).add_counts(0, delta)


def _filter_records(records: Records, is_selected: list[bool]) -> Records:
    columns = {
        name: list(compress(values, is_selected)) for name, values in records.columns.items()
    }
    return Records(columns, FieldTable(list(compress(records.fields.get_rows(), is_selected))))
