"""Behaviour of idx-sql that is specific to MySQL and MariaDB."""

import subprocess

import pytest

from support.files import SPECIAL_FILE_NAMES, get_shared_path
from support.index_stream import build_record
from support.process import run_command, run_shell

SPECIAL_NAME_RECORDS = b"".join(build_record(f"/{name}") for name in SPECIAL_FILE_NAMES)


def create_tables_with_collation(mysql, collation):
    mysql.load_index(b"", "--create")
    charset = collation.partition("_")[0]
    mysql.execute_script(
        f"ALTER TABLE sys_file CONVERT TO CHARACTER SET {charset} COLLATE {collation}"
    )


@pytest.mark.parametrize("collation", ["utf8mb4_general_ci", "utf8mb4_bin", "utf16_unicode_ci"])
@pytest.mark.parametrize(
    "client_option",
    [
        "--init-command=SET sql_mode = 'TRADITIONAL,ANSI_QUOTES,NO_BACKSLASH_ESCAPES'",
        "--init-command=SET sql_mode = 'ANSI,EMPTY_STRING_IS_NULL', autocommit = 0",
        "--default-character-set=latin1",
        "--default-character-set=sjis",
        "--safe-updates",
    ],
)
def test_names_are_preserved_under_any_collation_and_sql_mode(mysql, collation, client_option):
    create_tables_with_collation(mysql, collation)
    for _ in range(2):
        mysql.execute_script(mysql.generate_sql(SPECIAL_NAME_RECORDS).stdout, client_option)
    assert mysql.select_rows("identifier, name") == [
        (f"/{name}", name) for name in SPECIAL_FILE_NAMES
    ]


@pytest.mark.parametrize(
    ("collation", "unencodable_names"),
    [
        ("utf8mb3_general_ci", ["😀"]),
        ("latin1_swedish_ci", ["e\u0301", "日本語", "😀", "line\u2028break"]),
    ],
)
def test_names_outside_table_charset_are_listed_and_skipped(mysql, collation, unencodable_names):
    create_tables_with_collation(mysql, collation)
    result = mysql.execute_script(
        mysql.generate_sql(SPECIAL_NAME_RECORDS).stdout, expected_status=1
    )
    assert f"loaded all but {len(unencodable_names)} " in result.stderr
    listed_identifiers = result.stdout.decode().split("\n")[1:-1]
    assert sorted(listed_identifiers) == sorted(f"/{name}" for name in unencodable_names)
    expected_rows = [(name,) for name in SPECIAL_FILE_NAMES if name not in unencodable_names]
    assert mysql.select_rows("name") == expected_rows


@pytest.mark.parametrize("collation", ["utf8mb4_bin", "utf16_unicode_ci", "latin1_swedish_ci"])
def test_record_of_renamed_file_is_ignored_under_any_collation(mysql, collation):
    create_tables_with_collation(mysql, collation)
    old_record = build_record("/d/é", "a")
    mysql.load_index(old_record)
    mysql.load_index(
        build_record("/d/é", "a", missing=1) + build_record("/e/é", "a", tstamp=1800000000)
    )
    mysql.load_index(old_record)
    assert mysql.select_rows("identifier") == [("/e/é",)]


def test_statements_with_long_paths_fit_max_allowed_packet(mysql):
    stream = b"".join(build_record(f"/{'ü/' * 20000}{number}") for number in range(40))
    mysql.load_index(stream, "--create")
    assert len(mysql.select_rows("uid")) == 40


def test_load_supports_column_types_of_old_typo3_versions(mysql):
    mysql.load_index(b"", "--create")
    mysql.execute_script(
        "ALTER TABLE sys_file MODIFY type VARCHAR(10) NOT NULL DEFAULT '';"
        "ALTER TABLE sys_file_metadata MODIFY l10n_diffsource MEDIUMBLOB NOT NULL"
    )
    mysql.load_index(build_record("/a"))
    mysql.execute_script("ALTER TABLE sys_file_metadata ADD keywords TEXT NOT NULL")
    mysql.execute_script(
        mysql.generate_sql(build_record("/b")).stdout, "--init-command=SET sql_mode = ''"
    )
    assert mysql.select_rows("name, type") == [("a", "1"), ("b", "1")]


def test_load_succeeds_if_server_requires_primary_keys(mysql):
    mysql.execute_script("SET GLOBAL innodb_force_primary_key = 1")
    try:
        mysql.load_index(build_record("/a", "a"), "--create")
        mysql.load_index(build_record("/a", "a", missing=1) + build_record("/b", "a"))
    finally:
        mysql.execute_script("SET GLOBAL innodb_force_primary_key = 0")
    assert mysql.select_rows("name") == [("b",)]


def test_documented_privileges_are_sufficient(mysql):
    mysql.load_index(build_record("/a"), "--create")
    mysql.execute_script(
        "CREATE OR REPLACE USER loader@localhost;"
        "GRANT SELECT, INSERT, UPDATE, CREATE TEMPORARY TABLES ON typo3.* TO loader@localhost"
    )
    script = mysql.generate_sql(build_record("/a", "1") + build_record("/ü") * 2).stdout
    mysql.execute_script(script, "--user=loader")
    assert mysql.select_rows("name, size") == [("a", "1"), ("ü", "0")]


def test_uncommitted_load_blocks_neither_reads_nor_writes_of_other_rows(mysql):
    mysql.load_index(build_record("/unchanged") + build_record("/edited"), "--create")
    stream = build_record("/unchanged") + build_record("/edited", "1") + build_record("/new")
    script = mysql.generate_sql(stream).stdout
    command = [*mysql.client_command, "--unbuffered"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as client:
        client.stdin.write(script[: script.index(b"COMMIT;")] + b"SELECT 1;\n")
        client.stdin.flush()
        assert client.stdout.readline() == b"1\n"
        assert mysql.select_rows("size") == [("0",), ("0",)]
        mysql.execute_script(
            "SET innodb_lock_wait_timeout = 1; UPDATE sys_file SET metadata = 1 WHERE uid = 1;"
            "UPDATE sys_file_metadata SET title = 'x' WHERE uid = 1;"
            "INSERT INTO sys_file (storage) VALUES (1)"
        )
        client.communicate(b"COMMIT;")
    assert mysql.select_rows("size, metadata")[:2] == [("0", "1"), ("1", "0")]


def test_rows_written_by_typo3_are_matched_and_unchanged(mysql):
    mysql.execute_script(get_shared_path("typo3/schema-11.sql").read_bytes())
    run_command("tar", "-xzf", get_shared_path("typo3/fileadmin.tar.gz"))
    mysql.execute_script(
        f"""LOAD DATA LOCAL INFILE '{get_shared_path("typo3/expected.tsv")}' INTO TABLE sys_file
        CHARACTER SET utf8mb4 IGNORE 1 LINES (identifier, identifier_hash, folder_hash, name,
        extension, mime_type, type, sha1, size, @width, @height)
        SET storage = 1, modification_date = 1600000000""",
        "--local-infile",
    )
    typo3_rows = mysql.select_rows("*")
    assert len(typo3_rows) == 60
    mysql.execute_script(run_shell("sys-file-indexer --typo3 fileadmin | idx-sql").stdout)
    assert mysql.select_rows("*") == typo3_rows
    assert len(mysql.select_rows("file", "sys_file_metadata")) == 60
