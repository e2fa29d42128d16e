"""Which files a watch of a directory reads, in line mode and in file mode."""

import os
import shutil
import stat
from functools import partial
from pathlib import Path

import pytest

from filefeed.core.inotify import DirectoryMonitor
from filefeed.core.reporter import Reporter
from filefeed.watch.discovery.scanner import Scanner
from filefeed.watch.discovery.selection import FileKind
from filefeed.watch.settings import Collection, Settings
from support.bc_watch import (
    WatchProcess,
    create_idle_files,
    get_sorted_texts,
    get_stored_texts,
    get_texts,
    import_once,
    join_lines,
    list_watches,
    make_numbered_lines,
    run_bc_watch,
)
from support.files import append_to_file, write_file
from support.process import get_unprivileged_prefix, parse_json_lines, run_shell

both_modes = pytest.mark.parametrize("mode", ["line", "file"])


@both_modes
@pytest.mark.parametrize("options", [[], ["--poll"]])
def test_created_and_moved_in_subdirectories_are_watched(mode, options):
    create_idle_files("in/a", "moved/sub/b")
    with WatchProcess("in", mode, *options) as watch:
        watch.read_json_lines(1)
        create_idle_files("in/new/deep/c")
        os.rename("moved", "in/moved")
        watch.read_json_lines(3)
        create_idle_files("in/moved/sub/d")
        actual = get_sorted_texts(watch.read_json_lines(4))
    assert actual == ["in/a", "in/moved/sub/d", "in/new/deep/c", "moved/sub/b"]


@both_modes
def test_include_and_exclude_select_files(mode):
    create_idle_files(
        "in/a.log", "in/b.txt", "in/c.tmp", "in/old/d.log", "in/sub/e.log", "in/sub/debug.log"
    )
    globs = "--include=*.log", "--include=*.txt", "--exclude=old", "--exclude=sub/debug*"
    selected = get_sorted_texts(import_once("in", mode, *globs))
    assert selected == ["in/a.log", "in/b.txt", "in/sub/e.log"]
    remaining = get_sorted_texts(import_once("in", mode))
    assert remaining == ["in/c.tmp", "in/old/d.log", "in/sub/debug.log"]


@both_modes
def test_temporary_files_special_files_datastores_and_own_output_are_skipped(mode):
    create_idle_files("a", ".a.swp", "a~")
    os.mkfifo("fifo")
    os.symlink(".", "loop")
    os.symlink("nonexistent", "dangling")
    os.symlink("a", "link_to_a")
    import_once("-", collection="other.c", stdin=b"in another datastore\n")
    for expected in ["a"], []:
        run_shell(f"bc-watch --home=home --once . ds.c {mode} > output 2> errors")
        assert get_sorted_texts(parse_json_lines(Path("output").read_bytes())) == expected


@both_modes
def test_unreadable_path_is_reported_and_read_by_next_run(mode):
    create_idle_files("in/a", "in/secret", "in/private/b")
    unreadable_paths = "in/secret", "in/private"
    for path in unreadable_paths:
        os.chmod(path, 0)
    result = run_bc_watch(
        "--once", "in", "ds.c", mode, prefix=get_unprivileged_prefix(), expected_status=1
    )
    assert get_sorted_texts(parse_json_lines(result.stdout)) == ["in/a"]
    for path in unreadable_paths:
        assert f"{path}: Permission denied" in result.stderr
        os.chmod(path, 0o700)
    assert get_sorted_texts(import_once("in", mode)) == ["in/private/b", "in/secret"]


@pytest.mark.parametrize(("mode", "expected_row_count"), [("line", 600), ("file", 300)])
def test_more_files_than_descriptor_limit_are_watched(mode, expected_row_count):
    paths = [f"in/{number}" for number in range(300)]
    create_idle_files(*paths)
    with WatchProcess("in", mode, prefix=["prlimit", "--nofile=100"]) as watch:
        assert get_sorted_texts(watch.read_json_lines(300)) == sorted(paths)
        for path in paths:
            append_to_file(path, "appended\n")
        watch.read_json_lines(600)
    assert len(get_stored_texts()) == expected_row_count


