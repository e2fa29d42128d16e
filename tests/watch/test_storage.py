"""The storage backends: SQLite, MariaDB, and SQL on standard output."""

import json
import os
import re
import shutil
import signal
import sqlite3
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from support.bc_watch import (
    DATASTORE_PATH,
    WatchProcess,
    deploy_plugin,
    dump_collection,
    get_fields,
    get_into_option,
    get_stored_texts,
    get_texts,
    import_once,
    join_lines,
    make_numbered_lines,
    query_datastore,
    run_bc_watch,
)
from support.databases import MariaDbDatabase
from support.files import SPECIAL_FILE_NAMES, append_to_file, write_file
from support.man_pages import find_example
from support.mariadb_server import is_mariadb_installed, run_mariadb_server
from support.process import parse_json_lines, run_command, wait_until

# Field names and values that are hard to map to columns.
FIELD_SETS = [
    {"n": 1, "s": "text", "Case": "upper"},
    {"n": 1.5, "case": "lower", "yes": True, "nothing": None},
    {"n": "many", "big": 2**70, "list": [1, {"a": "b"}], "s": "\0"},
    {"a`b": 1, "x" * 65: 2, "": 3, "it's": 4, "100%s ?": 5, "é": 6, "e": 7, "😀": 8, "rowid": 9},
    {"ß": 1, "ss": 2, "İ": 3, "i": 4, "ı": 5, "ſ": 6, "ǆ": 7, "ǅ": 8, "Σ": 9, "ς": 0, " a": 1},  # noqa: RUF001
    {
        "DB_ROW_ID": 1,
        "fts_doc_id": 2,
        "select": 3,
        "år": 7,
        "är": 8,
        "\u0394\u03a3": 5,
        "\u03b4\u03c3": 6,
        "1e5": 4,
    },
    *({"s": name} for name in SPECIAL_FILE_NAMES),
    {f"wide{number}": "x" * 50 for number in range(300)},
    {},
]


def test_dump_equals_printed_records(into_options):
    write_file("log", join_lines(map(json.dumps, FIELD_SETS)).encode() + b"\xff\npartial")
    records = import_once("log", "line", "json", *into_options, expect_stderr=True)
    assert list(map(get_fields, records[:-2])) == FIELD_SETS
    dumped_json = json.dumps(dump_collection(*into_options), sort_keys=True)
    assert dumped_json == json.dumps(records, sort_keys=True)
    assert dump_collection("--after=3", *into_options) == records[3:]


def test_columns_are_added_and_widened(mysql):
    for fields in FIELD_SETS[:3]:
        append_to_file("log", json.dumps(fields) + "\n")
        import_once("log", "line", "json")
        import_once("log", "line", "json", get_into_option(mysql), expect_stderr="big" in fields)
    query = "SELECT n, `Case`, yes, list FROM c ORDER BY _id"
    expected_rows = [
        (1, "upper", None, None),
        (1.5, "lower", 1, None),
        ("many", None, None, '[1,{"a":"b"}]'),
    ]
    assert query_datastore(query) == expected_rows
    expected_text_rows = [tuple(str(value or "NULL") for value in row) for row in expected_rows]
    expected_text_rows[2] = ("NULL", *expected_text_rows[2][1:])  # n remains numeric.
    assert mysql.query_rows(query) == expected_text_rows


def test_concurrent_watches_share_one_collection(into_options):
    for name in "abc":
        write_file(name, join_lines(f'{{"{name}": {number}}}' for number in range(20_000)))
    with ExitStack() as stack:
        watches = [
            stack.enter_context(WatchProcess(name, "line", "json", *into_options)) for name in "abc"
        ]
        printed_records = [record for watch in watches for record in watch.read_json_lines(20_000)]
    expected = sorted(printed_records, key=lambda record: record["_id"])
    assert dump_collection(*into_options) == expected


