"""The DOMS repository, tested against a fake server."""

import hashlib
import os
import signal
import socket
import threading

import pytest

from support.fake_doms import (
    DELETED,
    HAS_FILE,
    IN_PROGRESS,
    PUBLISHED,
    RawResponseError,
    SoapFaultError,
)
from support.files import get_shared_path
from support.process import WAIT_TIMEOUT_SECONDS, wait_until
from support.programmes import (
    EXAMPLE_TITLE,
    EXAMPLE_URLS,
    EXAMPLE_XML,
    OMIT,
    change_namespace_prefix,
    find_recording_urls,
    make_collection,
    make_document,
    make_programme,
    make_record,
    number_files,
    remove_match,
)
from support.rtv_ingest import (
    COLD_DIRECTORY,
    FAILED_DIRECTORY,
    HOT_DIRECTORY,
    NO_VERIFY,
    OVERWRITE,
    REPOSITORY,
    IngestProcess,
    add_hot_files,
    get_statuses,
    get_values,
    list_names,
    run_failing_ingest,
    run_ingest,
    run_once,
)

FILL_OPERATIONS = ["setObjectLabel", "modifyDatastream", "addRelation", "markPublishedObject"]
INGEST_OPERATIONS = [
    "getFileObjectWithURL",
    "findObjectFromDCIdentifier",
    "newObject",
    *FILL_OPERATIONS,
]
PID_LIST_PATH = FAILED_DIRECTORY / "a.xml.failedPIDs"


class FailingHook:
    """A hook of FakeDoms that raises `error` at the first `max_failures` calls of `operation`."""

    def __init__(self, operation, error, max_failures=99):
        self.failure_count = 0
        self._operation = operation
        self._error = error
        self._max_failures = max_failures

    def __call__(self, operation):
        if operation == self._operation and self.failure_count < self._max_failures:
            self.failure_count += 1
            raise self._error


def reject_operation(doms, operation):
    doms.before_operation = FailingHook(operation, SoapFaultError("MethodFailedException"))


def assert_ingest_is_complete(doms, title=EXAMPLE_TITLE):
    """Check that `doms` has exactly one live object, complete, and that no file is left over."""
    (stored,) = (stored for stored in doms.objects.values() if stored.state != DELETED)
    assert stored.state == PUBLISHED
    assert stored.label == title
    assert title in stored.datastreams["PBCORE"]
    assert "timeStart" in stored.datastreams["PROGRAM_BROADCAST"]
    assert stored.relations == {(HAS_FILE, doms.recording_pids[url]) for url in EXAMPLE_URLS}
    assert list_names(HOT_DIRECTORY) == []
    assert list_names(FAILED_DIRECTORY) == []


def test_object_is_created_filled_and_published(doms):
    (result,) = run_once({"a.xml": EXAMPLE_XML})
    assert_ingest_is_complete(doms)
    old_identifiers = ["guide-0001", "meter-0001   The Keeper's Light"]
    *identifiers, surrogate = doms.objects[result["pid"]].get_identifiers()
    assert identifiers == [result["pid"], *old_identifiers]
    assert surrogate == f"sha256:{hashlib.sha256(old_identifiers[1].encode()).hexdigest()}"
    assert doms.calls[-1] == "markPublishedObject"
    assert not REPOSITORY.exists()


def test_equivalent_programme_causes_no_write(doms):
    (first_result,) = run_once({"a.xml": EXAMPLE_XML})
    doms.calls.clear()
    (result,) = run_once({"b.xml": change_namespace_prefix(EXAMPLE_XML)})
    assert result["status"] == "unchanged"
    assert result["pid"] == first_result["pid"]
    assert all(operation.startswith(("get", "find")) for operation in doms.calls)


