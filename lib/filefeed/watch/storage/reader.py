"""Reads stored records in pages, so that a stalled consumer keeps no transaction open."""

from collections.abc import Iterator
from datetime import datetime
from functools import partial
from itertools import batched, compress, count

import msgspec

from filefeed.core.errors import FatalError
from filefeed.watch.batch import (
    BATCH_SIZE_BYTES,
    MAX_RECORD_TIME,
    SPARSE_COLUMNS,
    SYSTEM_COLUMNS,
    Records,
    format_record_time,
)
from filefeed.watch.field_table import Fields, FieldTable
from filefeed.watch.storage.base import Row, Store, format_id_condition
from filefeed.watch.storage.id_ranges import find_id_spans
from filefeed.watch.storage.replacements import find_replacements

_MAX_PAGE_RECORDS = 4096
_MAX_PAGE_BYTES = 2 * BATCH_SIZE_BYTES


class RecordReader:
    """A cursor over the records after `after_id` with `since` <= _time < `until`.

    With `follow`, it waits for a server that is unreachable.
    """

    def __init__(
        self,
        store: Store,
        after_id: int = 0,
        since: datetime | None = None,
        until: datetime | None = None,
        follow: bool = False,
    ) -> None:
        self.origin = store.read_origin()
        store.waits_for_server = follow
        self._store = store
        self._last_read_id = after_id
        self._last_revision = 0
        self._has_internal_tables = False
        self._time_span = (
            format_record_time(since) if since else "",
            format_record_time(until) if until else MAX_RECORD_TIME,
        )
        self._is_index_required = bool(since or until)
        time_condition = "_time >= '{}' AND _time < '{}'".format(*self._time_span)
        self._conditions = [time_condition] if since or until else []

    def iter_new_records(self) -> Iterator[Records]:
        """Yield what was committed since the previous call: replaced records, then new ones."""
        store, last_read_id = self._store, self._last_read_id
        last_id, id_spans, revisions_by_id = store.run_transaction(
            self._find_changes, is_write=False
        )
        replaced_ids = sorted(filter(last_read_id.__ge__, revisions_by_id))
        for ids in batched(replaced_ids, _MAX_PAGE_RECORDS, strict=False):
            yield from iter_pages(
                store, ids[0], ids[-1], format_id_condition(ids), *self._conditions
            )
        for first_id, span_last_id in id_spans:
            first_id = max(first_id, last_read_id + 1)
            yield from iter_pages(store, first_id, span_last_id, *self._conditions)
        self._last_read_id = max(last_id, last_read_id)
        self._last_revision = max(revisions_by_id.values(), default=self._last_revision)
        self._is_index_required = False

    def _find_changes(self) -> tuple[int, list[tuple[int, int]], dict[int, int]]:
        """Return the last id, the spans of ids to read, and the revisions of replaced records."""
        store = self._store
        if store.get_origin() != self.origin:
            raise FatalError(f"{store}: the collection {store.collection_name} was dropped")
        self._has_internal_tables = self._has_internal_tables or store.has_internal_tables()
        last_id = store.get_last_id()
        id_spans, revisions_by_id = [(1, last_id)], {}
        if self._has_internal_tables:
            revisions_by_id = find_replacements(store, self._last_read_id, self._last_revision)
            if self._is_index_required:
                id_spans = find_id_spans(store, *self._time_span)
        return last_id, id_spans, revisions_by_id


def iter_pages(store: Store, first_id: int, last_id: int, *conditions: str) -> Iterator[Records]:
    """Yield the records from `first_id` to `last_id` that satisfy all SQL `conditions`."""
    while first_id <= last_id:
        condition = " AND ".join([f"_id BETWEEN {first_id} AND {last_id}", *conditions])
        page = store.run_transaction(partial(_select_page, store, condition), is_write=False)
        if not page:
            return
        first_id = page.columns["_id"][-1] + 1
        yield page


def _select_page(store: Store, condition: str) -> Records | None:
    source = f"FROM {store.table} WHERE {condition} ORDER BY _id LIMIT ?"
    size_query = (
        f"SELECT SUM(size) FROM (SELECT LENGTH(COALESCE(_txt, _fields)) AS size {source}) AS page"
    )
    limit = _MAX_PAGE_RECORDS
    while limit > 1 and (store.execute(size_query, limit)[0][0] or 0) > _MAX_PAGE_BYTES:
        limit //= 4
    field_names = store.get_fallback_field_names()
    column_list = ", ".join(f"`{name}`" for name in (*SYSTEM_COLUMNS, *field_names))
    rows = store.execute(f"SELECT {column_list} {source}", limit)
    return _convert_rows(rows, field_names) if rows else None


def _convert_rows(rows: list[Row], field_names: list[str]) -> Records:
    """Convert `rows` of SYSTEM_COLUMNS and `field_names` to Records."""
    all_values = list(map(list, zip(*rows, strict=True)))
    columns = dict(zip(SYSTEM_COLUMNS, all_values, strict=False))
    encoded_fields = columns.pop("_fields")
    fields: list[Fields] = []
    if field_names or any(encoded_fields):
        fields = [{} for _ in rows]
        for name, values in zip(field_names, all_values[len(SYSTEM_COLUMNS) :], strict=True):
            for record_fields, value in zip(fields, values, strict=True):
                if value is not None:
                    record_fields[name] = value
        for index in compress(count(), encoded_fields):
            fields[index] = msgspec.json.decode(encoded_fields[index])
    for name in SPARSE_COLUMNS:
        if not any(columns[name]):
            del columns[name]
    if "_partial" in columns:
        columns["_partial"] = [bool(is_partial) or None for is_partial in columns["_partial"]]
    return Records(columns, FieldTable(fields))
