"""Field columns in MariaDB, through --into and through --format sql: their types and limit."""

import json
import random
import socket
from contextlib import ExitStack

import pytest

from support.bc_watch import (
    WatchProcess,
    dump_collection,
    get_into_option,
    import_once,
    join_lines,
    run_bc_watch,
)
from support.databases import MariaDbDatabase
from support.files import append_to_file, write_file
from support.mariadb_server import is_mariadb_installed, run_mariadb_server

MAX_FIELD_COLUMNS = 150  # As documented in filefeed-collection(5).
LARGE_INTEGER = 2**53 + 1


def import_fields(database, method, field_sets, expect_warning=False):
    """Import one run of JSON lines into table c of `database`. Return the warnings, if any."""
    append_to_file("log", join_lines(map(json.dumps, field_sets)))
    args = "--once", "log", "ds.c", "line", "json"
    if method == "into":
        options = "-q", get_into_option(database)
        return run_bc_watch(*args, *options, expect_stderr=expect_warning).stderr
    script = run_bc_watch(*args, "--into=-", "--format=sql").stdout
    warnings = database.execute_script(script).stdout.decode()
    assert bool(warnings) == expect_warning, warnings
    return warnings


def import_values(database, method, values, expect_warning=False):
    return import_fields(database, method, [{"ms": value} for value in values], expect_warning)


def select_values(database, expression="ms"):
    return [value for (value,) in database.query_rows(f"SELECT {expression} FROM c ORDER BY _id")]


def count_field_columns(database):
    return sum(not name.startswith("_") for name, *_ in database.query_rows("SHOW COLUMNS FROM c"))


@pytest.fixture(params=["into", "sql"])
def method(request):
    return request.param


@pytest.mark.parametrize("runs", [[[9], [1000], ["-"]], [[9, 1000, "-"]]])
def test_text_does_not_change_how_numbers_compare(mysql, method, runs):
    for values in runs:
        warnings = import_values(mysql, method, values, expect_warning="-" in values)
    assert "column ms of table c" in warnings
    assert select_values(mysql, "MAX(ms)") == ["1000"]
    assert select_values(mysql, "JSON_VALUE(_fields, '$.ms')") == ["9", "1000", "-"]


@pytest.mark.parametrize(
    ("first", "second", "expected_second"),
    [
        (LARGE_INTEGER, 0.5, "NULL"),
        (-LARGE_INTEGER, 0.5, "NULL"),
        (0.5, LARGE_INTEGER, "NULL"),
        (0.5, "text", "NULL"),
        (1, 0.5, "0.5"),
        (1, LARGE_INTEGER, str(LARGE_INTEGER)),
        ("text", LARGE_INTEGER, str(LARGE_INTEGER)),
    ],
)
def test_later_value_does_not_change_stored_value(mysql, method, first, second, expected_second):
    import_values(mysql, method, [first])
    import_values(mysql, method, [second], expect_warning=expected_second == "NULL")
    assert select_values(mysql) == [str(first), expected_second]


def test_placeholder_does_not_decide_column_type(mysql, method):
    import_values(mysql, method, ["-", ""])
    import_values(mysql, method, ["-", "-", "-", 9, 1000], expect_warning=True)
    assert select_values(mysql, "MAX(ms)") == ["1000"]


def test_placeholder_is_stored_in_existing_text_column(mysql, method):
    for value in "a", "-":
        import_values(mysql, method, [value])
    assert select_values(mysql) == ["a", "-"]


def test_reinterpret_gives_dropped_column_a_new_type(mysql):
    import_values(mysql, "into", ["9", "1000"])
    mysql.execute_script("ALTER TABLE c DROP COLUMN ms")
    run_bc_watch("reinterpret", "ds.c", "json", "--type=ms=integer", get_into_option(mysql))
    assert select_values(mysql, "MAX(ms)") == ["1000"]


def test_one_number_does_not_make_text_column_numeric(mysql, method):
    import_values(mysql, method, [404, "a", "b"])
    assert select_values(mysql) == ["404", "a", "b"]


