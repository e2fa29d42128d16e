"""sys-file-indexer -dump, and the DSN forms that it accepts."""

import os

import pytest

from support.files import SPECIAL_FILE_NAMES, create_files
from support.index_stream import (
    build_record,
    compute_sha1,
    parse_csv_rows,
    parse_index,
    run_indexer,
)
from support.process import get_unprivileged_prefix, run_command

PASSWORD = "p@ss:w/ö#rd ;'?"


@pytest.fixture
def socket_path(mysql, tmp_path, monkeypatch):
    """Create the tables, isolate ~/.my.cnf, and return the path of the server's socket."""
    monkeypatch.setenv("HOME", str(tmp_path))
    mysql.load_index(b"", "--create")
    return mysql.server.socket


def dump_index(socket_path, *options):
    return run_indexer("-dump", f"root@unix({socket_path})/typo3", *options)


def test_dump_returns_loaded_records_with_uids(mysql, socket_path):
    paths = [f"/{name}" for name in [*SPECIAL_FILE_NAMES, *range(5100)]]
    mysql.load_index(b"".join(build_record(path, path, width=3) for path in paths))
    expected = b"".join(
        build_record(path, path, width=3, uid=uid, meta_uid=uid)
        for uid, path in enumerate(paths, 1)
    )
    assert dump_index(socket_path) == expected


def test_dump_selects_one_row_per_file_and_its_live_metadata(mysql, socket_path):
    mysql.load_index(
        build_record("/a", "a") + build_record("/no-metadata") + build_record("/a", storage=2)
    )
    mysql.execute_script(f"""
        SET NAMES utf8mb4;
        ALTER TABLE sys_file MODIFY type VARCHAR(10) NOT NULL DEFAULT '', CONVERT TO CHARSET latin1;
        INSERT INTO sys_file (uid, storage, identifier, identifier_hash, missing) VALUES
          (11, 1, '/a', '{compute_sha1("/a")}', 0), (12, 1, '/a', 'lost 12', 1),
          (13, 1, NULL, '', 0),
          (14, 1, '/é', '{compute_sha1("/é")}', 1), (15, 1, '/é', '{compute_sha1("/é")}', 0),
          (16, 1, '/deleted', '{compute_sha1("/deleted")}', 1);
        TRUNCATE sys_file_metadata;
        INSERT INTO sys_file_metadata (uid, file, sys_language_uid, t3ver_wsid, title) VALUES
          (1, 1, 1, 0, 'translated'), (2, 1, 0, 7, 'draft'), (3, 1, 0, 0, 'a "live"\\n\\0😀'),
          (4, 1, 0, 0, 'duplicate');
    """)
    stream = dump_index(socket_path, "--storage", 1)
    records = parse_index(stream)
    assert list(records) == ["/a", "/no-metadata", "/é", "/deleted"]
    assert [record["uid"] for record in records.values()] == ["1", "2", "15", "16"]
    assert [record["missing"] for record in records.values()] == ["0", "0", "0", "1"]
    meta_row = parse_csv_rows(run_command("idx-split", "meta", stdin=stream).stdout)[0]
    metadata_uid, file_uid, title = meta_row[0], meta_row[18], meta_row[19]
    assert metadata_uid == "3"
    assert file_uid == "1"
    assert title == 'a "live"\n😀'
    assert dump_index(socket_path).count(b"file:") == 5


@pytest.mark.parametrize("charset", ["utf8mb3", "latin1", "utf16"])
def test_dump_converts_text_to_utf8(mysql, socket_path, charset):
    mysql.load_index(build_record("/é.é", "a"))
    mysql.execute_script(
        f"ALTER TABLE sys_file CONVERT TO CHARSET {charset};UPDATE sys_file SET sha1 = UPPER(sha1)"
    )
    assert dump_index(socket_path) == build_record("/é.é", "a", uid=1, meta_uid=1)


