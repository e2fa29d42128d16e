"""Loading of missing records, and matching of moved files to their existing rows."""

from typing import NamedTuple

import pytest

from support.index_stream import build_record, compute_sha1

# A rename changes the ctime. A copy also changes the mtime.
MOVED_TIMES = {"tstamp": 1800000000, "creation_date": 1750000000}
COPIED_TIMES = MOVED_TIMES | {"modification_date": 1750000000}


def build_records(contents_by_path, **overrides):
    return b"".join(
        build_record(path, content, **overrides) for path, content in contents_by_path.items()
    )


def build_missing_records(contents_by_path, **overrides):
    return build_records(contents_by_path, missing=1, tstamp=1800000000, **overrides)


def select_paths(database):
    """Return the identifiers in uid order, with "?" appended to those flagged as missing."""
    return [
        path + "?" * int(missing) for path, missing in database.select_rows("identifier, missing")
    ]


def test_only_missing_record_sets_missing_flag(database):
    database.load_index(build_records({"/a": "a", "/b": "b"}) + build_record("/a", "a", storage=2))
    database.execute_script("UPDATE sys_file SET last_indexed = 5")
    for _ in range(2):
        database.load_index(build_missing_records({"/a": "a", "/never loaded": "n"}))
        assert select_paths(database) == ["/a?", "/b", "/a"]
    digest, last_indexed = database.select_rows("sha1, last_indexed")[0]
    assert digest == compute_sha1("a")
    assert last_indexed == "5"
    database.load_index(build_record("/a", "restored with new content", **MOVED_TIMES))
    assert select_paths(database) == ["/a", "/b", "/a"]


def test_move_updates_path_columns_and_keeps_metadata(database):
    database.load_index(build_record("/d/a.txt", "a", width=3))
    database.execute_script(
        "UPDATE sys_file SET last_indexed = 5; UPDATE sys_file_metadata SET title = 'Title'"
    )
    metadata_rows = database.select_rows("*", "sys_file_metadata")
    moved_record = build_record("/e/ü.css", "a", mime_type="text/css", width=3, **MOVED_TIMES)
    for _ in range(2):
        database.load_index(moved_record + build_missing_records({"/d/a.txt": "a"}))
        assert database.select_rows("*") == [(
            "1", "0", "1800000000", "5", "0", "1", "1", "0", "/e/ü.css", compute_sha1("/e/ü.css"),
            compute_sha1("/e"), "css", "text/css", "ü.css", compute_sha1("a"), "1", "1750000000",
            "1600000000",
        )]  # fmt: skip
        assert database.select_rows("*", "sys_file_metadata") == metadata_rows


class MoveCase(NamedTuple):
    """The files of the first load, the stream of the second, and the result of select_paths."""

    initial_files: dict[str, str]
    incremental_stream: bytes
    expected_paths: list[str]


