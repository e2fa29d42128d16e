"""The repository and work directory that commit e75ba96 wrote can be read and continued."""

import json
import os
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import msgspec
import pytest
from xxhash import xxh3_64_hexdigest

from support.fake_doms import DELETED, HAS_FILE, IN_PROGRESS, PUBLISHED
from support.files import FIXTURES_DIRECTORY, write_file
from support.programmes import (
    EXAMPLE_URLS,
    OMIT,
    make_collection,
    make_document,
    make_programme,
    make_record,
    number_files,
)
from support.rtv_ingest import (
    FAILED_DIRECTORY,
    HOT_DIRECTORY,
    NO_VERIFY,
    OVERWRITE,
    REPOSITORY,
    WORK_DIRECTORY,
    count_valid_objects,
    extract_original,
    get_statuses,
    get_values,
    list_names,
    read_files,
    run_failing_ingest,
    run_ingest,
    run_once,
    show_object,
)

FIXTURE_DIRECTORY = FIXTURES_DIRECTORY / "e75ba96/ingest"
FORMAT_1_INDEX_PATH = WORK_DIRECTORY / "index-1.sqlite"
INDEX_PATH = WORK_DIRECTORY / "index-2.sqlite"
FIRST_PID = "uuid:2d93b691-c7e0-59de-b22a-46ce354de196"
SECOND_PID = "uuid:3f383181-4ae6-5a6b-bb77-70a522500db7"
TAPE_1_PID = "uuid:7a58fcfb-906f-5f0b-8e17-001b2610d7c1"
TAPE_2_PID = "uuid:4b05cb0a-afed-5c48-b0b7-c6251a04cf69"
TAPE_3_PID = "uuid:8d313237-de25-5cf2-9e16-4db652094e0f"
TAPE_4_PID = "uuid:3711977f-6d63-5850-904d-fb3f4b19faca"
TITLES_BY_PID = {
    FIRST_PID: "Corrected",
    SECOND_PID: "Second",
    TAPE_1_PID: "Harbour at dawn",
    TAPE_2_PID: "Ferry",
    TAPE_3_PID: "Lighthouse",
    TAPE_4_PID: "Dunes",
}
DOMS_REJECTED_PID = "uuid:2eac76f8-b0fa-4b9f-ba49-0f982ab669e6"
DOMS_UNANSWERED_PID = "uuid:f89a2a7a-fb83-436c-acdd-93417bd9c7f5"


def execute_index_sql(path, statement, *parameters):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement, parameters).fetchall()


@pytest.fixture
def ocfl_store():
    """A copy of the OCFL fixture, whose index is valid for the copied storage root."""
    shutil.copytree(FIXTURE_DIRECTORY / "ocfl", ".", dirs_exist_ok=True)
    dump_path = WORK_DIRECTORY / "index-1.sql"
    with closing(sqlite3.connect(FORMAT_1_INDEX_PATH)) as connection:
        connection.executescript(dump_path.read_text())
    dump_path.unlink()
    stat_result = (REPOSITORY / "0=ocfl_1.1").stat()
    root_id = f"{stat_result.st_ino} {stat_result.st_ctime_ns}"
    execute_index_sql(FORMAT_1_INDEX_PATH, "UPDATE root SET stamp = ?", root_id)


@pytest.fixture
def doms_store(doms):
    """A copy of the DOMS fixture, and a DOMS that has its two unpublished objects."""
    shutil.copytree(FIXTURE_DIRECTORY / "doms", ".", dirs_exist_ok=True)
    doms.add_object(DOMS_REJECTED_PID, ["archive:tape-1"])
    doms.add_object(DOMS_UNANSWERED_PID, ["archive:tape-2"])
    return doms


