"""File mode: one record per file, replaced when the file is rewritten or renamed."""

import base64
import gzip
import os
import random
import time
from contextlib import nullcontext
from pathlib import Path

import pytest

from support.bc_watch import (
    IDLE_TIMEOUT_SECONDS,
    WatchProcess,
    create_idle_files,
    get_sorted_texts,
    get_stored_texts,
    import_once,
    query_datastore,
    run_bc_watch,
)
from support.files import write_file
from support.process import run_shell, wait_until


def test_file_is_stored_only_after_writer_closes_it():
    """An open file is not stored even if its mtime is older than the idle timeout."""
    os.mkdir("in")
    with WatchProcess("in", "file") as watch:
        watch.wait_until_started()
        with open("in/open", "wb", buffering=0) as open_file:
            open_file.write(b"first half, ")
            os.utime("in/open", (0, time.time() - 2 * IDLE_TIMEOUT_SECONDS))
            write_file("in/closed", "closed")
            assert watch.read_texts(1) == ["closed"]
            open_file.write(b"second half")
        assert watch.read_texts(2) == ["closed", "first half, second half"]


def test_record_keeps_id_through_rewrite_rename_and_deletion():
    write_file("in/a", "one")
    with WatchProcess("in", "file") as watch:
        watch.read_json_lines(1)
        write_file("in/a", "two")
        wait_until(lambda: get_stored_texts() == ["two"])
        write_file("in/a.new", "three")
        os.rename("in/a.new", "in/a")
        wait_until(lambda: get_stored_texts() == ["three"])
    os.rename("in/a", "in/b")
    import_once("in", "file")
    os.utime("in/b")
    assert import_once("in", "file") == []
    os.unlink("in/b")
    assert import_once("in", "file") == []
    rows = query_datastore("SELECT _id, _file, _txt FROM c")
    assert rows == [(1, os.path.abspath("in/b"), "three")]


def test_file_content_is_decompressed_and_decoded():
    write_file("in/windows", "\ufeffa\r\nb\r\n".encode("utf-16-le"))
    write_file("in/compressed.gz", gzip.compress(b"compressed"))
    write_file("in/binary", b"\x89PNG\r\n\0")
    write_file("in/empty", "")
    records = {os.path.basename(record["_file"]): record for record in import_once("in", "file")}
    assert base64.b64decode(records.pop("binary")["_raw"]) == b"\x89PNG\r\n\0"
    texts_by_name = {name: record["_txt"] for name, record in records.items()}
    assert texts_by_name == {"windows": "a\nb\n", "compressed.gz": "compressed", "empty": ""}


def test_file_over_max_file_is_reported_and_skipped():
    write_file("in/at_limit", "x" * 1024)
    write_file("in/large", "x" * 1025)
    write_file("in/large.gz", gzip.compress(b"x" * 10**6))
    result = run_bc_watch("--once", "in", "ds.c", "file", "--max-file=1K", expected_status=1)
    assert result.stderr.count("skipped a file larger than 1,024 bytes") == 2
    assert get_stored_texts() == ["x" * 1024]


def test_from_end_skips_existing_files_until_they_change():
    create_idle_files("in/old", "in/rewritten")
    assert import_once("in", "file", "--from-end") == []
    create_idle_files("in/new")
    write_file("in/rewritten", "changed")
    assert get_sorted_texts(import_once("in", "file", "--from-end")) == ["changed", "in/new"]


@pytest.mark.parametrize("has_same_names", [True, False])
@pytest.mark.parametrize("has_generations", [True, False])
def test_other_files_with_same_mtime_on_reused_inodes_get_own_records(
    has_same_names, has_generations
):
    """The inodes are kept, and the stored generations are made to differ or to be unknown."""
    for number in range(50):
        write_file(f"in/a{number}", f"a{number}")
        os.utime(f"in/a{number}", (0, 1_700_000_000))
    import_once("in", "file")
    generation = int(has_generations)
    query_datastore(f"UPDATE _positions SET state = json_set(state, '$.generation', {generation})")
    for number in range(50):
        path = f"in/{'a' if has_same_names else 'b'}{number}"
        os.rename(f"in/a{number}", path)
        write_file(path, f"b{number}")
        os.utime(path, (0, 1_700_000_000))
    import_once("in", "file", expect_stderr=has_same_names and not has_generations)
    assert len(get_stored_texts()) == 100


def test_file_that_is_recreated_between_runs_gets_own_record():
    write_file("in/export.csv", "Monday")
    import_once("in", "file")
    with open("in/export.csv"):  # Prevents the reuse of its inode, which would prove the deletion.
        os.unlink("in/export.csv")
        write_file("in/export.csv", "Tuesday")
    result = run_bc_watch("--once", "in", "ds.c", "file", expect_stderr=True)
    assert "export.csv: replaced or recreated since the last run" in result.stderr
    assert get_stored_texts() == ["Monday", "Tuesday"]


def test_file_that_is_recreated_while_watch_runs_gets_own_record():
    write_file("in/export.csv", "Monday")
    with WatchProcess("in", "file") as watch:
        watch.read_json_lines(1)
        with watch.suspend_process():
            os.unlink("in/export.csv")
            write_file("in/export.csv", "Tuesday")
        watch.read_json_lines(2)
    assert get_stored_texts() == ["Monday", "Tuesday"]


def test_restored_directory_keeps_its_records():
    create_idle_files("in/a", "in/b")
    import_once("in", "file")
    run_shell("cp -a in backup; rm -r in; mv backup in")
    assert import_once("in", "file") == []


def apply_random_change(rng, paths, content):
    """Write `content` to one of `paths` in place, or swap two of them."""
    first_path, second_path = rng.sample(paths, 2)
    if rng.random() < 0.5:
        write_file(first_path, content)
    else:
        os.rename(first_path, "in/swap")
        os.rename(second_path, first_path)
        os.rename("in/swap", second_path)


def is_each_file_stored(paths):
    expected = [(path, Path(path).read_text()) for path in paths]
    return query_datastore("SELECT _file, _txt FROM c ORDER BY _file") == expected


@pytest.mark.parametrize("seed", range(int(os.environ.get("SEEDS", 80)) // 40))
def test_each_file_has_one_record_after_random_rewrites_swaps_and_crashes(seed):
    """Only a running watch can tell a replacement by a rename from a deletion and a new file."""
    rng = random.Random(seed)
    paths = [os.path.abspath(f"in/{name}") for name in "abcd"]
    for path in paths:
        write_file(path, path)
    import_once("in", "file")
    for round_index in range(8):
        with WatchProcess("in", "file", "-q") if rng.random() < 0.5 else nullcontext() as watch:
            if watch:
                write_file(path := rng.choice(paths), f"{round_index} in place")
                wait_until(lambda: is_each_file_stored(paths))
                write_file("in/new", f"{round_index} renamed")
                os.rename("in/new", path)
                wait_until(lambda: is_each_file_stored(paths))
            for step_index in range(6):
                time.sleep(rng.choice([0, 0, 0.05]))  # Varies the interleaving with the watch.
                apply_random_change(rng, paths, f"{round_index} {step_index}")
            if watch:
                watch.simulate_crash()
        import_once("in", "file")
        assert is_each_file_stored(paths)
