"""The examples of filefeed-interpreters(7)."""

import json
import os
import re

import pytest

from filefeed.watch.interpreters.builtin import BUILTIN_NAMES
from support.bc_watch import import_once, join_lines
from support.files import PROJECT_ROOT, write_file
from support.man_pages import find_example
from support.process import requires_program, run_shell

PAGE_NAME = "filefeed-interpreters.7"
PAGE_TEXT = (PROJECT_ROOT / "man" / PAGE_NAME).read_text()

pytestmark = [requires_program("jq"), requires_program("sqlite3")]


@pytest.fixture
def run_example(tmp_path):
    """A function that runs the example with a given substring, with / at the working directory."""
    environment = {"HOME": str(tmp_path), "PATH": f"{tmp_path}/bin:{os.environ['PATH']}"}

    def run_script(substring):
        script = find_example(PAGE_NAME, substring).replace("/var/lib/", "var/lib/")
        return run_shell(f"set -e; umask 022\n{script}", env=environment).stdout.decode()

    return run_script


def test_every_builtin_interpreter_has_a_section():
    titles = re.findall(r"^\.Ss (.*)", PAGE_TEXT.partition(".Sh BUILT-IN")[2], re.MULTILINE)
    assert sorted(", ".join(titles).split(", ")) == sorted(BUILTIN_NAMES)


def test_listed_time_spellings_are_accepted():
    times = re.search(r"(?s)\.Bd -unfilled.*?\n(.*?)\.Ed", PAGE_TEXT)[1]
    write_file("log", times)
    os.utime("log", (0, 1_799_200_000))
    environment = os.environ | {"TZ": "CET-1"}
    records = import_once("log", "line", "regex:(?P<t>.+)", "--type=t=time", env=environment)
    assert [record["t"][:19] for record in records] == ["2027-01-05T09:00:00"] * 5


def test_nginx_multiline_pattern_joins_message():
    pattern = re.search(r"-multiline Li \\\(aq(.*)\\\(aq", PAGE_TEXT)[1].replace("\\e", "\\")
    write_file("log", "2027/01/05 10:00:00 [error] 1#1: *2 a\n#0 b, client: ::1, server: s\n")
    (record,) = import_once("log", "line", "nginx-error", "--multiline", pattern)
    assert record["message"] == "a\n#0 b"
    assert record["server"] == "s"


def test_type_example(run_example):
    assert run_example("--type") == '["2027-01-05T09:00:00+00:00","1.10"]\n'


def test_docker_example(run_example):
    entries = [
        {"log": f"to {stream}\n", "stream": stream, "time": "2027-01-05T10:00:00Z"}
        for stream in ("stdout", "stderr")
    ]
    write_file("var/lib/docker/containers/1f/1f-json.log", join_lines(map(json.dumps, entries)))
    write_file("var/lib/docker/containers/1f/hostname", "1f\n")
    assert run_example("docker") == "to stderr\n"


def test_journal_example(run_example):
    entries = [
        {"__REALTIME_TIMESTAMP": "1", "_SYSTEMD_UNIT": "a.service", "PRIORITY": priority}
        for priority in "236"
    ]
    write_file("journal.json", join_lines(map(json.dumps, entries)))
    write_file("bin/journalctl", "#!/bin/sh\ncat journal.json\n")
    os.chmod("bin/journalctl", 0o755)
    assert run_example("journalctl") == "a.service|2\n"


def test_iis_example(run_example):
    entries = ["2027-01-05 00:00:00 /slow 2000", "2027-01-05 10:00:00 /fast 9"]
    entries.append("2027-01-06 00:00:00 /later 2000")
    write_file("W3SVC1/u.log", join_lines(["#Fields: date time cs-uri-stem time-taken"], entries))
    assert run_example("W3SVC1") == "/slow\n"


def test_custom_interpreter_example(run_example):
    assert run_example("@interpreter") == "HELLO\n"
