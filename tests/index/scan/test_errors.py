"""Unreadable files, files that change during a scan, worker failures and signals."""

import os
import pty
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from support.files import create_files
from support.index_stream import compute_sha1, parse_index
from support.process import get_unprivileged_prefix, run_command, run_shell, wait_until

EXIT_TIMEOUT_SECONDS = 60


def create_sparse_file(path, size=200 << 30):
    """Create a sparse file of `size` bytes. Hashing the default size takes minutes."""
    path.touch()
    os.truncate(path, size)


def find_hashing_worker(parent_pid):
    """Return the PID of the child of `parent_pid` that has mapped the file `huge`, or None."""
    for pid in Path(f"/proc/{parent_pid}/task/{parent_pid}/children").read_text().split():
        with suppress(OSError):
            if "/huge" in Path(f"/proc/{pid}/maps").read_text():
                return int(pid)
    return None


@contextmanager
def start_hashing(tree, *options, stderr=subprocess.PIPE):
    """Start the indexer; yield its process and the PID of the worker that hashes `tree`/huge."""
    command = ["sys-file-indexer", *options, tree]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=stderr, process_group=0
    ) as indexer:
        try:
            yield indexer, wait_until(lambda: find_hashing_worker(indexer.pid))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(indexer.pid, signal.SIGKILL)


def test_unreadable_files_are_reported(tree):
    create_files(tree, {"a": "1", "new\nline": "2", "locked/x": "3", "no-search/y": "4", "z": "5"})
    (tree / "link").symlink_to("locked/x")
    for name, mode in ("new\nline", 0), ("locked", 0), ("no-search", 0o400):
        (tree / name).chmod(mode)
    result = run_command(*get_unprivileged_prefix(), "sys-file-indexer", "tree", expected_status=1)
    assert list(parse_index(result.stdout)) == ["/a", "/z"]
    assert len(result.stderr.splitlines()) == 4
    for path in "$'tree/new\\x0aline'", "tree/locked", "tree/link", "tree/no-search":
        assert f"sys-file-indexer: {path}" in result.stderr
    assert result.stderr.count("Permission denied") == 4


def test_file_truncated_while_mapped_is_hashed_again(tree):
    """Reading a mapping past the new end of the file raises SIGBUS in the worker."""
    create_sparse_file(create_files(tree, {"a": "1", "z": "2"}) / "huge")
    with start_hashing(tree) as (indexer, _):
        os.truncate(tree / "huge", 300_000)
        stdout, stderr = indexer.communicate(timeout=EXIT_TIMEOUT_SECONDS)
    assert stderr == b""
    assert indexer.returncode == 0
    digests = [record["sha1"] for record in parse_index(stdout).values()]
    assert digests == [compute_sha1("1"), compute_sha1(bytes(300_000)), compute_sha1("2")]


def test_file_modified_once_while_read_is_hashed_again(tree):
    create_sparse_file(tree / "huge", 1 << 29)
    with start_hashing(tree) as (indexer, worker_pid):
        os.kill(worker_pid, signal.SIGSTOP)
        with open(tree / "huge", "r+b") as file:
            file.write(b"new")
        os.kill(worker_pid, signal.SIGCONT)
        stdout, _ = indexer.communicate(timeout=EXIT_TIMEOUT_SECONDS)
    expected_digest = run_command("sha1sum", tree / "huge").stdout[:40].decode()
    assert parse_index(stdout)["/huge"]["sha1"] == expected_digest


def test_continuously_modified_file_is_reported(tree):
    create_sparse_file(create_files(tree, {"z": "1"}) / "log", 1 << 28)
    stop_event = threading.Event()

    def append_lines():
        with open(tree / "log", "ab", buffering=0) as file:
            while not stop_event.wait(0.001):
                file.write(b"line\n")

    writer_thread = threading.Thread(target=append_lines)
    writer_thread.start()
    try:
        result = run_command("sys-file-indexer", "tree", expected_status=1)
    finally:
        stop_event.set()
        writer_thread.join()
    assert "tree/log: changed while it was read" in result.stderr
    assert list(parse_index(result.stdout)) == ["/z"]


