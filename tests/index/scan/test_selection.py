"""Which files a scan indexes, in which order, and under which identifiers."""

import os
import random
import shutil
import socket
from pathlib import Path

import pytest

from support.files import SPECIAL_FILE_NAMES, create_files
from support.index_stream import compute_sha1, parse_index, run_indexer, strip_timestamps
from support.process import run_command, run_shell

SAMPLE_FILES = dict.fromkeys(
    ["top.txt", "a/one.tmp", "a/cache/x", "a/b/two.txt", "c/cache", "c/3.txt"], ""
)


def list_identifiers(*arguments, **options):
    """Run the indexer with `arguments`, and return the identifiers in output order."""
    return list(parse_index(run_indexer(*arguments, **options)))


def test_files_precede_subdirectories(tree):
    assert list_identifiers(create_files(tree, SAMPLE_FILES)) == [
        "/top.txt", "/a/one.tmp", "/a/b/two.txt", "/a/cache/x", "/c/3.txt", "/c/cache",
    ]  # fmt: skip


def test_default_directory_is_working_directory(tree):
    create_files(tree, {"a": "1"})
    assert list_identifiers(cwd=tree) == ["/a"]
    assert list_identifiers("-delta", "/dev/null", cwd=tree) == ["/a"]


@pytest.mark.parametrize("seed", range(3))
def test_output_is_independent_of_worker_count(tree, seed):
    rng = random.Random(seed)
    sizes = [0, 1, 65535, 65536, 65537, 131072, 8 << 20, (8 << 20) + 1, 17 << 20, 17 << 20]
    sizes += [rng.randrange(3000) for _ in range(1500)]
    files = {}
    for number, size in enumerate(rng.sample(sizes, len(sizes))):
        directory = "".join(rng.choices(["a/", "b/", "ü/"], k=rng.randrange(3)))
        files[f"{directory}{number}"] = rng.randbytes(size)
    create_files(tree, files)
    cpu_id = min(os.sched_getaffinity(0))
    serial_index = run_command("taskset", "-c", cpu_id, "sys-file-indexer", "-multi=1", tree).stdout
    assert strip_timestamps(run_indexer("-multi", 5, tree)) == strip_timestamps(serial_index)
    records = parse_index(serial_index)
    assert len(records) == len(files)
    for path, content in files.items():
        assert records[f"/{path}"]["sha1"] == compute_sha1(content), path
        assert records[f"/{path}"]["size"] == str(len(content)), path


@pytest.mark.parametrize("locale", ["C", "C.UTF-8"])
def test_special_names_are_preserved_in_any_locale(tree, locale):
    paths = [f"{name}/{name}" for name in [*SPECIAL_FILE_NAMES, os.fsdecode(b"latin\xe9")]]
    create_files(tree, dict.fromkeys(paths, "x"))
    records = parse_index(run_indexer(tree, env={"PATH": os.environ["PATH"], "LC_ALL": locale}))
    assert sorted(records) == sorted(f"/{path}" for path in paths)
    for identifier, record in records.items():
        directory, _, name = identifier.rpartition("/")
        assert record["identifier_hash"] == compute_sha1(identifier)
        assert record["folder_hash"] == compute_sha1(directory)
        assert record["name"] == name
    assert records['/a.b"c/a.b"c']["extension"] == 'b"c'


def test_symlinks_are_followed_unless_cyclic_or_dangling(tree, tmp_path):
    create_files(tmp_path, {"tree/a/file": "1", "outside/external": "2"})
    valid_links = {"file": "a/file", "dir": "../outside", "alias": "a"}
    cyclic_links = {"a/parent": "..", "a/current": ".", "self": "self"}
    dangling_links = {"dangling": "absent", "below-file": "a/file/x"}
    for name, target in (valid_links | cyclic_links | dangling_links).items():
        (tree / name).symlink_to(target)
    assert list_identifiers(tree) == ["/file", "/a/file", "/alias/file", "/dir/external"]
    assert list_identifiers("--base", tree, tree / "a") == ["/a/file"]


def create_symlink_chain(directory, length, link_names):
    """Create directories 0 to `length` - 1, each with `link_names` as symlinks to the next."""
    create_files(directory, {f"{length - 1}/file": ""})
    for number in range(length - 1):
        (directory / str(number)).mkdir()
        for name in link_names:
            (directory / str(number) / name).symlink_to(f"../{number + 1}")


@pytest.mark.parametrize("length", [41, 50])
def test_exponential_symlink_paths_are_refused(tree, length):
    create_symlink_chain(tree, length, ["a", "b"])
    result = run_command("sys-file-indexer", tree, expected_status=2)
    assert "more than 1,000 paths lead to this symbolic link" in result.stderr
    assert len(result.stderr.splitlines()) <= 2


def test_many_symlinks_to_one_directory_are_followed(tree):
    create_files(tree, {"common/file": ""})
    for number in range(1100):
        (tree / str(number)).symlink_to("common")
    assert len(list_identifiers(tree)) == 1101


