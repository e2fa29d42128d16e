"""An index and a database that commit e75ba96 wrote can be read and updated."""

import fcntl
import os
import re
import shutil
import time
from pathlib import Path

import pytest

from support.files import FIXTURES_DIRECTORY, create_files, wait_for_next_second
from support.index_stream import compute_sha1, parse_index, run_indexer
from support.man_pages import create_mysql_environment, find_example
from support.process import get_unprivileged_prefix, run_command, run_shell

STORED_DIRECTORY = FIXTURES_DIRECTORY / "e75ba96/index"
STORED_INDEX = (STORED_DIRECTORY / "index.csv").read_bytes()
STORED_MTIME = 1600000000
STORED_NAMES = [
    'say "hi".txt', "it's.txt", "back\\slash", "new\nline", "cr\rlf\r\n", "tab\there", "UID",
    "blåbær", "😀", os.fsdecode(b"latin\xe9"),
]  # fmt: skip
MISSING_IDENTIFIERS = ["/deleted.txt", "/source.txt", '/old/"deleted"\n.txt']
UPDATE_OPTIONS = ("--update", "index.csv", "--keep-missing")


@pytest.fixture
def stored_tree(tree):
    """Recreate the tree of the stored index, and copy that index to ./index.csv."""
    files = {"empty": "", "reused.txt": "moved content"}
    files |= {f"names/{name}": os.fsencode(name) for name in STORED_NAMES}
    for name in "logo.png", "rotated.jpg":
        files[f"images/{name}"] = (STORED_DIRECTORY / name).read_bytes()
    create_files(tree, files)
    for path in files:
        os.utime(tree / path, (STORED_MTIME, STORED_MTIME))
    Path("index.csv").write_bytes(STORED_INDEX)
    return tree


@pytest.fixture
def stored_database(sqlite):
    sqlite.execute_script((STORED_DIRECTORY / "sqlite.sql").read_bytes())
    return sqlite


def parse_without_fields(stream, *field_names):
    """Return the records of `stream` in order, with the values of `field_names` set to None."""
    return [record | dict.fromkeys(field_names) for record in parse_index(stream).values()]


def load_skipping_non_utf8_name(database, stream):
    """Load `stream` into `database`, except for the one name that is not UTF-8."""
    result = database.generate_sql(stream, "--create", expected_status=1)
    [error] = result.stderr.splitlines()
    assert "/names/latin" in error
    database.execute_script(result.stdout)


def test_update_reproduces_stored_records(stored_tree):
    """The files are hashed again, because the recreated tree has new ctimes."""
    stream = run_indexer(*UPDATE_OPTIONS, stored_tree)
    assert Path("index.csv").read_bytes() == stream
    expected = parse_without_fields(STORED_INDEX, "tstamp", "creation_date")
    assert parse_without_fields(stream, "tstamp", "creation_date") == expected


def test_update_copies_missing_records_byte_for_byte(stored_tree):
    line_count = 2 * len(MISSING_IDENTIFIERS)
    stream = run_indexer(*UPDATE_OPTIONS, stored_tree)
    assert stream.split(b"\n")[:line_count] == STORED_INDEX.split(b"\n")[:line_count]


def test_trust_mtime_reuses_stored_records_without_opening_files(stored_tree):
    for path in stored_tree.rglob("*"):
        if path.is_file():
            path.chmod(0)
    command = *get_unprivileged_prefix(), "sys-file-indexer", *UPDATE_OPTIONS, "--trust-mtime"
    stream = run_command(*command, stored_tree).stdout
    expected = parse_without_fields(STORED_INDEX, "creation_date")
    assert parse_without_fields(stream, "creation_date") == expected


def test_update_records_deleted_restored_and_edited_files(stored_tree):
    (stored_tree / "images/logo.png").unlink()
    create_files(stored_tree, {"deleted.txt": "restored", "reused.txt": "edited"})
    records = parse_index(run_indexer(*UPDATE_OPTIONS, stored_tree))
    missing = {identifier for identifier, record in records.items() if record["missing"] == "1"}
    assert missing == {"/images/logo.png", *MISSING_IDENTIFIERS} - {"/deleted.txt"}
    assert records["/images/logo.png"]["width"] == "30"
    assert records["/deleted.txt"]["sha1"] == compute_sha1("restored")
    assert records["/reused.txt"]["sha1"] == compute_sha1("edited")


def test_update_uses_released_lock_file(stored_tree):
    """A run of e75ba96 holds an flock on .index.csv.new, and leaves the file if it is killed."""
    with open(".index.csv.new", "wb") as lock_file:
        lock_file.write(STORED_INDEX[:100])
        fcntl.flock(lock_file, fcntl.LOCK_EX)
        run_command("sys-file-indexer", *UPDATE_OPTIONS, stored_tree, expected_status=2)
    assert Path("index.csv").read_bytes() == STORED_INDEX
    assert run_indexer(*UPDATE_OPTIONS, stored_tree) == Path("index.csv").read_bytes()
    assert not Path(".index.csv.new").exists()