DUPLICATE_PATHS = ["/a/x", "/b/x", "/c/x", "/c/y"]
DUPLICATE_FILES = {f"/old{path}": "t" for path in DUPLICATE_PATHS}
SHARED_LOGO_FILES = {"/a/img/logo": "t", "/a/text": "1", "/b/img/logo": "t", "/b/text": "2"}
UNSORTED_DUPLICATE_FILES = {"/2": "t", "/1": "t", "/3": "t"}
MOVE_CASES = {
    "copy": MoveCase({"/a": "a"}, build_records({"/a": "a", "/b": "a"}), ["/a", "/b"]),
    "copy in partial stream": MoveCase({"/a": "a"}, build_record("/b", "a"), ["/a", "/b"]),
    "moved and copied": MoveCase(
        {"/m/a": "a"},
        build_missing_records({"/m/a": "a"})
        + build_record("/b/a", "a", **COPIED_TIMES)
        + build_record("/c", "a", **MOVED_TIMES),
        ["/c", "/b/a"],
    ),
    "deleted and uploaded again": MoveCase(
        {"/a": "a"},
        build_missing_records({"/a": "a"}) + build_record("/b", "a", **COPIED_TIMES),
        ["/b"],
    ),
    "same content in other storage": MoveCase(
        {"/a": "a"},
        build_missing_records({"/a": "a"}) + build_record("/b", "a", storage=2),
        ["/a?", "/b"],
    ),
    "unrelated empty file": MoveCase(
        {"/a": ""},
        build_missing_records({"/a": ""}) + build_record("/b", **COPIED_TIMES),
        ["/a?", "/b"],
    ),
    "empty file moved": MoveCase(
        {"/a": ""}, build_missing_records({"/a": ""}) + build_record("/b", **MOVED_TIMES), ["/b"]
    ),
    "one duplicate deleted, other copied": MoveCase(
        {"/a": "t", "/b": "t"},
        build_missing_records({"/a": "t"})
        + build_record("/b", "t")
        + build_record("/c", "t", **COPIED_TIMES),
        ["/a?", "/b", "/c"],
    ),
    "one duplicate moved": MoveCase(
        {"/a": "t", "/b": "t"},
        build_missing_records({"/a": "t"})
        + build_record("/b", "t")
        + build_record("/c", "t", **MOVED_TIMES),
        ["/c", "/b"],
    ),
    "directory of duplicates renamed, one deleted and one added": MoveCase(
        DUPLICATE_FILES,
        build_missing_records(DUPLICATE_FILES)
        + build_record("/new/0/x", "t", **COPIED_TIMES)
        + build_records({f"/new{path}": "t" for path in reversed(DUPLICATE_PATHS[1:])}),
        ["/new/0/x", "/new/b/x", "/new/c/x", "/new/c/y"],
    ),
    "directory backed up and renamed": MoveCase(
        {"/p/old/x": "x"},
        build_missing_records({"/p/old/x": "x"})
        + build_record("/a/old/x", "x", **MOVED_TIMES)
        + build_record("/p/new/x", "x"),
        ["/p/new/x", "/a/old/x"],
    ),
    "two renamed directories contain same file": MoveCase(
        SHARED_LOGO_FILES,
        build_missing_records(SHARED_LOGO_FILES)
        + build_records({"/y/img/logo": "t", "/y/text": "2", "/z/img/logo": "t", "/z/text": "1"}),
        ["/z/img/logo", "/z/text", "/y/img/logo", "/y/text"],
    ),
    "duplicates renamed individually": MoveCase(
        UNSORTED_DUPLICATE_FILES,
        build_missing_records(UNSORTED_DUPLICATE_FILES)
        + build_records({"/n3": "t", "/n2": "t", "/n1": "t"}, **MOVED_TIMES),
        ["/n2", "/n1", "/n3"],
    ),
    "swap": MoveCase(
        {"/a": "1", "/b": "2"}, build_records({"/a": "2", "/b": "1"}, **MOVED_TIMES), ["/b", "/a"]
    ),
    "rename chain": MoveCase(
        {"/a": "1", "/b": "2"},
        build_missing_records({"/a": "1"}) + build_records({"/b": "1", "/c": "2"}, **MOVED_TIMES),
        ["/b", "/c"],
    ),
    "editor backup file": MoveCase(
        {"/a": "old"},
        build_record("/a", "new", **COPIED_TIMES) + build_record("/a~", "old", **MOVED_TIMES),
        ["/a", "/a~"],
    ),
    "moved over existing file": MoveCase(
        {"/logo": "1", "/upload": "2"},
        build_missing_records({"/upload": "2"}) + build_record("/logo", "2", **MOVED_TIMES),
        ["/logo", "/upload?"],
    ),
    "rotation with new first file": MoveCase(
        {"/0": "a", "/1": "b", "/2": "c"},
        build_records({"/0": "new", "/1": "a", "/2": "b", "/3": "c"}, **MOVED_TIMES),
        ["/0", "/1", "/2", "/3"],
    ),
    "edited before failed load, then moved": MoveCase(
        {"/a": "1"},
        build_missing_records({"/a": "2"}, creation_date=1700000050)
        + build_record("/b", "2", **MOVED_TIMES),
        ["/b"],
    ),
    "replaced through TYPO3, then moved": MoveCase(
        {"/a": "2"},
        build_missing_records({"/a": "1"}, creation_date=1600000000)
        + build_record("/b", "2", **MOVED_TIMES),
        ["/b"],
    ),
}


@pytest.mark.parametrize("case", MOVE_CASES.values(), ids=MOVE_CASES.keys())
def test_uids_are_assigned_to_expected_paths_idempotently(database, case):
    database.load_index(build_records(case.initial_files))
    database.load_index(case.incremental_stream)
    assert select_paths(database) == case.expected_paths
    assert database.select_rows("file", "sys_file_metadata") == database.select_rows("uid")
    tables = database.dump_tables()
    database.load_index(case.incremental_stream)
    assert database.dump_tables() == tables


