"""The command line of bc-watch, list-watch and stop-watch, signals, and resource failures."""

import gzip
import os
import signal
import subprocess

import pytest

from support.bc_watch import (
    WatchProcess,
    get_stored_texts,
    get_texts,
    import_once,
    join_lines,
    list_watches,
    make_numbered_lines,
    run_bc_watch,
)
from support.files import append_to_file, write_file
from support.process import get_unprivileged_prefix, run_command, run_shell

MANY_LINES = make_numbered_lines("x" * 100, 40_000)


@pytest.fixture(autouse=True)
def log_file():
    write_file("log", "one\n")


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("log ds.c --bogus", "unknown option --bogus"),
        ("absent ds.c", "absent: No such file"),
        ("/dev/null ds.c", "not a regular file or a directory"),
        ("log ds", "expected DATASTORE.COLLECTION"),
        ("log ../ds.c", "expected DATASTORE.COLLECTION"),
        ("log ds.a`b", "expected DATASTORE.COLLECTION"),
        ("log ds._watches", "expected DATASTORE.COLLECTION"),
        ("log ds.sqlite_master", "expected DATASTORE.COLLECTION"),
        ("log ds.c json", "MODE: expected line or file"),
        ("log ds.c file", "file mode requires a directory"),
        ("- ds.c file", "file mode requires a directory"),
        ("log ds.c --include=*", "require a directory"),
        ("log ds.c --multiline=(", "--multiline: missing )"),
        ("log ds.c line csv --multiline=a", "--multiline cannot be combined with csv"),
        ("log ds.c line regex:a", "needs a named group"),
        ("log ds.c --encoding=rot13", "expected the name of a text encoding, found rot13"),
        ("log ds.c --max-line=lots", "--max-line: expected a size"),
        ("log ds.c --format=xml", "--format: expected json or sql"),
        ("log ds.c --into=postgres://a/b", "address of the form mysql://"),
        ("log ds.c --into=- -q", "neither store nor print"),
        ("log ds.c --after=1", "--after cannot be combined with start-watch"),
        ("log ds.c --retention=30", "--retention: expected a duration"),
        ("log ds.c --retention=0d", "--retention: expected a duration"),
        ("log ds.c --retention=6M", "--retention: expected a duration"),
        ("log ds.c --retention=9999999999d", "--retention: expected a duration"),
        ("log ds.c line json --type=text", "--type: expected FIELD=TYPE"),
        ("log ds.c line json --type=a=date", "expected text or integer or real or time"),
        ("log ds.c line json --type=a=text --type=a=real", "a is given two types"),
        ("log ds.c --type=a=text", "--type requires an interpreter"),
        ("log ds.c --no-text", "--no-text requires an interpreter"),
        ("log ds.c --into=- --retention=1d", "--retention has none to delete"),
        ("log ds.c --format=csv", "--format: expected json or sql"),
        ("log ds.c --errors-only", "--errors-only cannot be combined with start-watch"),
        ("dump ds.c --since=yesterday", "--since: expected a time such as"),
        ("dump ds.c --until=05/01/2027", "--until: expected a time such as"),
        ("dump ds.c --since=1h --until=2h", "--since is later than --until"),
        ("dump ds.c --follow --until=1h", "--follow cannot be combined with --until"),
        ("list-watch --format=sql", "--format: expected json"),
        ("reinterpret ds.c", "wrong arguments for reinterpret"),
        ("reinterpret ds.c json", "there is no datastore ds"),
        ("reinterpret ds.c json --into=-", "--into - stores no records"),
        ("reinterpret ds.c json --no-text", "--no-text cannot be combined with reinterpret"),
        ("dump ds.c --once", "--once cannot be combined with dump"),
        ("dump ds.c", "there is no datastore ds"),
        ("stop-watch log", "wrong arguments for stop-watch"),
        ("stop-watch log ds.c", "is not watched"),
    ],
)
def test_invalid_command_line_is_rejected_before_home_is_created(command_line, expected_message):
    assert expected_message in run_bc_watch(*command_line.split(), expected_status=2).stderr
    assert not os.path.exists("home")


