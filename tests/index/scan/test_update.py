"""Atomic replacement of the --update file, and detection of deleted files by --keep-missing."""

import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from support.files import SPECIAL_FILE_NAMES, create_files, wait_for_next_second
from support.index_stream import build_record, parse_index, run_indexer, strip_timestamps
from support.process import get_unprivileged_prefix, run_command, run_shell

INDEX_PATH = Path("index.csv")
UPDATE_OPTIONS = ("--update", "index.csv", "--keep-missing")
# The records of this many files exceed the capacity of a pipe.
PIPE_FILLING_FILES = dict.fromkeys(map(str, range(2000)), "")


def update_index(*arguments):
    """Run the indexer with UPDATE_OPTIONS and `arguments`, and return its output."""
    return run_indexer(*UPDATE_OPTIONS, *arguments)


def list_missing(stream):
    """Return the identifiers of the records in `stream` that have missing = 1."""
    records = parse_index(stream)
    return [identifier for identifier, record in records.items() if record["missing"] == "1"]


def test_index_file_is_replaced_by_output_and_keeps_mode(tree):
    create_files(tree, {"a": "1", "b": "2"})
    wait_for_next_second()
    first_output = run_indexer("--update", INDEX_PATH, tree)
    assert INDEX_PATH.read_bytes() == first_output
    INDEX_PATH.chmod(0o640)
    (tree / "b").unlink()
    wait_for_next_second()
    second_output = run_indexer("--update", INDEX_PATH, tree)
    assert second_output == b"".join(first_output.splitlines(keepends=True)[:2])
    assert INDEX_PATH.read_bytes() == second_output
    assert INDEX_PATH.stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir()) == ["index.csv", "tree"]


@pytest.mark.parametrize("has_leftover_temp_file", [False, True])
def test_new_index_file_is_private(tree, has_leftover_temp_file):
    if has_leftover_temp_file:
        Path(".index.csv.new").touch(0o644)
    run_indexer("--update", INDEX_PATH, tree, umask=0)
    assert INDEX_PATH.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("line_ending", [b"", b"\r", b" "])
@pytest.mark.parametrize("file_count", [2, 1000])
def test_last_record_without_newline_is_used(tree, line_ending, file_count):
    create_files(tree, dict.fromkeys([*map(str, range(file_count)), "last"], ""))
    INDEX_PATH.write_bytes(run_indexer(tree).removesuffix(b"\n") + line_ending)
    assert run_indexer("--verify", INDEX_PATH, tree) == b""
    (tree / "last").unlink()
    assert run_indexer("--verify", INDEX_PATH, tree, expected_status=1) == b"gone\t/last\n"
    Path("other.csv").write_bytes(build_record("/other"))
    assert list_missing(update_index("-delta", "other.csv", tree)) == ["/last", "/other"]


def test_symlinked_index_file_inside_tree_is_not_indexed(tree):
    create_files(tree, {"a": ""})
    INDEX_PATH.symlink_to("tree/target.csv")
    for _ in range(2):
        assert list(parse_index(update_index(tree))) == ["/a"]
    assert INDEX_PATH.is_symlink()


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_concurrent_run_is_rejected_and_killed_run_keeps_index_file(tree, signal_number):
    original_index = update_index(create_files(tree, {"a": ""}))
    create_files(tree, PIPE_FILLING_FILES)
    command = ["sys-file-indexer", *UPDATE_OPTIONS, tree]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as blocked_indexer:
        blocked_indexer.stdout.read(1)
        result = run_command(*command, expected_status=2)
        assert "index.csv: another run is updating it" in result.stderr
        assert result.stdout == b""
        blocked_indexer.send_signal(signal_number)
        blocked_indexer.wait()
    assert INDEX_PATH.read_bytes() == original_index
    assert update_index(tree) == INDEX_PATH.read_bytes()
    assert sorted(os.listdir()) == ["index.csv", "tree"]


