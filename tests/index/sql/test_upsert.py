"""Inserts and updates that the SQL of idx-sql performs, in both dialects."""

import os
import random
import subprocess

import pytest

from support.files import SPECIAL_FILE_NAMES, write_file
from support.index_stream import build_record, compute_sha1

METADATA_TABLE = "sys_file_metadata"
MD5_DIGEST = "1" * 32 + "0" * 8


def build_image_record(identifier, content, width, height, **overrides):
    return build_record(
        identifier, content, mime_type="image/png", type=2, width=width, height=height, **overrides
    )


def test_first_load_inserts_file_and_metadata_rows(database):
    database.load_index(build_record("/z") + build_image_record("/d/p.png", "png", 30, 20))
    assert database.select_rows("*")[1:] == [(
        "2", "0", "1700000100", "0", "0", "1", "2", "0", "/d/p.png", compute_sha1("/d/p.png"),
        compute_sha1("/d"), "png", "image/png", "p.png", compute_sha1("png"), "3", "1700000000",
        "1600000000",
    )]  # fmt: skip
    assert database.select_rows("file, width, height, crdate", METADATA_TABLE) == [
        ("1", "0", "0", "1700000100"),
        ("2", "30", "20", "1700000100"),
    ]


def test_rows_of_unchanged_files_are_not_updated(database):
    database.load_index(build_record("/a.css") + build_image_record("/p", "1", 3, 4))
    database.execute_script("UPDATE sys_file SET last_indexed = 5, metadata = 1")
    original_tables = database.dump_tables()
    later_times = {"tstamp": 1800000000, "creation_date": 1750000000}
    stream = build_image_record("/p", "1", 3, 4, **later_times)
    stream += build_record("/a.css", mime_type="text/css", **later_times)
    database.load_index(stream, "--create")
    assert database.dump_tables() == original_tables


def test_changed_file_keeps_uid_and_edited_metadata(database):
    database.load_index(build_image_record("/p", "1", 3, 4) + build_record("/other"))
    database.execute_script("""
        UPDATE sys_file SET last_indexed = 5;
        DELETE FROM sys_file_metadata;
        INSERT INTO sys_file_metadata
          (uid, file, sys_language_uid, t3ver_wsid, title, width, height) VALUES
          (1, 1, 1, 0, 'translated', 3, 4), (2, 1, 0, 7, 'draft', 3, 4),
          (3, 1, -1, 0, 'live', 3, 4), (4, 1, 0, 0, 'duplicate', 3, 4),
          (5, 2, 1, 0, 'only translated', 0, 0);
    """)
    database.load_index(
        build_record("/other") + build_image_record("/p", "22", 5, 6, tstamp=1800000000)
    )
    assert database.select_rows("uid, sha1, size, tstamp, last_indexed") == [
        ("1", compute_sha1("22"), "2", "1800000000", "0"),
        ("2", compute_sha1(""), "0", "1700000100", "5"),
    ]
    assert database.select_rows("file, title, width", METADATA_TABLE) == [
        ("1", "translated", "3"), ("1", "draft", "3"), ("1", "live", "5"), ("1", "duplicate", "3"),
        ("2", "only translated", "0"), ("2", "NULL", "0"),
    ]  # fmt: skip


def test_uid_of_deleted_row_is_not_reused(database):
    database.load_index(build_record("/a") + build_record("/b") + build_record("/c"))
    database.execute_script("DELETE FROM sys_file WHERE uid = 3")
    database.load_index(build_record("/new") + build_record("/a"))
    assert database.select_rows("uid, identifier") == [("1", "/a"), ("2", "/b"), ("4", "/new")]


def test_rows_of_other_storages_and_unlisted_files_are_unchanged(database):
    database.load_index(build_record("/a", "1", storage=2) + build_record("/unlisted"))
    original_rows = database.select_rows("*")
    database.load_index(build_record("/a", "22"))
    assert database.select_rows("*")[:2] == original_rows
    assert database.select_rows("storage, size")[2:] == [("1", "2")]


def test_duplicate_missing_rows_are_all_updated(database):
    for _ in range(2):
        database.execute_script(
            "INSERT INTO sys_file (storage, identifier, identifier_hash, missing)"
            f" VALUES (1, '/a', '{compute_sha1('/a')}', 1)"
        )
    database.load_index(build_record("/a", "1"))
    assert database.select_rows("uid, missing, size") == [("1", "0", "1"), ("2", "0", "1")]
    assert sorted(database.select_rows("file", METADATA_TABLE)) == [("1",), ("2",)]


