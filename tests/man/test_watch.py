"""The examples of bc-watch(1)."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

from support.bc_watch import (
    BC_WATCH,
    WatchProcess,
    dump_collection,
    get_fields,
    get_texts,
    import_once,
    join_lines,
    parse_csv,
    run_bc_watch,
)
from support.files import PROJECT_ROOT, write_file
from support.man_pages import create_mysql_environment, find_example
from support.process import BackgroundProcess, requires_program, run_shell, wait_until

ACCESS_LINE = '192.0.2.1 - - [05/Jan/2027:10:05:03 +0000] "GET /gone HTTP/1.1" 404 9 "-" "-"\n'
PYTHON_TRACEBACK = """\
2027-01-05 10:00:00,123 ERROR request failed
Traceback (most recent call last):
  File "app.py", line 2, in <module>
    settings["port"]
KeyError: 'port'

During handling of the above exception, another exception occurred:

Traceback (most recent call last):
  File "app.py", line 4, in <module>
ValueError: no port"""
JAVA_STACK_TRACE = """\
[2027-01-05T10:00:01.000Z] ERROR order failed
java.lang.IllegalStateException: no connection
\tat com.example.Shop.run(Shop.java:12)
Caused by: java.net.ConnectException: Connection refused
\tat com.example.Pool.open(Pool.java:40)
\t... 1 more"""


@pytest.fixture
def run_example(tmp_path, mysql):
    """A function that runs the example that contains a substring, and returns its stdout."""
    write_file("access.log", ACCESS_LINE)
    environment = create_mysql_environment(tmp_path, mysql)
    os.makedirs(".local/share")
    os.mkdir("home")
    os.symlink(tmp_path / "home", ".local/share/bc-watch")
    return lambda substring: (
        run_shell(f"set -e\n{find_example('bc-watch.1', substring)}", env=environment).stdout
    )


@requires_program("sqlite3")
def test_import_and_index_examples_print_query_results(run_example):
    assert run_example("GROUP BY") == b"/gone|1\n"
    assert run_example("CREATE INDEX") == b"/gone\n"


def test_export_example_fills_table_and_csv_file(run_example, mysql):
    import_once("access.log", "line", "combined", collection="web.hits")
    mysql.execute_script("CREATE OR REPLACE DATABASE logs")
    run_example("--format csv")
    assert mysql.query_rows("SELECT path, status FROM logs.hits") == [("/gone", "404")]
    assert [row["path"] for row in parse_csv(Path("hits.csv").read_bytes())] == ["/gone"]


@requires_program("jq")
def test_follow_example_prints_server_errors():
    write_file("access.log", ACCESS_LINE + ACCESS_LINE.replace("404", "503"))
    import_once("access.log", "line", "combined", collection="web.hits")
    script = find_example("bc-watch.1", "--follow")
    with BackgroundProcess("bash", "-c", script, env=os.environ | {"BC_HOME": "home"}) as pipeline:
        assert [record["status"] for record in pipeline.read_json_lines(1)] == [503]


def test_dry_run_example_keeps_version_as_text(run_example):
    write_file("deploy.log", "version=1.10\n")
    assert json.loads(run_example("--dry-run"))["version"] == "1.10"


def test_reinterpret_example_corrects_fields(run_example):
    import_once("access.log", "line", "json", collection="web.hits", expect_stderr=True)
    run_example("reinterpret")
    assert [record["status"] for record in dump_collection(collection="web.hits")] == [404]


def test_no_text_example_stores_no_client_address(run_example):
    run_example("--no-text")
    [record] = dump_collection(collection="web.paths")
    assert get_fields(record) == {"path": "/gone", "status": 404}
    assert b"192.0.2.1" not in Path("home/web/data.db").read_bytes()


@requires_program("jq")
def test_monitoring_example_lists_crashed_watch(run_example):
    with WatchProcess("access.log") as watch:
        watch.read_json_lines(1)
        assert run_example("crashed") == b""
        watch.simulate_crash()
    assert run_example("crashed").decode() == os.path.abspath("access.log") + "\n"


def test_directory_example_starts_and_stops_watch(run_example):
    write_file("logs/app.log", JAVA_STACK_TRACE)
    assert run_example("stop-watch").startswith(b"app.events\t")
    assert run_bc_watch("list-watch").stdout == b""


def test_crontab_and_systemd_examples_import_into_same_collection():
    page = (PROJECT_ROOT / "man/bc-watch.1").read_text().replace("/var/log/nginx/", "")
    cron_args, systemd_args = map(shlex.split, re.findall(r"/usr/local/bin/bc-watch (.*)", page))
    write_file("access.log", ACCESS_LINE)
    assert run_bc_watch(*cron_args).stdout == b""
    write_file("access.log", ACCESS_LINE * 2)
    with BackgroundProcess(*BC_WATCH, *systemd_args) as service:
        wait_until(lambda: len(dump_collection(collection="web.hits")) == 2)
        service.stop_gracefully()
    assert [record["path"] for record in dump_collection(collection="web.hits")] == ["/gone"] * 2


def test_multiline_example_keeps_stack_traces_whole():
    args = shlex.split(find_example("bc-watch.1", "--multiline"))
    expected_texts = [PYTHON_TRACEBACK, JAVA_STACK_TRACE, "2027-01-05 10:00:02,000 INFO done"]
    write_file("log", join_lines(expected_texts))
    records = import_once("log", "--multiline", args[args.index("--multiline") + 1])
    assert get_texts(records) == expected_texts