@pytest.mark.parametrize(
    ("pipeline", "status"), [("{} | head -c 1", 141), ("ulimit -f 100; {} | wc -c", 2)]
)
def test_write_error_keeps_index_file(tree, pipeline, status):
    original_index = update_index(create_files(tree, {"a": ""}))
    create_files(tree, PIPE_FILLING_FILES)
    run_shell(
        pipeline.format(f"sys-file-indexer {' '.join(UPDATE_OPTIONS)} tree"), expected_status=status
    )
    assert INDEX_PATH.read_bytes() == original_index
    assert sorted(os.listdir()) == ["index.csv", "tree"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"my notes\n", "replaces only an index"),
        (build_record("/a", storage=2), "expected an index of storage 1, found storage 2"),
        (build_record("/a").replace(b"file:", b"file2:"), "newer format"),
    ],
    ids=["not an index", "other storage", "newer format"],
)
def test_incompatible_file_is_not_replaced(tree, content, message):
    INDEX_PATH.write_bytes(content)
    assert (
        message in run_command("sys-file-indexer", *UPDATE_OPTIONS, tree, expected_status=2).stderr
    )
    assert INDEX_PATH.read_bytes() == content


def test_truncated_or_malformed_index_file_is_rebuilt(tree):
    valid_index = update_index(create_files(tree, {"a": "", "b": ""}))
    INDEX_PATH.write_bytes(valid_index[:-50])
    assert strip_timestamps(update_index(tree)) == strip_timestamps(valid_index)
    INDEX_PATH.write_bytes(valid_index + b"junk\n")
    result = run_command("sys-file-indexer", *UPDATE_OPTIONS, tree, expected_status=1)
    assert "index.csv:5: " in result.stderr
    assert strip_timestamps(INDEX_PATH.read_bytes()) == strip_timestamps(valid_index)


@pytest.mark.parametrize("line_ending", [b"\n", b"\r\n\r\n"])
def test_missing_records_persist_until_files_are_restored(tree, line_ending):
    special_files = {f"d/{name}": name for name in SPECIAL_FILE_NAMES}
    create_files(tree, special_files | {"becomes-directory": "", "becomes-file/x": "", "kept": ""})
    original_records = parse_index(update_index(tree))
    INDEX_PATH.write_bytes(INDEX_PATH.read_bytes().replace(b"\n", line_ending))
    for directory in "d", "becomes-file":
        shutil.rmtree(tree / directory)
    (tree / "becomes-directory").unlink()
    create_files(tree, {"becomes-directory/x": "", "becomes-file": ""})

    stream = update_index(tree)
    records, missing = parse_index(stream), list_missing(stream)
    assert sorted(missing) == sorted(original_records.keys() - {"/kept"})
    assert list(records) == [*missing, "/becomes-file", "/kept", "/becomes-directory/x"]
    for identifier in missing:
        expected = original_records[identifier] | {"missing": "1", "tstamp": None}
        assert records[identifier] | {"tstamp": None} == expected

    wait_for_next_second()
    later_records = parse_index(update_index(tree))
    for identifier in missing:
        assert later_records[identifier] == records[identifier]

    create_files(tree, special_files)
    assert list_missing(update_index(tree)) == ["/becomes-directory", "/becomes-file/x"]


@pytest.mark.parametrize("case_options", [[], ["--lowercase"]])
@pytest.mark.parametrize(
    "scope_arguments",
    [
        ["--exclude", "Out", "tree"],
        ["--exclude", "tree/Out/*", "tree"],
        ["--base", "tree", "tree/In"],
    ],
)
def test_out_of_scope_records_stay_in_index_file_unflagged(tree, case_options, scope_arguments):
    create_files(tree, dict.fromkeys(["In/kept", "In/deleted", "Out/kept", "Out/d/deleted"], ""))
    update_index(*case_options, tree)
    (tree / "In/deleted").unlink()
    shutil.rmtree(tree / "Out/d")
    stream = update_index(*case_options, *scope_arguments)
    assert list(map(str.lower, parse_index(stream))) == ["/in/deleted", "/in/kept"]
    assert list(map(str.lower, list_missing(stream))) == ["/in/deleted"]
    stream = update_index(*case_options, tree)
    assert list(map(str.lower, list_missing(stream))) == ["/in/deleted", "/out/d/deleted"]


def test_listed_file_in_deep_directory_is_indexed_in_lower_case(tree):
    path = "tree/" + "D/" * 1200 + "a"
    run_shell(f"mkdir -p {os.path.dirname(path)}; touch {path}")
    try:
        stream = run_indexer(
            *UPDATE_OPTIONS, "--lowercase", "--files-from=-", "tree", stdin=path.encode()
        )
    finally:
        run_command("rm", "-r", tree)  # pytest's cleanup is recursive
    assert list(parse_index(stream)) == [path.removeprefix("tree").lower()]


