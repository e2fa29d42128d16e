"""The content of one transaction: records, and the positions that result from storing them."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from itertools import chain
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from filefeed.core.path_text import decode_with_escapes
from filefeed.watch.field_table import Fields, FieldTable
from filefeed.watch.position import PositionUpdates, RecordIdRef

BATCH_SIZE_BYTES = 1 << 20
# With an interpreter, a record takes several times the memory and the time.
PARSED_BATCH_SIZE_BYTES = BATCH_SIZE_BYTES // 2
# Counted towards the size, so that short lines and small files also fill a batch.
_RECORD_OVERHEAD_BYTES = 64
_CHUNK_OVERHEAD_BYTES = 1024

# The columns that every collection has, and those among them that are NULL in most records.
SYSTEM_COLUMNS = ("_id", "_file", "_txt", "_host", "_time", "_partial", "_raw", "_error", "_fields")
SPARSE_COLUMNS = ("_partial", "_raw", "_error")
RESERVED_NAMES = frozenset((*SYSTEM_COLUMNS, "_origin"))
MAX_RECORD_TIME = "A"  # sorts after every value of _time

# Takes lines, the header of their file, and whether the writer is idle or finished. Returns the
# index of each line that starts a record. The last record may continue in later lines, unless the
# last index equals the number of lines.
type LineGrouper = Callable[[list[str], str, bool], list[int]]


def format_record_time(time: datetime) -> str:
    """Return the aware `time` in the format of the column _time."""
    return time.astimezone(UTC).isoformat(timespec="microseconds").replace("+00:00", "Z")


class RecordChunk(Struct):
    """Consecutive records of one file.

    With `replaced_ref` or `id_ref`, they are from one group of lines. That is at most one record,
    except in a container log, where the lines of stdout and stderr can be interleaved.
    """

    texts: list[str]
    input_size: int  # bytes
    raw_by_index: dict[int, bytes] = {}  # the bytes of the records that failed to decode
    is_partial: bool = False  # the record has no final newline
    replaced_ref: RecordIdRef | None = None  # the stored record to replace, or to delete
    id_ref: RecordIdRef | None = None  # receives the id of the record
    fields: list[Fields] = []  # one item per text; empty if there is no interpreter
    errors_by_index: dict[int, str] = {}


class Records(Struct):
    """Records with ids, in columnar form."""

    columns: dict[str, list[Any]]  # system columns; a sparse column without values is omitted
    fields: FieldTable
    removed_ids: list[int] = []  # of stored records that are replaced or deleted

    def __len__(self) -> int:
        return len(self.columns["_id"])

    @property
    def error_count(self) -> int:
        errors = self.columns.get("_error", [])
        return len(errors) - errors.count(None)

    def advance_replacement_times(
        self, old_times_by_id: dict[int, str], default_old_time: str
    ) -> dict[int, str]:
        """Give each replacing record a later _time than its old version, and return it by id.

        _time orders the versions of a record, and the clock may have been set back.
        """
        removed_ids, times = set(self.removed_ids), self.columns["_time"]
        new_times_by_id = {}
        for index, record_id in enumerate(self.columns["_id"] if removed_ids else ()):
            if record_id in removed_ids:
                old_time = old_times_by_id.get(record_id, default_old_time)
                if times[index] <= old_time:
                    next_time = datetime.fromisoformat(old_time) + timedelta(microseconds=1)
                    times[index] = format_record_time(next_time)
                new_times_by_id[record_id] = times[index]
        return new_times_by_id


class IdAssignment(NamedTuple):
    """The records of a batch, and the highest id that is allocated after them."""

    records: Records
    last_id: int


class Batch:
    """Collects the record chunks and position updates that are committed together."""

    def __init__(self, full_size_bytes: int = BATCH_SIZE_BYTES) -> None:
        self._full_size_bytes = full_size_bytes
        self.position_updates: PositionUpdates = {}
        self.size_bytes = 0
        self.omits_text = False  # set for --no-text
        self._named_chunks: list[tuple[str, RecordChunk]] = []
        self._fields: FieldTable | None = None

    def __bool__(self) -> bool:
        return bool(self._named_chunks or self.position_updates)

    @property
    def record_count(self) -> int:
        return sum(len(chunk.texts) for _, chunk in self._named_chunks)

    @property
    def is_full(self) -> bool:
        return self.size_bytes >= self._full_size_bytes

    def add_chunk(self, path: bytes, chunk: RecordChunk) -> None:
        """Append the records of `chunk`, with `path` as their _file column."""
        overhead = _RECORD_OVERHEAD_BYTES * len(chunk.texts) + _CHUNK_OVERHEAD_BYTES
        self.size_bytes += chunk.input_size + overhead
        if chunk.texts or chunk.replaced_ref:
            self._named_chunks.append((decode_with_escapes(path), chunk))

    def copy_positions(self) -> None:
        """Keep the current state of the updated positions, so that the source can read ahead.

        Each copy shares its `record_ref`, which gets its id at the commit.
        """
        self.position_updates = {
            number: position and replace(position)
            for number, position in self.position_updates.items()
        }

    def get_fields(self) -> FieldTable:
        """Return the fields of all records. No chunk may be added after this call."""
        if self._fields is None:
            rows = chain.from_iterable(chunk.fields for _, chunk in self._named_chunks)
            self._fields = FieldTable(list(rows))
        return self._fields

    def set_fields(self, fields: FieldTable) -> None:
        """Use `fields` instead of the fields in the chunks."""
        self._fields = fields

    def assign_ids(self, last_id: int, host: str) -> IdAssignment:
        """Build the records, with ids from `last_id` + 1 and `host` as their _host column.

        A record that replaces another takes the id of that record. Each `id_ref` is updated.
        """
        ids: list[int] = []
        file_names: list[str] = []
        texts: list[str] = []
        removed_ids = []
        sparse_columns: dict[str, dict[int, object]] = {name: {} for name in SPARSE_COLUMNS}
        for file_name, chunk in self._named_chunks:
            first_row, record_count = len(ids), len(chunk.texts)
            for index, raw in chunk.raw_by_index.items():
                sparse_columns["_raw"][first_row + index] = raw
            for index, error in chunk.errors_by_index.items():
                sparse_columns["_error"][first_row + index] = error
            if chunk.is_partial and record_count:
                sparse_columns["_partial"][first_row + record_count - 1] = True
            if chunk.replaced_ref and chunk.replaced_ref.id:
                old_ids = [chunk.replaced_ref.id, *chunk.replaced_ref.more_ids]
                removed_ids += old_ids
                ids += old_ids[:record_count]
            new_count = first_row + record_count - len(ids)
            ids += range(last_id + 1, last_id + 1 + new_count)
            last_id += new_count
            if chunk.id_ref and record_count:
                chunk.id_ref.id, chunk.id_ref.more_ids = ids[first_row], tuple(ids[first_row + 1 :])
            file_names += [file_name] * record_count
            texts += chunk.texts
        timestamp = format_record_time(datetime.now(UTC))
        columns: dict[str, list[Any]] = {"_id": ids, "_file": file_names, "_txt": texts}
        columns |= {"_host": [host] * len(ids), "_time": [timestamp] * len(ids)}
        if self.omits_text:
            del columns["_txt"], sparse_columns["_raw"]
        for name, values_by_row in sparse_columns.items():
            if values_by_row:
                columns[name] = list(map(values_by_row.get, range(len(ids))))
        return IdAssignment(Records(columns, self.get_fields(), removed_ids), last_id)
