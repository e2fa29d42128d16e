"""The records that --diff outputs and stores."""

import shutil
import subprocess
from pathlib import Path

import pymysql
import pytest
from PIL import Image

from support.files import SPECIAL_FILE_NAMES, create_files, get_shared_path, wait_for_next_second
from support.index_stream import build_record, parse_index, run_indexer
from support.process import BackgroundProcess, get_unprivileged_prefix, run_command
from support.tree_model import TreeModel
from support.typo3_editor import Editor

INDEX_PATH = Path("index.csv")


class Site:
    """A `tree` with an index file, and a `database`."""

    def __init__(self, tree, database):
        self.tree = tree
        self.database = database
        self.command = "sys-file-indexer", "--update", INDEX_PATH, "--diff", database.url

    def run_diff(self, *arguments, **options):
        """Run --diff with `arguments`, or on the whole tree, and return its output."""
        return run_command(*self.command, *arguments or [self.tree], **options).stdout

    def load_differences(self, *arguments):
        """Load the output of `run_diff`, check that no difference is left, and return its flags."""
        stream = self.run_diff(*arguments)
        self.database.load_index(stream)
        assert self.run_diff(*arguments) == b""
        return get_missing_flags(stream)

    def add_files(self, contents_by_name):
        create_files(self.tree, contents_by_name)
        self.load_differences()

    def get_uids(self):
        return dict(self.database.select_rows("identifier, uid", "sys_file WHERE NOT missing"))


def get_missing_flags(stream):
    return {
        identifier: int(record["missing"]) for identifier, record in parse_index(stream).items()
    }


@pytest.fixture
def site(tree, mysql):
    mysql.execute_script(get_shared_path("typo3/schema-11.sql").read_bytes())
    return Site(tree, mysql)


def test_only_new_changed_and_deleted_files_are_output(site, tree):
    site.add_files(dict.fromkeys(["same", "new-ctime", "edited", "d/deleted"], "1"))
    wait_for_next_second()
    (tree / "new-ctime").chmod(0o600)
    (tree / "d/deleted").unlink()
    create_files(tree, {"edited": "2", "new": "3"})
    assert site.load_differences() == {"/d/deleted": 1, "/edited": 0, "/new": 0}


def test_nul_byte_in_a_row_does_not_affect_other_rows(site, tree):
    site.add_files({"a": "1", "b": "2", "c": "3"})
    site.database.execute_script(b"UPDATE sys_file SET mime_type = X'780078' WHERE name = 'a';")
    (tree / "a").unlink()
    assert site.load_differences() == {"/a": 1}


def test_special_names_match_their_rows(site, tree):
    paths = [f"{name}/{name}" for name in [*SPECIAL_FILE_NAMES, "a,b"]]
    site.add_files(dict.fromkeys([*paths, *(f"kept/{number}" for number in range(20))], ""))
    INDEX_PATH.unlink()
    for path in paths:
        (tree / path).unlink()
    assert site.load_differences() == {f"/{path}": 1 for path in paths}


@pytest.mark.parametrize(
    ("statement", "is_repaired"),
    [
        ("UPDATE sys_file SET sha1 = SHA1('other')", True),
        ("UPDATE sys_file SET sha1 = ''", True),
        ("UPDATE sys_file SET size = 1", True),
        ("UPDATE sys_file SET modification_date = 0", True),
        ("UPDATE sys_file SET missing = 1", True),
        ("UPDATE sys_file SET mime_type = ''", True),
        ("UPDATE sys_file SET mime_type = 'application/octet-stream'", True),
        ("UPDATE sys_file SET mime_type = 'text/plain'", True),
        ("UPDATE sys_file SET identifier_hash = MD5(identifier)", True),
        ("UPDATE sys_file SET storage = 2", True),
        ("UPDATE sys_file_metadata SET width = 0, height = 0", True),
        ("UPDATE sys_file_metadata SET sys_language_uid = 1", True),
        ("UPDATE sys_file_metadata SET t3ver_wsid = 1", True),
        ("DELETE FROM sys_file_metadata", True),
        (
            "INSERT INTO sys_file (storage, identifier, identifier_hash)"
            " VALUES (1, '/a.png', SHA1('/a.png'))",
            True,
        ),
        ("UPDATE sys_file SET sha1 = UPPER(sha1)", False),
        ("UPDATE sys_file SET mime_type = 'image/x-png'", False),
        ("UPDATE sys_file SET creation_date = 5, last_indexed = 6", False),
        ("UPDATE sys_file_metadata SET width = 0, title = 'typed'", False),
        ("INSERT INTO sys_file_metadata (file) SELECT uid FROM sys_file", False),
    ],
)
def test_record_is_output_exactly_if_full_load_changes_rows(site, tree, statement, is_repaired):
    Image.new("RGB", (3, 2)).save(tree / "a.png")
    site.database.load_index(full_index := run_indexer(tree))
    site.database.execute_script(statement)
    original_tables = site.database.dump_tables()
    assert bool(site.run_diff()) == is_repaired
    site.database.load_index(full_index)
    assert (site.database.dump_tables() != original_tables) == is_repaired
    assert site.run_diff() == b""