def test_target_behind_more_than_40_symlinks_is_reported(tree):
    create_symlink_chain(tree, 42, ["a"])
    result = run_command("sys-file-indexer", tree / "0", expected_status=1)
    assert "Too many levels of symbolic links" in result.stderr


@pytest.fixture
def deep_file_path(tree):
    """The relative path of a file that is 1,200 directories below `tree`."""
    path = "D/" * 1200 + "file"
    run_shell(f"mkdir -p {os.path.dirname(path)} && touch {path}", cwd=tree)
    yield path
    run_command("rm", "-r", tree / "D")


@pytest.mark.parametrize("case_options", [[], ["--lowercase"]], ids=["case kept", "lowercase"])
@pytest.mark.parametrize("selection", ["tree", "directory", "list"])
def test_tree_1200_levels_deep_is_indexed_and_verified(deep_file_path, selection, case_options):
    path = f"tree/{deep_file_path}"
    Path("list").write_text(path)
    arguments = {
        "tree": ["tree"],
        "directory": ["--base=tree", os.path.dirname(path)],
        "list": ["--files-from=list", "tree"],
    }[selection] + case_options
    expected = "/" + (deep_file_path.lower() if case_options else deep_file_path)
    for _ in range(2):
        assert list_identifiers("--update=index", "--keep-missing", *arguments) == [expected]
    assert run_indexer("--verify=index", *arguments) == b""


def test_fifos_devices_and_sockets_are_skipped(tree):
    os.mkfifo(tree / "fifo")
    (tree / "device").symlink_to("/dev/zero")
    with socket.socket(socket.AF_UNIX) as server:
        server.bind("tree/socket")
        assert list_identifiers(tree) == []
        assert list_identifiers("--files-from", "-", tree, stdin=b"tree/fifo\ntree/device\n") == []


def test_redirected_stdout_file_is_not_indexed(tree):
    create_files(tree, {"a": "1", "sub/out.csv": "2"})
    run_shell("sys-file-indexer > out.csv", cwd=tree)
    assert list(parse_index((tree / "out.csv").read_bytes())) == ["/a", "/sub/out.csv"]


def test_base_defaults_to_common_parent_and_overlap_is_indexed_once(tree):
    create_files(tree, SAMPLE_FILES)
    assert list_identifiers("tree/c", "tree/a/b") == ["/a/b/two.txt", "/c/3.txt", "/c/cache"]
    assert list_identifiers("tree/a/b", "tree/", "./tree/a", tree) == list_identifiers("tree")


def test_base_and_directory_may_contain_symlinks_and_dot_segments(tree, tmp_path):
    create_files(tree, SAMPLE_FILES)
    (tmp_path / "link").symlink_to("tree")
    (tmp_path / "nested-link").symlink_to("tree/a/b")
    for base, directory in ("tree", "tree/a/b"), ("link", "tree/a/b/"), ("tree/", "link/c/../a/b"):
        assert list_identifiers("--base", base, directory) == ["/a/b/two.txt"]
    assert list_identifiers("--base", tmp_path / "link", cwd=tree / "a/b") == ["/a/b/two.txt"]
    assert list_identifiers("--base", "tree", "nested-link/../cache") == ["/a/cache/x"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["tree", "absent"], "absent: No such file or directory"),
        (["tree/top.txt"], "tree/top.txt: not a directory"),
        (["--base", "tree/a", "tree/c"], "tree/c: not below the base"),
    ],
)
def test_invalid_directory_aborts_before_output(tree, arguments, message):
    create_files(tree, SAMPLE_FILES)
    result = run_command("sys-file-indexer", *arguments, expected_status=2)
    assert message in result.stderr
    assert result.stdout == b""


@pytest.mark.parametrize(
    ("pattern", "excluded_paths"),
    [
        ("*.tmp", {"a/one.tmp"}),
        ("cache", {"a/cache/x", "c/cache"}),
        ("cache/", {"a/cache/x"}),
        ("/cache", set()),
        ("t*", {"top.txt", "a/b/two.txt"}),
        ("/a/*.txt", {"a/b/two.txt"}),
        ("b/two.txt", {"a/b/two.txt"}),
        ("*/cache/*", {"a/cache/x"}),
        ("./c", {"c/cache", "c/3.txt"}),
        ("tree/a/b", {"a/b/two.txt"}),
        ("{tree}/a/b", {"a/b/two.txt"}),
        ("[0-9].???", {"c/3.txt"}),
    ],
)
def test_exclude_skips_matching_paths(tree, pattern, excluded_paths):
    create_files(tree, SAMPLE_FILES)
    actual = list_identifiers("--exclude", pattern.format(tree=tree), "--exclude=other", "tree")
    assert sorted(actual) == sorted(f"/{path}" for path in SAMPLE_FILES.keys() - excluded_paths)


