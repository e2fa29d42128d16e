"""Comparison of a tree with an index by --verify."""

import os
import random
from itertools import starmap

import pytest

from support.files import append_to_file, create_files
from support.index_stream import build_record, run_indexer
from support.process import get_unprivileged_prefix, run_command


@pytest.mark.parametrize("options", [[], ["-md5"], ["--storage", "3"]])
def test_gone_new_changed_and_corrupt_files_are_listed(tree, options):
    paths = ["unchanged", "touched", "edited", "corrupted", "d/deleted\n"]
    create_files(tree, dict.fromkeys(paths, "text"))
    os.utime(tree / "edited", (0, 0))
    create_files(tree, {"index": run_indexer(*options, tree)})
    assert run_indexer("--verify", tree / "index", tree) == b""

    original_mtime_ns = (tree / "corrupted").stat().st_mtime_ns
    create_files(tree, {"edited": "test", "corrupted": "test", "added": ""})
    os.utime(tree / "corrupted", ns=(0, original_mtime_ns))
    os.utime(tree / "touched", (0, 0))
    (tree / "d/deleted\n").unlink()
    result = run_command("sys-file-indexer", "--verify", tree / "index", tree, expected_status=1)
    assert result.stdout == (
        b"new\t/added\ncorrupt\t/corrupted\nchanged\t/edited\ngone\t$'/d/deleted\\x0a'\n"
    )
    assert result.stderr.endswith("the tree differs: 1 changed, 1 corrupt, 1 gone, 1 new\n")


def list_differences(tree, stream):
    """Verify `tree` against the index `stream`, and return the fields of each output line."""
    result = run_command("sys-file-indexer", "--verify", "-", tree, stdin=stream, expected_status=1)
    return [line.split("\t") for line in result.stdout.decode().splitlines()]


@pytest.mark.parametrize("options", [[], ["-md5"]])
def test_moved_file_is_listed_with_both_paths(tree, options):
    stream = run_indexer(*options, create_files(tree, {"d/old\tname": "1", "other": "2"}))
    (tree / "d/old\tname").rename(tree / "new\nname ")
    result = run_command("sys-file-indexer", "--verify", "-", tree, stdin=stream, expected_status=1)
    assert result.stdout == b"moved\t$'/d/old\\x09name'\t$'/new\\x0aname '\n"
    assert result.stderr.endswith("the tree differs: 1 moved\n")


def test_equal_files_are_paired_by_name_and_by_mtime(tree):
    create_files(tree, dict.fromkeys(["d/a", "d/b", "d/c", "d/deleted"], "equal"))
    os.utime(tree / "d/c", (0, 7))
    stream = run_indexer(tree)
    (tree / "d/deleted").unlink()
    for old_path, new_path in ("d/a", "z/a"), ("d/b", "y/b"), ("d/c", "x/renamed"):
        os.renames(tree / old_path, tree / new_path)
    assert list_differences(tree, stream) == [
        ["moved", "/d/a", "/z/a"],
        ["moved", "/d/b", "/y/b"],
        ["moved", "/d/c", "/x/renamed"],
        ["gone", "/d/deleted"],
    ]


def test_copies_are_new_and_only_one_replaces_deleted_file(tree):
    create_files(tree, {"kept": "1", "copy": "1", "first": "2", "second": "2"})
    stream = build_record("/kept", "1") + build_record("/deleted", "2")
    assert list_differences(tree, stream) == [
        ["new", "/copy"],
        ["moved", "/deleted", "/first"],
        ["new", "/second"],
    ]


def test_empty_file_has_moved_only_if_mtime_is_unchanged(tree):
    create_files(tree, {"renamed": "", "d/unrelated": ""})
    os.utime(tree / "renamed", (0, 7))
    stream = build_record("/old", modification_date=7) + build_record("/unrelated")
    assert list_differences(tree, stream) == [
        ["moved", "/old", "/renamed"],
        ["gone", "/unrelated"],
        ["new", "/d/unrelated"],
    ]


@pytest.mark.parametrize("seed", range(3))
def test_every_deleted_and_new_path_is_listed_once(tree, seed):
    rng = random.Random(seed)
    old_files, new_files = (
        {
            f"/{top}/{rng.randrange(9)}/{rng.randrange(99)}": str(rng.randrange(50))
            for _ in range(99)
        }
        for top in ("old", "new")
    )
    create_files(tree, {path[1:]: content for path, content in new_files.items()})
    differences = list_differences(tree, b"".join(starmap(build_record, old_files.items())))
    listed_paths = [path for _, *paths in differences for path in paths]
    assert sorted(listed_paths) == sorted([*old_files, *new_files])
    for status, *paths in differences:
        assert status != "moved" or old_files[paths[0]] == new_files[paths[1]]
    gone_contents = {old_files[paths[0]] for status, *paths in differences if status == "gone"}
    new_contents = {new_files[paths[0]] for status, *paths in differences if status == "new"}
    assert gone_contents.isdisjoint(new_contents)


@pytest.mark.parametrize("size", [0, 100, 65536, 65537, 300_000])
def test_appended_byte_is_detected(tree, size):
    stream = run_indexer(create_files(tree, dict.fromkeys("abc", bytes(size))))
    append_to_file(tree / "b", b"\0")
    assert list_differences(tree, stream) == [["changed", "/b"]]


def test_restored_file_is_new_and_record_without_digest_is_unknown(tree):
    create_files(tree, {"restored": "", "unhashed": "", "go": ""})
    stream = (
        build_record("/restored", missing=1)
        + build_record("/deleted", missing=1)
        + build_record("go")
        + build_record("/unhashed", sha1="0" * 40)
    )
    result = run_command("sys-file-indexer", "--verify", "-", tree, stdin=stream, expected_status=1)
    assert result.stdout == b"new\t/restored\nunknown\t/unhashed\n"


def test_unreadable_and_excluded_files_are_not_listed_as_gone(tree):
    stream = run_indexer(create_files(tree, {"locked/a": "", "b.tmp": "", "c": ""}))
    (tree / "locked").chmod(0)
    command = *get_unprivileged_prefix(), "sys-file-indexer", "--exclude", "*.tmp"
    result = run_command(*command, "--verify", "-", tree, stdin=stream, expected_status=1)
    (tree / "locked").chmod(0o755)
    assert result.stdout == b""
    assert "locked: Permission denied" in result.stderr


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        (build_record("/a")[:-9], "ends inside a record"),
        (build_record("/a") + b"junk\n", "standard input:3: "),
        (build_record("/a", sha1="invalid"), "field 15 (sha1)"),
        (build_record("/a", storage=2), "no record of storage 1"),
    ],
    ids=["truncated", "extra line", "invalid digest", "other storage"],
)
def test_invalid_index_aborts_verification(tree, stream, message):
    arguments = "--storage", 1, "--verify", "-", tree
    assert (
        message
        in run_command("sys-file-indexer", *arguments, stdin=stream, expected_status=2).stderr
    )
