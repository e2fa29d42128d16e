"""bc-watch list-watch --format json."""

import os
import signal
import subprocess

import pytest

from support.bc_watch import WatchProcess, get_watch_summary, import_once, run_bc_watch
from support.files import append_to_file, write_file
from support.process import run_shell, wait_until


@pytest.fixture(autouse=True)
def log_file():
    write_file("log", "one\n")


def test_summary_has_counts_time_and_backlog(into_options):
    write_file("log", '{"a": 1}\nnot JSON\n{"a": 2}\n')
    records = import_once("log", "line", "json", *into_options, expect_stderr=True)
    append_to_file("log", "{}\n")
    assert get_watch_summary() == {
        "collection": "ds.c",
        "location": os.path.abspath("log"),
        "mode": "line",
        "interpreter": "json",
        "into": "mysql" if into_options else "sqlite",
        "state": "finished",
        "pid": None,
        "record_count": 3,
        "error_count": 1,
        "last_record_time": records[-1]["_time"],
        "bytes_behind": 3,
    }


def test_watch_without_records_has_no_last_record_time():
    write_file("log", "")
    import_once("log")
    assert get_watch_summary()["last_record_time"] is None


def test_home_without_watches_prints_nothing():
    assert run_bc_watch("list-watch", "--format=json").stdout == b""


def test_killed_watch_is_crashed_until_its_next_run(into_options):
    with WatchProcess("log", *into_options) as watch:
        watch.read_json_lines(1)
        assert get_watch_summary()["state"] == "running"
        assert get_watch_summary()["pid"] == watch.pid
        watch.simulate_crash()
    assert get_watch_summary()["state"] == "crashed"
    import_once("log", *into_options)
    assert get_watch_summary()["state"] == "finished"


@pytest.mark.parametrize(
    ("signal_number", "expected_status"), [(signal.SIGTERM, 0), (signal.SIGINT, -signal.SIGINT)]
)
def test_gracefully_stopped_watch_is_finished(signal_number, expected_status):
    with WatchProcess("log") as watch:
        watch.read_json_lines(1)
        watch.send_signal(signal_number)
        watch.wait_for_exit(expected_status)
    assert get_watch_summary()["state"] == "finished"


def test_watch_that_ended_with_error_is_crashed():
    run_shell("bc-watch --home=home log ds.c > /dev/full", expected_status=2)
    assert get_watch_summary()["state"] == "crashed"


@pytest.mark.parametrize(
    ("args", "expected_state"),
    [
        (["line", "absent"], "crashed"),
        (["--into=mysql:///logs?socket=absent"], "crashed"),
        (["line", "absent", "--dry-run"], "finished"),
    ],
)
def test_state_after_failed_start(args, expected_state):
    import_once("log")
    import_once("log", *args, expected_status=2)
    assert get_watch_summary()["state"] == expected_state


def test_rejected_second_start_does_not_change_state():
    with WatchProcess("log") as watch:
        watch.read_json_lines(1)
        run_bc_watch("--once", "log", "ds.c", expected_status=2)
        watch.simulate_crash()
    assert get_watch_summary()["state"] == "crashed"


def test_crashed_stdin_watch_is_listed_until_stop_watch():
    with WatchProcess("-", stdin=subprocess.PIPE) as watch:
        wait_until(lambda: run_bc_watch("list-watch").stdout)
        watch.simulate_crash()
    assert get_watch_summary()["state"] == "crashed"
    run_bc_watch("stop-watch", "-", "ds.c")
    assert run_bc_watch("list-watch").stdout == b""
