"""Locks, a frozen server, idle connections, and readers that keep a transaction open."""

import os
import signal
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

from filefeed.watch.storage.wal_throttle import CheckpointResult, WalThrottle
from support.bc_watch import DATASTORE_PATH, WatchProcess, get_into_option, get_stored_texts
from support.files import append_to_file, write_file
from support.process import BackgroundProcess, wait_until


def test_waits_for_lock_and_for_frozen_server_are_reported(mysql):
    """One test covers both, because each wait takes ten seconds."""
    write_file("log", "one\n")
    with (
        WatchProcess("log") as sqlite_watch,
        WatchProcess("log", get_into_option(mysql), collection="other.c") as server_watch,
    ):
        sqlite_watch.read_json_lines(1)
        server_watch.read_json_lines(1)
        with closing(sqlite3.connect(DATASTORE_PATH, timeout=30, autocommit=True)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            mysql.server.process.send_signal(signal.SIGSTOP)
            try:
                append_to_file("log", "two\n")
                assert "locked by another process" in wait_until(sqlite_watch.read_stderr)
                assert "no response for 10 seconds" in wait_until(server_watch.read_stderr)
            finally:
                mysql.server.process.send_signal(signal.SIGCONT)
        for watch in sqlite_watch, server_watch:
            assert watch.read_texts(2) == ["one", "two"]
            watch.terminate()
            assert watch.wait() == 0
            assert watch.read_stderr().count("\n") == 1


def test_sql_output_outlasts_wait_timeout(mysql):
    def get_idle_seconds():
        query = "SELECT MAX(time) FROM information_schema.processlist WHERE command = 'Sleep'"
        return int(mysql.query_rows(f"{query} AND db = DATABASE()")[0][0])

    def get_texts():
        has_table = mysql.query_rows("SHOW TABLES")
        return has_table and [text for (text,) in mysql.query_rows("SELECT _txt FROM c")]

    write_file("log", "one\n")
    with WatchProcess("log", "--format=sql", stdout=subprocess.PIPE) as watch:
        watch.wait_until_started()
        command = *mysql.client_command, "--init-command=SET wait_timeout = 2"
        with BackgroundProcess(*command, stdin=watch.stdout):
            wait_until(get_texts)
            wait_until(lambda: get_idle_seconds() >= 3)
            append_to_file("log", "two\n")
            wait_until(lambda: get_texts() == ["one", "two"])


def test_wal_stays_small_beside_open_reader():
    lines = [str(number) for number in range(400)]
    write_file("log", "first\n")
    with WatchProcess("log") as watch:
        watch.read_json_lines(1)
        with closing(sqlite3.connect(DATASTORE_PATH, autocommit=True)) as connection:
            connection.execute("BEGIN")
            connection.execute("SELECT * FROM c").fetchall()
            for line in lines:
                append_to_file("log", f"{line}\n")
                time.sleep(0.01)  # A commit for each line would write 50 MB.
            assert os.path.getsize(f"{DATASTORE_PATH}-wal") < 10 << 20
        watch.read_json_lines(1 + len(lines))
    assert get_stored_texts() == ["first", *lines]


class ThrottledWriter:
    """Commits small batches through a WalThrottle, with a simulated clock and WAL."""

    def __init__(self, monkeypatch):
        self.now = 0
        self.commit_count = 0
        self.is_reader_open = False
        self.warnings = []
        self.throttle = WalThrottle(self.run_checkpoint, self.warnings.append)
        monkeypatch.setattr(time, "monotonic", lambda: self.now)

    def run_checkpoint(self):
        return CheckpointResult(
            0, self.commit_count, 0 if self.is_reader_open else self.commit_count
        )

    def count_commits(self, seconds, batch_size_bytes=10):
        """Try to commit ten times per second for `seconds`, and return the number of commits."""
        previous_count = self.commit_count
        for _ in range(10 * seconds):
            self.now += 0.1
            if not self.throttle.get_delay():
                self.commit_count += 1
                self.throttle.count_commit(batch_size_bytes)
        return self.commit_count - previous_count


@pytest.fixture
def writer(monkeypatch):
    return ThrottledWriter(monkeypatch)


def test_commits_slow_to_one_per_minute_until_reader_ends(writer):
    assert writer.count_commits(10) == 100
    writer.is_reader_open = True
    assert writer.count_commits(600) < 70
    assert writer.count_commits(600) == 10
    assert len(writer.warnings) == 1
    writer.is_reader_open = False
    assert writer.count_commits(10) == 100


def test_large_batches_are_not_delayed(writer):
    writer.is_reader_open = True
    assert writer.count_commits(10, batch_size_bytes=1 << 20) == 100