def test_unknown_types_and_sizes_are_filled_and_pdf_size_is_kept(database):
    pdf_fields = {"mime_type": "application/pdf", "type": 5}
    database.load_index(
        build_record("/a.pdf", "1", **pdf_fields)
        + build_image_record("/unmeasured", "", 0, 0)
        + build_image_record("/corrupted", "1", 3, 4)
        + build_record("/untyped", mime_type="application/octet-stream")
        + build_record("/a.svg")
    )
    database.execute_script("UPDATE sys_file_metadata SET width = 595, height = 842 WHERE file = 1")
    database.load_index(
        build_record("/a.pdf", "2", **pdf_fields)
        + build_image_record("/unmeasured", "", 7, 8)
        + build_image_record("/corrupted", "2", 0, 0)
        + build_record("/untyped")
        + build_record("/a.svg", mime_type="image/svg+xml", type=2)
    )
    assert database.select_rows("width", METADATA_TABLE)[:3] == [("595",), ("7",), ("0",)]
    assert database.select_rows("mime_type")[3:] == [("text/plain",), ("image/svg+xml",)]


def test_pdf_size_is_filled_in_and_follows_new_content(database):
    for content, width, expected_width in ("1", 0, 0), ("1", 595, 595), ("1", 9, 595), ("2", 9, 9):
        database.load_index(build_record("/a", content, mime_type="application/pdf", width=width))
        assert database.select_rows("width", METADATA_TABLE) == [(str(expected_width),)]


def test_file_with_new_mtime_gets_type_and_size_of_record(database):
    database.load_index(build_image_record("/a", "1", 100, 50))
    new_values = {"mime_type": "image/svg+xml", "type": 2, "modification_date": 5}
    database.load_index(build_record("/a", "1", width=640, height=480, **new_values))
    assert database.select_rows("mime_type") == [("image/svg+xml",)]
    assert database.select_rows("width, height", METADATA_TABLE) == [("640", "480")]


def test_go_records_get_typo3_identifiers_and_hashes(database):
    database.load_index(
        build_record("d/a", folder_hash=compute_sha1("d"))
        + build_record("b", folder_hash=compute_sha1("."))
    )
    database.load_index(build_record("/d/a"))
    assert database.select_rows("identifier, identifier_hash, folder_hash") == [
        ("/d/a", compute_sha1("/d/a"), compute_sha1("/d")),
        ("/b", compute_sha1("/b"), compute_sha1("/")),
    ]


def test_special_names_are_stored_unchanged(database):
    for _ in range(2):
        database.load_index(b"".join(build_record(f"/{name}") for name in SPECIAL_FILE_NAMES))
    assert database.select_rows("identifier, name") == [
        (f"/{name}", name) for name in SPECIAL_FILE_NAMES
    ]


def test_records_that_exceed_column_limits_are_reported_and_skipped(database):
    errors_by_record = {
        build_record(os.fsdecode(b"/latin\xe9")): "$'/latin\\xe9': the path is not valid UTF-8",
        build_record("/late", modification_date=2**31): "/late: a date is after 2038",
        build_record(
            "/early", creation_date=-(2**31) - 1
        ): "/early: a date is after 2038 or before 1901",
        build_record("/" + "ü" * 128): "over 255 bytes",
        build_record("/d" * 33000): "over 65,535",
        build_record("../up"): "/../up: the identifier has a path component",
        build_record("/unhashed", sha1="0" * 40): "/unhashed: the record has no digest",
        build_record("/wide", width=2**31): "/wide: a number is too large",
        build_record("/non-ascii", mime_type="é/é"): "expected an ASCII MIME type",
    }
    boundary_record = build_record(
        "/" + "e" * 255, modification_date=2**31 - 1, creation_date=-(2**31), size=2**63 - 1
    )
    stream = build_record("/a") + b"".join(errors_by_record) + boundary_record
    result = database.generate_sql(stream, expected_status=1)
    messages = zip(result.stderr.splitlines(), errors_by_record.values(), strict=True)
    for record_index, (actual_message, expected_error) in enumerate(messages, 1):
        assert f"standard input:{1 + 2 * record_index}: " in actual_message
        assert expected_error in actual_message
    database.execute_script(result.stdout)
    assert database.select_rows("name") == [("a",), ("e" * 255,)]


@pytest.mark.parametrize(
    "invalid_suffix", [build_record("/last")[:99], b"junk\n"], ids=["truncated", "malformed"]
)
def test_invalid_input_fails_client_and_leaves_tables_unchanged(database, invalid_suffix):
    database.load_index(build_record("/0", "old"))
    original_tables = database.dump_tables()
    stream = b"".join(build_record(f"/{number}") for number in range(3000)) + invalid_suffix
    script = database.generate_sql(stream, expected_status=2).stdout
    assert "nothing was changed" in database.execute_script(script, expected_status=1).stderr
    assert database.dump_tables() == original_tables


@pytest.mark.parametrize("length", [1, 5, 60, -120, -2])
def test_stream_of_killed_indexer_changes_nothing(database, length):
    """Its last record is incomplete. `cat` may append the complete stream of another shard."""
    database.load_index(build_record("/a", "a"))
    original_tables = database.dump_tables()
    killed_stream = build_record("/moved", "a") + build_record("/last")[:length]
    for stream in killed_stream, killed_stream + build_record("/other shard"):
        script = database.generate_sql(stream, expected_status=2).stdout
        database.execute_script(script, expected_status=1)
        assert database.dump_tables() == original_tables


