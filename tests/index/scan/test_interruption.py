"""The output of an interrupted indexer ends inside a record, so that a load changes nothing."""

import fcntl
import os
import shlex
import signal
import subprocess
import sys
import termios
from contextlib import suppress
from itertools import starmap
from pathlib import Path

import pytest

from support.files import create_files
from support.index_stream import build_record, run_indexer
from support.process import BackgroundProcess, get_process_state, run_command, run_shell, wait_until


def create_slow_file(path):
    """Create a sparse file that takes minutes to hash."""
    path.touch()
    os.truncate(path, 1 << 40)


def count_unread_bytes(pipe):
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)


def assert_load_is_refused(stream):
    """Check that idx-sql rejects `stream`, alone and in a concatenation of shards."""
    other_shard = build_record("/other")
    for merged in stream, stream + other_shard, other_shard + stream:
        assert b"COMMIT;" not in run_command("idx-sql", stdin=merged, expected_status=2).stdout


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_records_are_flushed_but_incomplete_while_scan_runs(tree, signal_number):
    create_slow_file(create_files(tree, {"a": "", "b": ""}) / "slow")
    with BackgroundProcess("sys-file-indexer", tree) as indexer:
        wait_until(lambda: b'"/b"' in indexer.read_stdout())
        os.killpg(indexer.pid, signal_number)
        indexer.wait()
        assert_load_is_refused(indexer.read_stdout())


def test_output_file_is_incomplete_before_first_record(tree):
    create_slow_file(tree / "slow")
    with BackgroundProcess("sys-file-indexer", tree) as indexer:
        wait_until(indexer.read_stdout)
        os.killpg(indexer.pid, signal.SIGKILL)
        assert_load_is_refused(indexer.read_stdout())


@pytest.mark.parametrize("redirection", [">", ">>"])
def test_empty_index_leaves_output_file_empty(tree, redirection):
    run_shell(f"{{ sys-file-indexer tree; echo end; }} {redirection} output")
    assert Path("output").read_bytes() == b"end\n"


@pytest.mark.parametrize("first_record_bytes", [512, 513])
def test_kill_during_blocked_pipe_write_cuts_inside_record(tree, first_record_bytes):
    """With these sizes, each page of a plain write ends after a record or before its newline."""

    def build_padded_record(number, record_bytes):
        identifier = f"/{number:03}"
        padding = "x" * (record_bytes - len(build_record(identifier, name="")))
        return build_record(identifier, missing=1, name=padding)

    record_sizes = [first_record_bytes, *[512] * 300]
    delta = b"".join(starmap(build_padded_record, enumerate(record_sizes)))
    Path("delta.csv").write_bytes(delta)
    command = "sys-file-indexer", "-delta", "delta.csv", "--keep-missing", tree
    assert run_command(*command).stdout == delta
    with BackgroundProcess(*command, stdout=subprocess.PIPE, pipesize=1 << 16) as indexer:
        wait_until(lambda: count_unread_bytes(indexer.stdout) > 50_000)
        wait_until(lambda: get_process_state(indexer.pid) == "S")
        indexer.kill()
        indexer.wait()
        assert_load_is_refused(indexer.stdout.read())


@pytest.mark.parametrize(
    "pipeline",
    [
        "{indexer} tree | tee copy.csv | idx-sql | {client}",
        "{indexer} -sql tree | tee copy.csv | {client}",
    ],
    ids=["idx-sql", "-sql"],
)
def test_killed_pipeline_leaves_tables_unchanged(tree, mysql, pipeline):
    mysql.load_index(run_indexer(create_files(tree, {"a": "old"})), "--create")
    expected_tables = mysql.dump_tables()
    create_slow_file(create_files(tree, {"a": "new", "b": ""}) / "slow")
    script = pipeline.format(
        indexer="sh -c 'echo $$ > pid; exec sys-file-indexer \"$@\"' sh",
        client=shlex.join(mysql.client_command),
    )
    Path("copy.csv").touch()
    with BackgroundProcess("bash", "-o", "pipefail", "-c", script) as shell:
        wait_until(lambda: b"/b" in Path("copy.csv").read_bytes())
        os.kill(int(Path("pid").read_text()), signal.SIGKILL)
        assert shell.wait() != 0
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)  # the worker that hashes the slow file
    assert mysql.dump_tables() == expected_tables
