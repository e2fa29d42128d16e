"""bc-watch reinterpret."""

import os
import signal

import pytest

from support.bc_watch import (
    BC_WATCH,
    WatchProcess,
    deploy_plugin,
    dump_collection,
    get_fields,
    get_texts,
    get_watch_summary,
    import_once,
    join_lines,
    run_bc_watch,
)
from support.files import append_to_file, write_file
from support.process import BackgroundProcess, get_process_state, wait_until

# An interpreter that stops its process at the text in $STOP_AT, so that a test can act there.
STOPPING_PLUGIN = (
    "import os, signal\n"
    " if text == os.environ.get('STOP_AT'): signal.raise_signal(signal.SIGSTOP)\n"
    " return {'length': len(text)}"
)


def reinterpret_collection(*args, **options):
    return run_bc_watch("reinterpret", "ds.c", *args, **options)


def dump_fields(*args):
    return list(map(get_fields, dump_collection(*args)))


def start_stopped_reinterpretation(stop_text, *args):
    """Return a reinterpret process that has stopped itself while it parses `stop_text`."""
    deploy_plugin(STOPPING_PLUGIN)
    environment = os.environ | {"STOP_AT": stop_text}
    process = BackgroundProcess(*BC_WATCH, "reinterpret", "ds.c", "custom", *args, env=environment)
    wait_until(lambda: process.poll() is not None or get_process_state(process.pid) == "T")
    return process


def test_fields_are_replaced_and_other_columns_are_kept(into_options):
    write_file("log", "a=1 b=x\nb=y")
    records = import_once("log", "line", "regex:(?P<old>.)", *into_options)
    assert reinterpret_collection("logfmt", *into_options).stdout == b""
    for record, fields in zip(records, [{"a": 1, "b": "x"}, {"b": "y"}], strict=True):
        del record["old"]
        record.update(fields)
    assert dump_collection(*into_options) == records


def test_errors_only_changes_only_records_with_error(into_options):
    write_file("log", '{"a": 1}\nb=2\n')
    import_once("log", "line", "json", *into_options, expect_stderr=True)
    reinterpret_collection("logfmt", "--errors-only", *into_options)
    assert dump_fields(*into_options) == [{"a": 1}, {"b": 2}]


def test_error_count_of_watch_is_updated():
    write_file("log", "b=2\n")
    import_once("log", "line", "json", expect_stderr=True)
    reinterpret_collection("logfmt")
    assert get_watch_summary()["error_count"] == 0


def test_failure_is_stored_and_reported(into_options):
    write_file("log", "a=1\n")
    import_once("log", *into_options)
    result = reinterpret_collection("json", *into_options, expect_stderr=True)
    [fields] = dump_fields(*into_options)
    assert list(fields) == ["_error"]
    assert fields["_error"] in result.stderr


def test_wrong_interpreter_does_not_replace_parsed_fields(into_options):
    write_file("log", "a=1\n")
    import_once("log", "line", "logfmt", *into_options)
    reinterpret_collection("json", *into_options, expect_stderr=True)
    assert dump_fields(*into_options) == [{"a": 1}]


def test_type_option_restores_text_of_number(into_options, request):
    write_file("log", "version=1.10\n")
    import_once("log", "line", "logfmt", *into_options)
    if into_options:  # A MariaDB column keeps its type.
        request.getfixturevalue("mysql").execute_script("ALTER TABLE c DROP COLUMN version")
    reinterpret_collection("logfmt", "--type=version=text", *into_options)
    assert dump_fields(*into_options) == [{"version": "1.10"}]


def test_record_that_interpreter_drops_is_unchanged(into_options):
    write_file("log", "a=1\nb=2\n")
    import_once("log", "line", "logfmt", *into_options)
    deploy_plugin("return {'kept': True} if 'b' in text else None")
    reinterpret_collection("custom", *into_options)
    assert dump_fields(*into_options) == [{"a": 1}, {"kept": True}]


def test_records_without_text_keep_their_fields(into_options):
    write_file("log", "a=1\n")
    import_once("log", "line", "logfmt", "--no-text", *into_options)
    append_to_file("log", "a=2\n")
    import_once("log", "line", "logfmt", *into_options)
    result = reinterpret_collection("regex:(?P<b>.*)", *into_options, expect_stderr=True)
    assert "without _txt" in result.stderr
    assert dump_fields(*into_options) == [{"a": 1}, {"b": "a=2"}]


@pytest.mark.parametrize(
    ("mode", "interpreter", "content"),
    [
        ("file", "json", '{\n"a": 1\n}\n'),
        ("line", "cri", "2027-01-05T10:00:00Z stdout P a\n2027-01-05T10:00:01Z stdout F b\n"),
        ("line", "syslog", "Jan  1 00:00:00 web app[1]: started\n"),
    ],
)
def test_same_interpreter_gives_same_fields(mode, interpreter, content, into_options):
    write_file("in/log", content)
    records = import_once("in", mode, interpreter, *into_options)
    reinterpret_collection(interpreter, *into_options)
    assert dump_collection(*into_options) == records


@pytest.mark.parametrize("interpreter", ["csv", "w3c"])
def test_interpreter_that_needs_header_is_rejected(interpreter):
    import_once("-", "line", "csv", stdin=b"a,b\n1,2\n")
    assert "needs the header" in reinterpret_collection(interpreter, expected_status=2).stderr
    assert dump_fields() == [{"a": 1, "b": 2}]


def test_unknown_collection_is_reported_and_not_created(into_options):
    import_once("-", *into_options, collection="ds.other")
    result = reinterpret_collection("json", *into_options, expected_status=2)
    assert "there is no collection c" in result.stderr


def test_killed_run_leaves_each_record_old_or_new(into_options):
    lines = [f"n={number}" for number in range(20_000)]
    write_file("log", join_lines(lines))
    import_once("log", "line", "logfmt", "-q", *into_options)
    with start_stopped_reinterpretation(lines[-1], *into_options) as process:
        process.kill()
    records = dump_collection(*into_options)
    assert get_texts(records) == lines
    assert {tuple(get_fields(record)) for record in records} == {("n",), ("length",)}
    reinterpret_collection("custom", *into_options)
    assert dump_fields(*into_options) == [{"length": len(line)} for line in lines]


def test_record_that_watch_replaces_meanwhile_is_not_overwritten(into_options):
    write_file("log", "a=1\nb=2")
    import_once("log", "line", "logfmt", *into_options)
    with (
        start_stopped_reinterpretation("b=2", *into_options) as process,
        WatchProcess("log", "line", "logfmt", *into_options) as watch,
    ):
        append_to_file("log", "3\nc=4\n")
        watch.read_json_lines(2)
        process.send_signal(signal.SIGCONT)
        process.wait_for_exit()
        append_to_file("log", "d=5\n")
        watch.read_json_lines(3)
    assert dump_fields(*into_options) == [{"length": 3}, {"b": 23}, {"c": 4}, {"d": 5}]