@pytest.mark.parametrize("missing", [0, 1])
def test_md5_index_is_refused_over_sha1_rows(database, missing):
    database.load_index(build_record("/a", "a"))
    original_tables = database.dump_tables()
    stream = build_record("/new", sha1=MD5_DIGEST)
    stream += build_record("/a", "a", sha1=MD5_DIGEST, missing=missing)
    result = database.execute_script(database.generate_sql(stream).stdout, expected_status=1)
    assert "the index has MD5 digests (--md5) but sys_file has SHA-1" in result.stderr
    assert database.dump_tables() == original_tables


def test_md5_rows_are_updated_by_md5_and_sha1_indexes(database):
    for digest in MD5_DIGEST, "2" + MD5_DIGEST[1:], compute_sha1("a"):
        database.load_index(build_record("/a", "a", sha1=digest))
        assert database.select_rows("sha1") == [(digest,)]


def test_empty_input_does_not_wait_for_another_load(database):
    script = database.generate_sql(build_record("/a")).stdout
    with database.pause_script(script, script.index(b"COMMIT;")):
        database.load_index(b"")


@pytest.mark.parametrize("path", ["-", "index.csv"], ids=["pipe", "file"])
def test_newest_record_counts_across_blocks_and_skipped_records(database, path):
    records = [build_record(f"/{number}", "old") for number in range(3000)]
    records[1500] = build_record("/..")
    records += [build_record(f"/{number}", "newer", tstamp=1800000000) for number in (7, 2999)]
    write_file("index.csv", stream := b"".join(records))
    result = database.generate_sql(stream, path, expected_status=1)
    assert ":3001: /..: " in result.stderr
    database.execute_script(result.stdout)
    assert len(database.select_rows("uid")) == 2999
    assert database.select_rows("name", "sys_file WHERE size = 5") == [("7",), ("2999",)]


def test_truncated_script_leaves_tables_unchanged(database):
    database.load_index(build_record("/a", "old"))
    original_tables = database.dump_tables()
    script = database.generate_sql(build_record("/a") + build_record("/b")).stdout
    commit_offset = script.index(b"COMMIT;")
    random_lengths = random.Random(0).sample(range(commit_offset), 15)
    for length in [commit_offset, commit_offset + 3, *random_lengths]:
        subprocess.run(database.client_command, input=script[:length], capture_output=True)
        assert database.dump_tables() == original_tables


def test_constraint_violation_rolls_back_load(database):
    database.load_index(build_record("/a", "old"))
    database.execute_script(
        "UPDATE sys_file_metadata SET crdate = 1700000100;"
        "CREATE UNIQUE INDEX unique_crdate ON sys_file_metadata (crdate)"
    )
    original_tables = database.dump_tables()
    database.execute_script(
        database.generate_sql(build_record("/a") + build_record("/b")).stdout, expected_status=1
    )
    assert database.dump_tables() == original_tables


def test_concurrent_loads_create_no_duplicate_rows(database, tmp_path):
    database.execute_script("DROP TABLE sys_file; DROP TABLE sys_file_metadata")
    stream = b"".join(build_record(f"/{number}") for number in range(6000))
    script_path = tmp_path / "load.sql"
    script_path.write_bytes(database.generate_sql(stream, "--create").stdout)
    clients = []
    for _ in range(4):
        with script_path.open() as script_file:
            clients.append(subprocess.Popen(database.client_command, stdin=script_file))
    assert [client.wait() for client in clients] == [0] * 4
    assert len(database.select_rows("uid")) == 6000
    assert database.select_rows("file", METADATA_TABLE) == database.select_rows("uid")


@pytest.mark.parametrize("seed", range(2))
def test_random_loads_keep_uids_and_apply_newest_records(database, seed):
    """The width of each record equals its size, which links its metadata row to its file row."""
    rng = random.Random(seed)
    expected_sizes, uids = {}, {}
    for start_time in range(1, 600, 100):
        records, updates = [], []
        for tstamp in rng.sample(range(start_time, start_time + 100), 30):
            storage, identifier = rng.choice("12"), f"/{rng.choice(SPECIAL_FILE_NAMES)}"
            size = rng.randint(1, 3)
            records.append(
                build_image_record(identifier, "x" * size, size, 1, storage=storage, tstamp=tstamp)
            )
            updates.append((tstamp, (storage, identifier), str(size)))
        expected_sizes |= {key: size for _, key, size in sorted(updates)}
        database.load_index(b"".join(records))
        rows = database.select_rows("uid, storage, identifier, size")
        assert len(rows) == len(expected_sizes)
        for uid, storage, identifier, size in rows:
            assert size == expected_sizes[storage, identifier]
            assert uids.setdefault((storage, identifier), uid) == uid
        metadata_rows = database.select_rows("file, width", METADATA_TABLE)
        assert sorted(metadata_rows) == sorted(database.select_rows("uid, size"))
