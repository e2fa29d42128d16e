"""The TYPO3 tables sys_file and sys_file_metadata: row conventions, and the DDL of --create."""

# When a moved file takes the path of a row that is flagged as missing, the identifier_hash of
# that row becomes this prefix followed by its uid.
DISPLACED_HASH_PREFIX = "lost "

_INT = "INT NOT NULL DEFAULT 0"
_UNSIGNED = "INT UNSIGNED NOT NULL DEFAULT 0"
_SMALLINT = "SMALLINT NOT NULL DEFAULT 0"
_HASH = "VARCHAR(40) NOT NULL DEFAULT ''"
_VARCHAR = "VARCHAR(255) NOT NULL DEFAULT ''"

_COLUMNS_BY_TABLE = {
    "sys_file": {
        "pid": _UNSIGNED, "tstamp": _UNSIGNED, "last_indexed": _INT, "missing": _SMALLINT,
        "storage": _INT, "type": _INT, "metadata": _INT, "identifier": "TEXT",
        "identifier_hash": _HASH, "folder_hash": _HASH, "extension": _VARCHAR,
        "mime_type": _VARCHAR, "name": "TINYTEXT", "sha1": _HASH,
        "size": "BIGINT NOT NULL DEFAULT 0", "creation_date": _INT, "modification_date": _INT,
    },
    "sys_file_metadata": {
        "pid": _UNSIGNED, "tstamp": _UNSIGNED, "crdate": _UNSIGNED, "sys_language_uid": _INT,
        "l10n_parent": _UNSIGNED, "l10n_state": "TEXT", "l10n_diffsource": "MEDIUMBLOB",
        "t3ver_oid": _UNSIGNED, "t3ver_wsid": _UNSIGNED, "t3ver_state": _SMALLINT,
        "t3ver_stage": _INT, "file": _INT, "title": "TINYTEXT", "width": _INT, "height": _INT,
        "description": "TEXT", "alternative": "TEXT", "categories": _UNSIGNED,
    },
}  # fmt: skip
_INDEXES_BY_TABLE = {
    "sys_file": {
        "sel01": "storage, identifier_hash",
        "folder": "storage, folder_hash",
        "tstamp": "tstamp",
        "lastindex": "last_indexed",
        "sha1": "sha1",
    },
    "sys_file_metadata": {"file": "file"},
}


def render_live_metadata_condition(alias: str) -> str:
    """Return the join condition from `file_row`, a sys_file row, to its metadata rows `alias`.

    It selects the default language in the live workspace. The matching row with the lowest uid
    is the live metadata row.
    """
    conditions = "file = file_row.uid", "sys_language_uid IN (0, -1)", "t3ver_wsid = 0"
    return " AND ".join(f"{alias}.{condition}" for condition in conditions)


def render_create_tables(dialect_name: str) -> str:
    """Return DDL for `dialect_name` that creates both tables and their indexes if absent."""
    statements = []
    for table, columns in _COLUMNS_BY_TABLE.items():
        definitions = [f"{column} {column_type}" for column, column_type in columns.items()]
        indexes = _INDEXES_BY_TABLE[table].items()
        if dialect_name == "mysql":
            definitions.insert(0, "uid INT UNSIGNED NOT NULL AUTO_INCREMENT PRIMARY KEY")
            definitions += [f"KEY {name} ({key_columns})" for name, key_columns in indexes]
            suffix = " ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_unicode_ci;\n"
        else:
            definitions.insert(0, "uid INTEGER PRIMARY KEY AUTOINCREMENT")
            suffix = ";\n" + "".join(
                f"CREATE INDEX IF NOT EXISTS {table}_{name} ON {table} ({key_columns});\n"
                for name, key_columns in indexes
            )
        body = ",\n  ".join(definitions)
        statements.append(f"CREATE TABLE IF NOT EXISTS {table} (\n  {body}\n){suffix}")
    return "".join(statements)