def test_verify_compares_tree_with_stored_index(stored_tree):
    assert run_indexer("--verify", "index.csv", stored_tree) == b""
    shutil.rmtree(stored_tree / "images")
    create_files(stored_tree, {"deleted.txt": "", "empty": "edited", "names/UID": "uid"})
    os.utime(stored_tree / "names/UID", (STORED_MTIME, STORED_MTIME))
    result = run_command(
        "sys-file-indexer", "--verify", "index.csv", stored_tree, expected_status=1
    )
    assert result.stdout.decode().splitlines() == [
        "new\t/deleted.txt",
        "changed\t/empty",
        "corrupt\t/names/UID",
        "gone\t/images/logo.png",
        "gone\t/images/rotated.jpg",
    ]


@pytest.mark.parametrize("file_name", ["file.csv", "meta.csv", "single.csv", "json.jsonl"])
def test_split_output_is_identical_to_released_output(file_name):
    result = run_command("idx-split", Path(file_name).stem, stdin=STORED_INDEX)
    assert result.stdout == (STORED_DIRECTORY / file_name).read_bytes()


def test_stored_index_loads_into_empty_tables(database):
    load_skipping_non_utf8_name(database, STORED_INDEX)
    columns = "identifier", "identifier_hash", "folder_hash", "mime_type", "sha1", "size"
    records = [
        record
        for record in parse_index(STORED_INDEX).values()
        if record["missing"] == "0" and not record["name"].startswith("latin")
    ]
    expected = [tuple(record[column] for column in columns) for record in records]
    assert database.select_rows(", ".join(columns)) == expected
    expected_sizes = [(record["width"], record["height"]) for record in records]
    assert database.select_rows("width, height", "sys_file_metadata") == expected_sizes


def test_reloading_stored_index_leaves_stored_database_unchanged(stored_database):
    before = stored_database.dump_tables()
    load_skipping_non_utf8_name(stored_database, STORED_INDEX)
    assert stored_database.dump_tables() == before


def test_incremental_load_keeps_uids_of_stored_database(stored_tree, stored_database):
    """/recovered.txt has the content of the row whose identifier_hash is `lost 3`."""
    (stored_tree / "images/logo.png").rename(stored_tree / "moved.png")
    create_files(
        stored_tree, {"deleted.txt": "deleted", "recovered.txt": "first content", "new.txt": "new"}
    )
    load_skipping_non_utf8_name(stored_database, run_indexer(*UPDATE_OPTIONS, stored_tree))
    uids = dict(stored_database.select_rows("identifier, uid", "sys_file WHERE NOT missing"))
    assert uids["/deleted.txt"] == "1"
    assert uids["/recovered.txt"] == "3"
    assert uids["/reused.txt"] == "4"
    assert uids["/moved.png"] == "5"
    assert uids["/new.txt"] == "17"


@pytest.mark.parametrize("option", ["--keep-missing", "--diff mysql:///typo3"])
def test_documented_upgrade_replaces_old_values_and_keeps_uids(tmp_path, mysql, option):
    shutil.copytree(STORED_DIRECTORY / "old-values", tmp_path, dirs_exist_ok=True)
    for path in Path("fileadmin").iterdir():
        os.utime(path, (STORED_MTIME, STORED_MTIME))
    wait_for_next_second()
    # Make the old records reusable for the copied files: new ctimes, and a later tstamp.
    old_index = run_indexer("--trust-mtime", "--delta=index.csv", "fileadmin")
    old_index = re.sub(rb'(?<=file:"UID","0",")\d+', b"%d" % time.time(), old_index)
    old_index = Path("index.csv").read_bytes() + old_index
    Path("index.csv").write_bytes(old_index)
    mysql.load_index(old_index, "--create")
    mysql.execute_script("UPDATE sys_file_metadata SET title = 'edited'")
    old_uids = mysql.select_rows("identifier, uid")
    assert parse_index(run_indexer("--delta=index.csv", "fileadmin"))["/a.pdf"]["width"] == "0"

    script = find_example("filefeed-index.5", "new.csv").replace("--keep-missing", option)
    run_shell(f"set -e\n{script}", env=create_mysql_environment(tmp_path, mysql))

    columns = "identifier", "mime_type", "type", "modification_date", "width", "height"
    expected, actual_records = (
        {tuple(record[column] for column in columns) for record in parse_index(stream).values()}
        for stream in (run_indexer("fileadmin"), run_indexer("--delta=index.csv", "fileadmin"))
    )
    actual_rows = mysql.query_rows(
        f"SELECT {', '.join(columns)} FROM sys_file"
        " JOIN sys_file_metadata ON file = sys_file.uid WHERE NOT missing"
    )
    assert actual_records == expected
    assert set(actual_rows) == expected
    assert mysql.select_rows("identifier, uid") == old_uids
    assert set(mysql.select_rows("title", "sys_file_metadata")) == {("edited",)}
