"""The datasets of idx-split."""

import json
import os

import pytest

from support.files import SPECIAL_FILE_NAMES, create_files, get_shared_path
from support.index_stream import build_record, compute_sha1, parse_csv_rows, run_indexer
from support.process import parse_json_lines, run_command

IMAGE_RECORD = build_record("/d/p.png", "png", mime_type="image/png", type=2, width=30, height=20)
# The fields from `missing` to `size`, which the datasets `file` and `single` both contain.
IMAGE_COMMON_FIELDS = [
    "0", "1", "2", "0", "/d/p.png", compute_sha1("/d/p.png"), compute_sha1("/d"), "png",
    "image/png", "p.png", compute_sha1("png"), "3",
]  # fmt: skip


def run_split(stream, *arguments):
    """Run idx-split with `arguments` on `stream`, and return its stdout."""
    return run_command("idx-split", *arguments, stdin=stream).stdout


def test_file_dataset_has_sys_file_columns():
    [row] = parse_csv_rows(run_split(IMAGE_RECORD, "file"))
    assert row == ["1", "0", "1700000100", "0", *IMAGE_COMMON_FIELDS, "1700000000", "1600000000"]


def test_meta_dataset_is_numbered_from_first_uid():
    assert run_split(IMAGE_RECORD, "meta", "--first-uid=7") == (
        b'"7","0","1700000100","1700000100","0","0","0","","0","0","0","","0","0","0","0","0","0",'
        b'"7","","30","20","","","0"\n'
    )


def test_single_dataset_combines_file_fields_and_image_size():
    [row] = parse_csv_rows(run_split(IMAGE_RECORD, "single"))
    assert row == ["0", *IMAGE_COMMON_FIELDS, "30", "20"]


def test_json_dataset_has_typed_values():
    assert json.loads(run_split(IMAGE_RECORD, "json")) == {
        "uid": 1, "storage": 1, "identifier": "/d/p.png", "name": "p.png", "extension": "png",
        "mime_type": "image/png", "type": 2, "sha1": compute_sha1("png"), "size": 3, "width": 30,
        "height": 20, "creation_date": 1700000000, "modification_date": 1600000000,
        "tstamp": 1700000100, "missing": 0, "identifier_hash": compute_sha1("/d/p.png"),
        "folder_hash": compute_sha1("/d"),
    }  # fmt: skip


def test_special_names_are_preserved_in_csv_and_json():
    non_utf8_name = os.fsdecode(b'"\xff')
    stream = b"".join(
        build_record(f"/{name}") for name in [*SPECIAL_FILE_NAMES, non_utf8_name, "UID"]
    )
    # "UID" occurs twice, and only its last record is written.
    other_names = [name for name in SPECIAL_FILE_NAMES if name != "UID"]
    csv_names = [row[13] for row in parse_csv_rows(run_split(stream, "file"))]
    assert csv_names == [*other_names, non_utf8_name, "UID"]
    records = parse_json_lines(run_split(stream, "json"))
    assert [record["name"] for record in records] == [*other_names, '"\ufffd', "UID"]
    hex_identifiers = [record["identifier_hex"] for record in records if "identifier_hex" in record]
    assert hex_identifiers == ["2f22ff"]


def test_sha1sum_accepts_manifest_of_special_names(tree):
    names = [*SPECIAL_FILE_NAMES, "-", "*star", "#x", "cr\r", '\\"', os.fsdecode(b"\xff")]
    paths = [*names, *(f"d/{name}/{name}" for name in names)]
    create_files(tree, {path: os.fsencode(path) for path in paths})
    create_files(tree.parent, {"manifest": run_split(run_indexer(tree), "sha1sum")})
    report = run_command("sha1sum", "--strict", "-c", "../manifest", cwd=tree).stdout
    assert report.count(b": OK\n") == len(paths)


def test_manifest_has_newest_record_of_each_present_file():
    stream = (
        build_record("/deleted", missing=1, tstamp=9)
        + build_record("/d/a", "new", tstamp=9)
        + build_record("/deleted", tstamp=8)
        + build_record("/d/a", "old", tstamp=8)
        + build_record("go", "go")
    )
    expected = f"{compute_sha1('new')}  d/a\n{compute_sha1('go')}  go\n"
    assert run_split(stream, "sha1sum").decode() == expected


def test_manifest_omits_and_reports_record_without_digest():
    stream = build_record("/unread", sha1="0" * 40) + build_record("/a")
    result = run_command("idx-split", "sha1sum", stdin=stream, expected_status=1)
    assert result.stdout.decode() == f"{compute_sha1('')}  a\n"
    assert "unread: the record has no digest" in result.stderr


def test_manifest_of_md5_index_is_refused(tree):
    stream = run_indexer("-md5", create_files(tree, {"a": ""}))
    result = run_command("idx-split", "sha1sum", stdin=stream, expected_status=2)
    assert result.stdout == b""
    assert "expected SHA-1, found MD5" in result.stderr


def test_existing_uids_are_kept_and_not_allocated_again():
    stream = (
        build_record("/a")
        + build_record("/b", uid=2, meta_uid=3)
        + build_record("/c")
        + build_record("/d", uid=9)
    )
    assert [row[0] for row in parse_csv_rows(run_split(stream, "file"))] == ["1", "2", "4", "9"]
    meta_rows = parse_csv_rows(run_split(stream, "meta"))
    assert [row[0] for row in meta_rows] == ["1", "3", "4", "5"]
    assert [row[18] for row in meta_rows] == ["1", "2", "4", "9"]
    result = run_command(
        "idx-split", "file", stdin=stream + build_record("/e", uid=2), expected_status=2
    )
    assert "uid 2 to 2 different files" in result.stderr


def test_output_larger_than_memory_spool_is_complete():
    long_name = "x" * 30_000
    stream = b"".join(build_record(f"/{number}/{long_name}") for number in range(1200))
    lines = run_split(stream, "file").decode().splitlines()
    assert len(lines) == 1200
    assert lines[-1].startswith(f'"1200","0","1700000100","0","0","1","1","0","/1199/{long_name}')


@pytest.mark.parametrize(
    ("dataset", "expected_file_name"),
    [("file", "sys_file.csv"), ("meta", "sys_file_metadata.csv"), ("single", "single.csv")],
)
def test_go_index_gives_same_output_as_go_indexer(dataset, expected_file_name):
    actual = run_split(b"", dataset, get_shared_path("index-format/normal.csv"))
    assert actual == get_shared_path(f"index-format/{expected_file_name}").read_bytes()
