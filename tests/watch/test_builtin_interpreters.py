"""The fields and errors of the built-in interpreters."""

import csv
import io
import json
import os
import random
import shlex
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from filefeed.watch.interpreters.base import ParseError
from filefeed.watch.interpreters.builtin import combined
from support.bc_watch import (
    BC_WATCH,
    dump_collection,
    get_fields,
    get_texts,
    import_once,
    join_lines,
    query_datastore,
)
from support.files import append_to_file, get_shared_path, write_file
from support.process import run_shell

ACCESS_LINE = '192.0.2.1 - - [17/May/2015:10:05:03 +0200] "GET /a?b=c HTTP/1.1" 200 512'
ACCESS_FIELDS = {
    "client": "192.0.2.1", "time": "2015-05-17T08:05:03+00:00", "method": "GET", "path": "/a?b=c",
    "protocol": "HTTP/1.1", "status": 200, "bytes": 512,
}  # fmt: skip
SYSLOG_FIELDS = {"time": "2027-01-05T09:00:00+00:00", "host": "h", "app": "app", "message": "m"}
NGINX_FIELDS = {"time": "2027-01-05T09:00:00+00:00", "level": "error", "pid": 1, "tid": 2}
REGEX_INTERPRETER = r"regex:(?P<level>[A-Z]+) took (?<ms>[\d.]+)(?: as (?P<user>\w+))?"