def test_large_backlog_does_not_starve_other_files():
    write_file("in/large", join_lines(make_numbered_lines("x" * 100, 100_000)))
    write_file("in/small", "small\n")
    import_once("in", "-q")
    assert get_stored_texts().index("small") < 25_000


@both_modes
def test_paths_outside_ftp_root_are_rejected(mode):
    create_idle_files("ftp/in/a", "secret/b")
    os.symlink("../../secret/b", "ftp/in/link")
    os.symlink("../secret", "ftp/out")
    options = "--once", "--ftp-root=ftp"
    for location in "/../secret", "/out", "/in/link":
        assert (
            "outside --ftp-root"
            in run_bc_watch(*options, location, "ds.c", mode, expected_status=2).stderr
        )
    assert (
        "an absolute path" in run_bc_watch(*options, "in", "ds.c", mode, expected_status=2).stderr
    )
    result = run_bc_watch(*options, "/in", "ds.c", mode, expected_status=1)
    assert "link: resolves to a path outside --ftp-root" in result.stderr
    assert get_sorted_texts(parse_json_lines(result.stdout)) == ["ftp/in/a"]


def repoint_symlink(path, target):
    os.symlink(target, "next")
    os.rename("next", path)


@pytest.mark.parametrize("location", ["current", "current/a.log"])
def test_repointed_directory_symlink_is_followed_by_running_watch(location):
    create_idle_files("v1/a.log", "v2/a.log")
    os.symlink("v1", "current")
    with WatchProcess(location) as watch:
        watch.read_json_lines(1)
        with watch.suspend_process():
            append_to_file("v1/a.log", "unread\n")
            repoint_symlink("current", "v2")
        records = {record["_txt"]: record for record in watch.read_json_lines(3)}
        run_bc_watch("stop-watch", location, "ds.c")
        watch.wait_for_exit()
    assert sorted(records) == ["unread", "v1/a.log", "v2/a.log"]
    assert records["v2/a.log"]["_file"] == os.path.abspath("current/a.log")


@pytest.mark.parametrize("location", ["current", "current/a.log"])
def test_repointed_directory_symlink_is_followed_by_next_run(location):
    create_idle_files("v1/a.log", "v2/a.log")
    os.symlink("v1", "current")
    import_once(location)
    append_to_file("v1/a.log", "unread\n")
    repoint_symlink("current", "v2")
    assert get_sorted_texts(import_once(location)) == ["unread", "v2/a.log"]
    assert [row["LOCATION"] for row in list_watches()] == [os.path.abspath(location)]


@pytest.mark.parametrize("suffix", ["", "/a.log"])
def test_watch_that_is_registered_under_resolved_location_is_continued(suffix):
    """Commit e75ba96 registered every watch under its resolved location."""
    create_idle_files("v1/a.log", "v2/a.log")
    os.symlink("v1", "current")
    import_once(f"v1{suffix}")
    append_to_file("v1/a.log", "second\n")
    assert get_texts(import_once(f"current{suffix}")) == ["second"]
    run_bc_watch("stop-watch", f"current{suffix}", "ds.c")
    append_to_file("v1/a.log", "third\n")
    repoint_symlink("current", "v2")
    assert get_sorted_texts(import_once(f"current{suffix}")) == ["third", "v2/a.log"]


def test_directory_that_is_replaced_by_symlink_keeps_its_positions():
    create_idle_files("in/a")
    import_once("in")
    shutil.move("in", "elsewhere")
    os.symlink("elsewhere", "in")
    assert import_once("in") == []


def test_parent_reference_after_symlink_is_resolved_like_the_kernel_does():
    create_idle_files("deep/a", "deep/sub/b", "a")
    os.symlink("deep/sub", "link")
    assert get_texts(import_once("link/../a")) == ["deep/a"]


@pytest.mark.parametrize("rotated_name", ["auth.log.1", "auth.log-20270105", "auth.1.log"])
def test_rotation_of_excluded_file_is_excluded(rotated_name):
    create_idle_files("in/auth.log")
    import_once("in", "--exclude=auth.log")
    os.rename("in/auth.log", f"in/{rotated_name}")
    assert import_once("in", "--exclude=auth.log") == []