def test_each_host_has_its_own_positions(mysql):
    write_file("log", "line\n")
    for host, expected in ("one", ["line"]), ("two", ["line"]), ("one", []):
        assert get_texts(import_once("log", get_into_option(mysql), "--host", host)) == expected
        shutil.rmtree("home")
    assert mysql.query_rows("SELECT _id, _host FROM c") == [("1", "one"), ("2", "two")]


@pytest.mark.skipif(not is_mariadb_installed(), reason="MariaDB is not installed")
def test_server_shutdown_and_crash_lose_no_line():
    written_lines = []

    def append_lines(prefix):
        lines = make_numbered_lines(prefix, 20_000)
        append_to_file("log", join_lines(lines))
        written_lines.extend(lines)

    # With this option, a server crash rolls back commits that the server has acknowledged.
    with run_mariadb_server("--innodb-flush-log-at-trx-commit=0") as server:
        database = MariaDbDatabase(server, "logs")

        def has_all_lines():
            return database.query_rows("SELECT MAX(_id) FROM c") == [(str(len(written_lines)),)]

        append_lines("first")
        with WatchProcess("log", "-q", get_into_option(database)) as watch:
            watch.wait_until_started()
            wait_until(lambda: database.query_rows("SELECT 1 FROM c LIMIT 1"))
            for signal_number in signal.SIGTERM, signal.SIGKILL:
                append_lines(f"before {signal_number}")
                server.stop(signal_number)
                append_lines(f"during {signal_number}")
                server.start()
                wait_until(has_all_lines)
            watch.terminate()
            assert watch.wait() == 0  # stderr has a warning if an outage lasted ten seconds.
        assert get_texts(dump_collection(get_into_option(database))) == written_lines


def test_unreachable_server_is_reported_without_password():
    write_file("log", "line\n")
    url = "mysql://me:secret@/logs?socket=absent"
    stderr = run_bc_watch("log", "ds.c", "--into", url, expected_status=2).stderr
    assert "database logs at absent" in stderr
    assert "secret" not in stderr


def test_record_over_max_allowed_packet_stops_watch_without_loss(mysql):
    write_file("log", join_lines(["x" * (2 << 20), "next"]))
    args = "--once", "log", "ds.c", get_into_option(mysql)
    assert "max_allowed_packet" in run_bc_watch(*args, expected_status=2).stderr
    run_bc_watch(*args, "--max-line=500K", expected_status=1)
    assert mysql.query_rows("SELECT _txt FROM c") == [("next",)]


@pytest.mark.parametrize("sql_mode", ["TRADITIONAL", "ANSI_QUOTES,NO_BACKSLASH_ESCAPES"])
def test_sql_output_can_be_replayed_in_any_order(mysql, sql_mode):
    def import_as_sql(*args):
        args = "--once", "--format=sql", "log", *args, "line", "json"
        return run_bc_watch(*args, expect_stderr=True).stdout  # The column limit is reported.

    write_file("log", join_lines(map(json.dumps, FIELD_SETS)) + '{"half')
    first_sql = import_as_sql("ds.c")
    append_to_file("log", '": 1}\n')
    second_sql = import_as_sql("ds.c")
    dump_sql = run_bc_watch("dump", "--format=sql", "ds.c", expect_stderr=True).stdout
    for script in first_sql, second_sql, first_sql, dump_sql, second_sql, first_sql:
        mysql.execute_script(script, f"--init-command=SET sql_mode='{sql_mode}'")
    rows = mysql.query_rows("SELECT HEX(_txt) FROM c ORDER BY _id")
    assert [bytes.fromhex(text).decode() for (text,) in rows] == get_stored_texts()
    mysql.execute_script(import_as_sql("another.c", "--into=-"))
    assert len(mysql.query_rows("SELECT _id FROM c")) == 2 * len(rows)


def test_into_stdout_stores_only_its_own_positions():
    write_file("log", "one\n")
    assert get_texts(import_once("log", "--into=-")) == ["one"]
    append_to_file("log", "two\n")
    [record] = import_once("log", "--into=-")
    assert record["_id"] == 2
    assert record["_txt"] == "two"
    assert "no collection c" in run_bc_watch("dump", "ds.c", expected_status=2).stderr
    assert get_texts(import_once("log")) == ["one", "two"]