@pytest.mark.parametrize(
    "command_line",
    [
        "{} ds.c", "log {}", "log ds.c {}", "log ds.c line {}", "log ds.c line json {}",
        "log ds.c into={}", "dump {}", "dump ds.c {}", "list-watch {}", "stop-watch {} ds.c",
        "log ds.c --format {}", "log ds.c --ftp-root {}", "log ds.c --host {}",
        "log ds.c line json --type {}", "log ds.c --onto={}", "reinterpret ds.c {}",
        "dump ds.c --since {}",
    ],
)  # fmt: skip
def test_misplaced_database_url_is_rejected_without_its_password(command_line):
    args = command_line.format("mysql://user:secret@/logs").split()
    assert "secret" not in run_bc_watch(*args, expected_status=2).stderr
    assert not os.path.exists("home")


@pytest.mark.parametrize(
    "address",
    [
        "mysql://user:se/c#ret@localhost/logs",
        "jdbc:mariadb://localhost/logs?password=secret",
        "user:secret@tcp(localhost:3306)/logs",
        "user:secret@/logs",
    ],
)
def test_each_address_form_is_recognized_as_operand(address):
    assert run_bc_watch("log", "ds.c", address, expected_status=2).stderr == (
        "bc-watch: MODE is a URL or a database address; only --into takes one"
        " (see bc-watch --help)\n"
    )


def test_file_name_and_patterns_may_resemble_an_address():
    write_file("a:b@/log", "http://host\n")
    [record] = import_once("a:b@/log", "line", "regex:://(?P<host>.*)", "--multiline=://")
    assert record["host"] == "host"


@pytest.mark.parametrize(
    ("variable", "expected_home"),
    [("BC_HOME", "x"), ("XDG_DATA_HOME", "x/bc-watch"), ("HOME", "x/.local/share/bc-watch")],
)
def test_home_directory_comes_from_environment(variable, expected_home):
    environment = {"PATH": os.environ["PATH"], variable: os.path.abspath("x")}
    run_command("bc-watch", "start-watch", "--once", "log", "ds.c", env=environment)
    assert os.path.exists(f"{expected_home}/ds/data.db")


def test_running_watch_is_locked_listed_and_stopped():
    assert run_bc_watch("list-watch").stdout == b""
    with WatchProcess("log") as watch:
        watch.read_json_lines(1)
        pid = str(watch.pid)
        assert f"by process {pid}" in run_bc_watch("home/../log", "ds.c", expected_status=2).stderr
        assert list_watches() == [
            {
                "COLLECTION": "ds.c", "LOCATION": os.path.abspath("log"), "MODE": "line",
                "INTERPRETER": "-", "INTO": "sqlite", "PID": pid, "RECORDS": "1", "BEHIND": "0",
            }
        ]  # fmt: skip
        run_bc_watch("stop-watch", "./log", "ds.c")
        watch.wait_for_exit(expected_status=0)
    assert run_bc_watch("list-watch").stdout == b""
    append_to_file("log", "two\n")
    assert get_texts(import_once("log")) == ["two"]


@pytest.mark.parametrize(("mode", "unread_byte_count"), [("line", "8"), ("file", "12")])
def test_list_watch_shows_unread_byte_count(mode, unread_byte_count):
    write_file("in/a", "one\n")
    write_file("in/b.gz", gzip.compress(b"compressed\n"))
    import_once("in", mode)
    append_to_file("in/a", "two\n")
    write_file("in/c", "new\n")
    [row] = list_watches()
    assert row["PID"] == "-"
    assert row["RECORDS"] == "2"
    assert row["BEHIND"] == unread_byte_count