def test_real_programme_with_real_wsdl(doms):
    path = get_shared_path("radio-tv/programmes/2012-11-15_09-40-00_dr1.xml")
    doms.serves_real_wsdl = True
    (result,) = run_ingest(path, expected_status=1)
    assert "no recording with the URL http://" in result["error"]
    assert doms.objects == {}
    urls = find_recording_urls(path.read_text())
    doms.recording_pids |= {url: f"doms:{index}" for index, url in enumerate(urls)}
    equivalent_path = path.with_stem(f"{path.stem}-changedPrefix")
    assert get_statuses(run_ingest(path, equivalent_path)) == ["ingested", "unchanged"]


def test_missing_recording_fails_file_before_object_is_created(doms):
    del doms.recording_pids[EXAMPLE_URLS[1]]
    (result,) = run_once({"a.xml": EXAMPLE_XML}, expected_status=1)
    assert f"no recording with the URL {EXAMPLE_URLS[1]}" in result["error"]
    assert doms.objects == {}


def test_overwrite_replaces_label_datastreams_and_relations(doms):
    pid = run_once({"a.xml": EXAMPLE_XML})[0]["pid"]
    changed_xml = remove_match(
        make_programme(1, "New", meter=2), "<gallup:.*/gallup:gallup_original>"
    ).replace(EXAMPLE_URLS[1], "https://recordings.example/other")
    assert pid in run_once({"a.xml": changed_xml}, expected_status=1)[0]["error"]
    results = run_once({"a.xml": changed_xml, "b.xml": changed_xml}, *OVERWRITE)
    assert get_statuses(results) == ["updated", "unchanged"]
    stored = doms.objects[pid]
    assert doms.get_states() == [PUBLISHED]
    assert stored.label == "New"
    assert len(stored.get_identifiers()) == 6  # the PID, three identifiers and two surrogates
    assert "meter" not in stored.datastreams["GALLUP_ORIGINAL"]
    assert (HAS_FILE, doms.recording_pids[EXAMPLE_URLS[1]]) not in stored.relations
    assert list_names(FAILED_DIRECTORY) == []


def test_identifiers_are_escaped_and_resolve_to_one_object(doms):
    collection_xml = make_collection(
        make_document("a\\' or 'b\\"),
        make_document("b:c", source="a"),
        make_document("c", source="a:b"),
    )
    files = number_files([collection_xml] * 6) | {
        "a.xml": make_programme(1),
        "b.xml": make_programme(2),
        "c.xml": make_programme(1, meter=2),
    }
    results = run_once(files, "-n", 4, expected_status=1)
    expected = ["ingested", *["unchanged"] * 5, "ingested", "ingested", "failed"]
    assert get_statuses(results) == expected
    for result in results[-3:-1]:
        assert result["pid"] in results[-1]["error"]
    assert doms.get_states() == [PUBLISHED] * 5


@pytest.mark.parametrize("value", ["a b", "a=b~c", "&lt;a>", "a\\", "Oliver's Twist", "'a'"])
def test_programme_is_found_by_identifier_with_query_syntax(doms, value):
    xml = make_programme(guide=OMIT).replace("meter-0001   The Keeper's Light", value)
    assert get_statuses(run_once({"a.xml": xml, "b.xml": xml})) == ["ingested", "unchanged"]


def test_object_without_surrogate_is_found_by_other_identifier(doms):
    doms.add_object("uuid:old", ["guide-0001", "meter-0001   The Keeper's Light"])
    doms.objects["uuid:old"].state = PUBLISHED
    files = {"a.xml": EXAMPLE_XML, "b.xml": make_programme(guide=OMIT)}
    assert get_values(run_once(files, *OVERWRITE), "pid") == ["uuid:old"] * 2


def test_episode_does_not_replace_object_with_only_series_code_in_dc(doms):
    doms.add_object("uuid:old", ["series:s"])
    doms.objects["uuid:old"].state = PUBLISHED
    doms.objects["uuid:old"].datastreams["PBCORE"] = make_record("series:s", "tape:1")
    results = run_once({"a.xml": make_record("series:s", "tape:2")}, *OVERWRITE)
    assert get_statuses(results) == ["ingested"]


