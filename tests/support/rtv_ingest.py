"""Runs rtv-ingest in the working directory, and validates its repository with ocfl-py."""

import os
import re
import subprocess
import time
from pathlib import Path

import ocfl

from support.files import encode_content
from support.process import (
    RUN_TIMEOUT_SECONDS,
    BackgroundProcess,
    assert_no_internal_error,
    parse_json_lines,
    run_command,
)

HOT_DIRECTORY = Path("hotfolder")
COLD_DIRECTORY = Path("coldfolder")
FAILED_DIRECTORY = Path("lukewarm")
REPOSITORY = Path("repository")
WORK_DIRECTORY = Path("repository.work")
STOP_FILE = Path("stopfolder/stoprunning")
OVERWRITE = "-o", "true"
NO_VERIFY = "-v", "false"
NO_POLLING = "-t", 3_600_000  # milliseconds: only an inotify event can reveal a new file


def add_hot_files(contents_by_name, directory=HOT_DIRECTORY):
    """Rename each file into `directory`, with increasing mtimes that start an hour ago."""
    directory.mkdir(exist_ok=True)
    first_mtime = time.time() - 3600
    for index, (name, content) in enumerate(contents_by_name.items()):
        temporary_path = directory / ".arriving"
        temporary_path.write_bytes(encode_content(content))
        os.utime(temporary_path, (first_mtime, first_mtime + index / 100))
        temporary_path.rename(directory / name)


def run_ingest(*args, **options):
    """Run rtv-ingest and return its parsed JSON lines. `options` are those of run_command."""
    return parse_json_output(run_command("rtv-ingest", *args, **options).stdout)


def run_once(contents_by_name, *args, **options):
    """Add files to the hot directory, run `rtv-ingest --once`, and return its results."""
    add_hot_files(contents_by_name)
    return run_ingest("--once", *args, **options)


def run_failing_ingest(*args, expected_status=2, **options):
    """Run rtv-ingest, expecting it to fail, and return its stderr."""
    return run_command("rtv-ingest", *args, expected_status=expected_status, **options).stderr


def run_with_injected_fault(syscalls, fault, call_number, *args):
    """Run rtv-ingest under strace, which injects `fault` at call `call_number` of `syscalls`.

    strace counts the calls of each process separately. Return the CompletedProcess, or None if no
    process made that many calls.
    """
    injection = f"inject={syscalls}:{fault}:when={call_number}"
    process = subprocess.run(
        ["strace", "-fo", "trace", "-e", syscalls, "-e", injection, "rtv-ingest", *args],
        capture_output=True,
        timeout=RUN_TIMEOUT_SECONDS,
    )
    assert_no_internal_error(process.stderr.decode())
    was_injected = re.search(r"INJECTED|SIGKILL.*SIGKILL|= \?", Path("trace").read_text())
    return process if was_injected else None


def parse_json_output(output):
    """Parse `output`, which must consist of complete JSON lines."""
    assert output[-1:] in (b"", b"\n")
    return parse_json_lines(output)


def get_values(results, key):
    return [result[key] for result in results]


def get_statuses(results):
    return get_values(results, "status")


def list_names(directory):
    return sorted(os.listdir(directory))


def read_files(directory):
    """Return the text of each file in `directory` by name."""
    return {path.name: path.read_text() for path in directory.iterdir()}


def show_object(object_id, *args):
    (details,) = run_ingest("--show", object_id, *args)
    return details


def extract_original(object_id, *args):
    return run_command("rtv-ingest", "--extract", object_id, *args).stdout


def count_valid_objects():
    """Return the number of objects. Neither ocfl-py nor --audit may report anything."""
    storage_root = ocfl.StorageRoot(root=str(REPOSITORY.resolve()))
    assert storage_root.validate(log_warnings=True), f"{storage_root.log} {storage_root.errors}"
    assert str(storage_root.log) == ""
    assert storage_root.errors == []
    assert storage_root.num_traversal_errors == 0
    assert storage_root.good_objects == storage_root.num_objects
    for path, pid in storage_root.list_objects():
        assert storage_root.object_path(pid) == path
    assert run_ingest("--audit") == []
    return storage_root.good_objects


class IngestProcess(BackgroundProcess):
    """rtv-ingest in the background. `prefix` is a wrapper command, such as strace."""

    def __init__(self, *args, prefix=(), **popen_options):
        super().__init__(*prefix, "rtv-ingest", *args, **popen_options)

    def wait_for_results(self, expected_status=0):
        """Wait for the exit, and return all results."""
        self.wait_for_exit(expected_status)
        return self.read_json_lines()

    def stop_and_read_results(self, expected_status=0):
        """Send SIGTERM, wait for the exit, and return all results."""
        self.stop_gracefully(expected_status)
        return self.read_json_lines()
