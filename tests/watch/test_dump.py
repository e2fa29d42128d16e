"""bc-watch dump with --follow, --since, --until and --format csv."""

import base64
import json
import os
import random
import re
import signal
from datetime import datetime, timedelta, timezone

import pytest

from support.bc_watch import (
    BC_WATCH,
    WatchProcess,
    dump_collection,
    get_into_option,
    get_texts,
    import_once,
    join_lines,
    make_numbered_lines,
    parse_csv,
    run_bc_watch,
)
from support.files import append_to_file, write_file
from support.process import BackgroundProcess, run_shell, wait_until


def append_and_import(text, *args):
    append_to_file("log", text)
    return import_once("log", *args)


def start_follower(*args):
    return BackgroundProcess(*BC_WATCH, "dump", "--follow", "ds.c", *args)


def dump_csv(*args):
    return parse_csv(run_bc_watch("dump", "--format=csv", "ds.c", *args).stdout)


def test_follower_prints_stored_and_then_new_records(into_options):
    append_and_import("one\ntwo\n", *into_options)
    with start_follower("--after=1", *into_options) as follower:
        follower.read_json_lines(1)
        append_and_import("three\n", *into_options)
        assert get_texts(follower.read_json_lines(2)) == ["two", "three"]
        follower.stop_gracefully(expected_status=-signal.SIGTERM)
    assert follower.read_stderr() == ""


def test_follower_prints_replaced_record(into_options):
    write_file("in/a", "par")
    write_file("in/b", "later\n")
    import_once("in", *into_options)
    with start_follower(*into_options) as follower:
        ids_by_text = {record["_txt"]: record["_id"] for record in follower.read_json_lines(2)}
        append_to_file("in/a", "tial\n")
        import_once("in", *into_options)
        record = follower.read_json_lines(3)[2]
    assert record["_txt"] == "partial"
    assert record["_id"] == ids_by_text["par"]


def test_follower_beside_running_watch_prints_each_record_once(into_options):
    lines = make_numbered_lines("line", 20_000)
    append_and_import("", *into_options)
    with WatchProcess("log", "-q", *into_options), start_follower(*into_options) as follower:
        for start in range(0, len(lines), 500):
            append_to_file("log", join_lines(lines[start : start + 500]))
        assert get_texts(follower.read_json_lines(len(lines))) == lines


def test_follower_survives_lost_connection(mysql):
    append_and_import("one\n", get_into_option(mysql))
    with start_follower(get_into_option(mysql)) as follower:
        follower.read_json_lines(1)
        query = "SELECT id FROM information_schema.processlist WHERE id != CONNECTION_ID() AND db"
        [(connection_id,)] = mysql.query_rows(f"{query} = DATABASE()")
        mysql.execute_script(f"KILL {connection_id}")
        append_and_import("two\n", get_into_option(mysql))
        assert get_texts(follower.read_json_lines(2)) == ["one", "two"]


def test_idle_follower_exits_when_stdout_reader_exits():
    append_and_import("one\n")
    result = run_shell("bc-watch --home=home dump --follow ds.c | head -n 1", expected_status=141)
    assert json.loads(result.stdout)["_txt"] == "one"


def test_since_is_inclusive_and_until_is_exclusive(into_options):
    times = [append_and_import(f"{text}\n", *into_options)[0]["_time"] for text in "abc"]
    since, until = f"--since={times[1]}", f"--until={times[2]}"
    assert get_texts(dump_collection(since, *into_options)) == ["b", "c"]
    assert get_texts(dump_collection(until, *into_options)) == ["a", "b"]
    assert get_texts(dump_collection(since, until, *into_options)) == ["b"]


def test_since_selects_replaced_record_by_its_new_time(into_options):
    write_file("in/a", "par")
    import_once("in", *into_options)
    write_file("in/b", "between\n")
    import_once("in", *into_options)
    append_to_file("in/a", "tial\n")
    [record] = import_once("in", *into_options)
    assert dump_collection(f"--since={record['_time']}", *into_options) == [record]


