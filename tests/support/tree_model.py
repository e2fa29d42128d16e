"""A randomly changing directory tree, for model tests of incremental loads."""

import itertools
import os
import shutil

from support.files import write_file
from support.index_stream import parse_index, run_indexer

COMPARED_COLUMNS = (
    "identifier", "identifier_hash", "folder_hash", "name", "extension", "mime_type", "sha1",
    "size", "modification_date",
)  # fmt: skip


class TreeModel:
    """Applies random changes below `root`, and tracks the identity of each file.

    `file_ids` maps each identifier to a number that the file keeps when it is edited or moved.
    `changed_paths` ensures that a path is part of at most one change between two loads.
    """

    def __init__(self, root, rng):
        self.root = root
        self.rng = rng
        self.counter = itertools.count()
        self.file_ids = {}
        self.changed_paths = set()

    def resolve_path(self, path):
        return self.root / path.removeprefix("/")

    def generate_path(self):
        """Return an unused path, in an existing or a new directory."""
        directories = sorted({path.rpartition("/")[0] for path in self.file_ids} | {""})
        parent = self.rng.choice(directories) + self.rng.choice(["", "", f"/d{next(self.counter)}"])
        return f"{parent}/f {next(self.counter)}{self.rng.choice(['.txt', '.css', 'é', ''])}"

    def choose_unchanged_path(self):
        """Return the path of a random unchanged file, and mark it as changed."""
        path = self.rng.choice(sorted(self.file_ids.keys() - self.changed_paths))
        self.changed_paths.add(path)
        return path

    def write_content(self, path, content):
        """Write `content` to `path`, with a unique mtime."""
        write_file(self.resolve_path(path), content)
        os.utime(self.resolve_path(path), (0, 1600000000 + next(self.counter)))
        self.changed_paths.add(path)

    def rename_file(self, old_path, new_path):
        self.resolve_path(new_path).parent.mkdir(parents=True, exist_ok=True)
        os.rename(self.resolve_path(old_path), self.resolve_path(new_path))
        self.record_rename(old_path, new_path)

    def record_rename(self, old_path, new_path):
        self.file_ids[new_path] = self.file_ids.pop(old_path)
        self.changed_paths |= {old_path, new_path}

    def create_file(self):
        path = self.generate_path()
        self.write_content(path, self.rng.choice(["", "duplicate", f"text {path}", f"text {path}"]))
        self.file_ids[path] = next(self.counter)

    def edit_file(self):
        self.write_content(self.choose_unchanged_path(), f"edit {next(self.counter)}")

    def copy_file(self):
        source_path, target_path = self.choose_unchanged_path(), self.generate_path()
        self.write_content(target_path, self.resolve_path(source_path).read_bytes())
        self.file_ids[target_path] = next(self.counter)

    def delete_file(self, path=None):
        """Delete `path` or a random unchanged file, and return its path."""
        path = path or self.choose_unchanged_path()
        self.resolve_path(path).unlink()
        del self.file_ids[path]
        return path

    def move_file(self):
        self.rename_file(self.choose_unchanged_path(), self.generate_path())

    def swap_files(self):
        """Swap two files, unless they have equal content, which makes a swap undetectable."""
        first_path, second_path = self.choose_unchanged_path(), self.choose_unchanged_path()
        if (
            self.resolve_path(first_path).read_bytes()
            != self.resolve_path(second_path).read_bytes()
        ):
            self.rename_file(first_path, "/swap.tmp")
            self.rename_file(second_path, first_path)
            self.rename_file("/swap.tmp", second_path)

    def move_directory(self):
        directory = self.rng.choice(sorted(self.file_ids)).rpartition("/")[0]
        contained_paths = [path for path in self.file_ids if path.startswith(directory + "/")]
        if directory and self.changed_paths.isdisjoint(contained_paths):
            new_directory = f"/renamed {next(self.counter)}"
            shutil.move(self.resolve_path(directory), self.resolve_path(new_directory))
            for path in contained_paths:
                self.record_rename(path, new_directory + path.removeprefix(directory))

    def apply_random_changes(self, change_count):
        changes = [
            self.create_file, self.edit_file, self.copy_file, self.delete_file, self.move_file,
            self.swap_files, self.move_directory,
        ]  # fmt: skip
        for apply_change in self.rng.choices(changes, k=change_count):
            apply_change()


def assert_tables_match_tree(database, tree):
    """Check the unflagged rows against a full scan, and that each row has one metadata row."""
    records = parse_index(run_indexer(tree)).values()
    expected_rows = [tuple(record[column] for column in COMPARED_COLUMNS) for record in records]
    actual_rows = database.select_rows(", ".join(COMPARED_COLUMNS), "sys_file WHERE NOT missing")
    assert sorted(actual_rows) == sorted(expected_rows)
    assert sorted(database.select_rows("file", "sys_file_metadata")) == sorted(
        database.select_rows("uid")
    )
