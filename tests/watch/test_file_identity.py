"""Logs repeat themselves and get edited, so equal content alone identifies no file."""

import errno
import fcntl
import gzip
import json
import os
import random
import shutil
import time
from pathlib import Path

import pytest

from filefeed.watch.tracking.identity import read_generation
from support.bc_watch import (
    WatchProcess,
    assert_same_lines,
    get_stored_texts,
    get_texts,
    import_once,
    join_lines,
    list_watches,
    make_numbered_lines,
    query_datastore,
    run_bc_watch,
)
from support.files import append_to_file, write_file
from support.mariadb_server import find_program
from support.process import run_command, run_shell, wait_until

LINES = make_numbered_lines("line", 1000)
JOB_LINES = make_numbered_lines("step", 10)


def run_logrotate(pattern, *directives):
    lines = [f"{os.path.abspath(pattern)} {{", "rotate 99", *directives, "}"]
    write_file("rotate.conf", join_lines(lines))
    run_command(find_program("logrotate"), "--force", "--state=state", "rotate.conf")


def import_with_warning(location, *args):
    """Run `bc-watch --once`, and return its warnings."""
    return run_bc_watch("--once", "-q", location, "ds.c", *args, expect_stderr=True).stderr


def count_positions():
    return query_datastore("SELECT COUNT(*) FROM _positions")[0][0]


def age_positions(seconds):
    """Make the orphaned positions `seconds` older."""
    query_datastore(
        f"UPDATE _positions SET state = json_set(state, '$.lost', (state ->> 'lost') - {seconds})"
        " WHERE state ->> 'lost'"
    )


def test_dated_sibling_that_starts_like_deleted_file_is_new():
    write_file("g/orders-2027-01-01.csv", "item,count\nmilk,2\n")
    import_once("g", "line", "csv")
    os.unlink("g/orders-2027-01-01.csv")
    write_file("g/orders-2027-01-02.csv", "item,count\nmilk,2\neggs,6\n")
    import_once("g", "line", "csv")
    assert get_stored_texts() == ["milk,2", "milk,2", "eggs,6"]


def test_equal_daily_logs_are_all_imported():
    for day in range(1, 21):
        Path(f"logs/backup-2027-01-{day - 3:02}.log").unlink(missing_ok=True)
        write_file(f"logs/backup-2027-01-{day:02}.log", "backup started\nbackup ok\n")
        import_once("logs")
    assert get_stored_texts() == ["backup started", "backup ok"] * 20


@pytest.mark.parametrize("location", ["logs", "logs/b.log"])
@pytest.mark.parametrize("lines", [["ok"], JOB_LINES], ids=["line", "job"])
def test_same_content_after_copytruncate_is_new(location, lines):
    write_file("logs/b.log", "")
    for _ in range(4):
        append_to_file("logs/b.log", join_lines(lines))
        import_once(location)
        run_logrotate("logs/b.log", "copytruncate")
    import_once(location)
    assert get_stored_texts() == lines * 4


def test_same_content_after_copytruncate_is_new_in_running_watch():
    write_file("logs/b.log", "")
    with WatchProcess("logs") as watch:
        for round_number in range(1, 5):
            append_to_file("logs/b.log", "ok\n")
            watch.read_json_lines(round_number)
            run_logrotate("logs/b.log", "copytruncate")
    import_once("logs")
    assert get_stored_texts() == ["ok"] * 4


@pytest.mark.parametrize("copy_name", ["a.log.1", "a.log.bak"])
def test_copy_of_log_that_is_not_truncated_is_not_imported(copy_name):
    write_file("logs/a.log", join_lines(LINES))
    import_once("logs")
    shutil.copy("logs/a.log", f"logs/{copy_name}")
    assert import_once("logs") == []
    append_to_file("logs/a.log", "next\n")
    assert get_texts(import_once("logs")) == ["next"]


def test_hundreds_of_files_with_long_common_header_are_rotated_and_compressed():
    header = ",".join(f"column{number}" for number in range(150))
    expected = []
    for round_number in range(4):
        for number in range(300):
            expected.append(f"{number},{round_number}" + ",0" * 148)
            write_file(f"logs/{number}.csv", join_lines([header, expected[-1]]))
        import_once("logs", "-q", "line", "csv")
        run_logrotate("logs/*.csv", "compress", "delaycompress")
        import_once("logs", "-q", "line", "csv")
    assert_same_lines(get_stored_texts(), expected)


