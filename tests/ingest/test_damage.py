"""Vanished objects, stray files, damaged objects and their repair."""

import shutil
from pathlib import Path

import pytest

from support.files import write_file
from support.process import requires_program, run_command
from support.programmes import (
    EXAMPLE_XML,
    make_collection,
    make_document,
    make_programme,
    make_programmes,
    make_record,
    number_files,
)
from support.rtv_ingest import (
    HOT_DIRECTORY,
    OVERWRITE,
    REPOSITORY,
    WORK_DIRECTORY,
    add_hot_files,
    count_valid_objects,
    get_statuses,
    get_values,
    list_names,
    parse_json_output,
    run_failing_ingest,
    run_ingest,
    run_once,
    show_object,
)

CATALOG_NAME = "filefeed-objects.txt"


def get_object_directory(object_id):
    return Path(show_object(object_id)["path"])


def run_failing_audit():
    return run_failing_ingest("--audit", expected_status=1)


@pytest.mark.parametrize("surviving_copy", [REPOSITORY, WORK_DIRECTORY], ids=str)
def test_audit_names_vanished_objects(surviving_copy):
    pids = get_values(run_once(make_programmes(3)), "pid")
    for directory in REPOSITORY.glob("???"):
        shutil.rmtree(directory)
    (lost_copy,) = {REPOSITORY, WORK_DIRECTORY} - {surviving_copy}
    (lost_copy / CATALOG_NAME).unlink()
    run_ingest("--once")
    reported_pids = [line.split(": ")[1] for line in run_failing_audit().splitlines()]
    assert reported_pids == sorted(pids)
    assert get_values(run_once(make_programmes(3)), "pid") == pids
    assert count_valid_objects() == 3


def test_pid_of_vanished_object_is_not_given_to_another_episode():
    (first_result,) = run_once({"a.xml": make_record("series:s", "tape:1")})
    shutil.rmtree(get_object_directory("1").parent)
    (result,) = run_once({"b.xml": make_record("series:s", "tape:2")})
    assert result["pid"] != first_result["pid"]
    assert first_result["pid"] in run_failing_audit()


def test_vanished_root_is_not_created_again():
    run_once({"a.xml": EXAMPLE_XML})
    shutil.rmtree(REPOSITORY)
    add_hot_files({"b.xml": make_programme(2)})
    assert "the repository has vanished" in run_failing_ingest("--once")
    assert not REPOSITORY.exists()
    assert list_names(HOT_DIRECTORY) == ["b.xml"]


def test_stray_files_fail_no_file():
    run_once({"a.xml": EXAMPLE_XML})
    directory = get_object_directory("guide-0001")
    shutil.rmtree(WORK_DIRECTORY)
    for parent in directory, directory.parent, REPOSITORY / "@eaDir/x", WORK_DIRECTORY / "stage":
        write_file(parent / ".DS_Store", "x")
    files = {"b.xml": make_programme(title="New"), "c.xml": make_programme(2)}
    assert get_statuses(run_once(files, *OVERWRITE)) == ["updated", "ingested"]
    assert len(run_ingest("--list")) == 2
    assert run_failing_audit().count("\n") == 3


@pytest.mark.parametrize("has_work_directory", [True, False])
@pytest.mark.parametrize("pattern", ["v1/content/object.json", "**/inventory.json"])
def test_damaged_object_fails_only_files_that_need_it(pattern, has_work_directory):
    run_once({"a.xml": EXAMPLE_XML})
    for path in get_object_directory("guide-0001").glob(pattern):
        path.write_text("damaged")
    if not has_work_directory:
        shutil.rmtree(WORK_DIRECTORY)
    files = {"b.xml": make_programme(title="New"), "c.xml": make_programme(2)}
    results = run_once(files, "-n", 1, *OVERWRITE, expected_status=1)
    assert get_statuses(results) == ["failed", "ingested"]
    assert ": damaged: " in results[0]["error"]


@requires_program("strace")
def test_read_error_in_one_object_fails_only_its_file():
    run_once({"a.xml": EXAMPLE_XML})
    path = get_object_directory("guide-0001") / "v1/content/object.json"
    add_hot_files({"b.xml": make_programme(title="New"), "c.xml": make_programme(2)})
    strace_command = "strace", "-fo", "trace", "-P", path, "-e", "inject=read:error=EIO"
    process = run_command(*strace_command, "rtv-ingest", "--once", *OVERWRITE, expected_status=1)
    assert get_statuses(parse_json_output(process.stdout)) == ["failed", "ingested"]
    assert "object.json: damaged: Input/output error" in process.stderr


@pytest.mark.parametrize("is_removed", [False, True], ids=["modified", "removed"])
@pytest.mark.parametrize(
    "xml", [EXAMPLE_XML, make_collection(make_document("a"))], ids=["program", "collection"]
)
def test_delivering_original_again_repairs_each_file(xml, is_removed):
    run_once({"a.xml": xml})
    contents = {path: path.read_bytes() for path in REPOSITORY.glob("???/**") if path.is_file()}
    for path, data in contents.items():
        if is_removed:
            path.unlink()
        else:
            path.write_bytes(data[:12] + b"X" + data[13:])
        assert get_statuses(run_once({"again.xml": xml})) == ["repaired"], path
        assert path.read_bytes() == data
    assert count_valid_objects() == (1 if xml == EXAMPLE_XML else 2)


def test_object_is_repaired_after_index_was_rebuilt_without_it():
    episodes = number_files(make_record("series:s", f"tape:{number}") for number in (1, 2))
    run_once(episodes)
    (get_object_directory("2") / "v1/content/object.json").unlink()
    shutil.rmtree(WORK_DIRECTORY)
    assert get_statuses(run_once(episodes)) == ["unchanged", "repaired"]
    assert show_object("2")["version"] == "v1"
    assert count_valid_objects() == 2


def test_repair_of_older_version_does_not_replace_head():
    run_once({"a.xml": EXAMPLE_XML, "b.xml": make_programme(title="New")}, *OVERWRITE)
    (get_object_directory("guide-0001") / "v1/content/original.xml").write_text("damaged")
    assert get_statuses(run_once({"a.xml": EXAMPLE_XML}, *OVERWRITE)) == ["repaired"]
    assert show_object("guide-0001")["title"] == "New"
    assert count_valid_objects() == 1


def test_vanished_collection_file_is_reported_and_stored_again():
    files = {"a.xml": make_collection(make_document("a"), make_document("b"))}
    collection_pid = run_once(files)[0]["collection"]
    shutil.rmtree(get_object_directory(collection_pid).parent)
    assert collection_pid in run_failing_audit()
    assert "has vanished" in run_failing_ingest("--extract", "a")
    assert get_statuses(run_once(files)) == ["ingested"]
    assert count_valid_objects() == 3
