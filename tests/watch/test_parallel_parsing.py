"""A large import with --once is parsed in worker processes, with the same result as without."""

import gzip
import json
import os
import random
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from itertools import islice

import pytest

from benchmarks.watch_inputs import FORMATTERS, generate_requests
from support.bc_watch import (
    WatchProcess,
    deploy_plugin,
    get_stored_texts,
    join_lines,
    query_datastore,
    run_bc_watch,
)
from support.files import append_to_file, write_file
from support.fuzzing import mutate_bytes
from support.process import get_process_state, wait_until

SEED = int(os.environ.get("SEED", 0))
LOG_SIZE_BYTES = 6 << 20  # the workers get the second half
HEADERS_BY_FORMAT = {
    "csv": b"client,time,path,status,bytes,referer,agent\n",
    "w3c": b"#Fields: date time c-ip cs-method cs-uri-stem sc-status sc-bytes\n",
}
# Lines that occur only in the second half: new fields and types, a new header, and fragments.
LATE_LINES_BY_FORMAT = {
    "combined": [b'a:80 b c d [17/May/2015:10:05:03 +0200] "\\x16" - - "-" "-" 7'],
    "json": [
        b'{"Status": 1.5, "_id": null, "a`b": [1], "bytes": 99999999999999999999}',
        b'{"path": true, "new": {"a": NaN}}',
    ],
    "w3c": [b"#Fields: date time a b c d e", HEADERS_BY_FORMAT["w3c"].strip()],
    "cri": [b"2027-01-05T09:00:00Z stderr P a\n2027-01-05T09:00:00Z stdout F b"],
}
LINES = [json.dumps({"number": number, "text": "x" * 500}) for number in range(30_000)]


def get_environment(cpu_count):
    return os.environ | {"PYTHON_CPU_COUNT": str(cpu_count)}


