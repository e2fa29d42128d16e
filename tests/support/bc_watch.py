"""Runs the real bc-watch, with the home directory ./home and the collection ds.c by default."""

import csv
import io
import os
import signal
import sqlite3
import time
from collections import Counter
from contextlib import closing, contextmanager
from itertools import pairwise

from support.files import append_to_file, write_file
from support.process import (
    BackgroundProcess,
    get_process_state,
    parse_json_lines,
    run_command,
    wait_until,
)

BC_WATCH = "bc-watch", "--home=home"
DATASTORE_PATH = "home/ds/data.db"
PLUGIN_DIRECTORY = "home/ds/interpreters"
IDLE_TIMEOUT_SECONDS = 2  # As documented in bc-watch(1).

_COMMON_COLUMNS = "_id", "_file", "_txt", "_host", "_time"


def run_bc_watch(*args, prefix=(), **options):
    """Run bc-watch under the wrapper command `prefix`. `options` are those of run_command."""
    return run_command(*prefix, *BC_WATCH, *args, **options)


def import_once(location, *args, collection="ds.c", **options):
    """Run `bc-watch --once`, and return the records that it prints."""
    return parse_json_lines(run_bc_watch("--once", location, collection, *args, **options).stdout)


def import_in_chunks(data, split_offsets, *args):
    """Append `data` to ./log in chunks that end at `split_offsets`, importing after each."""
    for start, end in pairwise([0, *sorted(split_offsets), len(data)]):
        append_to_file("log", data[start:end])
        import_once("log", *args)


def dump_collection(*args, collection="ds.c"):
    return parse_json_lines(run_bc_watch("dump", collection, *args).stdout)


def list_watches():
    """Return the rows of `bc-watch list-watch` as dicts, keyed by column title."""
    lines = run_bc_watch("list-watch").stdout.decode().splitlines()
    titles, *rows = (line.split("\t") for line in lines)
    return [dict(zip(titles, row, strict=True)) for row in rows]


def get_watch_summary():
    """Return the object that `bc-watch list-watch --format json` prints for the only watch."""
    [summary] = parse_json_lines(run_bc_watch("list-watch", "--format=json").stdout)
    return summary


def parse_csv(output):
    """Return the rows of the output of `dump --format csv` as dicts, keyed by column title."""
    return list(csv.DictReader(io.StringIO(output.decode("utf-8-sig"), newline="")))


def get_into_option(database):
    return f"--into={database.url}"


def query_datastore(statement):
    """Execute `statement` in the SQLite datastore ds, and return its rows."""
    with closing(sqlite3.connect(DATASTORE_PATH, autocommit=True)) as connection:
        return connection.execute(statement).fetchall()


def get_stored_texts():
    return [text for (text,) in query_datastore("SELECT _txt FROM c ORDER BY _id")]


def get_texts(records):
    return [record["_txt"] for record in records]


def get_sorted_texts(records):
    """Return the texts without surrounding white space, which makes both modes comparable."""
    return sorted(text.strip() for text in get_texts(records))


def get_fields(record):
    """Return `record` without the columns that every record has."""
    return {name: value for name, value in record.items() if name not in _COMMON_COLUMNS}


def assert_same_lines(actual_lines, expected_lines):
    """Check that each line occurs equally often in both lists, in any order."""
    lost_lines = Counter(expected_lines) - Counter(actual_lines)
    extra_lines = Counter(actual_lines) - Counter(expected_lines)
    assert not lost_lines
    assert not extra_lines


def make_numbered_lines(prefix, line_count):
    return [f"{prefix} {number}" for number in range(line_count)]


def join_lines(*line_lists):
    """Concatenate the lines of all `line_lists`, each followed by a newline."""
    return "".join(f"{line}\n" for lines in line_lists for line in lines)


def create_idle_files(*paths):
    """Create files that contain their own path, with an mtime older than the idle timeout."""
    for path in paths:
        write_file(path, f"{path}\n")
        os.utime(path, (0, time.time() - 60))


def wait_for_idle_timeout(path):
    """Wait until the ctime of `path`, which cannot be set, is older than the idle timeout."""
    wait_until(lambda: time.time() - os.stat(path).st_ctime > IDLE_TIMEOUT_SECONDS)


def deploy_plugin(function_body, name="custom", file_name="plugin.py"):
    """Atomically install an interpreter whose function of `text` is `function_body`."""
    source = (
        "from filefeed import interpreter\n"
        f"@interpreter({name!r})\n"
        f"def parse(text):\n {function_body}\n"
    )
    write_file(f"{PLUGIN_DIRECTORY}/new", source)
    os.rename(f"{PLUGIN_DIRECTORY}/new", f"{PLUGIN_DIRECTORY}/{file_name}")


class WatchProcess(BackgroundProcess):
    """A running watch. If it is still running when its context ends, it must stop cleanly."""

    def __init__(self, location, *args, collection="ds.c", prefix=(), **popen_options):
        super().__init__(*prefix, *BC_WATCH, location, collection, *args, **popen_options)

    def __exit__(self, exception_type, *exception_info):
        try:
            if not exception_type and self.returncode is None:
                self.stop_gracefully()
        finally:
            super().__exit__(exception_type, *exception_info)

    def read_texts(self, min_count=0):
        """Wait until `min_count` records are printed, and return the texts of all so far."""
        return get_texts(self.read_json_lines(min_count))

    def wait_for_exit(self, expected_status=0):
        """Also check that stderr has a message if and only if `expected_status` is 1 or 2."""
        super().wait_for_exit(expected_status)
        assert bool(self.read_stderr()) == (expected_status in (1, 2)), self.read_stderr()

    def simulate_crash(self):
        """Send SIGKILL, and check that the watch had neither exited nor reported an error."""
        self.kill()
        self.wait_for_exit(-signal.SIGKILL)

    def wait_until_started(self):
        """Wait for the first commit, which follows the first scan of the location."""

        def has_committed():
            assert self.poll() is None, self.read_stderr()
            try:
                return os.path.exists(DATASTORE_PATH) and query_datastore("SELECT 1 FROM _watches")
            except sqlite3.OperationalError:  # The schema does not exist yet.
                return False

        wait_until(has_committed, "the first commit of the watch")

    @contextmanager
    def suspend_process(self):
        """Stop the process, so that it sees all changes made in the context at once."""
        self.send_signal(signal.SIGSTOP)
        wait_until(lambda: get_process_state(self.pid) == "T")
        yield
        self.send_signal(signal.SIGCONT)
