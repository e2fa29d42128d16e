"""Several rtv-ingest processes that share directories or a repository."""

from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.process import requires_program, wait_until
from support.programmes import EXAMPLE_XML, OMIT, make_programme, number_files
from support.rtv_ingest import (
    COLD_DIRECTORY,
    HOT_DIRECTORY,
    OVERWRITE,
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


def test_processes_sharing_hot_directory_ingest_each_file_once():
    files = number_files(make_programme(index // 2 + 1) for index in range(600))
    with ExitStack() as stack:
        processes = [stack.enter_context(IngestProcess("-n", 2, "-t", 50)) for _ in range(3)]

        def has_every_process_started():
            """A process forks its first worker when it finds a file, so supply one."""
            if all(process.get_child_pids() for process in processes):
                return True
            add_hot_files({"probe.xml": make_programme(999)})
            return False

        wait_until(has_every_process_started)
        add_hot_files(files)
        wait_until(lambda: not list_names(HOT_DIRECTORY))
        results = [
            result
            for process in processes
            for result in process.stop_and_read_results()
            if result["file"] in files
        ]
    assert sorted(get_values(results, "file")) == sorted(files)
    assert Counter(get_statuses(results)) == {"ingested": 300, "unchanged": 300}
    assert count_valid_objects() == 301


def test_processes_update_same_object_through_different_identifiers():
    pid = run_once({"a.xml": EXAMPLE_XML})[0]["pid"]
    for omitted in "guide", "meter":
        programmes = (
            make_programme(1, f"{omitted} {number}", **{omitted: OMIT}) for number in range(20)
        )
        add_hot_files(number_files(programmes), Path(omitted))
    with (
        IngestProcess("--once", *OVERWRITE, "-h", "guide") as first_process,
        IngestProcess("--once", *OVERWRITE, "-h", "meter") as second_process,
    ):
        while first_process.poll() is None or second_process.poll() is None:
            assert run_ingest("--audit") == []
        results = first_process.wait_for_results() + second_process.wait_for_results()
    assert set(get_values(results, "pid")) == {pid}
    assert show_object(pid)["version"] == "v41"
    assert count_valid_objects() == 1
    assert len(list_names(COLD_DIRECTORY)) == 41


@pytest.mark.parametrize("is_cross_device", [False, True])
def test_processes_moving_files_of_same_name_keep_all(is_cross_device, other_filesystem):
    cold_directory = other_filesystem if is_cross_device else COLD_DIRECTORY
    run_ingest("--once", "-c", cold_directory)
    first_numbers = {"hot1": 1000, "hot2": 2000}
    for directory_name, first_number in first_numbers.items():
        programmes = map(make_programme, range(first_number, first_number + 300))
        add_hot_files(number_files(programmes), Path(directory_name))
    with ExitStack() as stack:
        processes = [
            stack.enter_context(IngestProcess("--once", "-c", cold_directory, "-h", directory_name))
            for directory_name in first_numbers
        ]
        for process in processes:
            assert get_statuses(process.wait_for_results()) == ["ingested"] * 300
    assert len(set(read_files(cold_directory).values())) == 600


@requires_program("strace")
def test_move_is_retried_if_destination_is_created_concurrently():
    add_hot_files({"a.xml": EXAMPLE_XML})
    process = run_with_injected_fault("renameat2", "error=EEXIST", 1, "--once", "-n", "1")
    assert get_statuses(parse_json_output(process.stdout)) == ["ingested"]
    assert list_names(COLD_DIRECTORY) == ["a.xml"]
