"""Reuse of cached records with -delta and --trust-mtime."""

import mmap
import os
import random
import shutil
from contextlib import contextmanager

import pytest
from inotify_simple import INotify, flags

from support.files import SPECIAL_FILE_NAMES, create_files, wait_for_next_second
from support.index_stream import (
    build_record,
    compute_sha1,
    parse_index,
    run_indexer,
    strip_timestamps,
)
from support.process import run_command, run_shell

# No file has this digest, so a record that contains it was copied from the delta.
SENTINEL_DIGEST = "f" * 40


def create_reusable_index(tree):
    """Index `tree` in a later second than its ctimes, so that every record is reusable."""
    wait_for_next_second()
    return run_indexer(tree)


def run_with_delta(tree, delta, *options):
    """Index `tree` with the stream `delta` as its -delta file, and return the output."""
    delta_path = tree.parent / "delta.csv"
    delta_path.write_bytes(delta)
    return run_indexer("-delta", delta_path, *options, tree)


@contextmanager
def track_opened_files(tree):
    """Yield a set that receives, on exit, the names of the files opened below `tree`."""
    opened_names = set()
    with INotify() as inotify:
        for directory, _, _ in os.walk(tree):
            inotify.add_watch(directory, flags.OPEN)
        yield opened_names
        opened_names.update(event.name for event in inotify.read(0) if not event.mask & flags.ISDIR)


def write_preserving_mtime(path, content):
    stat_result = path.stat()
    path.write_text(content)
    os.utime(path, ns=(stat_result.st_atime_ns, stat_result.st_mtime_ns))


def swap_paths(first_path, second_path):
    os.rename(first_path, "swap.tmp")
    os.rename(second_path, first_path)
    os.rename("swap.tmp", second_path)


def test_only_changed_files_are_opened(tree):
    create_files(tree, {f"{name}/{name}": "x" for name in SPECIAL_FILE_NAMES})
    create_files(tree, {f"large/{number}": str(number) for number in range(1500)})
    create_files(tree, {f"large/{name}": "x" for name in SPECIAL_FILE_NAMES})
    delta = create_reusable_index(tree)
    with track_opened_files(tree) as opened_names:
        assert run_with_delta(tree, delta) == delta
    assert opened_names == set()

    create_files(tree, {"large/700": "changed", "large/new": ""})
    (tree / "large/3").unlink()
    with track_opened_files(tree) as opened_names:
        stream = run_with_delta(tree, delta)
    assert opened_names == {"700", "new"}
    assert strip_timestamps(stream) == strip_timestamps(run_indexer(tree))


def test_shuffled_overlapping_and_crlf_deltas_are_combined(tree, tmp_path):
    create_files(tree, {f"d{number % 3}/{number}": str(number) for number in range(30)})
    expected = create_reusable_index(tree)
    lines = expected.splitlines(keepends=True)
    records = [b"".join(lines[start : start + 2]) for start in range(0, len(lines), 2)]
    random.Random(0).shuffle(records)
    windows_delta = b"\xef\xbb\xbf" + b"\n".join(records[:20]).replace(b"\n", b"\r\n")
    create_files(tmp_path, {"first": windows_delta, "second": b"".join(records[15:25])})
    options = "-delta=first", "--delta", "second", "-delta", "-"
    with track_opened_files(tree) as opened_names:
        assert run_indexer(*options, tree, stdin=b"".join(records[25:])) == expected
    assert opened_names == set()


def test_edit_directly_after_scan_is_detected(tree):
    wait_for_next_second()
    delta = run_indexer(create_files(tree, {"a": "old"}))
    write_preserving_mtime(tree / "a", "new")
    wait_for_next_second()
    assert parse_index(run_with_delta(tree, delta))["/a"]["sha1"] == compute_sha1("new")


@pytest.mark.parametrize("is_owner", [True, False])
def test_second_write_through_open_mapping_is_detected(tree, is_owner):
    """Only the first write to a page updates the times. Only the owner can test for writers."""
    path = create_files(tree, {"a": "000"}) / "a"
    command = ["sys-file-indexer", "--update", "index.csv", tree]
    if not is_owner and os.geteuid() == 0:
        os.chown(path, 1, 1)
        command = ["setpriv", "--bounding-set=-lease", *command]
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        mapping[:] = b"old"
        wait_for_next_second()
        run_command(*command)
        mapping[:] = b"new"
    assert parse_index(run_command(*command).stdout)["/a"]["sha1"] == compute_sha1("new")