def relocate_journal():
    """Update the journal's paths and inode numbers, and its name, for the copied hot directory."""
    (journal_path,) = WORK_DIRECTORY.glob("notes-1/*-0/*")
    assert journal_path.parent.name == f"{xxh3_64_hexdigest(b'/srv/ingest/hotfolder')}-0"
    hot_directory = os.fsencode(HOT_DIRECTORY.absolute())
    entries = []
    for line, old_path, (inode, size, mtime_ns) in msgspec.msgpack.decode(
        journal_path.read_bytes()
    ):
        path = os.path.join(hot_directory, os.path.basename(old_path))
        if os.path.exists(path):
            os.utime(path, ns=(mtime_ns, mtime_ns))
            inode = os.stat(path).st_ino
        entries.append((line, path, (inode, size, mtime_ns)))
    journal_path.write_bytes(msgspec.msgpack.encode(entries))
    journal_path.parent.rename(WORK_DIRECTORY / f"notes-1/{xxh3_64_hexdigest(hot_directory)}-0")


def read_version_files():
    """Return the content of each file in a version directory by path."""
    return {path: path.read_bytes() for path in REPOSITORY.glob("*/*/v*/**") if path.is_file()}


@pytest.mark.usefixtures("ocfl_store")
def test_list_prints_every_stored_object():
    assert {summary["pid"]: summary["title"] for summary in run_ingest("--list")} == TITLES_BY_PID


@pytest.mark.usefixtures("ocfl_store")
def test_show_prints_every_stored_field():
    details = show_object(FIRST_PID)
    assert details["title"] == "Corrected"
    assert details["version"] == "v2"
    assert details["modified"] == "2027-01-06T06:53:19Z"
    assert details["identifiers"] == [
        {"source": "id", "value": "guide-0001"},
        {"source": "tvmeter", "value": "meter-0001   The Keeper's Light"},
        {"source": "tvmeter", "value": "meter-0009   The Keeper's Light"},
    ]
    assert details["relations"] == [{"predicate": HAS_FILE, "object": url} for url in EXAMPLE_URLS]
    assert get_values(details["versions"], "message") == [
        "Ingested from first.xml",
        "Updated from first-corrected.xml",
    ]
    assert sorted(details["datastreams"]) == [
        "GALLUP_ORIGINAL",
        "PBCORE",
        "PROGRAM_BROADCAST",
        "RITZAU_ORIGINAL",
    ]
    assert ">Corrected<" in details["datastreams"]["PBCORE"]


@pytest.mark.usefixtures("ocfl_store")
def test_staged_update_is_completed():
    (error_line,) = run_failing_ingest("--audit", expected_status=1).splitlines()
    assert TAPE_1_PID.removeprefix("uuid:") in error_line
    run_ingest("--once")
    assert list_names(WORK_DIRECTORY / "stage") == []
    assert show_object(TAPE_1_PID)["version"] == "v2"
    assert count_valid_objects() == len(TITLES_BY_PID)


@pytest.mark.usefixtures("ocfl_store")
def test_journal_replays_only_result_of_moved_file():
    relocate_journal()
    replayed_result, new_result = run_ingest("--once")
    assert replayed_result == {
        "file": "moved.xml",
        "status": "ingested",
        "pid": TAPE_3_PID,
        "title": "Lighthouse",
        "error": None,
    }
    assert new_result["file"] == "interrupted.xml"
    assert new_result["status"] == "unchanged"
    assert run_ingest("--once") == []


@pytest.mark.usefixtures("ocfl_store")
def test_in_progress_marker_prevents_failure_without_verify():
    (result,) = run_ingest("--once", *NO_VERIFY)
    assert result["status"] == "unchanged"
    assert result["pid"] == TAPE_4_PID


@pytest.mark.usefixtures("ocfl_store")
def test_stored_programmes_are_recognized_as_unchanged():
    files = {
        "first.xml": make_programme(1, "Corrected", meter=9),
        "second.xml": make_programme(2, "Second"),
        "coast.xml": make_collection(
            make_document("tape-1", "Harbour at dawn"), make_document("tape-2", "Ferry")
        ),
    }
    version_files = read_version_files()
    assert get_statuses(run_once(files)) == ["unchanged"] * 4
    assert read_version_files() == version_files