@pytest.mark.parametrize("seed", range(3))
def test_column_has_exact_value_or_null(mysql, method, seed):
    rng = random.Random(seed)
    choices = [0, -7, 0.25, LARGE_INTEGER, "-", "it's\n/*0:t*/ # \\", "/*1:*/ ?", "", "é"]
    names = [f"n{index}" for index in range(12)]
    field_sets = []
    for _ in range(3):
        run = [{name: rng.choice(choices) for name in rng.sample(names, 9)} for _ in range(4)]
        import_fields(mysql, method, run, expect_warning=True)
        field_sets += run
    rows = mysql.query_rows(f"SELECT {', '.join(names)} FROM c ORDER BY _id")
    types_by_name = {name: type_ for name, type_, *_ in mysql.query_rows("SHOW COLUMNS FROM c")}
    for fields, row in zip(field_sets, rows, strict=True):
        for name, actual in zip(names, row, strict=True):
            value = fields.get(name, "NULL")
            is_numeric = types_by_name[name] != "longtext"
            can_be_null = value in ("-", "") or (is_numeric and value not in (0, -7))
            assert actual == str(value) or (can_be_null and actual == "NULL")


def test_running_watch_does_not_round_in_column_that_another_widened(mysql):
    write_file("first", '{"ms": 1}\n')
    with WatchProcess("first", "line", "json", get_into_option(mysql)) as watch:
        watch.read_json_lines(1)
        import_values(mysql, "into", [0.5])
        append_to_file("first", f'{{"ms": {LARGE_INTEGER}}}\n')
        watch.read_json_lines(2)
        watch.terminate()
        assert watch.wait() == 0
    assert select_values(mysql) == ["1", "0.5", "NULL"]


def test_running_watch_adds_dropped_column_again(mysql):
    write_file("log", '{"ms": "text"}\n')
    with WatchProcess("log", "line", "json", get_into_option(mysql)) as watch:
        watch.read_json_lines(1)
        mysql.execute_script("ALTER TABLE c DROP COLUMN ms")
        append_to_file("log", '{"ms": 1}\n')
        watch.read_json_lines(2)
    assert select_values(mysql) == ["NULL", "1"]


def test_column_limit_holds_across_runs(mysql, method):
    for run in range(4):
        fields = {"common": run} | {f"k{run}_{index}": "x" * 50 for index in range(60)}
        warnings = import_fields(mysql, method, [fields] * 15, expect_warning=run >= 2)
    assert warnings.count(f"limit of {MAX_FIELD_COLUMNS} field columns") == 1
    assert count_field_columns(mysql) == MAX_FIELD_COLUMNS
    assert select_values(mysql, "common") == [str(run) for run in range(4) for _ in range(15)]
    assert json.loads(select_values(mysql, "_fields")[-1]) == fields


def test_column_limit_holds_for_six_concurrent_watches(mysql):
    for name in "abcdef":
        write_file(name, json.dumps({f"{name}{index}": "x" * 50 for index in range(60)}) + "\n")
    with ExitStack() as stack:
        args = "line", "json", "--once", get_into_option(mysql)
        watches = [stack.enter_context(WatchProcess(name, *args)) for name in "abcdef"]
        assert [watch.wait() for watch in watches] == [0] * 6
        assert sum("field columns" in watch.read_stderr() for watch in watches) == 4
    assert count_field_columns(mysql) == MAX_FIELD_COLUMNS
    assert len(dump_collection(get_into_option(mysql))) == 6


def test_column_limit_is_reported_for_sqlite():
    write_file("log", json.dumps({f"k{index}": 1 for index in range(MAX_FIELD_COLUMNS)}) + "\n")
    import_once("log", "line", "json")
    append_to_file("log", '{"excess": 1}\n')
    result = run_bc_watch("--once", "log", "ds.c", "line", "json", expect_stderr=True)
    assert "excess and further fields are stored only in _fields" in result.stderr
    assert dump_collection()[-1]["excess"] == 1


@pytest.mark.skipif(not is_mariadb_installed(), reason="MariaDB is not installed")
def test_galera_node_that_requires_primary_keys():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with run_mariadb_server(
        "--innodb-force-primary-key",
        "--binlog-format=ROW",
        "--wsrep-on",
        "--wsrep-provider=/usr/lib/galera/libgalera_smm.so",
        "--wsrep-cluster-address=gcomm://",
        "--wsrep-node-address=127.0.0.1",
        f"--wsrep-provider-options=gmcast.listen_addr=tcp://127.0.0.1:{port};gcache.size=8M",
    ) as server:
        for method in "into", "sql":
            database = MariaDbDatabase(server, f"logs_{method}")
            assert database.query_rows("SELECT @@wsrep_on") == [("1",)]
            write_file("log", "")
            import_values(database, method, [1])
            import_values(database, method, [0.5])
            assert select_values(database) == ["1", "0.5"]