def test_row_that_no_index_held_is_flagged_and_keeps_values(site):
    site.add_files({"kept": ""})
    site.database.load_index(build_record("/d/upload.png", "x", mime_type="image/png", width=3))
    columns = "identifier, mime_type, sha1, size, creation_date, modification_date"
    expected_rows = site.database.select_rows(columns)
    assert site.load_differences() == {"/d/upload.png": 1}
    assert site.database.select_rows(columns) == expected_rows


def test_rows_with_invalid_values_or_paths_cause_no_error(site):
    site.add_files({"kept": "", "also kept": ""})
    for identifier in "/no digest", "/directory/", "/d/../up", "/d//double", "relative", "/a\\0b":
        site.database.execute_script(
            "INSERT INTO sys_file (storage, identifier, identifier_hash, mime_type)"
            f""" VALUES (1, '{identifier}', SHA1('{identifier}'), 'a,"b\\n')"""
        )
    assert site.load_differences() == {"/no digest": 1}


def test_uid_and_title_follow_editor_rename_and_directory_move(site, tree):
    site.add_files({"images/a": "same", "images/copy": "same", "other": ""})
    site.database.execute_script("UPDATE sys_file_metadata SET title = CONCAT('title ', file)")
    uids = site.get_uids()
    model = TreeModel(tree, rng=None)
    model.file_ids["/images/a"] = 0
    Editor(model, site.database).rename_file("/images/a", "/images/z")
    (tree / "images").rename(tree / "pictures")
    site.load_differences()
    assert site.database.select_rows("identifier, missing") == [
        ("/other", "0"), ("/pictures/z", "0"), ("/pictures/copy", "0"),
    ]  # fmt: skip
    uid = uids["/images/a"]
    assert site.get_uids()["/pictures/z"] == uid
    assert (uid, f"title {uid}") in site.database.select_rows("file, title", "sys_file_metadata")


def test_uid_follows_move_after_edit_that_was_not_loaded(site, tree):
    site.add_files({"a": "old", "other": ""})
    uid = site.get_uids()["/a"]
    create_files(tree, {"a": "new content"})
    site.run_diff()
    (tree / "a").rename(tree / "b")
    site.run_diff()
    site.load_differences()
    assert site.get_uids()["/b"] == uid


def test_reused_record_is_output_with_current_tstamp(site, tree):
    """The load would otherwise prefer the row, which TYPO3 flagged while the file was absent."""
    create_files(tree, {"a": ""})
    wait_for_next_second()
    site.load_differences()
    stored_index = INDEX_PATH.read_bytes()
    wait_for_next_second()
    site.database.execute_script("UPDATE sys_file SET missing = 1, tstamp = UNIX_TIMESTAMP()")
    assert site.load_differences() == {"/a": 0}
    assert INDEX_PATH.read_bytes() == stored_index


def test_missing_record_is_stored_until_its_row_is_flagged(site, tree):
    site.add_files({"kept": "", "deleted": "1"})
    (tree / "deleted").unlink()
    for _ in range(2):
        assert get_missing_flags(site.run_diff()) == {"/deleted": 1}
        assert get_missing_flags(INDEX_PATH.read_bytes()) == {"/deleted": 1, "/kept": 0}
    site.load_differences()
    assert get_missing_flags(INDEX_PATH.read_bytes()) == {"/kept": 0}


