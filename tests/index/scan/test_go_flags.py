"""Flags that sys-file-indexer accepts for compatibility with the Go indexer."""

import pytest

from support.files import create_files, wait_for_next_second
from support.index_stream import build_record, parse_csv_rows, run_indexer
from support.process import run_command

STREAM = build_record("/a") + build_record("/b", width=3, height=4)


@pytest.mark.parametrize(
    ("flag", "command"),
    [("osql", ["idx-sql"]), ("ofile", ["idx-split", "file"]), ("ometa", ["idx-split", "meta"])],
)
def test_conversion_flags_accept_go_and_gnu_syntax(tmp_path, flag, command):
    create_files(tmp_path, {"-i": STREAM})
    expected = run_command(*command, stdin=STREAM).stdout
    for arguments in [f"-{flag}", "-i"], [f"-{flag}=-i"], [f"--{flag}", "-"], [f"--{flag}=-"]:
        assert run_indexer(*arguments, stdin=STREAM) == expected


def test_sql_and_single_flags_convert_scan_output(tree):
    create_files(tree, {"a": "1", "b/c'": "2"})
    wait_for_next_second()
    stream = run_indexer(tree)
    for flag, command in ("-sql", ["idx-sql"]), ("--single", ["idx-split", "single"]):
        expected = run_command(*command, stdin=stream).stdout
        assert run_indexer(flag, "-delta", "-", tree, stdin=stream) == expected


def test_w_and_wg_set_first_uid_and_step_of_conversion():
    rows = parse_csv_rows(run_indexer("-ometa", "-", "-w", 2, "-wg", 3, stdin=STREAM))
    metadata_uids = [row[0] for row in rows]
    file_uids = [row[18] for row in rows]
    assert metadata_uids == ["2", "5"]
    assert file_uids == ["2", "5"]


def test_boolean_flags_accept_explicit_value(tree):
    create_files(tree, {"a": "1"})
    assert run_indexer("-single=true", "-md5=false", tree) == run_indexer("-single", tree)
