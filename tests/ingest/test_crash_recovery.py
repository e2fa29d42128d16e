"""A restart completes the work of a run that was killed or failed at any point."""

import os
import random
import re
import shutil
import signal
import time
from itertools import batched
from pathlib import Path

import pytest

from support.files import get_shared_path
from support.process import get_process_state, requires_program, run_command, wait_until
from support.programmes import EXAMPLE_XML, make_programme, make_programmes, number_files
from support.rtv_ingest import (
    COLD_DIRECTORY,
    FAILED_DIRECTORY,
    HOT_DIRECTORY,
    NO_VERIFY,
    OVERWRITE,
    REPOSITORY,
    WORK_DIRECTORY,
    IngestProcess,
    add_hot_files,
    count_valid_objects,
    get_statuses,
    get_values,
    list_names,
    parse_json_output,
    read_files,
    run_ingest,
    run_once,
    run_with_injected_fault,
    show_object,
)


def is_running(pid):
    try:
        return get_process_state(pid) != "Z"
    except FileNotFoundError, ProcessLookupError:
        return False


def run_and_kill(args, delay_seconds):
    """Kill rtv-ingest `delay_seconds` after its first worker starts, and return its results."""
    with IngestProcess(*args) as process:
        worker_pids = wait_until(process.get_child_pids)
        time.sleep(delay_seconds)
        process.kill()
        results = process.wait_for_results(-signal.SIGKILL)
    wait_until(lambda: not any(map(is_running, worker_pids)))
    return results


def test_repeated_sigkill_loses_and_duplicates_no_programme():
    real_xml = get_shared_path("radio-tv/programmes/2012-11-15_09-40-00_dr1.xml").read_text()
    files = number_files(
        real_xml.replace("5446075", str(number)).replace("000001Tvmeter", f"{number}Tvmeter")
        for number in range(2000)
    ) | {"real.xml": real_xml}
    args = "-s", get_shared_path("radio-tv/schema/exportedRadioTVProgram.xsd")
    rng = random.Random(3)
    results = []
    for batch in batched(files.items(), 170, strict=False):
        add_hot_files(dict(batch))
        results += run_and_kill(args, delay_seconds=rng.uniform(0, 0.15))
    results += run_ingest("--once", *args)
    assert set(get_values(results, "file")) == set(files)
    assert len(set(get_values(results, "pid"))) == len(files)
    assert read_files(COLD_DIRECTORY) == files
    assert list_names(HOT_DIRECTORY) == []
    assert list_names(FAILED_DIRECTORY) == []
    assert list_names(WORK_DIRECTORY / "stage") == []
    assert set(get_values(run_ingest("--list"), "version")) == {"v1"}
    assert count_valid_objects() == len(files)


@requires_program("strace")
@pytest.mark.parametrize(
    ("fault", "syscalls", "is_cross_device"),
    [
        ("signal=KILL", "/^rename(at)?$", False),
        ("signal=KILL", "renameat2", True),
        ("signal=KILL", "/^unlink", True),
        ("error=ENOSPC", "/^mkdir", False),
        ("error=EIO", "/^rename(at)?$", False),
    ],
)
def test_restart_recovers_from_fault_at_each_syscall(
    fault, syscalls, is_cross_device, other_filesystem, tmp_path, monkeypatch
):
    files = {
        "new.xml": make_programme(2),
        "update.xml": make_programme(1, "New", meter=3),
        "bad.xml": "<a/>",
    }
    failed_names = ["bad.xml", "bad.xml.error", "bad.xml.failedPIDs"]
    args = "--once", "-n", "1", *OVERWRITE, *NO_VERIFY
    for call_number in range(1, 99):
        base_directory = tmp_path / str(call_number)
        base_directory.mkdir()
        monkeypatch.chdir(base_directory)
        if is_cross_device:
            HOT_DIRECTORY.symlink_to(other_filesystem)
        pid = run_once({"old.xml": EXAMPLE_XML})[0]["pid"]
        add_hot_files(files)
        interrupted_run = run_with_injected_fault(syscalls, fault, call_number, *args)
        if not interrupted_run:
            break
        if (FAILED_DIRECTORY / "bad.xml").exists():
            assert list_names(FAILED_DIRECTORY) == failed_names
        has_bad_file = any("bad" in name for name in list_names(HOT_DIRECTORY))
        results = parse_json_output(interrupted_run.stdout)
        results += run_ingest(*args, expected_status=1 if has_bad_file else 0)
        assert set(get_values(results, "file")) == set(files)
        assert list_names(COLD_DIRECTORY) == ["new.xml", "old.xml", "update.xml"]
        assert list_names(FAILED_DIRECTORY) == failed_names
        assert list_names(HOT_DIRECTORY) == []
        assert list_names(WORK_DIRECTORY / "stage") == []
        assert show_object(pid)["version"] == "v2"
        assert count_valid_objects() == 2
        catalog_pids = (REPOSITORY / "filefeed-objects.txt").read_text().split()
        assert set(catalog_pids) == set(get_values(results, "pid")) - {None}
    assert call_number > 3