@pytest.mark.parametrize("is_first_path_missing", [True, False])
def test_long_rename_chain_moves_rows_only_if_first_path_is_missing(
    database, is_first_path_missing
):
    database.load_index(build_records({f"/{number}": str(number) for number in range(1500)}))
    if is_first_path_missing:
        first_record, expected_numbers = build_missing_records({"/0": "0"}), range(1, 1501)
    else:
        first_record, expected_numbers = build_record("/0", "new"), range(1500)
    database.load_index(
        first_record + build_records({f"/{number + 1}": str(number) for number in range(1500)})
    )
    assert select_paths(database)[:1500] == [f"/{number}" for number in expected_numbers]


def test_many_moves_among_many_duplicates_complete(database):
    """A statement with quadratic run time would exceed the command timeout."""
    old_files, new_files, unmoved_files = (
        {f"/{directory}/{number}": "a" for number in range(file_count)}
        for directory, file_count in (("old", 10_000), ("new", 10_000), ("rest", 50_000))
    )
    unmoved_records = build_records(unmoved_files)
    database.load_index(build_records(old_files) + unmoved_records)
    moved_records = build_missing_records(old_files) + build_records(new_files, **MOVED_TIMES)
    database.load_index(moved_records + unmoved_records)
    assert select_paths(database) == [*new_files, *unmoved_files]


def test_duplicates_with_long_paths_are_matched_by_suffix(database):
    old_files, new_files = (
        {f"/{directory}{'/ü' * 1100}/{number}/x": "t" for number in range(3)} for directory in "ab"
    )
    database.load_index(build_records(old_files))
    database.load_index(
        build_missing_records(old_files) + build_records(dict(reversed(new_files.items())))
    )
    assert select_paths(database) == list(new_files)


def test_file_restored_under_new_path_in_later_load_keeps_uid_unless_duplicate(database):
    database.load_index(build_records({"/a": "a", "/duplicate 1": "t", "/duplicate 2": "t"}))
    database.load_index(build_missing_records({"/a": "a", "/duplicate 1": "t"}))
    database.load_index(build_records({"/b": "a", "/copy": "t"}))
    assert select_paths(database) == ["/b", "/duplicate 1?", "/duplicate 2", "/copy"]


@pytest.mark.parametrize("new_path", ["/pics/a", "/pics/backup/a", "/renamed"])
@pytest.mark.parametrize("new_times", [MOVED_TIMES, COPIED_TIMES], ids=["renamed", "copied"])
def test_moved_file_keeps_uid_despite_previously_deleted_copy(database, new_path, new_times):
    """The copy has the path that sorts first, and the ctime of the moved file."""
    database.load_index(build_record("/img/a", "a") + build_record("/backup/a", "a", **MOVED_TIMES))
    deleted_copy = build_record("/backup/a", "a", missing=1, **MOVED_TIMES)
    database.load_index(deleted_copy)
    database.load_index(
        deleted_copy
        + build_missing_records({"/img/a": "a"})
        + build_record(new_path, "a", **new_times)
    )
    assert select_paths(database) == [new_path, "/backup/a?"]


def test_swap_is_detected_despite_previously_deleted_copy(database):
    database.load_index(build_records({"/a": "1", "/b": "2", "/copy": "1"}))
    database.load_index(build_missing_records({"/copy": "1"}))
    database.load_index(build_records({"/a": "2", "/b": "1"}, **MOVED_TIMES))
    assert select_paths(database) == ["/b", "/a", "/copy?"]


def test_move_to_path_of_missing_row_marks_that_row_as_lost(database):
    database.load_index(build_records({"/a": "1", "/b": "2"}))
    database.load_index(build_missing_records({"/a": "1"}))
    for content in "2", "edited":
        moved_record = build_record("/a", content, **MOVED_TIMES)
        database.load_index(build_missing_records({"/b": "2"}) + moved_record)
        assert database.select_rows("identifier, missing, sha1, identifier_hash") == [
            ("/a", "1", compute_sha1("1"), "lost 1"),
            ("/a", "0", compute_sha1(content), compute_sha1("/a")),
        ]
    database.load_index(build_record("/restored", "1"))
    assert select_paths(database) == ["/restored", "/a"]


def test_move_updates_all_rows_of_file(database):
    database.load_index(build_record("/a", "a"))
    columns = "storage, identifier, identifier_hash, sha1, size, modification_date"
    database.execute_script(f"INSERT INTO sys_file ({columns}) SELECT {columns} FROM sys_file")
    database.load_index(build_missing_records({"/a": "a"}) + build_record("/b", "a"))
    assert select_paths(database) == ["/b", "/b"]
