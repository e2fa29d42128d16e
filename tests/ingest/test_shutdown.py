"""The stop file, termination signals and MAXFAILS."""

import os
import select
import signal
import subprocess
from contextlib import suppress

import pytest

from support.process import wait_until
from support.programmes import EXAMPLE_XML, make_programme, make_programmes, number_files
from support.rtv_ingest import (
    COLD_DIRECTORY,
    FAILED_DIRECTORY,
    HOT_DIRECTORY,
    NO_POLLING,
    STOP_FILE,
    IngestProcess,
    add_hot_files,
    get_values,
    list_names,
    parse_json_output,
    run_failing_ingest,
    run_ingest,
    run_once,
)


def test_stop_file_ends_run_and_prevents_start():
    add_hot_files({"a.xml": EXAMPLE_XML})
    with IngestProcess(*NO_POLLING) as process:
        process.read_json_lines(1)
        STOP_FILE.touch()
        assert len(process.wait_for_results()) == 1
    add_hot_files({"b.xml": EXAMPLE_XML})
    assert "stoprunning: remove this stop file" in run_failing_ingest()
    assert STOP_FILE.exists()
    assert list_names(HOT_DIRECTORY) == ["b.xml"]


@pytest.mark.parametrize(
    ("mode_args", "stop_signal", "expected_status"),
    [
        pytest.param([], None, 0, id="stop_file"),
        pytest.param([], signal.SIGTERM, 0, id="sigterm"),
        pytest.param([], signal.SIGINT, -signal.SIGINT, id="sigint"),
        pytest.param(["--once"], None, 2, id="stop_file_with_once"),
    ],
)
def test_stop_completes_files_in_flight(mode_args, stop_signal, expected_status):
    file_count = 2000  # Their results exceed the pipe's capacity, so the run cannot end early.
    add_hot_files(make_programmes(file_count))
    with IngestProcess("-n", 2, *mode_args, stdout=subprocess.PIPE) as process:
        output = os.read(process.stdout.fileno(), 1)
        if stop_signal:
            os.killpg(process.pid, stop_signal)
        else:
            STOP_FILE.touch()
        output += process.stdout.read()
        process.wait_for_exit(expected_status)
    moved_count = len(list_names(COLD_DIRECTORY))
    assert moved_count < file_count
    assert output.count(b"\n") == moved_count
    assert len(run_ingest("--list")) == moved_count
    assert len(list_names(HOT_DIRECTORY)) == file_count - moved_count


def fill_pipe(write_fd):
    """Write newlines until the pipe accepts no byte, leaving `write_fd` in blocking mode."""
    nonblocking_fd = os.open(f"/proc/self/fd/{write_fd}", os.O_WRONLY | os.O_NONBLOCK)
    with suppress(BlockingIOError):
        while True:
            os.write(nonblocking_fd, b"\n")
    os.close(nonblocking_fd)


@pytest.mark.parametrize(
    ("stderr", "expected_status"),
    [
        pytest.param(subprocess.PIPE, 2, id="separate_stderr"),
        pytest.param(subprocess.STDOUT, -signal.SIGALRM, id="stderr_blocked_too"),
    ],
)
def test_blocked_stdout_does_not_prevent_stop(stderr, expected_status):
    """If the error message blocks in the same pipe, an alarm ends the process."""
    add_hot_files(number_files(make_programme(number, "x" * 999) for number in range(300)))
    read_fd, write_fd = os.pipe()
    with open(read_fd, "rb") as reader:
        with open(write_fd, "wb") as writer, IngestProcess(stdout=writer, stderr=stderr) as process:
            wait_until(lambda: not select.select([], [writer], [], 0)[1], "a full pipe")
            fill_pipe(write_fd)  # Otherwise the message may fit into the last page of the pipe.
            STOP_FILE.touch()
            process.wait_for_exit(expected_status)
        output = reader.read().rstrip(b"\n") + b"\n"
    STOP_FILE.unlink()
    results = parse_json_output(output) + run_ingest("--once")
    assert sorted(get_values(results, "file")) == list_names(COLD_DIRECTORY)


@pytest.mark.parametrize(("args", "max_fails"), [((), 10), (("-f", 3), 3)])
def test_run_stops_after_maxfails_failures(args, max_fails):
    results = run_once(number_files(["<a/>"] * 50), *args, expected_status=2)
    assert len(results) == max_fails
    assert len(list_names(FAILED_DIRECTORY)) == 3 * max_fails
    assert len(list_names(HOT_DIRECTORY)) == 50 - max_fails


@pytest.mark.parametrize("worker_count", [1, 4])
def test_maxfails_counts_consecutive_failures_in_file_order(worker_count):
    """Every third file succeeds, until three files fail in a row."""
    contents = [make_programme(index) if index % 3 == 0 else "<a/>" for index in range(90)]
    files = number_files([*contents, *["<a/>"] * 5])
    results = run_once(files, "-f", 3, "-n", worker_count, expected_status=2)
    assert get_values(results, "file") == list(files)[:91]


def test_maxfails_of_minus_one_is_no_limit():
    assert len(run_once(number_files(["<a/>"] * 20), "-f", -1, expected_status=1)) == 20
