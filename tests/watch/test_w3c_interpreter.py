"""The w3c interpreter, whose field names come from the #Fields directive of each file."""

import os

import pytest

from support.bc_watch import get_fields, import_once
from support.files import append_to_file, write_file

IIS_HEADER = (
    "#Software: Microsoft Internet Information Services 10.0\r\n#Version: 1.0\r\n"
    "#Date: 2027-01-05 10:00:00\r\n"
    "#Fields: date time cs-uri-query cs-username cs(User-Agent) sc-status time-taken\r\n"
)
IIS_ENTRY = "2027-01-05 10:00:00 12 - A+(b) 200 15\r\n"
IIS_FIELDS = {
    "time": "2027-01-05T10:00:00+00:00", "cs-uri-query": "12", "cs(User-Agent)": "A+(b)",
    "sc-status": 200, "time-taken": 15,
}  # fmt: skip


def import_w3c(mode="line", *options, **run_options):
    return list(map(get_fields, import_once("in", mode, "w3c", *options, **run_options)))


def test_iis_log_is_parsed_as_utc_and_fields_directive_may_change():
    write_file("in/a", f"{IIS_HEADER}{IIS_ENTRY}#Fields: time c-ip\r\n10:00 ::1\r\n")
    expected = [IIS_FIELDS, {"time": "10:00", "c-ip": "::1"}]
    assert import_w3c(env=os.environ | {"TZ": "EST5"}) == expected
    assert import_w3c("file") == [{"rows": expected}]


@pytest.mark.parametrize("options", [[], ["--from-end"]])
def test_each_file_keeps_its_fields_across_restart(options):
    write_file("in/a", "#Fields: x-old\n1\n" + IIS_HEADER)
    write_file("in/b", "#Fields: x-a")
    import_w3c("line", *options)
    append_to_file("in/a", IIS_ENTRY)
    append_to_file("in/b", " x-b\n1 2\n")
    assert sorted(import_w3c("line", *options), key=len) == [{"x-a": 1, "x-b": 2}, IIS_FIELDS]


@pytest.mark.parametrize(
    ("entry", "expected_value"),
    [('"a ""b""" 1', 'a "b"'), ("a b\t1", "a b"), ("a \t 1 ", "a"), ('"a 1', '"a')],
)
def test_values_are_split_at_white_space_outside_quotes(entry, expected_value):
    write_file("in/a", f"#Fields: x-a x-b\n{entry}\n")
    assert import_w3c() == [{"x-a": expected_value, "x-b": 1}]


def test_entry_without_matching_directive_gets_error():
    write_file("in/a", "1 2\n#Fields: x-a\n1 2\n")
    early_record, long_record = import_w3c(expect_stderr=True)
    assert "expected a #Fields directive" in early_record["_error"]
    assert long_record["_error"] == "expected 1 values as in #Fields, found 2"
