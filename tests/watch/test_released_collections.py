"""The subcommands and options that e75ba96 lacked, on the collections that it stored."""

import pytest

from support.bc_watch import (
    BC_WATCH,
    dump_collection,
    get_into_option,
    get_texts,
    parse_csv,
    run_bc_watch,
)
from support.files import append_to_file
from support.process import BackgroundProcess, parse_json_lines, wait_until
from support.watch_fixtures import restore_stores, run_watch


@pytest.fixture(params=["sqlite", "mysql"])
def into_options(request):
    """The options that select each backend in turn, with its fixture restored."""
    database = request.getfixturevalue("mysql") if request.param == "mysql" else None
    restore_stores(database)
    return [get_into_option(database)] if database else []


def dump_app_records(*args):
    return dump_collection(*args, collection="ds.app")


def test_list_watch_reports_finished_watch(into_options):
    summaries = parse_json_lines(run_bc_watch("list-watch", "--format=json").stdout)
    [summary] = (summary for summary in summaries if summary["collection"] == "ds.app")
    assert summary["state"] == "finished"
    assert summary["record_count"] == 1
    assert summary["error_count"] == (None if into_options else 0)
    assert summary["bytes_behind"] == 0


def test_dump_selects_by_time(into_options):
    [record] = dump_app_records(*into_options)
    assert dump_app_records(f"--since={record['_time']}", *into_options) == [record]
    assert dump_app_records(f"--until={record['_time']}", *into_options) == []


def test_dump_prints_csv(into_options):
    [row] = parse_csv(run_bc_watch("dump", "--format=csv", "ds.table", *into_options).stdout)
    assert row["name"] == "Ada"
    assert row["score"] == "9.5"


def test_follower_continues_while_watch_upgrades_store(into_options):
    with BackgroundProcess(*BC_WATCH, "dump", "--follow", "ds.lines", *into_options) as follower:
        record_count = len(dump_collection(*into_options, collection="ds.lines"))
        follower.read_json_lines(record_count)
        append_to_file("input/logs/partial.log", "ial\n")
        run_watch("lines", into_options)
        assert get_texts(follower.read_json_lines(record_count + 1)[record_count:]) == ["partial"]


def test_reinterpret_adds_fields(into_options):
    [record] = dump_app_records(*into_options)
    run_bc_watch("reinterpret", "ds.app", "regex:(?P<initial>.)", *into_options)
    assert dump_app_records(*into_options) == [record | {"initial": "c"}]


def test_dry_run_continues_from_stored_positions(into_options):
    append_to_file("input/app/app.log", "new\n")
    assert get_texts(run_watch("app", ["--dry-run", *into_options])) == ["new"]
    assert get_texts(dump_app_records(*into_options)) == ["current"]


def test_retention_deletes_old_records(into_options):
    wait_until(lambda: dump_app_records("--until=1s", *into_options))
    assert run_watch("app", ["--retention=1s", *into_options]) == []
    assert dump_app_records(*into_options) == []