@requires_program("strace")
@pytest.mark.parametrize("move_number", [1, 2, 3])
def test_restart_does_not_store_older_file_over_newer_one(move_number):
    add_hot_files({f"{take}.xml": make_programme(title=f"Take {take}") for take in (1, 2, 3)})
    args = "--once", "-n", "1", *OVERWRITE
    assert run_with_injected_fault("renameat2", "signal=KILL", move_number, *args)
    details = show_object(run_ingest("--once", *OVERWRITE)[0]["pid"])
    assert details["version"] == "v3"
    assert details["title"] == "Take 3"


@requires_program("strace")
def test_restart_completes_partially_created_storage_root():
    for call_number in range(1, 5):
        assert run_with_injected_fault("/^rename", "signal=KILL", call_number, "--once")
        assert get_statuses(run_once({"a.xml": EXAMPLE_XML})) == ["ingested"]
        assert count_valid_objects() == 1
        shutil.rmtree(REPOSITORY)
        shutil.rmtree(WORK_DIRECTORY)


@requires_program("strace")
@pytest.mark.parametrize("file_count", [1, 30])
def test_object_is_synced_before_commit_and_root_before_file_moves(file_count):
    """A small batch is synced file by file, and a large one with syncfs."""
    add_hot_files(make_programmes(file_count))
    run_command("strace", "-fyo", "trace", "-e", "/sync|rename", "rtv-ingest", "--once", "-n", 1)
    calls = Path("trace").read_text().splitlines()
    commit_indexes = [
        index for index, call in enumerate(calls) if re.search("rename.*/stage/", call)
    ]
    move_index = next(index for index, call in enumerate(calls) if "coldfolder" in call)
    calls_before_commit = "".join(calls[: commit_indexes[0]])
    calls_before_move = "".join(calls[commit_indexes[-1] : move_index])
    if file_count == 1:
        object_directory = Path(run_ingest("--list")[0]["path"])
        for path in object_directory.rglob("*"):
            assert f"{path.relative_to(object_directory.parent)}>" in calls_before_commit
    else:
        assert "syncfs" in calls_before_commit
    assert f"{REPOSITORY.resolve()}>" in calls_before_move


def test_killed_worker_ends_run_and_loses_no_file():
    add_hot_files({"first.xml": make_programme(999)})
    with IngestProcess("-n", 1) as process:
        process.read_json_lines(1)
        os.kill(process.get_child_pids()[0], signal.SIGKILL)
        add_hot_files(make_programmes(5))
        process.wait_for_exit(2)
        assert "a worker died (Killed)" in process.read_stderr()
    assert get_statuses(run_ingest("--once")) == ["ingested"] * 5


def test_file_pending_deletion_is_ingested_under_original_name():
    """A cross-device move renames the source to .rtv-ingest.NAME before it unlinks it."""
    assert get_values(run_once({".rtv-ingest.a.xml": EXAMPLE_XML}), "file") == ["a.xml"]
    assert list_names(COLD_DIRECTORY) == ["a.xml"]