def test_deleted_objects_do_not_hide_their_successor(doms):
    for _ in range(2):
        (result,) = run_once({"a.xml": EXAMPLE_XML})
        doms.objects[result["pid"]].state = DELETED
    results = run_once({"a.xml": EXAMPLE_XML, "b.xml": EXAMPLE_XML})
    assert get_statuses(results) == ["ingested", "unchanged"]


def test_similar_identifier_is_different_programme(doms):
    files = number_files(map(make_document, ["tape 1", "tape", "TAPE"]))
    assert get_statuses(run_once(files, *OVERWRITE)) == ["ingested"] * 3


def test_deleted_object_is_ignored_and_foreign_unpublished_object_fails_file(doms):
    for state in DELETED, IN_PROGRESS:
        (result,) = run_once({"a.xml": EXAMPLE_XML})
        doms.objects[result["pid"]].state = state
    (result,) = run_once({"a.xml": EXAMPLE_XML}, expected_status=1)
    assert "but unpublished" in result["error"]
    assert doms.get_states() == [DELETED, IN_PROGRESS]


@pytest.mark.parametrize("operation", FILL_OPERATIONS)
def test_rejected_file_leaves_pid_list_for_cleanup(doms, operation):
    reject_operation(doms, operation)
    (result,) = run_once({"a.xml": EXAMPLE_XML}, expected_status=1)
    assert f"line 7: DOMS rejected {operation}" in result["error"]
    (pid,) = doms.objects
    assert PID_LIST_PATH.read_text() == f"{pid}\n"
    PID_LIST_PATH.write_text(f"\ufeff\r\n {pid} \r\n\r\nuuid:gone")  # as edited on Windows
    assert run_ingest("--cleanup") == [{"file": "a.xml", "status": "deleted", "pid": pid}]
    assert doms.get_states() == [DELETED]
    assert PID_LIST_PATH.read_text() == ""


def test_retry_completes_unpublished_object(doms):
    reject_operation(doms, "addRelation")
    run_once({"a.xml": EXAMPLE_XML}, expected_status=1)
    doms.clear_hooks()
    assert get_statuses(run_ingest("--retry", "--once")) == ["ingested"]
    assert_ingest_is_complete(doms)


def test_cleanup_keeps_object_that_was_published_before(doms):
    reject_operation(doms, "addRelation")
    run_once({"older.xml": EXAMPLE_XML}, expected_status=1)
    doms.clear_hooks()
    pid = run_once({"fixed.xml": EXAMPLE_XML + "\n"})[0]["pid"]
    reject_operation(doms, "modifyDatastream")
    run_once({"a.xml": make_programme(title="New")}, *OVERWRITE, expected_status=1)
    assert PID_LIST_PATH.read_text() == f"{pid}\n"
    assert (FAILED_DIRECTORY / "older.xml.failedPIDs").read_text() == f"{pid}\n"
    assert f"{pid} is kept" in run_failing_ingest("--cleanup", expected_status=1)
    assert doms.get_states() == [IN_PROGRESS]
    assert "WSDL is not set" in run_failing_ingest("--cleanup", "-w", "")


@pytest.mark.parametrize("operation", INGEST_OPERATIONS)
def test_lost_response_neither_fails_file_nor_duplicates_object(doms, operation):
    doms.after_operation = FailingHook(operation, ConnectionError())
    assert run_once({"a.xml": EXAMPLE_XML}, expected_status=2) == []
    assert list_names(HOT_DIRECTORY) == ["a.xml"]
    doms.clear_hooks()
    run_ingest("--once", "-v", "true" if operation == "markPublishedObject" else "false")
    assert_ingest_is_complete(doms)