def get_sleep_count(pid):
    """Return how often process `pid` has blocked."""
    process_status = Path(f"/proc/{pid}/status").read_text()
    return int(re.search(r"^voluntary_ctxt_switches:\s+(\d+)", process_status, re.MULTILINE)[1])


def test_watch_waits_for_write_lock_and_does_not_reuse_deleted_id():
    """After it has parsed a line, the watch sleeps only between attempts to get the lock."""
    deploy_plugin("open(f'parsed-{text}', 'w').close(); return {}")
    write_file("log", "one\n")
    with WatchProcess("log", "line", "custom") as watch:
        watch.read_json_lines(1)
        # The watch updates `unprinted` after it has printed, and must not block on that.
        wait_until(
            lambda: query_datastore("SELECT state ->> 'unprinted' FROM _watches") == [("[]",)]
        )
        with closing(sqlite3.connect(DATASTORE_PATH, timeout=30, autocommit=True)) as connection:
            connection.execute("BEGIN IMMEDIATE")
            connection.execute("DELETE FROM c")
            append_to_file("log", "two\n")
            wait_until(lambda: os.path.exists("parsed-two"))
            # One busy timeout of SQLite consists of about 12 sleeps.
            min_sleep_count = get_sleep_count(watch.pid) + 30
            wait_until(lambda: get_sleep_count(watch.pid) >= min_sleep_count)
            connection.execute("COMMIT")
        watch.read_json_lines(2)
    assert query_datastore("SELECT _id, _txt FROM c") == [(2, "two")]


def test_dropped_table_is_imported_again():
    write_file("log", "one\n")
    import_once("log")
    query_datastore("DROP TABLE c")
    assert get_texts(import_once("log")) == ["one"]


def test_corrupt_position_is_reported():
    write_file("log", "one\n")
    import_once("log")
    query_datastore("UPDATE _positions SET state = 'x'")
    assert (
        "positions of a watch are damaged" in run_bc_watch("log", "ds.c", expected_status=2).stderr
    )


def test_collection_name_that_conflicts_with_existing_table_is_rejected():
    write_file("log", "one\n")
    import_once("log")
    query_datastore("CREATE TABLE unrelated (a)")
    assert "is not a collection" in run_bc_watch("log", "ds.unrelated", expected_status=2).stderr
    assert "differs only in case" in run_bc_watch("log", "ds.C", expected_status=2).stderr


def test_newer_format_version_is_rejected_and_not_modified(mysql):
    write_file("log", "one\n")
    import_once("log", get_into_option(mysql))
    import_once("log")
    append_to_file("log", "two\n")
    mysql.execute_script("UPDATE _format SET version = 2")
    assert (
        "has format 2"
        in run_bc_watch("log", "ds.c", get_into_option(mysql), expected_status=2).stderr
    )
    query_datastore("PRAGMA user_version = 2")
    for args in ("log", "ds.c"), ("dump", "ds.c"):
        assert "has format 2" in run_bc_watch(*args, expected_status=2).stderr
    assert get_stored_texts() == ["one"]
    assert mysql.query_rows("SELECT _txt FROM c") == [("one",)]


def test_new_datastore_is_accessible_only_to_owner():
    write_file("log", "one\n")
    with WatchProcess("log", umask=0) as watch:
        watch.read_json_lines(1)
        assert run_command("find", "home", "-perm", "/077").stdout == b""
        assert "data.db-wal" in os.listdir("home/ds")


def test_watch_into_server_resumes_after_host_name_changes(mysql):
    for number, host in enumerate(["one", "two", "three", "one", "one"]):
        append_to_file("log", f"line {number}\n")
        [record] = import_once("log", get_into_option(mysql), "--host", host)
        assert record["_txt"] == f"line {number}"
        assert record["_host"] == host
    assert len(mysql.query_rows("SELECT 1 FROM _watches")) == 1