@pytest.mark.parametrize(
    ("option", "expected_count"),
    [
        ("--since=1h", 1), ("--until=1h", 0), ("--since=0s", 0), ("--since=36500d", 1),
        ("--since=2020-01-05", 1), ("--until=2020-01-05 18:30", 0), ("--since=20200105", 1),
        ("--since=2020-01-05t18:30:00z", 1), ("--since=0900-01-01", 1), ("--until=9000-01-01", 1),
    ],
)  # fmt: skip
def test_time_option_accepts_durations_and_iso_times(option, expected_count):
    append_and_import("one\n")
    assert len(dump_collection(option)) == expected_count


def test_time_without_zone_is_local_time():
    times = [append_and_import(f"{text}\n")[0]["_time"] for text in "ab"]
    local_time = datetime.fromisoformat(times[1]).astimezone(timezone(timedelta(hours=9)))
    option = f"--since={local_time.replace(tzinfo=None)}"
    result = run_bc_watch("dump", "ds.c", option, env=os.environ | {"TZ": "JST-9"})
    assert json.loads(result.stdout)["_txt"] == "b"


def test_csv_has_byte_order_mark_header_and_typed_cells(into_options):
    fields = {"n": -5, "x": 0.5, "code": "007", "ok": True, "tags": ["å"], "note": 'a,"b"\nc'}
    append_and_import(json.dumps(fields) + "\n{}\n", "line", "json", *into_options)
    output = run_bc_watch("dump", "--format=csv", "ds.c", *into_options).stdout
    header, first_row, second_row, _ = output.decode().split("\r\n")
    assert header.replace('"', "") == (
        "\ufeff_id,_file,_txt,_host,_time,_partial,_raw,_error,n,x,code,ok,tags,note,_fields"
    )
    assert first_row.endswith('Z",,,,-5,0.5,"007","true","[""å""]","a,""b""\nc",')
    assert second_row.endswith('Z",,,,,,,,,,')


def test_csv_formula_stays_text(into_options):
    formulas = ["=1+1", "+1+1", "-1+1", "@SUM(1)", "\t=1+1", " =1+1", "'=1+1"]
    append_and_import(join_lines(formulas), "line", "regex:(?P<text>.*)", *into_options)
    rows = dump_csv(*into_options)
    assert [row["_txt"] for row in rows] == [f"'{formula}" for formula in formulas]
    assert [row["text"] for row in rows] == [f"'{formula}" for formula in formulas]


def test_csv_field_name_stays_text():
    append_and_import('{"+A1": 1}\n', "line", "json")
    assert dump_csv()[0]["'+A1"] == "1"


def test_csv_keeps_fields_that_have_no_column(into_options):
    append_and_import('{"id": 1}\n{"ID": 2, "a=b": 3}\n', "line", "json", *into_options)
    assert json.loads(dump_csv(*into_options)[1]["_fields"]) == {"ID": 2, "a=b": 3}


def test_csv_has_undecodable_line_in_base64(into_options):
    append_and_import(b"caf\xe9\n", *into_options)
    assert base64.b64decode(dump_csv(*into_options)[0]["_raw"]) == b"caf\xe9"


def test_csv_of_empty_collection_has_only_header():
    append_and_import("")
    assert run_bc_watch("dump", "--format=csv", "ds.c").stdout.count(b"\n") == 1


def test_csv_follower_keeps_field_that_appears_later():
    append_and_import('{"a": 1}\n', "line", "json")
    with start_follower("--format=csv") as follower:
        wait_until(lambda: follower.read_stdout().count(b"\n") == 2)
        append_and_import('{"a": 2, "b": 3}\n', "line", "json")
        wait_until(lambda: follower.read_stdout().count(b"\n") == 3)
    assert parse_csv(follower.read_stdout())[1]["_fields"] == '{"b":3}'


def test_csv_of_random_text_is_reversible():
    rng = random.Random(1)
    values = [
        "".join(rng.choices("=+-@' \t\r\n\",;\0a1é", k=rng.randint(1, 6))) for _ in range(2000)
    ]
    append_and_import(join_lines(json.dumps({"v": value}) for value in values), "line", "json")
    cells = [row["v"] for row in dump_csv()]
    assert [cell for cell in cells if re.match(r"(?s)\s*[-=+@].", cell)] == []
    assert [re.sub(r"(?s)^'(?=['\s]*[-=+@].)", "", cell) for cell in cells] == values