def test_dump_skips_pages_that_have_only_duplicate_rows(mysql, socket_path):
    mysql.load_index(build_record("/a"))
    mysql.execute_script(
        "INSERT INTO sys_file (storage, identifier, identifier_hash)"
        " SELECT storage, identifier, identifier_hash FROM sys_file, seq_1_to_5000"
    )
    assert dump_index(socket_path) == build_record("/a", uid=1, meta_uid=1)


def test_dump_as_delta_avoids_hashing_unchanged_files(mysql, socket_path, tree):
    mysql.load_index(run_indexer(create_files(tree, {"same": "1", "edited": "2", "moved": "3"})))
    mysql.execute_script("UPDATE sys_file SET creation_date = 5")
    create_files(tree.parent, {"index.csv": dump_index(socket_path)})
    (tree / "same").chmod(0)  # An attempt to hash it would fail.
    (tree / "moved").rename(tree / "z")
    create_files(tree, {"edited": "two"})
    arguments = "--update", "index.csv", "--keep-missing", "--trust-mtime", tree
    stream = run_command(*get_unprivileged_prefix(), "sys-file-indexer", *arguments).stdout
    assert [record["uid"] for record in parse_index(stream).values()] == ["2", "1", "3", "UID"]
    mysql.load_index(stream)
    assert mysql.select_rows("identifier, sha1, missing") == [
        ("/edited", compute_sha1("two"), "0"),
        ("/z", compute_sha1("3"), "0"),
        ("/same", compute_sha1("1"), "0"),
    ]


@pytest.mark.parametrize(
    ("dsn", "option_file", "environment_password"),
    [
        (f"reader:{PASSWORD}@unix(SOCKET)/typo3?charset=utf8", "", ""),
        ("mysql://reader:p%40ss:w%2F%C3%B6%23rd%20;'%3F@/typo3?socket=SOCKET", "", ""),
        ("mysql://reader@localhost/typo3", "[client]\nsocket=SOCKET", PASSWORD),
        ("mysql:///typo3", f'[client]\nuser=reader\npassword="{PASSWORD}"\nsocket=SOCKET', ""),
        (
            "/typo3",
            f'\ufeff!includedir /none\r\n[Client]\r\n  user = reader # me\r\n\r\n    quick\r\n'
            f'[mysqldump]\r\nuser=no\r\n[mysql]\r\npassword = "{PASSWORD}" # x\r\nsocket=SOCKET',
            "wrong",
        ),
    ],
)  # fmt: skip
def test_credentials_come_from_dsn_option_file_or_environment(
    mysql, socket_path, tmp_path, dsn, option_file, environment_password
):
    mysql.load_index(build_record("/a"))
    mysql.execute_script(
        f'SET NAMES utf8mb4; CREATE OR REPLACE USER reader@localhost IDENTIFIED BY "{PASSWORD}";'
        "GRANT SELECT ON typo3.* TO reader@localhost"
    )
    create_files(tmp_path, {".my.cnf": option_file.replace("SOCKET", socket_path)})
    environment = os.environ | {"MYSQL_PWD": environment_password}
    stream = run_indexer("-dump", dsn.replace("SOCKET", socket_path), env=environment)
    assert list(parse_index(stream)) == ["/a"]


@pytest.mark.parametrize(
    ("dsn", "message"),
    [
        ("root:secret@unix(SOCKET)/typo3", "Access denied"),
        ("root:secret@unix(SOCKET.absent)/typo3", "No such file"),
        ("root@unix(SOCKET)/mysql", "sys_file' doesn't exist"),
        ("mysql://root:secret/x@host/typo3", "expected a database address"),
        ("root:secret@host", "expected a database address"),
    ],
)
def test_error_reports_cause_without_password(socket_path, dsn, message):
    result = run_command(
        "sys-file-indexer", "-dump", dsn.replace("SOCKET", socket_path), expected_status=2
    )
    assert message in result.stderr
    assert "secret" not in result.stderr
