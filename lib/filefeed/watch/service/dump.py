"""The subcommand dump."""

import os

from filefeed.core.reporter import Reporter
from filefeed.core.stdio import check_stdout_reader
from filefeed.watch.storage.output import RecordWriter
from filefeed.watch.storage.reader import RecordReader

_FOLLOW_INTERVAL_MS = 100


def dump_records(reader: RecordReader, write_records: RecordWriter, reporter: Reporter) -> None:
    """Pass the records that `reader` has now to `write_records`."""
    for records in reader.iter_new_records():
        write_records(records)
        if not os.isatty(1):
            reporter.add_progress(len(records), "records")


def follow_records(reader: RecordReader, write_records: RecordWriter) -> None:
    """Pass records to `write_records` as they are committed, until stdout is closed."""
    while True:
        for records in reader.iter_new_records():
            write_records(records)
        check_stdout_reader(_FOLLOW_INTERVAL_MS)