def test_renamed_host_resumes_after_losing_its_home(mysql):
    write_file("log", "line\n")
    for host in "old", "new":
        import_once("log", get_into_option(mysql), "--host", host)
    shutil.rmtree("home")
    assert import_once("log", get_into_option(mysql), "--host=new") == []


def test_cloned_host_does_not_take_lines_from_original(mysql):
    """Both see the same file here, so each must store every line written after the cloning."""

    def import_texts(host):
        args = f"--home={host}", f"--host={host}", "--once", "log", "ds.c", get_into_option(mysql)
        return get_texts(parse_json_lines(run_command("bc-watch", *args).stdout))

    write_file("log", "before\n")
    import_texts("original")
    shutil.copytree("original", "clone")
    for line in "one", "two":
        append_to_file("log", f"{line}\n")
        assert import_texts("clone") == [line]
        assert import_texts("original") == [line]


def test_dump_after_delivers_completed_partial_line(into_options):
    write_file("logs/a", "part")
    import_once("logs", *into_options)
    write_file("logs/b", "other\n")
    import_once("logs", *into_options)
    append_to_file("logs/a", "ial\nnext\n")
    import_once("logs", *into_options)
    assert get_texts(dump_collection("--after=2", *into_options)) == ["partial", "next"]
    assert dump_collection("--after=3", *into_options) == []


def test_sql_output_replaces_partial_line_although_clock_went_back(mysql):
    write_file("log", "part")
    import_once("log")
    query_datastore("UPDATE c SET _time = '2999-12-31T23:59:59.999999Z'")
    mysql.execute_script(run_bc_watch("dump", "--format=sql", "ds.c").stdout)
    append_to_file("log", "ial\n")
    mysql.execute_script(run_bc_watch("--once", "--format=sql", "log", "ds.c").stdout)
    assert mysql.query_rows("SELECT _txt, _time FROM c") == [
        ("partial", "3000-01-01T00:00:00.000000Z")
    ]


def test_documented_index_serves_range_query_on_time(mysql):
    times = (
        f"2027-01-{day:02}T10:00:{second:02}+00:00" for day in range(1, 29) for second in range(60)
    )
    write_file("log", join_lines(json.dumps({"time": time}) for time in times))
    for options in [], [get_into_option(mysql)]:
        import_once("log", "line", "json", *options, collection="ds.hits")
    query_datastore(find_example("filefeed-collection.5", "ON hits (time);"))
    mysql.execute_script(find_example("filefeed-collection.5", "ON hits (time(32));"))
    query = find_example("filefeed-collection.5", "SELECT COUNT(*)")
    assert query_datastore(query) == [(60,)]
    assert mysql.query_rows(query) == [("60",)]
    assert "INDEX hits_time" in query_datastore(f"EXPLAIN QUERY PLAN {query}")[0][-1]
    assert mysql.query_rows(f"EXPLAIN {query}")[0][3:6] == ("range", "hits_time", "hits_time")


def test_retention_attributes_records_without_range_by_location():
    """Format 1 does not require _ranges. The directory and the file both match logs/nested."""
    for path in "logs/a", "logs/nested", "logs-other", "single":
        write_file(path, f"{path}\n")
    for args in ["logs", "--exclude=nested"], ["logs/nested"], ["logs-other"], ["single"]:
        import_once(*args)
    query_datastore("UPDATE c SET _time = '2001-01-01T00:00:00.000000Z'")
    query_datastore("UPDATE _watches SET state = json_remove(state, '$.errors')")
    for table in "_ranges", "_replacements":
        query_datastore(f"DROP TABLE {table}")
    import_once("logs", "--exclude=nested", "--retention=1d")
    assert get_stored_texts() == ["logs/nested", "logs-other", "single"]
    import_once("single", "--retention=1d")
    assert get_stored_texts() == ["logs/nested", "logs-other"]
