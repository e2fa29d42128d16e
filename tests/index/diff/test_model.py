"""Loads of --diff output and full loads of a randomly changing tree give the same tables."""

import os
import random
from pathlib import Path

import pytest

from support.databases import MariaDbDatabase
from support.index_stream import run_indexer
from support.tree_model import TreeModel, assert_tables_match_tree
from support.typo3_editor import Editor

# "subdirectory" scans only one directory. "outage" updates the index files, but loads nothing.
ROUND_TYPES = ["whole", "whole", "whole", "subdirectory", "outage", "outage"]
SEED_COUNT = int(os.environ.get("SEEDS", 3))
# All columns that a load writes, except for the times of the scan.
FILE_COLUMNS = (
    "uid, last_indexed, missing, storage, type, identifier, identifier_hash, folder_hash,"
    " extension, mime_type, name, sha1, size, creation_date, modification_date"
)
METADATA_COLUMNS = "uid, file, title, width, height"
# Each takes a condition on the uid of a file.
DAMAGE_STATEMENTS = [
    "UPDATE sys_file SET mime_type = '' WHERE uid {}",
    "UPDATE sys_file SET modification_date = 0 WHERE NOT missing AND uid {}",
    "UPDATE sys_file SET last_indexed = 1 WHERE uid {}",
    "UPDATE sys_file_metadata SET title = file WHERE file {}",
    "DELETE FROM sys_file_metadata WHERE file IN"
    " (SELECT uid FROM sys_file WHERE NOT missing AND uid {})",
]


def scan_shards(tree, directory, shard_count, index_name, *options):
    """Scan `directory` of `tree` with one index file per shard, and concatenate the output."""
    arguments = "-wg", shard_count, "--force", *options, "--base", tree, directory
    return b"".join(
        run_indexer("-w", number, "--update", f"{index_name}{number}.csv", *arguments)
        for number in range(1, shard_count + 1)
    )


def read_tables(database):
    return database.select_rows(FILE_COLUMNS), database.select_rows(
        METADATA_COLUMNS, "sys_file_metadata"
    )


def create_model(tree, seed, *databases):
    """Return a TreeModel with some files, and a function that applies a random editor action."""
    model = TreeModel(tree, random.Random(seed))
    for _ in range(40):
        model.create_file()
    for database in databases:
        database.load_index(b"", "--create")
    editor = Editor(model, *databases)
    actions = editor.upload_file, editor.replace_file, editor.rename_file, editor.delete_file
    return model, lambda: model.rng.choice(actions)()


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_diff_gives_same_tables_as_full_load(mariadb_server, tree, seed):
    full_database = MariaDbDatabase(mariadb_server, "full_load")
    diff_database = MariaDbDatabase(mariadb_server, "diff_load")
    model, apply_editor_action = create_model(tree, seed, full_database, diff_database)
    rng, shard_count = model.rng, seed % 3 + 1
    for round_index, round_type in enumerate(["whole", *rng.sample(ROUND_TYPES, len(ROUND_TYPES))]):
        directories = sorted(filter(Path.is_dir, tree.iterdir()))
        directory = rng.choice(directories) if round_type == "subdirectory" else tree
        diff_arguments = tree, directory, shard_count, "diff", "--diff", diff_database.url
        full_stream = scan_shards(tree, directory, shard_count, "full", "--keep-missing")
        diff_stream = scan_shards(*diff_arguments)
        if round_type != "outage":
            full_database.load_index(full_stream)
            diff_database.load_index(diff_stream)
            assert read_tables(diff_database) == read_tables(full_database), f"round {round_index}"
            assert scan_shards(*diff_arguments) == b"", f"round {round_index}"
        if round_type == "whole":
            model.changed_paths.clear()
        for _ in range(2):
            apply_editor_action()
        if round_type == "whole":
            damage = rng.choice(DAMAGE_STATEMENTS).format(f"% 5 = {rng.randrange(5)}")
            for database in full_database, diff_database:
                database.execute_script(damage)
        model.apply_random_changes(5)


@pytest.mark.parametrize("seed", range(SEED_COUNT))
def test_files_keep_uids_if_moved_on_disk_after_editor_actions(mysql, tree, seed):
    """A full load cannot do this, because no index holds the paths that the editor created."""

    def get_uids_by_file_id():
        rows = mysql.select_rows("identifier, uid", "sys_file WHERE NOT missing")
        return {model.file_ids[identifier]: uid for identifier, uid in rows}

    model, apply_editor_action = create_model(tree, seed, mysql)
    diff_arguments = tree, tree, seed % 2 + 1, "diff", "--diff", mysql.url
    mysql.load_index(scan_shards(*diff_arguments))
    for _ in range(3):
        model.changed_paths.clear()
        for _ in range(6):
            apply_editor_action()
        expected_uids = get_uids_by_file_id()
        model.changed_paths.clear()
        for _ in range(6):
            model.rng.choice([model.move_file, model.move_directory, model.swap_files])()
        mysql.load_index(scan_shards(*diff_arguments))
        assert_tables_match_tree(mysql, tree)
        assert get_uids_by_file_id() == expected_uids
