"""Rotation, truncation and deletion sequences that can lose, duplicate or corrupt lines."""

import bz2
import gzip
import lzma
import os
import shutil
import subprocess
from compression import zstd
from pathlib import Path

import pytest

from support.bc_watch import (
    WatchProcess,
    get_stored_texts,
    get_texts,
    import_once,
    join_lines,
    make_numbered_lines,
    query_datastore,
    run_bc_watch,
    wait_for_idle_timeout,
)
from support.files import append_to_file, write_file
from support.process import run_shell, wait_until

OLD_LINES = make_numbered_lines("old", 300)  # The initial content of logs/a.log.
UNREAD_LINES = make_numbered_lines("unread", 300)  # Appended to it before a rotation.
NEW_LINES = make_numbered_lines("new", 1000)  # The content of the file that replaces it.
ALL_LINES = OLD_LINES + UNREAD_LINES + NEW_LINES

both_location_types = pytest.mark.parametrize("location", ["logs", "logs/a.log"])


@pytest.fixture(autouse=True)
def log_file():
    write_file("logs/a.log", join_lines(OLD_LINES))


def rotate_with_unread_lines():
    append_to_file("logs/a.log", join_lines(UNREAD_LINES))
    os.rename("logs/a.log", "logs/a.log.1")
    write_file("logs/a.log", join_lines(NEW_LINES))


@both_location_types
def test_new_file_with_reused_inode_is_read_from_start(location):
    import_once(location)
    os.unlink("logs/a.log")
    write_file("logs/a.log", join_lines(NEW_LINES))
    assert get_texts(import_once(location, expect_stderr=True)) == NEW_LINES


@pytest.mark.parametrize("header", ["when,what", "wide," * 1000], ids=["short", "long"])
def test_files_with_same_header_are_distinct(header):
    for name in "b", "c":
        write_file(f"logs/{name}.csv", join_lines([header, name]))
    with WatchProcess("logs") as watch:
        watch.read_json_lines(len(OLD_LINES) + 4)
        write_file("logs/d.csv", join_lines([header, "d"]))
        write_file("logs/e.csv", join_lines([header]))
        watch.read_json_lines(len(OLD_LINES) + 7)
    assert sorted(get_stored_texts()) == sorted([*OLD_LINES, *[header] * 4, "b", "c", "d"])


def test_identical_files_are_both_imported():
    shutil.copy("logs/a.log", "logs/b.log")
    assert get_texts(import_once("logs")) == OLD_LINES * 2
    assert import_once("logs") == []


def test_file_shorter_than_fingerprint_is_imported():
    write_file("short", "only twenty bytes..\n")
    with WatchProcess("short") as watch:
        assert watch.read_texts(1) == ["only twenty bytes.."]


@both_location_types
def test_file_rewritten_while_stopped_is_read_from_start(location):
    import_once(location)
    write_file("logs/a.log", join_lines(NEW_LINES))
    assert get_texts(import_once(location, expect_stderr=True)) == NEW_LINES


def test_file_rewritten_with_same_prefix_is_read_from_start():
    import_once("logs")
    lines = OLD_LINES[:200] + NEW_LINES
    write_file("logs/a.log", join_lines(lines))
    assert get_texts(import_once("logs", expect_stderr=True)) == lines


@pytest.mark.parametrize("options", [[], ["--poll"]])
def test_file_truncated_while_running_is_read_from_start(options):
    with WatchProcess("logs/a.log", *options) as watch:
        watch.read_json_lines(len(OLD_LINES))
        write_file("logs/a.log", "short\n")
        assert watch.read_texts(len(OLD_LINES) + 1) == [*OLD_LINES, "short"]


@both_location_types
@pytest.mark.parametrize("open_flags", [os.O_APPEND, 0], ids=["append", "sparse"])
def test_copytruncate_stores_each_line_once(location, open_flags):
    """Without O_APPEND, the writer keeps its offset and the truncated file becomes sparse."""
    log_fd = os.open("logs/a.log", os.O_WRONLY | open_flags)
    with open(log_fd, "wb", buffering=0) as log, WatchProcess(location) as watch:
        watch.read_json_lines(len(OLD_LINES))
        log.seek(0, os.SEEK_END)
        with watch.suspend_process():
            log.write(join_lines(UNREAD_LINES).encode())
            shutil.copy("logs/a.log", "logs/a.log.1")
            os.truncate("logs/a.log", 0)
            log.write(join_lines(NEW_LINES).encode())
        watch.read_json_lines(len(ALL_LINES))
    import_once(location)
    assert get_stored_texts() == ALL_LINES


def test_terabyte_hole_is_skipped():
    with open("sparse", "wb") as file:
        file.seek(1 << 40)
        file.write(b"after the hole\n")
    assert get_texts(import_once("sparse")) == ["after the hole"]