def test_empty_input_creates_no_records():
    write_file("log", "")
    assert import_once("log") == []
    assert import_once("-") == []
    assert import_once("log", "line", "csv") == []
    assert run_bc_watch("dump", "ds.c").stdout == b""


@pytest.mark.parametrize("into_option", ["", "--into=-"])
@pytest.mark.parametrize(
    ("redirection", "expected_status", "expected_message"),
    [
        ("> /dev/full", 2, "standard output: No space left"),
        (">&-", 2, "standard output: Bad file descriptor"),
        ("| head -c 1", 141, ""),
    ],
)
def test_records_are_printed_again_after_stdout_error(
    into_option, redirection, expected_status, expected_message
):
    write_file("log", join_lines(MANY_LINES))
    script = f"bc-watch --home=home log ds.c {into_option} {redirection}"
    assert expected_message in run_shell(script, expected_status=expected_status).stderr
    assert get_texts(import_once("log", *into_option.split())) == MANY_LINES


def test_idle_watch_exits_when_stdout_reader_exits():
    assert (
        b"one" in run_shell("bc-watch --home=home log ds.c | head -n 1", expected_status=141).stdout
    )


def test_file_size_limit_on_datastore_loses_no_line():
    write_file("log", join_lines(MANY_LINES))
    result = run_shell("ulimit -f 2000; bc-watch --home=home --once -q log ds.c", expected_status=2)
    assert "data.db: " in result.stderr
    import_once("log", "-q")
    assert get_stored_texts() == MANY_LINES


def test_closed_stdin_is_reported():
    assert (
        "input is closed" in run_shell("bc-watch --home=home - ds.c <&-", expected_status=2).stderr
    )


def test_read_only_home_directory_is_reported():
    os.mkdir("home", 0o500)
    result = run_bc_watch("log", "ds.c", prefix=get_unprivileged_prefix(), expected_status=2)
    assert "Permission denied" in result.stderr


def test_datastore_that_is_not_sqlite_is_reported():
    write_file("home/ds/data.db", "not a database" * 100)
    assert (
        "data.db: file is not a database" in run_bc_watch("log", "ds.c", expected_status=2).stderr
    )


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_graceful_stop_prints_no_record_twice(signal_number):
    write_file("log", join_lines(MANY_LINES))
    with WatchProcess("log", "--into=-", prefix=["env", "--default-signal"]) as watch:
        watch.read_json_lines(1)
        watch.send_signal(signal_number)
        watch.wait_for_exit(
            expected_status=0 if signal_number == signal.SIGTERM else -signal_number
        )
    assert get_texts(watch.read_json_lines() + import_once("log", "--into=-")) == MANY_LINES


def test_blocked_stdout_does_not_prevent_stop():
    write_file("log", join_lines(MANY_LINES))
    with WatchProcess("log", stdout=subprocess.PIPE) as watch:
        watch.stdout.read(1)
        watch.stop_gracefully(expected_status=-signal.SIGTERM)
    assert get_texts(import_once("log")) == MANY_LINES


def test_very_short_lines_use_bounded_memory():
    write_file("log", "1\n" * 600_000)
    memory_limit = ["prlimit", f"--data={100 << 20}"]
    result = run_bc_watch("--once", "log", "ds.c", "--into=-", prefix=memory_limit)
    assert result.stdout.count(b"\n") == 600_000


@pytest.mark.parametrize(("mode", "expected_texts"), [("line", ["next"]), ("file", [])])
def test_gigabyte_without_newline_uses_bounded_memory(mode, expected_texts):
    write_file("in/huge.gz", gzip.compress(b"x" * (1 << 20)) * 1024 + gzip.compress(b"\nnext\n"))
    memory_limit = ["prlimit", f"--data={200 << 20}"]
    result = run_bc_watch("--once", "in", "ds.c", mode, prefix=memory_limit, expected_status=1)
    assert f"huge.gz: skipped a {mode} " in result.stderr
    assert get_stored_texts() == expected_texts
