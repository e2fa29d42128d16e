"""Collections, positions and the watch registry of format version 1 stay readable and writable."""

import json
import os
import shutil
from pathlib import Path

import pytest

from support.bc_watch import (
    dump_collection,
    get_fields,
    get_into_option,
    get_texts,
    import_once,
    join_lines,
    list_watches,
    query_datastore,
    run_bc_watch,
)
from support.files import append_to_file, write_file
from support.process import parse_json_lines
from support.watch_fixtures import (
    FIXTURE_DIRECTORY,
    FIXTURE_ROOT,
    INPUT_MTIME,
    LONG_LINES,
    WATCH_ARGS,
    create_datastore,
    create_stores,
    decode_path,
    encode_path,
    get_watch_name,
    restore_stores,
    run_watch,
)

POSITION_KEYS = {
    "number", "path", "inode", "generation", "wanted", "born", "lost", "stamp", "ctime", "start",
    "head", "marks", "tail", "offset", "unfinished", "record", "text", "header", "skipping",
    "ignored", "forked",
}  # fmt: skip
# The keys whose values depend on the clock, the file system or the order of directory entries.
VOLATILE_KEYS = {
    "number",
    "inode",
    "generation",
    "born",
    "lost",
    "ctime",
    "record",
    "token",
    "origin",
}


class Backend:
    """SQLite if `database` is None, and otherwise that MariaDB database."""

    def __init__(self, database):
        self.database = database
        self.name = "mysql" if database else "sqlite"
        self.directory = FIXTURE_DIRECTORY / ("mariadb" if database else "sqlite")
        self.into_options = [get_into_option(database)] if database else []
        self.query_rows = database.query_rows if database else query_datastore

    def run_watch(self, name, **options):
        return run_watch(name, self.into_options, **options)

    def dump_collection(self, name):
        return dump_collection(*self.into_options, collection=f"ds.{name}")

    def read_positions(self):
        """Return the stored positions by the path of their file."""
        rows = self.query_rows("SELECT state FROM _positions")
        positions = [json.loads(state) for (state,) in rows]
        return {os.path.relpath(decode_path(position["path"])): position for position in positions}

    def read_states(self):
        """Return the stored state of each watch by its key."""
        rows = self.query_rows("SELECT watch, state FROM _watches")
        return {watch_key: json.loads(state) for watch_key, state in rows}


@pytest.fixture(params=["sqlite", "mysql"])
def backend(request):
    """Each backend in turn, with its fixture restored."""
    database = request.getfixturevalue("mysql") if request.param == "mysql" else None
    restore_stores(database)
    return Backend(database)


def read_registry():
    paths = Path("home/ds/watches").glob("[!.]*")  # without the run markers
    return {path.name: json.loads(path.read_bytes()) for path in paths}


def assert_same_stored_objects(actual_objects, expected_objects, ignored_keys=()):
    """Check that each expected key is stored, with the expected value unless that is volatile."""
    assert actual_objects.keys() == expected_objects.keys()
    for name, expected in expected_objects.items():
        for key in expected.keys() - ignored_keys:
            assert key in actual_objects[name], name
            if key not in VOLATILE_KEYS:
                assert actual_objects[name][key] == expected[key], f"{name}: {key}"


def test_fixture_uses_every_position_key(backend):
    assert set().union(*backend.read_positions().values()) == POSITION_KEYS


def test_same_input_is_stored_under_same_keys(backend):
    """Most keys have defaults, so a renamed key would otherwise go unnoticed when it is loaded."""
    expected_positions = backend.read_positions()
    expected_states = backend.read_states()
    expected_registry = read_registry()
    shutil.rmtree("home")
    shutil.rmtree("input")
    if backend.database:
        backend.database.execute_script(f"CREATE OR REPLACE DATABASE {backend.database.name}")

    create_stores(backend.into_options)

    actual_positions = backend.read_positions()
    # A generation of 0, on a file system without generations, is omitted.
    has_generations = any(position.get("generation") for position in expected_positions.values())
    ignored_keys = () if has_generations else ("generation",)
    assert_same_stored_objects(actual_positions, expected_positions, ignored_keys)
    for state in expected_states.values():
        state["location"] = state["location"].replace(FIXTURE_ROOT, os.getcwd())
    assert_same_stored_objects(backend.read_states(), expected_states)
    assert_same_stored_objects(read_registry(), expected_registry)


def test_dump_prints_all_stored_records(backend):
    names = [name for name in WATCH_ARGS if name != "stream"]
    actual = [record for name in names for record in backend.dump_collection(name)]
    assert actual == parse_json_lines((backend.directory / "records.jsonl").read_bytes())


def test_unchanged_input_is_not_imported_again(backend):
    for name in WATCH_ARGS.keys() - {"unprinted"}:
        assert backend.run_watch(name) == [], name


def test_unprinted_records_are_printed_once(backend):
    assert get_texts(backend.run_watch("unprinted")) == ["unprinted 1", "unprinted 2"]
    assert backend.run_watch("unprinted") == []