def test_files_deleted_or_replaced_by_fifo_after_listing_are_reported(tree):
    create_files(tree, dict.fromkeys([*map(str, range(5000)), "x-fifo", "x-deleted"], ""))
    cpu_id = str(min(os.sched_getaffinity(0)))
    command = ["taskset", "-c", cpu_id, "sys-file-indexer", "-multi=1", "tree"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0
    ) as indexer:
        # The directory is listed, and the full pipe blocks the indexer before the last names.
        first_byte = indexer.stdout.read(1)
        run_shell("rm x-fifo x-deleted; mkfifo x-fifo", cwd=tree)
        stdout, stderr = indexer.communicate(timeout=EXIT_TIMEOUT_SECONDS)
    assert indexer.returncode == 1
    assert len(parse_index(first_byte + stdout)) == 5000
    assert b"x-fifo: is no longer a regular file" in stderr
    assert b"x-deleted: No such file" in stderr


@pytest.mark.parametrize("options", [[], ["-sql"], ["-single"]])
def test_killed_worker_aborts_scan(tree, options):
    create_sparse_file(tree / "huge")
    with start_hashing(tree, *options) as (indexer, worker_pid):
        os.kill(worker_pid, signal.SIGKILL)
        stdout, stderr = indexer.communicate(timeout=EXIT_TIMEOUT_SECONDS)
    assert indexer.returncode == 2
    assert b"a worker died (Killed)" in stderr
    assert b"COMMIT;" not in stdout


@pytest.mark.parametrize(
    ("send_signal", "signal_number"), [(os.kill, signal.SIGTERM), (os.killpg, signal.SIGINT)]
)
def test_signal_terminates_workers(tree, send_signal, signal_number):
    create_sparse_file(tree / "huge")
    with start_hashing(tree) as (indexer, worker_pid):
        send_signal(indexer.pid, signal_number)
        _, stderr = indexer.communicate(timeout=EXIT_TIMEOUT_SECONDS)
        assert stderr == b""
        assert indexer.returncode == -signal_number
        assert not Path(f"/proc/{worker_pid}").exists()


def test_records_are_flushed_while_large_file_is_hashed(tree):
    create_sparse_file(create_files(tree, {"a": "1"}) / "huge")
    with start_hashing(tree) as (indexer, _):
        assert b'"/a"' in indexer.stdout.readline()


def test_progress_is_shown_when_stderr_is_terminal(tree):
    create_sparse_file(tree / "huge")
    master_fd, slave_fd = pty.openpty()
    os.set_blocking(master_fd, False)

    def read_terminal():
        with suppress(BlockingIOError):
            return os.read(master_fd, 100)

    try:
        with start_hashing(tree, stderr=slave_fd):
            assert wait_until(read_terminal).startswith(b"sys-file-indexer: 0 files")
    finally:
        os.close(master_fd)
        os.close(slave_fd)


CRASHING_PDFIUM = """
import os

def PdfDocument(file):
    os.kill(os.getpid(), {signal_number})
"""


@pytest.mark.parametrize("signal_number", [signal.SIGSEGV, signal.SIGTRAP])
def test_crash_in_pdfium_costs_only_the_size_of_that_file(tree, tmp_path, signal_number):
    create_files(tmp_path, {"pypdfium2.py": CRASHING_PDFIUM.format(signal_number=signal_number)})
    contents_by_name = {"a.svg": "<svg/>", "b.pdf": "%PDF-1.4", "c/d.svg": "<svg />"}
    create_files(tree, contents_by_name)
    result = run_command("env", f"PYTHONPATH={tmp_path}", "sys-file-indexer", tree)
    records = parse_index(result.stdout).values()
    expected_digests = list(map(compute_sha1, contents_by_name.values()))
    assert [record["sha1"] for record in records] == expected_digests
    assert [record["width"] for record in records] == ["64", "0", "64"]