# Maps each input line to its expected fields, or to a substring of its expected _error.
CASES_BY_INTERPRETER = {
    "combined": {
        ACCESS_LINE: ACCESS_FIELDS,
        f'{ACCESS_LINE} "-" "-"': ACCESS_FIELDS,
        f'{ACCESS_LINE} "http://a/" "A (b)"':
            ACCESS_FIELDS | {"referer": "http://a/", "agent": "A (b)"},
        f'{ACCESS_LINE} "-" "say \\"\\xc3\\xa9\\" \\xff"':
            ACCESS_FIELDS | {"agent": 'say "é" \\xff'},
        f'{ACCESS_LINE} "-" "cut off': ACCESS_FIELDS | {"agent": "cut off"},
        f'shop:443 {ACCESS_LINE} "-" "-" 0.25':
            ACCESS_FIELDS | {"vhost": "shop:443", "extra": "0.25"},
        '::1 - a b [01/Jan/2027:00:00:00 -0530] "-" 408 -': {
            "client": "::1", "user": "a b", "time": "2027-01-01T05:30:00+00:00", "status": 408,
            "bytes": 0,
        },
        ACCESS_LINE.replace("17/May", "31/Feb") + ' "-" "-"': 'valid time, found "31/Feb/2015',
        "[error] no hit": "expected a line in the combined or the common log format",
        f'{ACCESS_LINE} "-" "a\\tb\\n\\r\\b\\v\\\\t \\x22 \\u001b"':
            ACCESS_FIELDS | {"agent": 'a\tb\n\r\b\v\\t " \x1b'},
        ACCESS_LINE.replace("- - ", "- a [b] [c "): ACCESS_FIELDS | {"user": "a [b] [c"},
        ACCESS_LINE.replace("- - ", '- \\"[1/Jan/2000:00:00:00 +0000] \\" '):
            ACCESS_FIELDS | {"user": '"[1/Jan/2000:00:00:00 +0000] "'},
        ACCESS_LINE.replace("- - ", '- "" '): ACCESS_FIELDS,
        f"10.0.0.1, {ACCESS_LINE}": ACCESS_FIELDS | {"client": "10.0.0.1, 192.0.2.1"},
        '::1 - - [01/Jan/2027:00:30:00.250 +0100] "\\x16\\x03" - 0': {
            "client": "::1", "time": "2026-12-31T23:30:00.250000+00:00", "request": "\x16\x03",
            "bytes": 0,
        },
    },
    "syslog": {
        "Jan  5 10:00:07 web sshd[12]: a: b": {
            "time": "2027-01-05T09:00:07+00:00", "host": "web", "app": "sshd", "pid": 12,
            "message": "a: b",
        },
        "<34>Jul 31 23:59:59 web su: last year": {
            "facility": 4, "severity": 2, "time": "2026-07-31T21:59:59+00:00", "host": "web",
            "app": "su", "message": "last year",
        },
        "Feb 29 00:00:00 web no tag": {
            "time": "2024-02-28T23:00:00+00:00", "host": "web", "message": "no tag",
        },
        "2027-01-05T10:00:00.250000+00:00 web kernel: [1.5] up": {
            "time": "2027-01-05T10:00:00.250000+00:00", "host": "web", "app": "kernel",
            "message": "[1.5] up",
        },
        '<165>1 2027-01-05T10:00:00Z web app 7 ID4 [a@1 k="x\\]\\"" k="2"][b] \ufeffhello': {
            "facility": 20, "severity": 5, "time": "2027-01-05T10:00:00+00:00", "host": "web",
            "app": "app", "pid": 7, "msgid": "ID4", "data": {"a@1": {"k": ['x]"', "2"]}, "b": {}},
            "message": "hello",
        },
        "<0>1 - - - - - -": {"facility": 0, "severity": 0},
        "<192>1 - - - - - -": "expected a syslog priority up to 191",
        "hello": "expected a syslog message",
        "Jan  5 10:00:00 h Some Editor[123]: saved": SYSLOG_FIELDS | {
            "app": "Some Editor", "pid": 123, "message": "saved",
        },
        "Jan  5 10:00:00 h app: in list[1]: m": SYSLOG_FIELDS | {"message": "in list[1]: m"},
        "Jan  5 2027 10:00:00 h app: m": SYSLOG_FIELDS,
        "2027-01-05 10:00:00 h app: m": SYSLOG_FIELDS,
        "2027-01-05 10:00:00,000 h app: m": SYSLOG_FIELDS,
        "2027-01-05 11:00:00+02:00 h app: m": SYSLOG_FIELDS,
        "2027-01-05 04:00:00 -0500 h app: m": SYSLOG_FIELDS,
        "2027-01-05 09:00:00 UTC h app: m": SYSLOG_FIELDS,
        "2027-01-05T10:00:00 10.0.0.1 app: m": SYSLOG_FIELDS | {"host": "10.0.0.1"},
        "2027-01-05 25:00:00 h app: m": "expected a valid time",
    },
    "logfmt": {
        'a=1 b=-2.5 c="x \\"y\\"\\n" d e= f=false g="3" h=007 u=/?a=b': {
            "a": 1, "b": -2.5, "c": 'x "y"\n', "d": True, "e": "", "f": False, "g": "3",
            "h": "007", "u": "/?a=b",
        },
        'path="C:\\dir" id=12345678901234567890 hash=12e4': {
            "path": "C:\\dir", "id": "12345678901234567890", "hash": "12e4",
        },
        'a="open': "expected name=value",
        "plain words": "expected at least one name=value",
    },
    "json": {
        '{"a": {"b": [1, null]}, "_txt": 1, "__txt": 2}': {
            "a": {"b": [1, None]}, "___txt": 1, "__txt": 2,
        },
        "[1, 2]": {"items": [1, 2]},
        "12": "expected a JSON object or array",
        '{"a": 1e999, "b": NaN, "c": [-Infinity], "d": "NaN", "e": 1.5}': {
            "a": None, "b": None, "c": [None], "d": "NaN", "e": 1.5,
        },
        r'{"a": "\ud800x\uDC00", "b": "\ud83d\ude00", "c": "\\ud800", "\udfff": 1}': {
            "a": "\ufffdx\ufffd", "b": "\U0001f600", "c": "\\ud800", "\ufffd": 1,
        },
        '{"a": 1': "truncated",
    },
    "xml": {
        '<a xmlns="urn:x" id="1"><b>2.5</b><b c="d">e</b>f &amp; g</a>': {
            "id": 1, "b": [2.5, {"c": "d", "text": "e"}], "text": "f & g",
        },
        "<a>text</a>": {"a": "text"},
        '<!DOCTYPE a [<!ENTITY e SYSTEM "log">]><a>&e;</a>': "expected well-formed XML",
        "<a>" * 300 + "</a>" * 300: "nested more than",
        "<a>": "expected well-formed XML",
    },
    "docker": {
        r'{"log":"a\u003c\r\n","stream":"stderr","attrs":{"tag":"web"},'
        '"time":"2027-01-05T10:00:00.1Z"}': {
            "time": "2027-01-05T10:00:00.100000+00:00", "stream": "stderr", "message": "a<",
            "attrs": {"tag": "web"},
        },
        r'{"log":"12\n","stream":"stdout","time":"2027-01-05T10:00:00.123456789Z"}': {
            "time": "2027-01-05T10:00:00.123456+00:00", "stream": "stdout", "message": "12",
        },
        '{"log": "a"}': "expected a Docker json-file entry",
    },
    "cri": {
        "2027-01-05T11:00:00.123456789+01:00 stdout F  a F b": {
            "time": "2027-01-05T10:00:00.123456+00:00", "stream": "stdout", "message": " a F b",
        },
        "2027-01-05T10:00:00Z stderr F:future ": {
            "time": "2027-01-05T10:00:00+00:00", "stream": "stderr", "message": "",
        },
        "today stdout F a": "expected a valid time",
        "2027-01-05T10:00:00Z stdin F a": "expected a CRI log line",
    },
    "journald": {
        '{"__REALTIME_TIMESTAMP":"1799143200000001","PRIORITY":"6","_PID":"12","MESSAGE":"404",'
        '"_CAP_EFFECTIVE":"0","_BOOT_ID":"12345678901234567890123456789012","LARGE":null}': {
            "time": "2027-01-05T10:00:00.000001+00:00", "__REALTIME_TIMESTAMP": 1799143200000001,
            "PRIORITY": 6, "_PID": 12, "MESSAGE": "404", "_CAP_EFFECTIVE": "0",
            "_BOOT_ID": "12345678901234567890123456789012",
        },
        '{"__REALTIME_TIMESTAMP":"1","_SOURCE_REALTIME_TIMESTAMP":"1799143200000000",'
        '"MESSAGE":[27,195,169,255],"TAG":["a",[98,13]]}': {
            "time": "2027-01-05T10:00:00+00:00", "__REALTIME_TIMESTAMP": 1,
            "_SOURCE_REALTIME_TIMESTAMP": 1799143200000000, "MESSAGE": "\x1bé\\xff",
            "TAG": ["a", "b\r"],
        },
        '{"MESSAGE": "a"}': "expected a journal entry with __REALTIME_TIMESTAMP",
    },
    "nginx-error": {
        "2027/01/05 10:00:00 [notice] 1#2: signal process started":
            NGINX_FIELDS | {"level": "notice", "message": "signal process started"},
        '2027/01/05 10:00:00 [error] 1#2: *3 open() "/a, b" failed (2: No such file), client: ::1,'
        ' server: , request: "GET /a",b HTTP/1.1", upstream: "http://u/", host: "h",'
        ' referrer: "http://r/, cut': NGINX_FIELDS | {
            "connection": 3, "message": 'open() "/a, b" failed (2: No such file)', "client": "::1",
            "request": 'GET /a",b HTTP/1.1', "upstream": "http://u/", "host": "h",
            "referrer": "http://r/, cut",
        },
        '2027/01/05 10:00:00 [error] 1#2: *3 failed, udp client: ::1, server: [::]:53,'
        ' upstream: "u:53", bytes from/to client:1/0, bytes from/to upstream:0/1': NGINX_FIELDS | {
            "connection": 3, "message": "failed", "client": "::1", "server": "[::]:53",
            "upstream": "u:53",
        },
        "nginx: [warn] a": "expected a line of an nginx error log",
    },
    REGEX_INTERPRETER: {
        "x INFO took 1.5": {"level": "INFO", "ms": 1.5},
        "WARN took 20 as root": {"level": "WARN", "ms": 20, "user": "root"},
        "other": "expected a match of the pattern",
    },
}  # fmt: skip
CSV_ROWS = [
    {"name": "Bjørn; Jr", "score": 9.5},
    {"name": 'two\n\n"lines"'},
    {"name": "007", "score": 1},
]


