"""The options --retention, --dry-run, --no-text and --type, through the command."""

import base64
import os
import subprocess
import time
from datetime import datetime
from pathlib import Path

from support.bc_watch import (
    WatchProcess,
    deploy_plugin,
    dump_collection,
    get_fields,
    get_into_option,
    get_texts,
    get_watch_summary,
    import_once,
    join_lines,
    make_numbered_lines,
    run_bc_watch,
)
from support.files import append_to_file, write_file
from support.process import wait_until


def wait_until_expired(records):
    """Wait until all `records` are older than --retention=1s."""
    last_time = datetime.fromisoformat(records[-1]["_time"]).timestamp()
    wait_until(lambda: time.time() > last_time + 1)


def read_home_files():
    """Return the content of each file in the home directory, except SQLite's shared memory."""
    paths = (path for path in Path("home").rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if not path.name.endswith("-shm")}


def test_once_deletes_all_expired_records_and_does_not_import_them_again(into_options):
    write_file("log", join_lines(make_numbered_lines("old", 30_000)))
    wait_until_expired(import_once("log", *into_options))
    import_once("log", "--retention=1s", *into_options)
    assert dump_collection(*into_options) == []
    assert get_watch_summary()["record_count"] == 0
    append_to_file("log", "new\n")
    assert get_texts(import_once("log", *into_options)) == ["new"]


def test_retention_keeps_recent_records(into_options):
    write_file("log", "one\n")
    wait_until_expired(import_once("log", *into_options))
    import_once("log", "--retention=1h", *into_options)
    assert get_texts(dump_collection(*into_options)) == ["one"]


def test_renaming_a_file_does_not_restore_its_expired_record(into_options):
    write_file("in/a", "one")
    wait_until_expired(import_once("in", "file", *into_options))
    import_once("in", "file", "--retention=1s", *into_options)
    os.rename("in/a", "in/b")
    import_once("in", "file", "--retention=1s", *into_options)
    assert dump_collection(*into_options) == []


def test_renaming_an_old_file_updates_its_recent_record(into_options):
    write_file("in/a", "one")
    os.utime("in/a", (1, 1))
    import_once("in", "file", *into_options)
    os.rename("in/a", "in/b")
    import_once("in", "file", "--retention=1h", *into_options)
    [record] = dump_collection(*into_options)
    assert record["_file"].endswith("/in/b")


def test_idle_watch_deletes_only_its_own_records(into_options):
    write_file("log2", "other\n")
    import_once("log2", *into_options)
    write_file("log", "own\n")
    with WatchProcess("log", "--retention=1s", *into_options) as watch:
        watch.read_json_lines(1)
        wait_until(lambda: get_texts(dump_collection(*into_options)) == ["other"])


def test_idle_stdin_watch_deletes_expired_records(into_options):
    with WatchProcess("-", "--retention=1s", *into_options, stdin=subprocess.PIPE) as watch:
        os.write(watch.stdin.fileno(), b"one\n")
        watch.read_json_lines(1)
        wait_until(lambda: dump_collection(*into_options) == [])


def test_empty_stdin_deletes_all_expired_records(into_options):
    lines = join_lines(make_numbered_lines("old", 30_000)).encode()
    wait_until_expired(import_once("-", *into_options, stdin=lines))
    import_once("-", "--retention=1s", *into_options)
    assert dump_collection(*into_options) == []


def test_first_dry_run_creates_no_home(into_options):
    write_file("log", "a=1\n")
    [record] = import_once("log", "line", "logfmt", "--dry-run", *into_options)
    assert get_fields(record) == {"a": 1}
    assert not os.path.exists("home")


def test_first_dry_run_creates_no_table(mysql):
    import_once("-", "--dry-run", get_into_option(mysql), stdin=b"one\n")
    assert mysql.query_rows("SHOW TABLES") == []


def test_dry_run_prints_what_next_run_imports(into_options):
    write_file("log", "one\n")
    wait_until_expired(import_once("log", *into_options))
    append_to_file("log", "two\n")
    home_files = read_home_files()
    assert get_texts(import_once("log", "--dry-run", "--retention=1s", *into_options)) == ["two"]
    assert read_home_files() == home_files
    assert get_texts(dump_collection(*into_options)) == ["one"]
    assert get_texts(import_once("log", *into_options)) == ["two"]


def test_live_dry_run_works_beside_running_watch(into_options):
    write_file("log", "one\n")
    with WatchProcess("log", *into_options) as watch:
        watch.read_json_lines(1)
        wait_until(lambda: get_watch_summary()["record_count"] == 1)
        with WatchProcess("log", "--dry-run", *into_options) as dry_run:

            def append_and_check_output():
                append_to_file("log", "two\n")
                return dry_run.read_texts()

            assert wait_until(append_and_check_output)[0] == "two"
        assert get_watch_summary()["pid"] == watch.pid


def test_no_text_leaves_no_trace_of_redacted_text(into_options):
    deploy_plugin('return {"length": len(text), "number": int(text.split()[0])}')
    write_file("log", b"1 secret\n2 secret \xff\nsecret\n3 secret")
    result = run_bc_watch(
        "--once", "--no-text", "log", "ds.c", "line", "custom", *into_options, expect_stderr=True
    )
    records = dump_collection(*into_options)
    assert [record.get("number") for record in records] == [1, 2, None, 3]
    assert [record for record in records if "_txt" in record or "_raw" in record] == []
    assert "secret" not in f"{records}{result}"
    home_content = b"".join(read_home_files().values())
    assert b"secret" not in home_content
    assert base64.b64encode(b"1 secret\n") not in home_content  # the form of bytes in a position


def test_type_option_converts_stored_fields(into_options):
    write_file("log", "version=1.10 count=007 size=5 at=2027-01-05T10:00:00+01:00\n")
    types = "version=text", "count=integer", "size=REAL", "at=time"
    import_once(
        "log", "line", "logfmt", *(f"--type={field_type}" for field_type in types), *into_options
    )
    [record] = dump_collection(*into_options)
    assert record["version"] == "1.10"
    assert record["count"] == 7
    assert repr(record["size"]) == "5.0"
    assert record["at"].startswith("2027-01-05T09:00:00")
