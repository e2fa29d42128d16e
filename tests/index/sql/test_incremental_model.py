"""Repeated incremental loads of a randomly changing tree, checked against a model of identity."""

import random

import pytest

from support.files import wait_for_next_second
from support.index_stream import run_indexer
from support.tree_model import TreeModel, assert_tables_match_tree
from support.typo3_editor import Editor

CHANGES_PER_ROUND = 6


class Site:
    """A tree and its database. Each `run_` method is one round of a scenario."""

    def __init__(self, database, tree, rng, shard_count):
        self.database = database
        self.rng = rng
        self.shard_count = shard_count
        self.model = TreeModel(tree, rng)
        self.editor = Editor(self.model, database)
        self.uid_by_file_id, self.file_id_by_uid, self.digest_by_uid = {}, {}, {}

    def update_indexes(self):
        """Update one index file per shard, and return the concatenated output."""
        arguments = "-wg", self.shard_count, "--keep-missing", self.model.root
        return b"".join(
            run_indexer("-w", shard_index, "--update", f"{shard_index}.csv", *arguments)
            for shard_index in range(1, self.shard_count + 1)
        )

    def assert_files_have_kept_uids(self):
        assert_tables_match_tree(self.database, self.model.root)
        rows = self.database.select_rows("uid, identifier, sha1", "sys_file WHERE NOT missing")
        for uid, identifier, digest in rows:
            file_id = self.model.file_ids[identifier]
            assert self.uid_by_file_id.setdefault(file_id, uid) == uid
            previous_file_id = self.file_id_by_uid.get(uid, file_id)
            if previous_file_id != file_id:
                # A new file may take only the row of a deleted file with the same content.
                assert previous_file_id not in self.model.file_ids.values()
                assert digest == self.digest_by_uid[uid]
            self.file_id_by_uid[uid], self.digest_by_uid[uid] = file_id, digest

    def run_load(self):
        self.database.load_index(self.update_indexes())
        self.assert_files_have_kept_uids()
        self.model.changed_paths.clear()

    def run_database_outage(self):
        self.update_indexes()

    def run_killed_indexer(self):
        """Load a part of the stream. It ends inside a record, as that of a killed indexer does."""
        stream = self.update_indexes()
        length = self.rng.randrange(1, len(stream))
        script = self.database.generate_sql(stream[:length] + b"f", expected_status=2).stdout
        original_tables = self.database.dump_tables()
        self.database.execute_script(script, expected_status=1)
        assert self.database.dump_tables() == original_tables

    def run_editor_after_saved_scan(self):
        stream = self.update_indexes()
        wait_for_next_second()
        for action in self.editor.upload_file, self.editor.replace_file, self.editor.rename_file:
            action()
        self.database.load_index(stream)
        self.assert_files_have_kept_uids()
        self.run_load()

    def run_editor_during_pipeline(self):
        with self.database.pause_load(self.update_indexes()):
            for action in (
                self.editor.delete_file,
                self.editor.replace_file,
                self.editor.rename_file,
            ):
                action()
        self.assert_files_have_kept_uids()
        self.run_load()

    def run_older_load_after_newer(self):
        older_stream = self.update_indexes()
        older_paths = set(self.model.file_ids)
        wait_for_next_second()
        self.model.apply_random_changes(CHANGES_PER_ROUND)
        self.database.load_index(self.update_indexes())
        query = "uid, identifier, sha1, modification_date", "sys_file WHERE NOT missing"
        newer_rows = set(self.database.select_rows(*query))
        taken_rows = [row for row in newer_rows if self.has_taken_row(*row[:2])]
        self.database.load_index(older_stream)
        actual_rows = set(self.database.select_rows(*query))
        assert newer_rows <= actual_rows
        # If a new file has taken the row of a deleted one, the tables have no trace of the latter.
        assert len(actual_rows - newer_rows) <= len(taken_rows)
        assert {path for _, path, *_ in actual_rows - newer_rows} <= older_paths
        self.run_load()

    def has_taken_row(self, uid, identifier):
        """Return whether the row `uid` belonged to another file than `identifier` before."""
        file_id = self.model.file_ids[identifier]
        return self.file_id_by_uid.get(uid, file_id) != file_id


@pytest.mark.parametrize("seed", range(3))
def test_files_keep_uids_across_random_changes(database, tree, seed):
    rng = random.Random(seed)
    site = Site(database, tree, rng, shard_count=seed % 3 + 1)
    for _ in range(60):
        site.model.create_file()
    site.run_load()
    rounds = [
        site.run_load, site.run_database_outage, site.run_killed_indexer,
        site.run_editor_after_saved_scan, site.run_editor_during_pipeline,
        site.run_older_load_after_newer,
    ]  # fmt: skip
    for run_round in [*rng.sample(rounds, len(rounds)), site.run_load]:
        site.model.apply_random_changes(CHANGES_PER_ROUND)
        run_round()