@pytest.mark.usefixtures("ocfl_store")
@pytest.mark.parametrize("has_work_directory", [True, False])
def test_update_by_former_identifier_adds_version(has_work_directory):
    if not has_work_directory:
        shutil.rmtree(WORK_DIRECTORY)
    version_files = read_version_files()
    old_inventory = json.loads(Path(show_object(FIRST_PID)["path"], "inventory.json").read_text())
    write_file("update.xml", make_programme(1, "Third", guide=OMIT))
    (result,) = run_ingest(*OVERWRITE, "update.xml")
    assert result["status"] == "updated"
    assert result["pid"] == FIRST_PID
    inventory = json.loads(Path(show_object(FIRST_PID)["path"], "inventory.json").read_text())
    assert inventory["head"] == "v3"
    assert inventory["versions"].items() > old_inventory["versions"].items()
    assert read_version_files().items() > version_files.items()


@pytest.mark.usefixtures("ocfl_store")
def test_identifier_index_is_migrated_once_and_then_extended():
    run_ingest("--once")
    assert not FORMAT_1_INDEX_PATH.exists()
    execute_index_sql(INDEX_PATH, "INSERT INTO alias VALUES (0, '', 'lost if rebuilt', '')")
    old_rows = set(execute_index_sql(INDEX_PATH, "SELECT key, pid FROM alias"))
    assert {pid for _, pid in old_rows} > TITLES_BY_PID.keys()
    write_file("third.xml", make_programme(3))
    (result,) = run_ingest("third.xml")
    rows = set(execute_index_sql(INDEX_PATH, "SELECT key, pid FROM alias"))
    assert rows > old_rows
    assert {pid for _, pid in rows - old_rows} == {result["pid"]}
    assert count_valid_objects() == len(TITLES_BY_PID) + 1


@pytest.mark.usefixtures("ocfl_store")
def test_object_is_found_by_identifier_with_date_and_channel():
    details = show_object("guide-0002")
    assert details["pid"] == SECOND_PID
    assert details["date"] == "2026-03-01T20:30:00+01:00"
    assert details["channel"] == "example1"
    assert details["original"] is None
    assert not INDEX_PATH.exists()


@pytest.mark.usefixtures("ocfl_store")
def test_extract_reports_that_only_datastreams_exist():
    assert "only datastreams exist" in run_failing_ingest("--extract", SECOND_PID)
    write_file("second.xml", make_programme(2, "Second"))
    run_ingest(*NO_VERIFY, *OVERWRITE, "second.xml")
    assert extract_original(SECOND_PID) == Path("second.xml").read_bytes()


@pytest.mark.usefixtures("ocfl_store")
@pytest.mark.parametrize("name", ["PBCORE.xml", "object.json"])
def test_stored_objects_are_repaired(name):
    run_ingest("--once")
    for pid, version in (FIRST_PID, "v2"), (TAPE_2_PID, "v1"):
        Path(show_object(pid)["path"], version, "content", name).write_text("damaged")
    files = [make_programme(1, "Corrected", meter=9), make_document("tape-2", "Ferry")]
    assert get_statuses(run_once(number_files(files))) == ["repaired"] * 2
    assert count_valid_objects() == len(TITLES_BY_PID)


@pytest.mark.usefixtures("ocfl_store")
def test_stored_object_can_be_withdrawn():
    run_ingest("--withdraw", "tape-2")
    assert set(get_values(run_ingest("--list"), "pid")) == TITLES_BY_PID.keys() - {TAPE_2_PID}
    assert count_valid_objects() == len(TITLES_BY_PID)


@pytest.mark.usefixtures("ocfl_store")
def test_vanished_object_is_noticed_after_first_ingest():
    run_ingest("--once")
    shutil.rmtree(show_object(SECOND_PID)["path"])
    assert f"{SECOND_PID}: the object has vanished" in run_failing_ingest(
        "--audit", expected_status=1
    )