@pytest.mark.parametrize("is_overwrite", [False, True])
@pytest.mark.parametrize("operation", ["modifyDatastream", "markPublishedObject"])
def test_pid_list_names_object_after_crash(doms, operation, is_overwrite):
    args = *NO_VERIFY, "-o", is_overwrite
    if is_overwrite:
        run_once({"old.xml": EXAMPLE_XML})
    operation_executed = threading.Event()
    client_killed = threading.Event()

    def block_response(executed_operation):
        if executed_operation == operation:
            operation_executed.set()
            client_killed.wait(WAIT_TIMEOUT_SECONDS)

    doms.after_operation = block_response
    add_hot_files({"a.xml": make_programme(title="New")})
    with IngestProcess(*args) as process:
        assert operation_executed.wait(WAIT_TIMEOUT_SECONDS)
        os.killpg(process.pid, signal.SIGKILL)
    client_killed.set()
    doms.clear_hooks()
    assert PID_LIST_PATH.read_text().split() == list(doms.objects)
    run_ingest("--once", *args)
    assert_ingest_is_complete(doms, "New")


@pytest.mark.parametrize(
    "error",
    [SoapFaultError("MethodFailedException"), RawResponseError(504, b"<p>Late<br>")],
    ids=["soap_fault", "gateway_timeout"],
)
def test_file_is_retried_until_outage_ends(doms, error):
    def fail_after_label_is_set(operation):
        if "setObjectLabel" in doms.calls:
            raise error

    doms.before_operation = fail_after_label_is_set
    add_hot_files({"a.xml": EXAMPLE_XML})
    with IngestProcess() as process:
        wait_until(lambda: "files remain in HOTFOLDER" in process.read_stderr())
        assert list_names(HOT_DIRECTORY) == ["a.xml"]
        assert list_names(COLD_DIRECTORY) == []
        doms.clear_hooks()
        assert get_statuses(process.read_json_lines(1)) == ["ingested"]
        process.stop_gracefully()
    assert_ingest_is_complete(doms)


@pytest.mark.parametrize(
    ("http_status", "body"), [(200, b""), (200, b"<html/>"), (202, b""), (500, b"<a/>")]
)
def test_non_soap_response_is_not_treated_as_missing_object(doms, http_status, body):
    run_once({"a.xml": EXAMPLE_XML})
    doms.after_operation = FailingHook("getFileObjectWithURL", RawResponseError(http_status, body))
    add_hot_files({"b.xml": EXAMPLE_XML})
    assert f"other content with HTTP status {http_status}" in run_failing_ingest("--once")
    assert list_names(HOT_DIRECTORY) == ["b.xml"]
    assert doms.get_states() == [PUBLISHED]


def test_single_soap_fault_is_retried(doms):
    hook = FailingHook("modifyDatastream", SoapFaultError("MethodFailedException"), max_failures=1)
    doms.before_operation = hook
    run_once({"a.xml": EXAMPLE_XML})
    assert hook.failure_count == 1
    assert_ingest_is_complete(doms)


def test_wrong_password_is_fatal_and_not_printed(doms):
    add_hot_files({"a.xml": EXAMPLE_XML})
    stderr = run_failing_ingest(env=os.environ | {"RTV_INGEST_PASSWORD": "guess"})
    assert "DOMS rejected the user name and password" in stderr
    assert "guess" not in stderr
    assert list_names(HOT_DIRECTORY) == ["a.xml"]


def test_password_in_url_is_not_printed():
    add_hot_files({"a.xml": EXAMPLE_XML})
    with socket.socket() as non_listening_socket:
        non_listening_socket.bind(("127.0.0.1", 0))
        url = f"http://me:guess@127.0.0.1:{non_listening_socket.getsockname()[1]}/?wsdl"
        stderr = run_failing_ingest("--once", "-w", url)
    assert stderr.endswith("/: Connection refused\n")
    assert "guess" not in stderr
    assert list_names(HOT_DIRECTORY) == ["a.xml"]
