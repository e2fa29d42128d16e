"""The warning about records that fail to parse, and the reinterpretation of one record."""

import os
import time
from datetime import datetime

import pytest

from filefeed.core.errors import UsageError
from filefeed.core.reporter import Reporter
from filefeed.watch.batch import RecordChunk
from filefeed.watch.interpreters.reinterpretation import StoredRecord
from filefeed.watch.interpreters.runner import InterpreterRunner
from filefeed.watch.position import Position
from filefeed.watch.settings import Collection, Settings
from support.bc_watch import WatchProcess, deploy_plugin, run_bc_watch
from support.files import append_to_file, write_file
from support.process import BackgroundProcess, parse_json_lines, wait_until

IMPORT_TIME = datetime(2027, 1, 6).timestamp()


@pytest.fixture
def utc_time_zone():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC0")
        time.tzset()
        yield
    time.tzset()


def create_runner(interpreter, **settings):
    collection = Collection(os.path.abspath(b"home"), "ds", "c")
    settings = Settings(collection, b"", interpreter=interpreter, **settings)
    return InterpreterRunner(settings, Reporter("bc-watch"))


def reinterpret_text(interpreter, text, old_fields, old_error=None, **settings):
    record = StoredRecord(text, None, IMPORT_TIME, old_fields, old_error)
    return create_runner(interpreter, **settings).reinterpret_record(record)


def test_wrong_interpreter_is_reported_once_with_count_and_first_cause():
    write_file("log", "".join(f"\x1b line {number:0999}\n" for number in range(2000)))
    result = run_bc_watch("--once", "-q", "log", "ds.c", "line", "syslog", expect_stderr=True)
    (message,) = result.stderr.splitlines()
    assert "the interpreter syslog failed on 2,000 records" in message
    assert f"{os.path.abspath('log')}: expected a syslog message" in message
    assert "\x1b" not in message


def test_live_watch_limits_rate_of_warnings_and_reports_rest_at_exit():
    write_file("log", "a\n")
    with WatchProcess("log", "line", "json") as watch:
        assert "failed on 1 record;" in wait_until(watch.read_stderr, "a message on stderr")
        for record_count in 2, 3, 4:
            append_to_file("log", "b\n")
            watch.read_json_lines(record_count)
        watch.terminate()
        BackgroundProcess.wait_for_exit(watch, 0)
        _, last_message = watch.read_stderr().splitlines()
        assert "failed on 3 records;" in last_message


@pytest.mark.parametrize(
    "interpreter", ["custom", "combined", "logfmt", "xml", "csv", "regex:(?P<a>x)"]
)
def test_errors_quote_no_input_with_no_text(interpreter):
    deploy_plugin("return {'a': int(text)}")
    write_file("log", "# <secret>\n")
    if interpreter == "xml":
        write_file("log", "<secret>\n")
    options = "--once", "--no-text"
    result = run_bc_watch(*options, "log", "ds.c", "line", interpreter, expect_stderr=True)
    assert "secret" not in parse_json_lines(result.stdout)[0]["_error"]
    assert "secret" not in result.stderr


@pytest.mark.parametrize(
    ("interpreter", "text", "header", "is_deferred"),
    [
        ("combined", "a", "", True), ("syslog", "a", "", True), ("docker", "a", "", True),
        ("csv", "a,b", "", False), ("csv", "1,2", ",a,b", True),
        ("w3c", "#Fields: b", "#Fields: a", False), ("w3c", "1", "#Fields: a", True),
    ],
)  # fmt: skip
def test_only_chunk_with_header_cannot_be_deferred(interpreter, text, header, is_deferred):
    runner = create_runner(interpreter)
    with runner.defer_parsing() as requests:
        runner.parse_chunk(RecordChunk([text], 0), Position(0, csv_header=header), IMPORT_TIME)
    assert bool(requests) == is_deferred


@pytest.mark.parametrize("interpreter", ["csv", "w3c"])
def test_format_with_header_cannot_reinterpret(interpreter):
    with pytest.raises(UsageError, match="needs the header"):
        create_runner(interpreter).check_reinterpretable()


@pytest.mark.usefixtures("utc_time_zone")
@pytest.mark.parametrize(
    ("text", "old_fields", "expected_time"),
    [
        ("Mar  1 10:00:00 h a: m", {}, "2026-03-01T10:00:00+00:00"),
        (
            "Mar  1 10:00:00 h a: m",
            {"time": "2021-03-01T10:00:00+05:30", "host": "h"},
            "2021-03-01T04:30:00+00:00",
        ),
        (
            "Jan  1 02:00:00 h a: m",
            {"time": "2020-12-31T20:30:00+00:00", "host": "h"},
            "2020-12-31T20:30:00+00:00",
        ),
        (
            "2027-01-05 10:00:00 h a: m",
            {"time": "2027-01-05T00:00:00+00:00", "host": "10:00:00"},
            "2027-01-05T10:00:00+00:00",
        ),
    ],
)
def test_reinterpretation_keeps_year_and_zone_of_import(text, old_fields, expected_time):
    assert reinterpret_text("syslog", text, old_fields).fields["time"] == expected_time


def test_reinterpretation_keeps_fields_if_parsing_fails():
    assert reinterpret_text("json", "a=1", {"a": 1}) is None


def test_reinterpretation_replaces_error_of_record_without_fields():
    assert reinterpret_text("json", "a=1", {}, "old error").error.startswith("expected JSON")


def test_reinterpretation_keeps_record_that_interpreter_drops():
    assert reinterpret_text("logfmt", " ", {}) is None


def test_reinterpretation_applies_types():
    result = reinterpret_text("logfmt", "v=1.10", {"v": 1.1}, field_types={"v": "text"})
    assert result.fields == {"v": "1.10"}