def test_unlisted_hidden_and_other_storage_files_are_not_missing(tree):
    create_files(tree, {"a": "", "b": "", ".hidden": ""})
    INDEX_PATH.write_bytes(run_indexer(tree) + build_record("/other", storage=2))
    arguments = "-delta", INDEX_PATH, "--keep-missing", tree
    assert list(parse_index(run_indexer("--typo3", *arguments))) == ["/a", "/b"]
    stream = run_indexer("--files-from", "-", *arguments, stdin=b"tree/a")
    assert list(parse_index(stream)) == ["/a"]


def test_records_of_unreadable_files_stay_in_index_file_unflagged(tree):
    create_files(tree, dict.fromkeys(["file", "locked/d/a", "unsearchable/b", "kept"], ""))
    (tree / "link").symlink_to("locked/d")
    update_index(tree)
    for name, mode in ("file", 0), ("locked", 0), ("unsearchable", 0o444):
        (tree / name).chmod(mode)
    command = *get_unprivileged_prefix(), "sys-file-indexer", *UPDATE_OPTIONS, tree
    assert list(parse_index(run_command(*command, expected_status=1).stdout)) == ["/kept"]
    for name in "locked", "unsearchable":
        (tree / name).chmod(0o755)
        shutil.rmtree(tree / name)
    (tree / "file").unlink()
    expected = ["/file", "/link/a", "/locked/d/a", "/unsearchable/b"]
    assert list_missing(update_index(tree)) == expected


def test_each_missing_file_is_in_exactly_one_shard(tree):
    create_files(tree, {f"d/{number}": "" for number in range(1500)})
    INDEX_PATH.write_bytes(run_indexer(tree))
    deleted = [f"/d/{number}" for number in range(0, 1500, 2)]
    for identifier in deleted:
        (tree / identifier.removeprefix("/")).unlink()
    arguments = "-wg", 3, "-delta", INDEX_PATH, "--keep-missing", tree
    merged = b"".join(run_indexer("-w", shard_index, *arguments) for shard_index in (1, 2, 3))
    assert sorted(list_missing(merged)) == sorted(deleted)
    assert len(parse_index(merged)) == 1500


def test_file_deleted_during_scan_is_missing(tree):
    paths = [f"{directory}/{number}" for directory in "az" for number in range(300)]
    update_index(create_files(tree, dict.fromkeys(paths, "")))
    shutil.rmtree(tree / "a")
    command = ["sys-file-indexer", *UPDATE_OPTIONS, tree]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0
    ) as indexer:
        # The traversal is complete, and the missing records of a/ fill the pipe.
        first_byte = indexer.stdout.read(1)
        (tree / "z/7").unlink()
        stdout, stderr = indexer.communicate()
    assert b"z/7: No such file" in stderr
    assert list_missing(first_byte + stdout)[-1] == "/z/7"


@pytest.mark.parametrize(
    ("remaining_files", "missing_count"),
    [({}, 150), ({"not mounted": ""}, 150), ({"d/0": ""}, 149)],
)
def test_mass_deletion_requires_force(tree, remaining_files, missing_count):
    """An unmounted network file system looks like the deletion of every file."""
    original_index = update_index(create_files(tree, {f"d/{number}": "" for number in range(150)}))
    shutil.rmtree(tree / "d")
    create_files(tree, remaining_files)
    result = run_command("sys-file-indexer", *UPDATE_OPTIONS, tree, expected_status=2)
    assert f"all files of the delta are missing ({missing_count})" in result.stderr
    assert result.stdout == b""
    assert INDEX_PATH.read_bytes() == original_index
    assert len(list_missing(update_index("--force", tree))) == missing_count
    assert len(list_missing(update_index(tree))) == missing_count


def test_renaming_only_directory_is_not_mass_deletion(tree):
    update_index(create_files(tree, {"d/a": "", "d/b": ""}))
    (tree / "d").rename(tree / "e")
    assert list_missing(update_index(tree)) == ["/d/a", "/d/b"]


def test_missing_record_from_go_index_gets_typo3_identifier(tree):
    INDEX_PATH.write_bytes(build_record("tree/d/deleted", "text") + build_record("tree/a"))
    create_files(tree, {"a": ""})
    actual = parse_index(update_index("tree"))["/d/deleted"]
    [expected] = strip_timestamps(build_record("/d/deleted", "text", missing=1))
    assert actual | {"tstamp": None} == expected