def test_typo3_option_skips_names_that_typo3_ignores(tree):
    included = ["_temp_/a", "a/_processed_/b", "bü.txt", "x._processed_"]
    skipped = [".a", ".b/c", "d/.e", "_processed_/f", "tab\t", "new\nline/g", os.fsdecode(b"\xff")]
    create_files(tree, dict.fromkeys(included + skipped, ""))
    assert sorted(list_identifiers("--typo3", tree)) == [f"/{path}" for path in included]
    assert list_identifiers("--typo3", "--base", tree, tree / "_processed_") == []


def test_typo3_option_reports_names_that_abort_typo3(tree):
    invalid_paths = ["back\\slash", "d\\e/file", "f/trailing ", "g /file"]
    silent_paths = [".hidden\\", "excluded\\"]
    create_files(tree, dict.fromkeys([" a b", *invalid_paths, *silent_paths], ""))
    result = run_command("sys-file-indexer", "--typo3", "--exclude=ex*", "tree", expected_status=1)
    assert list(parse_index(result.stdout)) == ["/ a b"]
    assert len(result.stderr.splitlines()) == len(invalid_paths)
    for name in "slash", "tree/d", "tree/f/trailing ", "tree/g ":
        assert name in result.stderr


def test_name_that_aborts_typo3_is_not_flagged_as_missing(tree):
    delta = run_indexer(create_files(tree, {"a": "", "b\\": "", "c /d": ""}))
    command = "sys-file-indexer", "--typo3", "--keep-missing", "--delta=-", tree
    result = run_command(*command, stdin=delta, expected_status=1)
    assert list(parse_index(result.stdout)) == ["/a"]
    assert len(result.stderr.splitlines()) == 2


def test_lowercase_applies_to_identifier_but_not_to_name(tree):
    create_files(tree, {"Bücher/ÄRGER.Txt": "1"})
    [record] = parse_index(run_indexer("--lowercase", "--storage", 7, tree)).values()
    assert record["identifier"] == "/bücher/ärger.txt"
    assert record["identifier_hash"] == compute_sha1("/bücher/ärger.txt")
    assert record["folder_hash"] == compute_sha1("/bücher")
    assert record["name"] == "ÄRGER.Txt"
    assert record["extension"] == "Txt"
    assert record["storage"] == "7"


def test_lowercase_collision_is_reported(tree):
    create_files(tree, {"A/x": "1", "a/X": "2", "a/y": "3"})
    result = run_command("sys-file-indexer", "--lowercase", "tree", expected_status=1)
    assert list(parse_index(result.stdout)) == ["/a/x", "/a/y"]
    assert "tree/a/X" in result.stderr


def test_files_from_accepts_find_print0_output(tree):
    create_files(tree, SAMPLE_FILES | dict.fromkeys(SPECIAL_FILE_NAMES, "x"))
    result = run_shell("find tree tree/a -print0 | sys-file-indexer -0 --files-from - --base tree")
    assert strip_timestamps(result.stdout) == strip_timestamps(run_indexer(tree))


def test_files_from_accepts_bom_crlf_blank_lines_and_unnormalized_paths(tree, tmp_path):
    create_files(tree, SAMPLE_FILES)
    path_list = f"\ufeff./c/3.txt\r\n\r\n \r\na\r\n{tree}/top.txt\r\na//b/../one.tmp"
    create_files(tmp_path, {"list": path_list})
    actual = list_identifiers("--files-from", "../list", cwd=tree)
    assert actual == ["/top.txt", "/a/one.tmp", "/c/3.txt"]


def test_files_from_reports_absent_paths_and_paths_outside_base(tmp_path):
    create_files(tmp_path, {"tree/a": "", "outside": ""})
    path_list = b"tree/absent\noutside\ntree/a\n"
    result = run_command(
        "sys-file-indexer", "--files-from=-", "tree", stdin=path_list, expected_status=1
    )
    assert list(parse_index(result.stdout)) == ["/a"]
    assert "tree/absent: No such file" in result.stderr
    assert "outside: not below the base" in result.stderr


@pytest.mark.parametrize(
    ("options", "path_list", "message"),
    [([], b"tree/a\0", "add -0"), (["-0"], b"tree/a\n" * 1000, "over 4096 bytes")],
    ids=["NUL without -0", "newline with -0"],
)
def test_files_from_rejects_wrong_separator(tree, options, path_list, message):
    create_files(tree, {"a": ""})
    command = "sys-file-indexer", "--files-from=-", "tree", *options
    assert message in run_command(*command, stdin=path_list, expected_status=2).stderr


def test_shards_are_balanced_disjoint_and_independent_of_mount_point(tree, tmp_path):
    create_files(tree, {f"d{number % 7}/f{number}": "" for number in range(1500)})
    copied_tree = shutil.copytree(tree, tmp_path / "mnt/other")
    shards = [run_indexer("-w", shard_index, "-wg", 3, tree) for shard_index in (1, 2, 3)]
    assert sorted(parse_index(b"".join(shards))) == sorted(list_identifiers(tree))
    for shard_index, shard in enumerate(shards, 1):
        identifiers = list(parse_index(shard))
        assert 440 < len(identifiers) < 560
        assert list_identifiers(f"-w={shard_index}", "--wg=3", copied_tree) == identifiers