@pytest.mark.parametrize("interpreter", CASES_BY_INTERPRETER)
def test_interpreter_produces_expected_fields(interpreter):
    cases = CASES_BY_INTERPRETER[interpreter]
    write_file("log", join_lines(cases, ["  "]))
    os.utime("log", (0, datetime(2027, 1, 6).timestamp()))  # syslog infers the year from the mtime.
    environment = os.environ | {"TZ": "CET-1CEST,M3.5.0,M10.5.0/3"}
    records = import_once("log", "line", interpreter, env=environment, expect_stderr=True)
    assert get_texts(records) == list(cases)
    for record, expected in zip(records, cases.values(), strict=True):
        if isinstance(expected, str):
            assert expected in record["_error"]
        else:  # Compared as JSON text, in which 1, 1.0 and true differ.
            actual_json = json.dumps(get_fields(record), sort_keys=True)
            assert actual_json == json.dumps(expected, sort_keys=True)
    assert dump_collection() == records


def test_combined_parses_real_access_log():
    log_path = get_shared_path("logs/apache-combined.log")
    import_once(log_path, "-q", "line", "combined")
    expected_rows = [
        (
            words[0],
            datetime.strptime(words[3] + words[4], "[%d/%b/%Y:%H:%M:%S%z]")
            .astimezone(UTC)
            .isoformat(),
            int(words[8]),
            int(words[9].replace("-", "0")),
            None,
        )
        for words in map(str.split, log_path.read_text().splitlines())
    ]
    assert query_datastore("SELECT client, time, status, bytes, _error FROM c") == expected_rows


