"""File operations of the TYPO3 backend, applied to a TreeModel and to the TYPO3 tables."""

import os
import time

from support.index_stream import compute_sha1, parse_index, run_indexer

_FILE_COLUMNS = (
    "type", "identifier", "identifier_hash", "folder_hash", "extension", "mime_type", "name",
    "sha1", "size", "creation_date", "modification_date",
)  # fmt: skip


class Editor:
    """Changes the tree of `model`, and writes to each of `databases` as TYPO3 would.

    An operation without a `path` chooses a random unchanged file.
    """

    def __init__(self, model, *databases):
        self.model = model
        self.databases = databases

    def upload_file(self):
        path = self.model.generate_path()
        self.model.write_content(path, f"upload {path}")
        self.model.file_ids[path] = next(self.model.counter)
        values = self._read_row_values(path)
        self._execute_script(
            f"INSERT INTO sys_file (storage, {', '.join(values)})"
            f" VALUES (1, {', '.join(values.values())});"
            "INSERT INTO sys_file_metadata (file, tstamp, crdate)"
            f" SELECT uid, tstamp, tstamp FROM sys_file WHERE {_render_path_condition(path)};"
        )

    def replace_file(self, path=None):
        path = path or self.model.choose_unchanged_path()
        self.model.write_content(path, f"replacement {next(self.model.counter)}")
        self._update_row(path, path)

    def rename_file(self, path=None, new_path=None):
        path = path or self.model.choose_unchanged_path()
        new_path = new_path or self.model.generate_path()
        self.model.rename_file(path, new_path)
        self._update_row(path, new_path)

    def rename_directory(self, directory, new_directory):
        os.rename(self.model.resolve_path(directory), self.model.resolve_path(new_directory))
        for path in [path for path in self.model.file_ids if path.startswith(directory + "/")]:
            new_path = new_directory + path.removeprefix(directory)
            self.model.record_rename(path, new_path)
            self._update_row(path, new_path)

    def delete_file(self, path=None):
        condition = _render_path_condition(self.model.delete_file(path))
        self._execute_script(
            "DELETE FROM sys_file_metadata"
            f" WHERE file IN (SELECT uid FROM sys_file WHERE {condition});"
            f"DELETE FROM sys_file WHERE {condition};"
        )

    def _update_row(self, old_path, new_path):
        values = self._read_row_values(new_path)
        assignments = ", ".join(f"{column} = {value}" for column, value in values.items())
        self._execute_script(
            f"UPDATE sys_file SET {assignments} WHERE {_render_path_condition(old_path)};"
        )

    def _read_row_values(self, path):
        """Return the sys_file columns of the file at `path`, as SQL literals."""
        file_list = os.fsencode(self.model.resolve_path(path))
        stream = run_indexer("--base", self.model.root, "--files-from", "-", stdin=file_list)
        record = parse_index(stream)[path]
        values = {column: f"'{record[column]}'" for column in _FILE_COLUMNS}
        return values | {"tstamp": str(int(time.time()))}

    def _execute_script(self, script):
        for database in self.databases:
            database.execute_script(database.utf8_statement + script)


def _render_path_condition(path):
    return f"identifier_hash = '{compute_sha1(path)}'"