def generate_log(rng, log_format):
    """Return a log in `log_format`, in which about one line in 500 is blank, unusual or damaged."""
    samples = [FORMATTERS[log_format](request).encode() for request in generate_requests(200)]
    line_count = LOG_SIZE_BYTES // (len(samples[0]) + 64)  # a batch counts 64 bytes per record
    lines = rng.choices(samples, k=line_count)
    for index in rng.sample(range(line_count), line_count // 500):
        late_lines = LATE_LINES_BY_FORMAT.get(log_format, []) * (index > 0.7 * line_count)
        lines[index] = rng.choice([b"  ", mutate_bytes(rng, lines[index]), *late_lines])
    return HEADERS_BY_FORMAT.get(log_format, b"") + b"\n".join(
        [*lines, b"\xff<\n", samples[0][:40]]
    )


def import_with_cpus(cpu_count, *args):
    """Import ./logs into the collection for `cpu_count`, and return stdout and stderr."""
    result = run_bc_watch(
        "--once", "logs", f"ds.c{cpu_count}", *args,
        env=get_environment(cpu_count), expect_stderr=True,
    )  # fmt: skip
    return remove_import_times(result.stdout), result.stderr.replace(f"table c{cpu_count}", "")


def remove_import_times(output):
    return re.sub(rb'"_time":"[^"]*"', b"", output).split(b"\n")


def assert_same_import(*args, dump_args=()):
    """Check that ./logs gives the same output and records with workers as without."""
    assert import_with_cpus(3, *args) == import_with_cpus(1, *args)
    parallel_dump, serial_dump = (
        remove_import_times(run_bc_watch("dump", *dump_args, collection).stdout)
        for collection in ("ds.c3", "ds.c1")
    )
    assert parallel_dump == serial_dump


@contextmanager
def start_blocked_import(location="log", interpreter="json", **popen_options):
    """Yield an import of LINES that has printed half of them, and waits for its stdout pipe."""
    write_file("log", join_lines(LINES))
    popen_options |= {"stdout": subprocess.PIPE, "env": get_environment(2)}
    with WatchProcess(location, "--once", "line", interpreter, **popen_options) as watch:
        assert len(list(islice(watch.stdout, len(LINES) // 2))) == len(LINES) // 2
        yield watch


def has_exited(pid):
    with suppress(FileNotFoundError, ProcessLookupError):
        return get_process_state(pid) == "Z"
    return True


def assert_resumed_import_is_complete():
    assert len(get_stored_texts()) < len(LINES)
    run_bc_watch("--once", "-q", "log", "ds.c", "line", "json")
    assert get_stored_texts() == LINES


@pytest.mark.parametrize(
    ("log_format", "options"),
    [
        ("combined", ["-q"]),
        ("combined", ["--no-text", "--type=status=text"]),
        *((log_format, ["-q"]) for log_format in ("json", "csv", "w3c", "cri", "syslog", "xml")),
    ],
)
def test_workers_produce_same_records(log_format, options):
    write_file("logs/a", generate_log(random.Random(SEED), log_format))
    assert_same_import(*options, "line", log_format)


def test_workers_produce_same_columns_in_each_backend(into_options, request):
    write_file("logs/a", generate_log(random.Random(SEED), "json"))
    assert_same_import(*into_options, "line", "json", dump_args=into_options)
    query_rows = request.getfixturevalue("mysql").query_rows if into_options else query_datastore
    query = "SELECT _id, client, path, status, bytes, new FROM c{} ORDER BY _id"
    assert query_rows(query.format(3)) == query_rows(query.format(1))


@pytest.mark.parametrize("mode", ["line", "file"])
def test_workers_keep_positions_and_replace_incomplete_records_of_many_files(mode):
    rng = random.Random(SEED)
    for number in range(300):
        lines = rng.sample(LINES, 40 if mode == "line" else 1)
        write_file(
            f"logs/{number}", (join_lines(lines) + " " * 20_000 + "{")[: rng.choice([-1, None])]
        )
    write_file("logs/old.gz", gzip.compress(b"x\n"))
    assert_same_import(mode, "json")
    for number in range(300):
        append_to_file(f"logs/{number}", '"a": 1}\n' + join_lines(rng.sample(LINES, 40)))
    assert_same_import(mode, "json")


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_import_resumes_exactly_after_signal_and_leaves_no_worker(signal_number):
    with start_blocked_import() as watch:
        worker_pids = watch.get_child_pids()
        assert len(worker_pids) == 2
        watch.send_signal(signal_number)
        watch.stdout.read()
        watch.wait_for_exit(-signal_number)
    wait_until(lambda: all(map(has_exited, worker_pids)))
    assert_resumed_import_is_complete()


def test_interrupt_of_process_group_is_silent():
    with start_blocked_import() as watch:
        os.killpg(watch.pid, signal.SIGINT)
        watch.stdout.read()
        watch.wait_for_exit(-signal.SIGINT)
    assert_resumed_import_is_complete()


def test_stopped_worker_does_not_hold_lock_of_killed_watch():
    with start_blocked_import() as watch:
        worker_pid = watch.get_child_pids()[0]
        os.kill(worker_pid, signal.SIGSTOP)
        watch.simulate_crash()
    try:
        assert_resumed_import_is_complete()
    finally:
        with suppress(ProcessLookupError):
            os.kill(worker_pid, signal.SIGKILL)


def test_import_continues_after_death_of_worker():
    with start_blocked_import() as watch:
        os.kill(watch.get_child_pids()[0], signal.SIGKILL)
        assert watch.stdout.read().count(b"\n") == len(LINES) // 2
        watch.wait_for_exit()
    assert query_datastore("SELECT _txt, number FROM c") == [(x, i) for i, x in enumerate(LINES)]


def test_state_conflict_discards_batches_that_were_read_ahead():
    with start_blocked_import() as watch:
        query_datastore("UPDATE _watches SET state = json_set(state, '$.token', 1)")
        watch.stdout.read()
        watch.wait_for_exit()
    assert get_stored_texts() == LINES


def test_closed_output_pipe_leaves_no_worker():
    with start_blocked_import() as watch:
        worker_pids = watch.get_child_pids()
        watch.stdout.close()
        watch.wait_for_exit(128 + signal.SIGPIPE)
    assert all(map(has_exited, worker_pids))


def test_plugin_runs_in_main_process():
    deploy_plugin("return {'length': len(text)}")
    with start_blocked_import(interpreter="custom") as watch:
        assert watch.get_child_pids() == []
        watch.simulate_crash()


def test_stdin_is_not_read_ahead_by_workers():
    write_file("input", join_lines(LINES))
    with open("input") as file, start_blocked_import("-", stdin=file) as watch:
        assert watch.get_child_pids() == []
        watch.simulate_crash()


@pytest.mark.parametrize(("options", "line_count"), [([], len(LINES)), (["--once"], 4000)])
def test_live_watch_and_small_import_start_no_worker(options, line_count):
    write_file("log", join_lines(LINES[:line_count]))
    popen_options = {"stdout": subprocess.PIPE, "env": get_environment(2)}
    with WatchProcess("log", *options, "line", "json", **popen_options) as watch:
        assert len(list(islice(watch.stdout, line_count - 200))) == line_count - 200
        assert watch.get_child_pids() == []
        watch.simulate_crash()
