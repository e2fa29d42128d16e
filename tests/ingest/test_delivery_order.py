"""The newest delivery of a programme stays its current content."""

import fcntl
import os

import pytest

from support.files import write_file
from support.process import wait_until
from support.programmes import make_document, number_files
from support.rtv_ingest import (
    COLD_DIRECTORY,
    FAILED_DIRECTORY,
    HOT_DIRECTORY,
    OVERWRITE,
    IngestProcess,
    add_hot_files,
    count_valid_objects,
    extract_original,
    get_statuses,
    list_names,
    run_ingest,
    run_once,
    show_object,
)


def make_take(number):
    return make_document("a", f"Take {number}")


def fail_second_take_and_store_third():
    """The third take has the oldest mtime, so only the order of arrival identifies it as newest."""
    run_once({"1.xml": make_take(1), "2.xml": make_take(2)}, expected_status=1)
    write_file(HOT_DIRECTORY / "3.xml", make_take(3))
    os.utime(HOT_DIRECTORY / "3.xml", (0, 0))
    run_ingest("--once", *OVERWRITE)


@pytest.mark.usefixtures("hot_directory_on_each_device")
def test_retried_file_is_kept_but_does_not_replace_newer_one():
    fail_second_take_and_store_third()
    run_ingest("--retry", "--once", expected_status=1)  # a second failure does not make it newer
    assert get_statuses(run_ingest("--retry", "--once", *OVERWRITE)) == ["superseded"]
    assert show_object("a")["title"] == "Take 3"
    assert extract_original("a").decode() == make_take(3)
    assert extract_original("a", "--object-version", 3).decode() == make_take(2)
    assert list_names(COLD_DIRECTORY) == ["1.xml", "2.xml", "3.xml"]
    assert count_valid_objects() == 1


def test_failed_file_that_is_moved_back_manually_keeps_its_delivery():
    fail_second_take_and_store_third()
    (FAILED_DIRECTORY / "2.xml").rename(HOT_DIRECTORY / "2.xml")
    assert get_statuses(run_ingest("--once", *OVERWRITE)) == ["superseded"]


def test_retried_file_does_not_replace_newer_one_in_doms(doms):
    fail_second_take_and_store_third()
    (result,) = run_ingest("--retry", "--once", *OVERWRITE)
    assert result["status"] == "superseded"
    assert doms.objects[result["pid"]].label == "Take 3"


def test_older_file_that_is_delivered_again_becomes_head():
    run_once({"1.xml": make_take(1), "2.xml": make_take(2)}, *OVERWRITE)
    (COLD_DIRECTORY / "1.xml").rename(HOT_DIRECTORY / "1.xml")
    assert get_statuses(run_ingest("--once", *OVERWRITE)) == ["updated"]
    assert show_object("a")["title"] == "Take 1"


def test_operand_is_always_the_newest_delivery():
    fail_second_take_and_store_third()
    assert get_statuses(run_ingest(*OVERWRITE, FAILED_DIRECTORY / "2.xml")) == ["updated"]


def test_file_that_another_ingester_delayed_does_not_replace_newer_one():
    add_hot_files({"1.xml": make_take(1), "2.xml": make_take(2)})
    with open(HOT_DIRECTORY / "1.xml") as delayed_file:
        fcntl.lockf(delayed_file, fcntl.LOCK_SH)
        assert get_statuses(run_ingest("--once", "--settle=0", *OVERWRITE)) == ["ingested"]
    assert get_statuses(run_ingest("--once", *OVERWRITE)) == ["superseded"]


def test_concurrent_ingesters_leave_newest_file_as_head():
    add_hot_files(number_files(make_document(take % 20, f"Take {take}") for take in range(200)))
    args = "--once", *OVERWRITE
    with IngestProcess(*args) as first_process, IngestProcess(*args) as second_process:
        first_process.wait_for_exit()
        second_process.wait_for_exit()
    titles = {summary["title"] for summary in run_ingest("--list")}
    assert titles == {f"Take {take}" for take in range(180, 200)}


def test_retry_beside_running_ingester_applies_all_corrections():
    file_count = 40
    run_once(number_files(map(make_document, range(file_count))))
    corrections = number_files(make_document(number, "New") for number in range(file_count))
    run_once(corrections, "-f", 0, expected_status=1)
    add_hot_files({"first.xml": make_document("first")})
    with IngestProcess() as process:
        process.read_json_lines(1)
        assert get_statuses(run_ingest("--retry", "--once", *OVERWRITE)) == ["updated"] * file_count
        add_hot_files({"last.xml": make_document("last")})
        wait_until(lambda: not list_names(HOT_DIRECTORY))
        assert get_statuses(process.stop_and_read_results()) == ["ingested"] * 2