EDIT_COMMANDS = [
    "sed -i 500d a.log",
    "sed -i 1d a.log",
    "sed -i 990d a.log",
    "sed -i 's/^line 1$/redacted/' a.log",
    "sed -i '1i inserted' a.log",
    "sed -i 's/$/\\r/' a.log",
    "tail -n 100 a.log > ../new; mv ../new a.log",
    "tail -n 5 a.log > ../new; cat ../new > a.log",
    "sed 500d a.log > ../new; cat ../new > a.log",
    "sed -i.bak 500d a.log",
]


@pytest.mark.parametrize("edit_command", EDIT_COMMANDS)
def test_edited_file_continues_after_last_stored_line(edit_command):
    write_file("logs/a.log", join_lines(LINES))
    import_once("logs")
    append_to_file("logs/a.log", "before the edit\n")
    run_shell(edit_command, cwd="logs")
    append_to_file("logs/a.log", "after the edit\n")
    import_once("logs")
    assert_same_lines(get_stored_texts(), [*LINES, "before the edit", "after the edit"])


@pytest.mark.parametrize("edit_command", EDIT_COMMANDS[::3])
def test_edited_file_continues_in_running_watch(edit_command):
    write_file("logs/a.log", join_lines(LINES))
    with WatchProcess("logs") as watch:
        watch.read_json_lines(len(LINES))
        run_shell(edit_command, cwd="logs")
        append_to_file("logs/a.log", "next\n")
        wait_until(lambda: "next" in get_stored_texts())
    assert get_stored_texts() == [*LINES, "next"]


def test_writer_that_keeps_file_open_across_edit_loses_no_line():
    write_file("logs/a.log", join_lines(LINES))
    with open("logs/a.log", "ab", buffering=0) as log, WatchProcess("logs") as watch:
        watch.read_json_lines(len(LINES))
        with watch.suspend_process():
            log.write(b"before the edit\n")
            run_shell("sed -i 500d logs/a.log")
            log.write(b"after the edit\n")
        watch.read_json_lines(len(LINES) + 2)
        append_to_file("logs/a.log", "next\n")
        wait_until(lambda: "next" in get_stored_texts())
    assert get_stored_texts() == [*LINES, "before the edit", "after the edit", "next"]


def test_edited_utf16_file_continues_at_character_boundary():
    write_file("a.log", join_lines(LINES).encode("utf-16"))
    import_once("a.log")
    write_file("a.log", join_lines(LINES[:500], LINES[501:], ["next"]).encode("utf-16"))
    assert get_texts(import_once("a.log")) == ["next"]


def test_briefly_shorter_file_is_not_imported_again():
    write_file("a.log", join_lines(LINES))
    import_once("a.log")
    write_file("a.log", join_lines(LINES[:500]))
    assert import_once("a.log") == []
    append_to_file("a.log", join_lines(LINES[500:], ["next"]))
    assert get_texts(import_once("a.log")) == ["next"]


def test_file_that_stays_shorter_continues_at_its_end():
    write_file("a.log", join_lines(LINES))
    import_once("a.log")
    write_file("a.log", join_lines(LINES[:500]))
    os.utime("a.log", (0, time.time() - 120))
    assert import_once("a.log") == []
    append_to_file("a.log", "next\n")
    assert get_texts(import_once("a.log")) == ["next"]


def test_job_output_with_another_first_line_is_imported_with_warning():
    write_file("job.log", join_lines(["Monday"], LINES[:100]))
    import_once("job.log")
    write_file("job.log", join_lines(["Tuesday"], LINES[:100]))
    assert "cannot tell whether it was edited or replaced" in import_with_warning("job.log")
    assert get_stored_texts() == ["Monday", *LINES[:100], "Tuesday", *LINES[:100]]


