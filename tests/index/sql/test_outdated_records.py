"""A load keeps the state that an editor or a newer load has written since its scan."""

import random

import pytest

from support.files import wait_for_next_second
from support.index_stream import build_record, compute_sha1, run_indexer
from support.tree_model import TreeModel, assert_tables_match_tree
from support.typo3_editor import Editor

SCAN_TIME = 1700000100  # the default tstamp of build_record
LATER = {"tstamp": SCAN_TIME + 200}
LATER_CHANGE = LATER | {"creation_date": SCAN_TIME + 100}


def build_missing_record(path, content, **overrides):
    return build_record(path, content, missing=1, **overrides)


def select_paths(database):
    return [path for (path,) in database.select_rows("identifier", "sys_file WHERE NOT missing")]


@pytest.fixture
def model(database, tree):
    """A loaded tree in which /d/a and /d/b have equal content."""
    model = TreeModel(tree, random.Random(0))
    for file_id, path in enumerate(["/d/a", "/d/b", "/c"]):
        model.write_content(path, path[:2])
        model.file_ids[path] = file_id
    database.load_index(run_indexer(tree))
    return model


EDITOR_ACTIONS = {
    "replace": lambda editor: editor.replace_file("/c"),
    "rename": lambda editor: editor.rename_file("/d/a", "/renamed"),
    "rename directory": lambda editor: editor.rename_directory("/d", "/e"),
    "delete": lambda editor: editor.delete_file("/c"),
}


@pytest.mark.parametrize("action_name", ["replace", "rename", "rename directory"])
def test_editor_action_after_saved_scan_is_kept(database, model, action_name):
    stream = run_indexer(model.root)
    wait_for_next_second()
    EDITOR_ACTIONS[action_name](Editor(model, database))
    expected_tables = database.dump_tables()
    database.load_index(stream)
    assert database.dump_tables() == expected_tables


@pytest.mark.parametrize("action_name", EDITOR_ACTIONS)
@pytest.mark.parametrize("is_file_changed", [False, True])
def test_editor_action_during_pipeline_is_kept(database, model, action_name, is_file_changed):
    if is_file_changed:
        for path in model.file_ids:
            model.write_content(path, f"new content of {path}")
    stream = run_indexer(model.root)
    if is_file_changed and action_name == "replace":
        wait_for_next_second()  # two changes within one second cannot be ordered
    with database.pause_load(stream):
        EDITOR_ACTIONS[action_name](Editor(model, database))
    assert_tables_match_tree(database, model.root)


def test_file_deleted_after_saved_scan_is_flagged_by_next_load(database, model):
    arguments = "--update", "index.csv", "--keep-missing", model.root
    stream = run_indexer(*arguments)
    Editor(model, database).delete_file("/c")
    database.load_index(stream)
    database.load_index(run_indexer(*arguments))
    assert_tables_match_tree(database, model.root)


# The streams of two scans. Before them, /d/a with the content "1" was loaded.
OLDER_AND_NEWER_STREAMS = {
    "edited": (build_record("/d/a", "1"), build_record("/d/a", "2", **LATER_CHANGE)),
    "edited twice": (
        build_record("/d/a", "2", tstamp=SCAN_TIME + 50, creation_date=SCAN_TIME + 40),
        build_record("/d/a", "3", **LATER_CHANGE),
    ),
    "edited in the second of the scan": (
        build_record("/d/a", "1"),
        build_record("/d/a", "2", creation_date=SCAN_TIME),
    ),
    "deleted": (build_record("/d/a", "1"), build_missing_record("/d/a", "1", **LATER)),
    "deleted, then created": (
        build_missing_record("/d/a", "1", tstamp=SCAN_TIME + 50),
        build_record("/d/a", "2", **LATER_CHANGE),
    ),
    "renamed": (
        build_record("/d/a", "1"),
        build_missing_record("/d/a", "1", **LATER) + build_record("/d/b", "1", **LATER_CHANGE),
    ),
    "directory renamed": (
        build_record("/d/a", "1"),
        build_missing_record("/d/a", "1", **LATER) + build_record("/e/a", "1", **LATER),
    ),
    "renamed twice": (
        build_missing_record("/d/a", "1", tstamp=SCAN_TIME + 50)
        + build_record("/d/b", "1", tstamp=SCAN_TIME + 50, creation_date=SCAN_TIME + 40),
        build_missing_record("/d/a", "1", tstamp=SCAN_TIME + 50)
        + build_missing_record("/d/b", "1", **LATER)
        + build_record("/d/c", "1", **LATER_CHANGE),
    ),
}


@pytest.mark.parametrize(
    ("older_stream", "newer_stream"), OLDER_AND_NEWER_STREAMS.values(), ids=OLDER_AND_NEWER_STREAMS
)
def test_older_load_after_newer_load_changes_nothing(database, older_stream, newer_stream):
    database.load_index(build_record("/d/a", "1"))
    original_tables = database.dump_tables()
    database.load_index(newer_stream)
    expected_tables = database.dump_tables()
    assert expected_tables != original_tables
    database.load_index(older_stream)
    assert database.dump_tables() == expected_tables


def test_row_with_future_tstamp_is_updated_by_record_with_later_ctime(database):
    database.load_index(build_record("/a", "1", tstamp=2000000000))
    database.load_index(build_record("/a", "2", **LATER_CHANGE))
    assert database.select_rows("sha1") == [(compute_sha1("2"),)]


def test_file_with_earlier_ctime_replaces_row_if_read_later(database):
    """This happens when an older directory is renamed into the place of a newer one."""
    database.load_index(build_record("/a", "1"))
    database.load_index(build_record("/a", "2", creation_date=1600000000, **LATER))
    assert database.select_rows("sha1") == [(compute_sha1("2"),)]


def test_older_record_repairs_newer_row_with_same_content(database):
    database.load_index(build_record("/a", "1", mime_type="", **LATER_CHANGE))
    database.load_index(build_record("/a", "1", mime_type="application/pdf", width=595))
    assert database.select_rows("mime_type, tstamp") == [("application/pdf", str(LATER["tstamp"]))]
    assert database.select_rows("width", "sys_file_metadata") == [("595",)]


def test_copy_is_inserted_although_its_original_was_loaded_later(database):
    """Shards with equal files may be loaded in any order."""
    database.load_index(build_record("/shard 2/a", "1", **LATER))
    database.load_index(build_record("/shard 1/a", "1"))
    assert select_paths(database) == ["/shard 2/a", "/shard 1/a"]


@pytest.mark.parametrize("file_count", [1, 5000])
def test_copies_are_inserted_if_index_also_lists_renamed_originals(database, file_count):
    """With many equal files, a statement with quadratic run time would dominate the test run."""

    def build_directory(directory, **overrides):
        paths = (f"/{directory}/{number}" for number in range(file_count))
        return b"".join(build_record(path, "1", **overrides) for path in paths)

    database.load_index(build_directory("old"))
    renamed_originals = build_directory("new", **LATER)
    database.load_index(build_directory("old", missing=1, **LATER) + renamed_originals)
    database.load_index(build_directory("old"))
    assert len(select_paths(database)) == file_count
    database.load_index(build_directory("copy") + renamed_originals)
    assert len(select_paths(database)) == 2 * file_count