@pytest.mark.usefixtures("ocfl_store")
def test_vanished_root_is_not_created_again():
    shutil.rmtree(REPOSITORY)
    assert "the repository has vanished" in run_failing_ingest("--once")


def test_secondary_identifiers_of_stored_records_are_used():
    shutil.copytree(FIXTURE_DIRECTORY / "series", ".", dirs_exist_ok=True)
    pids_by_identifiers = {
        tuple(get_values(summary["identifiers"], "value")): summary["pid"]
        for summary in run_ingest("--list")
    }
    records = {
        ("coast", "1"): make_record("series:coast", "tape:1"),
        ("x", "y"): make_record("a:x", "b:y"),
        ("y", "x"): make_record("b:y", "a:x"),
    }
    results = run_once(number_files([*records.values(), make_record("series:coast", "tape:2")]))
    assert get_statuses(results) == ["unchanged", "unchanged", "unchanged", "ingested"]
    assert get_values(results[:3], "pid") == [pids_by_identifiers[key] for key in records]


@pytest.mark.usefixtures("ocfl_store")
def test_retry_ingests_stored_failure_and_removes_sidecar_files():
    results = run_ingest("--retry", "--once", *OVERWRITE)
    (result,) = (result for result in results if result["file"] == "conflict.xml")
    assert result["status"] == "updated"
    assert result["pid"] == TAPE_2_PID
    assert list_names(FAILED_DIRECTORY) == []


def test_new_object_has_same_paths_content_and_keys():
    stored_root = FIXTURE_DIRECTORY / "ocfl/repository"
    (result,) = run_once({"second.xml": make_programme(2, "Second")})
    object_path = Path(show_object(result["pid"])["path"]).relative_to(REPOSITORY.absolute())
    for name in "0=ocfl_1.1", f"{object_path}/0=ocfl_object_1.1":
        assert (REPOSITORY / name).read_bytes() == (stored_root / name).read_bytes()
    content_path = object_path / "v1/content"
    content, stored_content = (
        read_files(root / content_path) for root in (REPOSITORY, stored_root)
    )
    stored_metadata = json.loads(stored_content.pop("object.json"))
    assert json.loads(content["object.json"]).items() > (stored_metadata | {"format": 2}).items()
    assert content.items() > stored_content.items()
    inventory, stored_inventory = (
        json.loads((root / object_path / "inventory.json").read_text())
        for root in (REPOSITORY, stored_root)
    )
    version = inventory.pop("versions")["v1"]
    stored_version = stored_inventory.pop("versions")["v1"]
    shared_digests = inventory.pop("manifest").keys() & stored_inventory.pop("manifest").keys()
    assert len(shared_digests) == len(stored_content)
    assert inventory == stored_inventory
    assert version.keys() == stored_version.keys()
    assert version["user"].keys() == stored_version["user"].keys()


def test_doms_unpublished_objects_are_completed(doms_store):
    results = run_ingest("--retry", "--once")
    assert get_statuses(results) == ["ingested", "ingested"]
    assert set(get_values(results, "pid")) == {DOMS_REJECTED_PID, DOMS_UNANSWERED_PID}
    assert doms_store.get_states() == [PUBLISHED, PUBLISHED]
    assert list_names(FAILED_DIRECTORY) == []
    assert list_names(WORK_DIRECTORY / "unpublished") == []


def test_doms_cleanup_deletes_listed_object(doms_store):
    expected = {"file": "rejected.xml", "status": "deleted", "pid": DOMS_REJECTED_PID}
    assert run_ingest("--cleanup") == [expected]
    assert doms_store.objects[DOMS_REJECTED_PID].state == DELETED
    assert doms_store.objects[DOMS_UNANSWERED_PID].state == IN_PROGRESS