@both_location_types
@pytest.mark.parametrize("new_path", ["logs/a.log.1", "outside"])
def test_writes_to_renamed_file_are_imported(location, new_path):
    with open("logs/a.log", "ab", buffering=0) as log, WatchProcess(location) as watch:
        watch.read_json_lines(len(OLD_LINES))
        os.rename("logs/a.log", new_path)
        write_file("logs/a.log", join_lines(NEW_LINES))
        watch.read_json_lines(len(OLD_LINES + NEW_LINES))
        log.write(join_lines(UNREAD_LINES).encode())
        assert watch.read_texts(len(ALL_LINES)) == OLD_LINES + NEW_LINES + UNREAD_LINES


@both_location_types
@pytest.mark.parametrize(
    ("rotated_name", "compressor"),
    [
        ("a.log.1.gz", gzip),
        ("a.log-20270105.xz", lzma),
        ("a.1.log.bz2", bz2),
        ("a.log.1.zst", zstd),
    ],
)
def test_file_compressed_while_stopped_is_resumed(location, rotated_name, compressor):
    import_once(location)
    data = join_lines(OLD_LINES, UNREAD_LINES).encode()
    write_file(f"logs/{rotated_name}", compressor.compress(data))
    os.unlink("logs/a.log")
    write_file("logs/a.log", join_lines(NEW_LINES))
    assert get_texts(import_once(location)) == UNREAD_LINES + NEW_LINES
    assert import_once(location) == []


@both_location_types
def test_two_rotations_while_stopped_are_read_in_order(location):
    import_once(location)
    write_file("logs/a.log.2.gz", gzip.compress(join_lines(OLD_LINES, UNREAD_LINES).encode()))
    os.utime("logs/a.log.2.gz", (0, Path("logs/a.log").stat().st_mtime - 1))
    os.unlink("logs/a.log")
    write_file("logs/a.log.1", "never seen as a.log\n")
    write_file("logs/a.log", join_lines(NEW_LINES))
    assert get_texts(import_once(location)) == [*UNREAD_LINES, "never seen as a.log", *NEW_LINES]


@pytest.mark.parametrize(
    "rotate_command", ["mv a.log old/a.log.1", "gzip -c a.log > old/a.log.1.gz"]
)
def test_file_rotated_into_subdirectory_while_stopped_is_resumed(rotate_command):
    import_once("logs/a.log")
    append_to_file("logs/a.log", join_lines(UNREAD_LINES))
    write_file("logs/old/a.log.2", "earlier\n")
    run_shell(rotate_command, cwd="logs")
    write_file("logs/a.log", join_lines(NEW_LINES))
    assert get_texts(import_once("logs/a.log")) == UNREAD_LINES + NEW_LINES
    assert import_once("logs/a.log") == []


def test_copytruncate_into_subdirectory_is_resumed():
    with WatchProcess("logs/a.log") as watch:
        watch.read_json_lines(len(OLD_LINES))
        with watch.suspend_process():
            write_file("logs/old/a.log.1", join_lines(OLD_LINES, UNREAD_LINES))
            write_file("logs/a.log", join_lines(NEW_LINES))
        assert watch.read_texts(len(ALL_LINES)) == ALL_LINES


def test_single_file_watch_skips_rotations_that_predate_first_start():
    write_file("logs/a.log.1", "earlier\n")
    write_file("logs/a.log.2.gz", gzip.compress(b"earliest\n"))
    assert get_texts(import_once("logs/a.log")) == OLD_LINES
    os.rename("logs/a.log.2.gz", "logs/a.log.3.gz")
    run_shell("gzip -c a.log.1 > a.log.2.gz; rm a.log.1", cwd="logs")
    assert import_once("logs/a.log") == []


def test_rotation_is_detected_after_inotify_queue_overflow():
    max_event_count = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    with WatchProcess("logs") as watch:
        watch.read_json_lines(len(OLD_LINES))
        with (
            watch.suspend_process(),
            open("logs/b", "ab", buffering=0) as first_file,
            open("logs/c", "ab", buffering=0) as second_file,
        ):
            # The writes alternate, because the kernel merges consecutive identical events.
            for _ in range(max_event_count):
                first_file.write(b"\n")
                second_file.write(b"\n")
            rotate_with_unread_lines()
        assert watch.read_texts(len(ALL_LINES)) == ALL_LINES


@pytest.mark.parametrize("location", ["links", "links/current"])
def test_symlink_is_followed_through_rotation_and_retargeting(location):
    os.mkdir("links")
    os.symlink("../logs/a.log", "links/current")
    with WatchProcess(location) as watch:
        watch.read_json_lines(len(OLD_LINES))
        with watch.suspend_process():
            rotate_with_unread_lines()
        assert watch.read_texts(len(ALL_LINES)) == ALL_LINES
        write_file("other/b.log", "new target\n")
        os.symlink("../other/b.log", "next")
        os.rename("next", "links/current")
        last_record = watch.read_json_lines(len(ALL_LINES) + 1)[-1]
    assert last_record["_txt"] == "new target"
    assert last_record["_file"] == os.path.abspath("links/current")


