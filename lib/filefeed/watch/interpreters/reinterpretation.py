"""Compute the fields of a stored record again, without losing what only the old fields contain."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from filefeed.watch.batch import RecordChunk
from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import Format, ParseContext
from filefeed.watch.interpreters.chunk_parser import parse_records

# The offsets of all time zones are multiples of the first, and differ by at most the second.
_ZONE_OFFSET_UNIT = timedelta(minutes=15)
_MAX_ZONE_DIFFERENCE = timedelta(hours=26)


class StoredRecord(NamedTuple):
    """The columns of a record that reinterpretation reads."""

    text: str
    raw: bytes | None
    import_time: float  # _time, in seconds since 1970
    fields: Fields
    error: str | None


class Interpretation(NamedTuple):
    """The new fields and _error of a record."""

    fields: Fields
    error: str | None


def parse_stored_record(
    record: StoredRecord, record_format: Format, field_types: dict[str, str]
) -> Interpretation | None:
    """Parse `record`, or return None if the format drops it.

    A time without a year or zone was completed from the mtime and TZ at the import. Neither is
    stored, so the stored time supplies both.
    """
    time_names = [name for name in field_types if field_types[name] == "time"]
    if record_format.has_local_time:
        time_names.append("time")
    old_times = {
        name: time for name in time_names if (time := _parse_zoned_time(record.fields.get(name)))
    }
    mtime = max(old_times.values()).timestamp() if old_times else record.import_time
    chunk = RecordChunk([record.text], 0, {0: record.raw} if record.raw else {})
    context = ParseContext(mtime, field_types=field_types)
    parse_records(chunk, record_format._replace(split_group=None), context, redact_errors=False)
    if not chunk.fields:
        return None
    fields = chunk.fields[0]
    # If the host differs, the old parser split the line elsewhere, and its time is wrong too.
    if fields.get("host") == record.fields.get("host"):
        for name, old_time in old_times.items():
            new_time = _parse_zoned_time(fields.get(name))
            if new_time and _is_zone_difference(new_time - old_time):
                fields[name] = old_time.isoformat()
    return Interpretation(fields, chunk.errors_by_index.get(0))


def is_regression(record: StoredRecord, result: Interpretation) -> bool:
    """Return whether `result` is a failure that would replace better fields of `record`."""
    if not (result.error and record.fields):
        return False
    return not record.error or len(result.fields) < len(record.fields)


def _parse_zoned_time(value: object) -> datetime | None:
    """Return `value` in UTC if it is an ISO 8601 time with a zone."""
    with suppress(ValueError, OverflowError):
        if isinstance(value, str) and (time := datetime.fromisoformat(value)).tzinfo:
            return time.astimezone(UTC)
    return None


def _is_zone_difference(difference: timedelta) -> bool:
    return abs(difference) <= _MAX_ZONE_DIFFERENCE and not difference % _ZONE_OFFSET_UNIT