def test_include_can_select_only_rotations_of_excluded_file():
    create_idle_files("in/a.log", "in/a.log.1")
    assert get_texts(import_once("in", "--exclude=a.log", "--include=a.log.*")) == ["in/a.log.1"]


@pytest.mark.parametrize(
    ("first_args", "second_args"),
    [
        (["in"], ["in/sub/a.log"]),
        (["in/sub/a.log"], ["in"]),
        (["in"], ["in/empty"]),
        (["in", "--include=*.log"], ["in/sub"]),
        (["in/sub/a.log"], ["links"]),
        (["in/sub/a.log"], ["links/a"]),
    ],
)
def test_second_watch_of_same_file_is_refused(first_args, second_args):
    create_idle_files("in/sub/a.log")
    os.mkdir("in/empty")
    os.mkdir("links")
    os.symlink("../in/sub/a.log", "links/a")
    import_once(*first_args)
    result = run_bc_watch("--once", *second_args, "ds.c", expected_status=2)
    assert "would be imported into ds.c twice" in result.stderr
    assert get_stored_texts() == ["in/sub/a.log"]


@pytest.mark.parametrize("option", ["--exclude=sub", "--exclude=a.log", "--include=*.txt"])
def test_watches_with_disjoint_files_share_a_collection(option):
    create_idle_files("in/sub/a.log", "in/b.txt")
    import_once("in", option)
    import_once("in/sub/a.log")
    assert get_stored_texts() == ["in/b.txt", "in/sub/a.log"]
    run_bc_watch("--once", "in", "ds.c", expected_status=2)


def scan_with_owners(monkeypatch, owners_by_path):
    """Return the files to read in ./in, with simulated owners, which only root could assign."""
    owners_by_inode = {os.lstat(path).st_ino: owner for path, owner in owners_by_path.items()}

    def call_with_owner(stat_function, *args, **options):
        values = list(stat_function(*args, **options))
        values[stat.ST_UID] = owners_by_inode.get(values[stat.ST_INO], values[stat.ST_UID])
        return os.stat_result(values)

    location = os.fsencode(os.path.abspath("in"))
    settings = Settings(Collection(b"/nonexistent", "ds", "c"), location, is_directory=True)
    scanner = Scanner(settings, DirectoryMonitor(use_polling=True), Reporter("bc-watch"))
    with monkeypatch.context() as patch:
        for name in "lstat", "fstat":
            patch.setattr(os, name, partial(call_with_owner, getattr(os, name)))
        found_files = [file for file in scanner.scan_files((), ()) if file.kind <= FileKind.ROTATED]
    return {os.path.relpath(os.fsdecode(file.path)) for file in found_files}


@pytest.mark.parametrize(
    ("owners_by_path", "expected_paths"),
    [
        ({"in/link": 0, "data/a": 7001, "data/a.1": 7001}, {"data/a", "data/a.1"}),
        ({"data/a": 7001, "data/a.1": 7001}, {"data/a", "data/a.1"}),
        ({"in/link": 7001, "data/a": 7001, "data/a.1": 7001}, {"data/a", "data/a.1"}),
        ({"in/link": 7001, "data/a": 7001}, {"data/a"}),
        ({"in/link": 7001}, set()),
        ({"in/link": 7001, "data/a": 7002, "data/a.1": 7002}, set()),
        ({"directory_link": 7001}, set()),
    ],
)
def test_symlink_is_followed_only_if_its_owner_is_trusted(
    owners_by_path, expected_paths, monkeypatch, capfd
):
    create_idle_files("data/a", "data/a.1")
    os.mkdir("in")
    os.symlink("data", "directory_link")
    os.symlink("../directory_link/a", "in/link")
    assert scan_with_owners(monkeypatch, owners_by_path) == expected_paths
    assert capfd.readouterr().err.count("in/link: symlink not followed") == 2 - len(expected_paths)


def test_untrusted_symlink_does_not_hide_included_file(monkeypatch):
    create_idle_files("in/a")
    os.symlink("a", "in/link")
    assert scan_with_owners(monkeypatch, {"in/link": 7001}) == {"in/a"}