@pytest.mark.parametrize(
    "text",
    [
        'name,score\nBjørn; Jr,9.5\n"two\n\n""lines""",\n007,1\n',
        '\ufeffname;score;\r\n"Bjørn; Jr";9,5;\r\n;;\r\n"two\r\n\r\n""lines""";;\r\n007;1;\r\n',
        'sep=|\n\nname | score\nBjørn; Jr | 9.5\n"two\n\n""lines"""\n007|1\n',
        '"name"\t"score"\n"Bjørn; Jr"\t"9.5"\n"two\n\n""lines"""\t""\n"007"\t"1"\n',
    ],
)
def test_csv_dialects_produce_same_rows(text):
    write_file("in/table", text)
    assert list(map(get_fields, import_once("in", "line", "csv"))) == CSV_ROWS
    assert get_fields(import_once("in", "file", "csv")[0]) == {"rows": CSV_ROWS}


def test_ambiguous_csv_rows_get_error():
    write_file("in/a", "# Exported today\nname;score\nAda;1.200\nBo;1;2\n")
    title_row, ambiguous_row, long_row = map(
        get_fields, import_once("in", "line", "csv", expect_stderr=True)
    )
    assert "a title before the header row: # Exported today" in title_row["_error"]
    assert ambiguous_row["score"] == "1.200"
    assert 'from a decimal mark, found "1.200"' in ambiguous_row["_error"]
    assert "expected 2 fields as in the header row, found 3" in long_row["_error"]
    (file_record,) = import_once("in", "file", "csv", expect_stderr=True)
    assert file_record["_error"].startswith("line 1: skipped a title")


def test_csv_with_bare_carriage_returns_is_parsed_only_in_file_mode():
    write_file("in/a", "a,b\r1,2\r")
    (record,) = import_once("in", "line", "csv", expect_stderr=True)
    assert "carriage return alone" in record["_error"]
    assert get_fields(import_once("in", "file", "csv")[0]) == {"rows": [{"a": 1, "b": 2}]}


@pytest.mark.parametrize("options", [[], ["--from-end"]])
def test_each_csv_file_keeps_its_header_across_restart_and_rotation(options):
    write_file("in/a", "x,y\n1,2\n")
    write_file("in/b", "z\n")
    import_once("in", "line", "csv", *options)
    append_to_file("in/a", "3,4\n")
    append_to_file("in/b", "5\n")
    os.rename("in/a", "in/a.1")
    write_file("in/a", "y;x\n6;7\n")
    records = import_once("in", "line", "csv", *options)
    actual = sorted(json.dumps(get_fields(record)) for record in records)
    assert actual == ['{"x": 3, "y": 4}', '{"y": 6, "x": 7}', '{"z": 5}']