def test_short_file_that_is_replaced_by_same_content_is_imported_with_warning():
    write_file("b.log", "ok\n")
    os.utime("b.log", (0, time.time() - 60))
    import_once("b.log")
    write_file("new", "ok\n")
    os.rename("new", "b.log")
    assert "replaced by a file with the same content" in import_with_warning("b.log")
    assert get_stored_texts() == ["ok", "ok"]


def test_directory_that_is_restored_from_backup_is_not_imported_again():
    write_file("logs/a.log", "ok\n")
    write_file("logs/a.log.1.gz", gzip.compress(b"older\n"))
    import_once("logs")
    run_shell("cp -a logs backup; rm -r logs; mv backup logs")
    assert import_once("logs") == []


def test_device_number_may_change_between_runs():
    write_file("logs/a.log", "ok\n")
    import_once("logs")
    query_datastore("UPDATE _positions SET state = json_set(state, '$.device', 12345)")
    os.rename("logs/a.log", "logs/other.txt")
    assert import_once("logs") == []


def test_reused_inode_without_generation_is_imported_with_warning():
    write_file("logs/backup-2027-01-01.log", "ok\n")
    os.utime("logs/backup-2027-01-01.log", (0, time.time() - 60))
    import_once("logs")
    query_datastore("UPDATE _positions SET state = json_remove(state, '$.generation')")
    os.rename("logs/backup-2027-01-01.log", "logs/backup-2027-01-02.log")
    os.utime("logs/backup-2027-01-02.log")
    assert "cannot tell whether it was" in import_with_warning("logs")
    assert get_stored_texts() == ["ok", "ok"]


@pytest.mark.parametrize("location", ["var/logs", "var/logs/a.log"])
@pytest.mark.parametrize("directives", [["create"], ["copytruncate"], ["create", "compress"]])
def test_rotations_into_neighboring_directory_are_found(location, directives):
    write_file("var/logs/a.log", "first\n")
    os.mkdir("var/archive")
    import_once(location)
    for line in "second", "third":
        append_to_file("var/logs/a.log", f"{line}\n")
        run_logrotate("var/logs/a.log", f"olddir {os.path.abspath('var/archive')}", *directives)
    append_to_file("var/logs/a.log", "fourth\n")
    import_once(location)
    assert get_stored_texts() == ["first", "second", "third", "fourth"]
    assert import_once(location) == []


def test_rotation_that_cannot_be_found_is_reported_once():
    write_file("var/logs/a.log", "first\n")
    import_once("var/logs")
    os.makedirs("far/away")
    os.rename("var/logs/a.log", "far/away/a.log.1")
    write_file("var/logs/a.log", "new\n")
    assert "a.log: truncated or replaced since the last run" in import_with_warning("var/logs")
    assert import_once("var/logs") == []


@pytest.mark.parametrize("mode", ["line", "file"])
def test_positions_of_deleted_files_expire_between_runs(mode):
    for run_number in range(5):
        for number in range(50):
            write_file(f"in/{run_number}x{number}", f"{run_number} {number}\n")
        import_once("in", mode, "-q")
        shutil.rmtree("in")
        age_positions(10 * 86400)
    assert count_positions() <= 100
    assert len(get_stored_texts()) == 250


def test_positions_of_deleted_rotations_are_removed_by_running_watch():
    write_file("logs/a.log", "")
    with WatchProcess("logs") as watch:
        for number in range(20):
            append_to_file("logs/a.log", f"{number}\n")
            watch.read_json_lines(number + 1)
            os.rename("logs/a.log", f"logs/a.log-202701{number + 1:02}")
            run_shell("gzip logs/a.log-202701??; touch logs/a.log")
        append_to_file("logs/a.log", "last\n")
        watch.read_json_lines(21)
        run_shell("rm logs/*.gz")
        wait_until(lambda: os.utime("logs/a.log") or count_positions() == 1)
    assert len(get_stored_texts()) == 21


def test_no_text_stores_no_text_in_positions():
    write_file("a.log", join_lines(make_numbered_lines("key=secret n=", 200)))
    arguments = "a.log", "line", "regex:n= (?P<n>.*)", "--no-text"
    import_once(*arguments)
    [(state,)] = query_datastore("SELECT state FROM _positions")
    assert json.loads(state)["head"] == "a2V5PQ=="  # the four bytes that a BOM can take
    run_shell("gzip -c a.log > a.log.1.gz; echo 'n= 200' > a.log")
    assert [record["n"] for record in import_once(*arguments)] == [200]