@pytest.mark.parametrize(("read_delay_seconds", "expected_content"), [(0, "new"), (1, "old")])
def test_record_is_reused_only_if_tstamp_is_after_ctime(tree, read_delay_seconds, expected_content):
    """An edit in the second of the read may have followed the read without changing the ctime."""
    os.utime(create_files(tree, {"a": "new"}) / "a", (9, 9))
    ctime = (tree / "a").stat().st_ctime_ns // 10**9
    wait_for_next_second()
    delta = build_record(
        "/a", "old", tstamp=ctime + read_delay_seconds, creation_date=ctime, modification_date=9
    )
    assert parse_index(run_with_delta(tree, delta))["/a"]["sha1"] == compute_sha1(expected_content)


def test_changes_that_preserve_size_and_mtime_are_detected(tree, tmp_path):
    paths = ["edited", "restored", "first/f", "second/f", "replaced/f"]
    create_files(tree, {path: str(number) for number, path in enumerate(paths)})
    create_files(tmp_path, {"backup": "x", "replacement/f": "y"})
    for path in [*map(tree.joinpath, paths), tmp_path / "backup", tmp_path / "replacement/f"]:
        os.utime(path, (1e9, 1e9))
    (tree / "file-link").symlink_to("first/f")
    (tree / "directory-link").symlink_to("first")
    delta = create_reusable_index(tree)

    write_preserving_mtime(tree / "edited", "z")
    (tmp_path / "backup").replace(tree / "restored")
    run_shell("mv replaced ../removed; mv ../replacement replaced", cwd=tree)
    run_shell("ln -sfn second/f file-link; ln -sfn second directory-link", cwd=tree)
    assert strip_timestamps(run_with_delta(tree, delta)) == strip_timestamps(run_indexer(tree))

    run_shell("mv first tmp; mv second first; mv tmp second", cwd=tree)
    assert strip_timestamps(run_with_delta(tree, delta)) == strip_timestamps(run_indexer(tree))


def test_options_of_delta_do_not_affect_output(tree):
    create_files(tree, {"Dir/Name": "1", "plain": "2"})
    wait_for_next_second()
    option_sets = [[], ["-md5"], ["--storage=2"], ["--lowercase"]]
    full_indexes = [run_indexer(*options, tree) for options in option_sets]
    for options, expected in zip(option_sets, full_indexes, strict=True):
        for delta in full_indexes:
            actual = run_with_delta(tree, delta, *options)
            assert strip_timestamps(actual) == strip_timestamps(expected)
        with track_opened_files(tree) as opened_names:
            run_with_delta(tree, expected, *options)
        assert opened_names == set()


def test_trust_mtime_ignores_ctime_for_one_run(tree, tmp_path):
    create_files(tree, {"unchanged": "1", "same-stat": "2", "resized": "3", "touched": "4"})
    delta = create_reusable_index(tree)
    copied_tree = shutil.copytree(tree, tmp_path / "copy")
    write_preserving_mtime(copied_tree / "same-stat", "x")
    write_preserving_mtime(copied_tree / "resized", "33")
    os.utime(copied_tree / "touched", (5, 5))
    with track_opened_files(copied_tree) as opened_names:
        stream = run_with_delta(copied_tree, delta, "--trust-mtime")
    assert opened_names == {"resized", "touched"}
    records = parse_index(stream)
    assert records["/same-stat"]["sha1"] == compute_sha1("2")
    new_ctime = int((copied_tree / "unchanged").stat().st_ctime)
    assert records["/unchanged"]["creation_date"] == str(new_ctime)
    assert parse_index(run_with_delta(copied_tree, stream))["/same-stat"]["sha1"] == compute_sha1(
        "x"
    )


def test_newest_cached_record_is_used(tree):
    os.utime(create_files(tree, {"a": "1"}) / "a", (9, 9))
    older = build_record("/a", "2", modification_date=9, tstamp=1700000102)
    newer = build_record("/a", "3", modification_date=9, tstamp=1700000103)
    for delta in older + newer, newer + older:
        records = parse_index(run_with_delta(tree, delta, "--trust-mtime"))
        assert records["/a"]["sha1"] == compute_sha1("3")