@pytest.mark.parametrize(("seed", "delimiter"), list(enumerate(",;\t")))
def test_csv_round_trip_is_independent_of_write_boundaries(seed, delimiter):
    rng = random.Random(seed)
    rows = [
        {name: "x" + "".join(rng.choices('a,;"\n\t é', k=5)) + "x" for name in "abc"}
        for _ in range(200)
    ]
    output = io.StringIO()
    writer = csv.DictWriter(output, "abc", delimiter=delimiter)
    writer.writeheader()
    writer.writerows(rows)
    data = output.getvalue().encode()
    split_offsets = [2, *rng.sample(range(3, len(data)), 5)]
    for start, end in pairwise([0, *sorted(split_offsets), len(data)]):
        append_to_file("log", data[start:end])
        # A row whose quoted field is not written completely may cause a warning.
        run_shell(f"{shlex.join(BC_WATCH)} --once -q log ds.c line csv 2>/dev/null")
    assert list(map(get_fields, dump_collection())) == rows


def test_xml_file_is_decoded_by_its_declaration():
    write_file("in/a", '<?xml version="1.0" encoding="ISO-8859-1"?>\n<a b="é"/>'.encode("latin-1"))
    write_file("in/b", '<?xml version="1.0" encoding="UTF-16"?>\r\n<a b="é"/>'.encode("utf-16"))
    assert [record["b"] for record in import_once("in", "file", "xml")] == ["é", "é"]


def generate_mutations(samples, count):
    """Yield `count` texts, each one of `samples` with one to three random edits."""
    rng = random.Random(count)
    for _ in range(count):
        text = rng.choice(samples)
        for _ in range(rng.randint(1, 3)):
            index = rng.randrange(len(text) + 1)
            fragment = rng.choice(samples)[index : index + 9]
            insertion = rng.choice([*'"\\ -:.,;=[]<>/09é٣\t\0', "", fragment, "9" * 30])
            text = text[:index] + insertion + text[index + rng.choice([0, 1, 1, 5]) :]
        yield text


@pytest.mark.parametrize("interpreter", [*CASES_BY_INTERPRETER, "csv"])
def test_mutated_input_raises_no_unexpected_exception(interpreter):
    """An exception other than a parse error appears in _error as "SomeError: message"."""
    samples = list(CASES_BY_INTERPRETER.get(interpreter, ['a,"b ""c""",1.5', "x;9,5;1.200"]))
    mutations = generate_mutations(samples, int(os.environ.get("FUZZ", 5000)))
    write_file("log", join_lines(["a;b;c"], mutations))
    records = import_once("log", "line", interpreter, expect_stderr=True)
    assert len(records) > 500
    assert [record for record in records if "Error: " in record.get("_error", "")] == []
    assert dump_collection() == records


def test_combined_fast_path_agrees_with_general_parser():
    def get_fields_or_error(parse, text):
        try:
            return parse(text)
        except ParseError as error:
            return str(error)

    for text in generate_mutations([f'{ACCESS_LINE} "-" "A"', f'{ACCESS_LINE} "b" "-"'], 20_000):
        expected = get_fields_or_error(combined.parse_any_line, text)
        assert get_fields_or_error(combined.parse_line, text) == expected, text


def test_json_of_any_nesting_depth_gets_record():
    depths = [int(1.2**exponent) for exponent in range(25, 70)]
    write_file("log", join_lines('{"a":' + "[" * depth + "]" * depth + "}" for depth in depths))
    import_once("log", "-q", "line", "json", expect_stderr=True)
    assert len(query_datastore("SELECT _id FROM c")) == len(depths)


def test_xml_element_may_have_many_attributes():
    """With a quadratic algorithm, this would exceed the timeout of the command."""
    attributes = {f"a{number}": number for number in range(300_000)}
    attribute_text = " ".join(f'{name}="{value}"' for name, value in attributes.items())
    write_file("in/a", f"<root><child {attribute_text}/></root>")
    assert import_once("in", "file", "xml")[0]["child"] == attributes