def test_line_mode_continues_each_file(backend):
    old_records = backend.dump_collection("lines")
    [partial_record] = [record for record in old_records if record.get("_partial")]
    append_to_file("input/logs/long.log", "after long\n")
    append_to_file("input/logs/sparse.log", "after sparse\n")
    append_to_file("input/logs/partial.log", "ial\n")
    append_to_file("input/logs/oversized.log", "remainder\nafter oversized\n")
    append_to_file("input/logs/edited.log", "edited 4\n")
    write_file("input/logs/removed.log.1", "removed 1\nremoved 2\nremoved 3\n")
    os.utime("input/logs/removed.log.1", (INPUT_MTIME, INPUT_MTIME))

    ids_by_text = {record["_txt"]: record["_id"] for record in backend.run_watch("lines")}

    assert ids_by_text.pop("partial") == partial_record["_id"]
    expected_texts = ["after long", "after oversized", "after sparse", "edited 4", "removed 3"]
    assert sorted(ids_by_text) == expected_texts
    assert min(ids_by_text.values()) == old_records[-1]["_id"] + 1
    assert len(backend.dump_collection("lines")) == len(old_records) + len(expected_texts)


def test_stored_hashes_detect_rewritten_file(backend):
    lines = [*LONG_LINES[:-1], LONG_LINES[-1].upper()]
    write_file("input/logs/long.log", join_lines(lines))
    assert get_texts(backend.run_watch("lines", expect_stderr=True)) == lines


def test_rotation_continues_and_skipped_archive_stays_skipped(backend):
    os.rename("input/app/app.log.1.gz", "input/app/app.log.2.gz")
    append_to_file("input/app/app.log", "unread\n")
    os.rename("input/app/app.log", "input/app/app.log.1")
    write_file("input/app/app.log", "new\n")
    assert get_texts(backend.run_watch("app")) == ["unread", "new"]


def test_csv_continues_with_stored_header(backend):
    append_to_file("input/table.csv", "Bo;7,5\n")
    assert list(map(get_fields, backend.run_watch("table"))) == [{"name": "Bo", "score": 7.5}]


def test_multiline_record_is_continued(backend):
    append_to_file("input/traces.log", "  at c\n")
    [record] = backend.run_watch("traces")
    assert record["_id"] == 2
    assert record["_txt"] == "E second\n  at b\n  at c"


def test_into_stdout_continues_its_ids(backend):
    append_to_file("input/stream.log", "next\n")
    [record] = backend.run_watch("stream")
    assert record["_id"] == 2
    assert record["_txt"] == "next"


def test_file_mode_continues_each_record(backend):
    old_records = backend.dump_collection("documents")
    old_ids = {os.path.basename(record["_file"]): record["_id"] for record in old_records}
    os.rename("input/documents/kept.json", "input/documents/renamed.json")
    [renamed_record] = backend.run_watch("documents")
    assert renamed_record["_id"] == old_ids["kept.json"]
    write_file("input/documents/removed.json", '{"removed": false}')
    [recreated_record] = backend.run_watch("documents")
    assert recreated_record["_id"] == len(old_records) + 1


def test_file_mode_skips_touched_file_by_stored_hash(backend):
    os.utime("input/documents/kept.json")
    assert backend.run_watch("documents") == []


def test_list_watch_and_stop_watch_read_registry(backend):
    append_to_file("input/documents/excluded.tmp", "not counted")
    write_file("input/logs/not-included.txt", "not counted\n")
    append_to_file("input/logs/long.log", "12345\n")
    rows = {row["COLLECTION"]: row for row in list_watches()}
    assert rows.keys() == {f"ds.{name}" for name in WATCH_ARGS}
    assert rows["ds.documents"] == {
        "COLLECTION": "ds.documents", "LOCATION": os.path.abspath("input/documents"),
        "MODE": "file", "INTERPRETER": "json", "INTO": backend.name, "PID": "-", "RECORDS": "2",
        "BEHIND": "0",
    }  # fmt: skip
    assert rows["ds.lines"]["RECORDS"] == "19"
    assert rows["ds.lines"]["BEHIND"] == "6"
    assert rows["ds.stream"]["INTO"] == "-"
    run_bc_watch("stop-watch", "--ftp-root=input", "/traces.log", "ds.traces")
    assert {row["COLLECTION"] for row in list_watches()} == rows.keys() - {"ds.traces"}


def test_position_with_other_inode_resumes_by_content():
    write_file("log", "a,b\n1,2\n3,45\n6,7\n")
    log_path = os.path.abspath("log")
    script = (FIXTURE_DIRECTORY / "single-file.sql").read_text()
    script = script.replace("@WATCH@", get_watch_name("c", log_path))
    create_datastore(script.replace("@PATH@", encode_path(log_path)))
    assert get_texts(import_once("log", "line", "csv")) == ["3,45", "6,7"]
    assert {record["_id"]: record["b"] for record in dump_collection()} == {1: 2, 2: 45, 3: 7}