@pytest.mark.parametrize("prefix", ["", "tree/", "{tree}/"])
def test_go_index_supplies_digests_and_types_are_detected_again(tree, prefix):
    files = {"d/a.txt": "words.", "d/a.gif": "GIF89a", "edited": "123456", "unhashed": "123456"}
    create_files(tree, files)
    for path in files:
        os.utime(tree / path, (9, 9))
    read_time = int((tree / "unhashed").stat().st_ctime) + 1

    def build_go_record(
        path, tstamp=read_time, digest=SENTINEL_DIGEST, mime_type="application/octet-stream"
    ):
        """Return a record in the Go format: the tstamp of its meta: line is the mtime."""
        record = build_record(
            prefix.format(tree=tree) + path, "123456", sha1=digest, mime_type=mime_type,
            tstamp=tstamp, creation_date=tstamp, modification_date=9,
        )  # fmt: skip
        return record.replace(b'meta:"UID","0","%d"' % tstamp, b'meta:"UID","0","9"')

    delta = (
        build_go_record("d/a.txt")
        + build_go_record("edited", tstamp=read_time - 1000)
        + build_go_record("unhashed", digest="0" * 40)
        + build_go_record("d/a.gif", mime_type="image/gif")
    )
    with track_opened_files(tree) as opened_names:
        stream = run_indexer("-delta", "-", "tree", stdin=delta)
    assert "a.gif" not in opened_names
    assert strip_timestamps(stream) == [
        record | {"sha1": SENTINEL_DIGEST} if record["name"] in ("a.txt", "a.gif") else record
        for record in strip_timestamps(run_indexer(tree))
    ]


def test_truncated_delta_gives_complete_index(tree):
    delta = create_reusable_index(create_files(tree, {name: name for name in "01234"}))
    for length in [0, 3, delta.index(b"\n") + 1, *random.Random(0).sample(range(len(delta)), 12)]:
        assert strip_timestamps(run_with_delta(tree, delta[:length])) == strip_timestamps(delta)


def test_delta_overwritten_by_tee_gives_complete_index(tree, tmp_path):
    delta = create_reusable_index(create_files(tree, {name: name for name in "01234"}))
    (tmp_path / "normal.csv").write_bytes(delta)
    result = run_shell("sys-file-indexer -delta normal.csv tree | tee normal.csv")
    assert strip_timestamps(result.stdout) == strip_timestamps(delta)


@pytest.mark.parametrize(
    ("delta_path", "message"),
    [
        ("absent", "absent: No such file"),
        ("junk", 'junk:1: expected a line that starts with "file:"'),
        ("split", "already split"),
        ("/dev/zero", "NUL"),
    ],
)
def test_invalid_delta_is_reported_and_index_is_complete(tmp_path, delta_path, message):
    create_files(tmp_path, {"tree/a": "1", "junk": "hello\n", "split": '"1","0"\n'})
    result = run_command("sys-file-indexer", "-delta", delta_path, "tree", expected_status=1)
    assert message in result.stderr
    assert parse_index(result.stdout)["/a"]["sha1"] == compute_sha1("1")


def test_delta_scan_equals_full_scan_after_random_changes(tree):
    rng = random.Random(5)
    paths = [f"{directory}/{name}" for directory in "abcd" for name in "wxyz"]
    create_files(tree, {path: rng.choice("0123456789") for path in paths})
    # Files with equal name, size and times are indistinguishable (DELTAS in the manual).
    for mtime, path in enumerate(paths):
        os.utime(tree / path, (mtime, mtime))
    stream = create_reusable_index(tree)
    for step in range(16):
        first_path, second_path = (tree / path for path in rng.sample(paths, 2))
        match rng.randrange(3):
            case 0:
                write_preserving_mtime(first_path, rng.choice("0123456789"))
            case 1:
                swap_paths(first_path, second_path)
            case 2 if first_path.parent != second_path.parent:
                swap_paths(first_path.parent, second_path.parent)
        if step % 4 == 0:
            wait_for_next_second()
        stream = run_with_delta(tree, stream)
        assert strip_timestamps(stream) == strip_timestamps(run_indexer(tree)), f"step {step}"