@both_location_types
def test_deleted_file_is_read_to_end_and_closed(location):
    expected = OLD_LINES + UNREAD_LINES
    with WatchProcess(location) as watch:
        watch.read_json_lines(len(OLD_LINES))
        with watch.suspend_process():
            append_to_file("logs/a.log", join_lines(UNREAD_LINES))
            os.unlink("logs/a.log")
        assert watch.read_texts(len(expected)) == expected
        fd_directory = Path(f"/proc/{watch.pid}/fd")
        wait_until(
            lambda: not any("a.log" in link.resolve().name for link in fd_directory.iterdir()),
            "the deleted file to be closed",
        )


@both_location_types
@pytest.mark.parametrize(
    "save_command",
    [
        "sed -i '$a one more' a.log",
        "mv a.log a.log~; (cat a.log~; echo one more) > a.log; rm a.log~",
        "(cat a.log; echo one more) > a.log.tmp; mv a.log.tmp a.log",
    ],
)
@pytest.mark.parametrize("is_watch_running", [True, False])
def test_editor_save_imports_only_added_line(location, save_command, is_watch_running):
    with WatchProcess(location) as watch:
        watch.read_json_lines(len(OLD_LINES))
        if is_watch_running:
            run_shell(save_command, cwd="logs")
            watch.read_json_lines(len(OLD_LINES) + 1)
    if not is_watch_running:
        run_shell(save_command, cwd="logs")
    import_once(location)
    assert get_stored_texts() == [*OLD_LINES, "one more"]


@pytest.mark.parametrize("options", [[], ["--into=-"]])
def test_crash_while_stdout_is_blocked_loses_no_record(options):
    backlog = make_numbered_lines("backlog", 20_000)
    append_to_file("logs/a.log", join_lines(backlog))
    with WatchProcess("logs/a.log", *options, stdout=subprocess.PIPE) as watch:
        watch.stdout.read(1)
        append_to_file("logs/a.log", join_lines(NEW_LINES))
        watch.simulate_crash()
    expected = OLD_LINES + backlog + NEW_LINES
    assert get_texts(import_once("logs/a.log", *options)) == expected
    if options:
        assert query_datastore("SELECT name FROM sqlite_master WHERE name = 'c'") == []
    else:
        assert get_stored_texts() == expected


def test_file_in_renamed_directory_keeps_its_position():
    write_file("logs/in/b.log", "first\n")
    with WatchProcess("logs") as watch:
        watch.read_json_lines(len(OLD_LINES) + 1)
        os.rename("logs/in", "logs/done")
        append_to_file("logs/done/b.log", "second\n")
        assert watch.read_texts(len(OLD_LINES) + 2)[-1] == "second"
    assert import_once("logs") == []


def test_recreated_directory_is_watched():
    expected = OLD_LINES + NEW_LINES
    with WatchProcess("logs") as watch:
        watch.read_json_lines(len(OLD_LINES))
        shutil.rmtree("logs")
        write_file("logs/a.log", join_lines(NEW_LINES))
        assert watch.read_texts(len(expected)) == expected


def test_start_between_rename_and_creation_reads_rotated_file():
    import_once("logs/a.log")
    append_to_file("logs/a.log", join_lines(UNREAD_LINES))
    os.rename("logs/a.log", "logs/a.log.1")
    assert get_texts(import_once("logs/a.log")) == UNREAD_LINES


def test_rewrite_with_same_size_and_mtime_is_detected_by_ctime():
    """--once stores the ctime of an idle file, and does not open the file while that is equal."""
    original_mtime_ns = os.stat("logs/a.log").st_mtime_ns
    wait_for_idle_timeout("logs/a.log")
    import_once("logs")
    [(stored_ctime_ns,)] = query_datastore("SELECT state ->> 'ctime' FROM _positions")
    assert stored_ctime_ns == os.stat("logs/a.log").st_ctime_ns
    assert import_once("logs") == []
    write_file("logs/a.log", join_lines(OLD_LINES).upper())
    os.utime("logs/a.log", ns=(0, original_mtime_ns))
    records = import_once("logs", expect_stderr=True)
    assert get_texts(records) == [line.upper() for line in OLD_LINES]


def test_truncated_archive_is_imported_and_reported_once():
    write_file("logs/b.gz", gzip.compress(join_lines(NEW_LINES).encode())[:-8])
    result = run_bc_watch("--once", "logs", "ds.c", expected_status=1)
    assert "b.gz: Compressed file ended" in result.stderr
    assert sorted(get_stored_texts()) == sorted(OLD_LINES + NEW_LINES)
    assert import_once("logs") == []
