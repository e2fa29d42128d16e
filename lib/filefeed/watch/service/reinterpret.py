"""The subcommand reinterpret."""

from datetime import datetime
from functools import partial

from filefeed.core.reporter import Reporter
from filefeed.watch.batch import Records
from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.reinterpretation import StoredRecord
from filefeed.watch.interpreters.runner import InterpreterRunner
from filefeed.watch.settings import Settings
from filefeed.watch.storage.base import Store
from filefeed.watch.storage.reinterpretation import reinterpret_records


def reinterpret_collection(
    store: Store, settings: Settings, errors_only: bool, reporter: Reporter
) -> None:
    """Parse the records in `store` again, with the interpreter and field types of `settings`."""
    interpreter = InterpreterRunner(settings, reporter)
    interpreter.check_reinterpretable()
    skipped_count = 0
    for page in reinterpret_records(store, partial(_parse_records, interpreter), errors_only):
        skipped_count += page.skipped_count
        reporter.add_progress(page.record_count, "records")
    interpreter.report_parse_errors(is_final=True)
    if skipped_count:
        reporter.report_warning(
            f"{settings.collection}: records without _txt keep their fields: {skipped_count:,}"
        )


def _parse_records(
    interpreter: InterpreterRunner, records: Records
) -> tuple[list[Fields], dict[int, str]]:
    """Return the new fields of each of `records`, and their errors by index."""
    columns, null_column = records.columns, [None] * len(records)
    stored_records = map(
        StoredRecord,
        columns["_txt"],
        columns.get("_raw", null_column),
        (datetime.fromisoformat(text).timestamp() for text in columns["_time"]),
        records.fields.get_rows() or [{}] * len(records),
        columns.get("_error", null_column),
        strict=True,
    )
    results = [interpreter.reinterpret_record(record) or record for record in stored_records]
    errors_by_index = {index: result.error for index, result in enumerate(results) if result.error}
    return [result.fields for result in results], errors_by_index
