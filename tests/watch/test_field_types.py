"""--type, and the order of times in both databases."""

import json
import os
from datetime import datetime

import pytest

from support.bc_watch import (
    deploy_plugin,
    get_fields,
    get_into_option,
    import_once,
    join_lines,
    query_datastore,
)
from support.files import write_file

CET_ENVIRONMENT = os.environ | {"TZ": "CET-1"}
UTC_TIME = "2027-01-05T09:00:00+00:00"
UTC_FRACTION_TIME = "2027-01-05T09:00:00.250000+00:00"
# Maps each input to its expected value. None expects an error.
CASES_BY_TYPE = {
    "text": {"1.10": "1.10", "12": "12", "1e+05": "1e+05", "-": "-"},
    "integer": {
        "007": 7, "+3": 3, "-2.0": -2, "9223372036854775807": 2**63 - 1,
        "9223372036854775808": None, "1.5": None, "1_0": None, "many": None,
    },
    "real": {"1": 1.0, ".5": 0.5, "01.10": 1.1, "1e3": 1000.0, "nan": None, "1e999": None},
    "time": {
        **dict.fromkeys([
            "2027-01-05T09:00:00Z", "2027-01-05 10:00:00", "2027-01-05 11:00 +0200",
            "2027/1/5 9:00:00 UTC", "05/Jan/2027:04:00:00 -0500", "Jan  5 10:00:00",
            "Tue, 5 Jan 2027 09:00:00 GMT", "Tue Jan  5 10:00:00 2027",
            "Tue Jan  5 09:00:00 UTC 2027", "20270105100000", "1799139600", "1799139600000",
        ], UTC_TIME),
        **dict.fromkeys([
            "2027-01-05 10:00:00,250", "1799139600.25", "1799139600250", "1799139600250000",
            "1799139600250000001",
        ], UTC_FRACTION_TIME),
        "20270105": "2027-01-04T23:00:00+00:00",
        **dict.fromkeys(["01/02/2027 10:00", "2027-02-30", "10:00:00", "12", "Jan 5 10:00 PST"]),
    },
}  # fmt: skip
VERSION_INPUTS = {
    "csv": "version,n\n1.10,007\n",
    "json": '{"version": 1.10, "n": "007"}\n',
    "logfmt": "version=1.10 n=007\n",
    r"regex:(?P<version>\S+) (?P<n>\S+)": "1.10 007\n",
    "w3c": "#Fields: version n\n1.10 007\n",
    "xml": '<a version="1.10"><n>007</n></a>\n',
    "journald": '{"__REALTIME_TIMESTAMP": "1", "version": "1.10", "n": "007"}\n',
    "custom": "1.10 007\n",
}


@pytest.mark.parametrize("field_type", CASES_BY_TYPE)
def test_value_is_converted_or_omitted_with_error(field_type):
    cases = CASES_BY_TYPE[field_type]
    write_file("log", join_lines(f"{text}|x" for text in cases))
    os.utime("log", (0, datetime(2027, 1, 6).timestamp()))
    records = import_once(
        "log", "line", r"regex:(?P<value>.*)\|(?P<other>x)", f"--type=value={field_type}",
        env=CET_ENVIRONMENT, expect_stderr=None in cases.values(),
    )  # fmt: skip
    for record, (text, expected) in zip(records, cases.items(), strict=True):
        assert json.dumps(record.get("value")) == json.dumps(expected), text
        assert ("field value: expected" in record.get("_error", "")) == (expected is None), text
        assert record["other"] == "x"


@pytest.mark.parametrize("interpreter", VERSION_INPUTS)
def test_type_applies_before_number_coercion(interpreter):
    deploy_plugin("return dict(zip(['version', 'n'], text.split()))")
    write_file("log", VERSION_INPUTS[interpreter])
    (record,) = import_once("log", "line", interpreter, "--type=version=text", "--type=n=integer")
    assert record["version"] == "1.10"
    assert record["n"] == 7


@pytest.mark.parametrize("interpreter", ["csv", "w3c"])
def test_type_applies_to_rows_in_file_mode(interpreter):
    write_file("in/a", VERSION_INPUTS[interpreter])
    (record,) = import_once("in", "file", interpreter, "--type=version=text", "--type=n=integer")
    assert record["rows"] == [{"version": "1.10", "n": 7}]


def test_dash_and_empty_value_are_omitted_without_error():
    write_file("log", "a=- b= c=1\n")
    (record,) = import_once("log", "line", "logfmt", "--type=a=integer", "--type=b=time")
    assert get_fields(record) == {"c": 1}


def test_type_respects_decimal_comma():
    write_file("log", "a;b\n9,5;1,10\n1.200;1.200\n")
    options = "--type=a=real", "--type=b=text"
    clear, ambiguous = import_once("log", "line", "csv", *options, expect_stderr=True)
    assert get_fields(clear) == {"a": 9.5, "b": "1,10"}
    assert "a" not in ambiguous
    assert ambiguous["b"] == "1.200"


def test_times_sort_chronologically_in_both_databases(mysql):
    times = [
        "2027-10-31T02:50:00+02:00", "2027-10-31T02:10:00+01:00", "2027-10-31T01:10:00.000001Z",
        "2027-10-31T01:10:00.5Z", "2027-10-30T20:10:01-05:00",
    ]  # fmt: skip
    lines = [f"{time} h app: {rank}" for rank, time in enumerate(times)]
    write_file("log", join_lines(reversed(lines)))
    import_once("log", "line", "syslog")
    import_once("log", "line", "syslog", get_into_option(mysql))
    order_query = "SELECT message FROM c ORDER BY time"
    range_query = (
        "SELECT message FROM c"
        " WHERE time >= '2027-10-31T01:10:00' AND time < '2027-10-31T01:10:01' ORDER BY time"
    )
    for query_rows in query_datastore, mysql.query_rows:
        assert query_rows(order_query) == [(rank,) for rank in "01234"]
        assert query_rows(range_query) == [(rank,) for rank in "123"]