@pytest.mark.parametrize(
    "scope_arguments", [["--exclude", "out", "tree"], ["--base", "tree", "tree/in"]]
)
def test_rows_out_of_scope_are_not_flagged(site, tree, scope_arguments):
    site.add_files({path: path for path in ["in/kept", "in/deleted", "out/deleted"]})
    (tree / "in/deleted").unlink()
    (tree / "out/deleted").unlink()
    assert site.load_differences(*scope_arguments) == {"/in/deleted": 1}
    assert get_missing_flags(INDEX_PATH.read_bytes()) == {"/out/deleted": 0, "/in/kept": 0}


def test_rows_of_unreadable_files_are_not_flagged(site, tree):
    site.add_files(dict.fromkeys(["file", "locked/a", "kept"], ""))
    for name in "file", "locked":
        (tree / name).chmod(0)
    result = run_command(*get_unprivileged_prefix(), *site.command, tree, expected_status=1)
    assert result.stdout == b""
    assert sorted(parse_index(INDEX_PATH.read_bytes())) == ["/file", "/kept", "/locked/a"]


def test_file_deleted_during_scan_is_missing(site, tree):
    site.add_files({f"{directory}/{number}": "" for directory in "az" for number in range(300)})
    shutil.rmtree(tree / "a")
    with BackgroundProcess(*site.command, tree, stdout=subprocess.PIPE, bufsize=0) as indexer:
        # The traversal is complete, and the missing records of a/ fill the pipe.
        first_byte = indexer.stdout.read(1)
        (tree / "z/7").unlink()
        assert get_missing_flags(first_byte + indexer.stdout.read())["/z/7"] == 1


def test_empty_tree_requires_force_even_without_index_file(site, tree):
    site.add_files({"d/a": "", "d/b": ""})
    INDEX_PATH.unlink()
    shutil.rmtree(tree / "d")
    result = run_command(*site.command, tree, expected_status=2)
    assert "all files of storage 1 are missing (2)" in result.stderr
    assert result.stdout == b""
    assert site.load_differences("--force", tree) == {"/d/a": 1, "/d/b": 1}


def test_many_rows_with_long_paths_and_sparse_uids_are_all_read(site, tree):
    """The rows exceed a page of the query, and the size of a directory that is read as a whole."""
    directory = "/".join(["d" * 200] * 3)
    site.add_files({f"{directory}/{number}": str(number) for number in range(2500)})
    site.database.execute_script(
        "UPDATE sys_file SET uid = uid * 1000000 WHERE uid BETWEEN 100 AND 110;"
        "UPDATE sys_file_metadata SET file = file * 1000000 WHERE file BETWEEN 100 AND 110"
    )
    (tree / directory / "7").unlink()
    create_files(tree, {f"{directory}/2400": "edited"})
    assert site.load_differences() == {f"/{directory}/7": 1, f"/{directory}/2400": 0}


def test_latin1_identifiers_match(site, tree):
    site.database.execute_script("ALTER TABLE sys_file CONVERT TO CHARACTER SET latin1")
    site.add_files({"blåbær": "", "kept": ""})
    (tree / "blåbær").unlink()
    assert site.load_differences() == {"/blåbær": 1}


def test_select_privilege_suffices_and_row_locks_do_not_block(site, tree):
    site.add_files({"a": ""})
    database = site.database
    database.execute_script(
        "CREATE OR REPLACE USER reader@localhost; GRANT SELECT ON typo3.* TO reader@localhost"
    )
    with pymysql.connect(
        unix_socket=database.server.socket, user="root", database="typo3"
    ) as editor:
        editor.query("UPDATE sys_file SET size = 5")
        assert run_indexer("--diff", database.url.replace("root@", "reader@"), tree) == b""


def test_database_error_keeps_index_file(site, tree):
    site.add_files({"a": ""})
    stored_index = INDEX_PATH.read_bytes()
    site.database.execute_script("DROP TABLE sys_file_metadata")
    result = run_command(*site.command, tree, expected_status=2)
    assert "sys_file_metadata' doesn't exist" in result.stderr
    assert result.stdout == b""
    assert INDEX_PATH.read_bytes() == stored_index


@pytest.mark.parametrize("option", ["--verify", "--dump", "--osql"])
def test_diff_requires_scan_that_writes_records(option):
    result = run_command("sys-file-indexer", "--diff", "mysql:///a", option, "b", expected_status=2)
    assert f"{option} cannot be combined with --diff" in result.stderr