BINARY_DATA = random.Random(0).randbytes(100_000)


def test_binary_file_in_directory_is_named_once_and_skipped():
    write_file("in/image", BINARY_DATA)
    write_file("in/a.log", "text\n")
    assert "in/image: skipped a binary file" in import_with_warning("in")
    append_to_file("in/image", BINARY_DATA)
    os.rename("in/image", "in/renamed")
    assert import_once("in") == []
    assert get_stored_texts() == ["text"]
    assert list_watches()[0]["BEHIND"] == "0"


def test_binary_file_is_imported_once_include_names_it():
    write_file("in/image", BINARY_DATA)
    import_with_warning("in")
    assert import_once("in", "--include=image") != []


def test_binary_file_that_is_overwritten_with_text_is_imported():
    write_file("in/a", BINARY_DATA)
    import_with_warning("in")
    write_file("in/a", "text\n")
    assert get_texts(import_once("in")) == ["text"]


@pytest.mark.parametrize(
    "data",
    [
        "one\ntwo\n".encode("utf-16"),
        b"one\n" + bytes(300) + b"two\n" + bytes(300),
        b"8=FIX.4.2\x019=5\x0135=0\x0110=161\x01\n\x1b[31mred\x1b[0m\n",
        b"caf\xe9\nna\xefve\n",
    ],
    ids=["utf-16", "nul-runs", "control-characters", "latin-1"],
)
def test_unusual_text_is_not_taken_for_binary(data):
    write_file("in/a", data)
    assert len(import_once("in")) == 2


@pytest.mark.parametrize(
    "rotate_command",
    ["mv a.log a.log.1", "cp a.log a.log.1", "gzip -c a.log > a.log.1.gz; rm a.log"],
)
@pytest.mark.parametrize("is_start_stored", [True, False])
def test_multiline_record_that_spans_rotation_is_one_record(rotate_command, is_start_stored):
    write_file("a.log", "E first\n")
    import_once("a.log", "--multiline=^E")
    append_to_file("a.log", "E second\n at a\n")
    if is_start_stored:
        import_once("a.log", "--multiline=^E")
    run_shell(rotate_command)
    write_file("a.log", " at b\n")
    import_once("a.log", "--multiline=^E")
    append_to_file("a.log", " at c\nE third\n")
    import_once("a.log", "--multiline=^E")
    assert get_stored_texts() == ["E first", "E second\n at a\n at b\n at c", "E third"]


def test_partial_container_line_that_spans_rotation_is_one_record():
    write_file("0.log", "2027-01-05T10:00:00.1Z stdout P first half, \n")
    import_once("0.log", "line", "cri")
    os.rename("0.log", "0.log.20270105-100000")
    write_file("0.log", "2027-01-05T10:00:00.2Z stdout F second half\n")
    import_once("0.log", "line", "cri")
    assert query_datastore("SELECT message FROM c") == [("first half, second half",)]


def test_multiline_record_does_not_span_dated_siblings():
    write_file("logs/job-2027-01-01.log", "E first\n")
    write_file("logs/job-2027-01-02.log", "started\n")
    assert sorted(get_texts(import_once("logs", "--multiline=^E"))) == ["E first", "started"]


def test_from_end_imports_first_lines_of_file_that_was_empty():
    write_file("a.log", "")
    with WatchProcess("a.log", "--from-end") as watch:
        watch.wait_until_started()
        append_to_file("a.log", "first\n")
        assert watch.read_texts(1) == ["first"]


def test_birth_time_replaces_missing_generation(monkeypatch):
    def refuse_ioctl(*args):
        raise OSError(errno.ENOTTY, os.strerror(errno.ENOTTY))

    monkeypatch.setattr(fcntl, "ioctl", refuse_ioctl)
    write_file("a.log", "")
    expected = int(run_shell("stat -c %.9W a.log").stdout.replace(b".", b""))
    with open("a.log") as file:
        assert read_generation(file.fileno()) == expected
