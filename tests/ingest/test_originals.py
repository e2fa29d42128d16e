"""The delivered file in the repository: --extract, --object-version and --withdraw."""

import hashlib
import shutil

import pytest

from support.programmes import (
    EXAMPLE_XML,
    make_collection,
    make_document,
    make_programme,
    number_files,
)
from support.rtv_ingest import (
    OVERWRITE,
    REPOSITORY,
    WORK_DIRECTORY,
    count_valid_objects,
    extract_original,
    get_statuses,
    get_values,
    run_failing_ingest,
    run_ingest,
    run_once,
    show_object,
)

COLLECTION_XML = "<!-- exported -->" + make_collection(make_document("a"), make_document("b"))


def test_original_is_extracted_byte_for_byte_from_root_alone():
    xml = EXAMPLE_XML.replace("UTF-8", "UTF-16").replace("?>", "?><!-- first -->")
    data = xml.replace("\n", "\r\n").encode("utf-16")
    run_once({"Ø 1.xml": data})
    shutil.rmtree(WORK_DIRECTORY)
    assert extract_original("guide-0001") == data
    expected = {"name": "Ø 1.xml", "sha512": hashlib.sha512(data).hexdigest(), "collection": None}
    assert show_object("guide-0001")["original"] == expected
    assert not WORK_DIRECTORY.exists()


def test_object_version_selects_older_version():
    run_once(number_files(make_document("a", title) for title in ("One", "Two")), *OVERWRITE)
    assert extract_original("a").decode() == make_document("a", "Two")
    assert extract_original("a", "--object-version", 1).decode() == make_document("a", "One")
    assert show_object("a", "--object-version", "v1")["title"] == "One"
    stderr = run_failing_ingest("--extract", "a", "--object-version", 3)
    assert "no version v3; the latest is v2" in stderr


def test_changed_attribute_outside_datastreams_is_an_update():
    files = [EXAMPLE_XML.replace("<fileUrl>", f'<fileUrl md5="{md5}">') for md5 in "ab"]
    assert get_statuses(run_once(number_files(files), *OVERWRITE)) == ["ingested", "updated"]
    assert extract_original("guide-0001").decode() == files[1]


def test_collection_file_is_stored_once():
    results = run_once({"a.xml": COLLECTION_XML, "b.xml": COLLECTION_XML})
    assert get_statuses(results) == ["ingested", "unchanged"]
    (collection_pid,) = set(get_values(results, "collection"))
    for object_id in "a", "b", collection_pid:
        assert extract_original(object_id).decode() == COLLECTION_XML
    assert show_object("b")["original"]["name"] == "a.xml"
    assert len(list(REPOSITORY.rglob("original.xml"))) == 1
    assert len(run_ingest("--list")) == 2
    assert count_valid_objects() == 3


def test_equivalent_collection_stores_nothing():
    results = run_once({"a.xml": COLLECTION_XML, "b.xml": COLLECTION_XML + "\n"}, *OVERWRITE)
    assert get_statuses(results) == ["ingested", "unchanged"]
    assert count_valid_objects() == 3


@pytest.mark.parametrize(
    ("args", "programme_status", "file_status"),
    [((), "unchanged", "ingested"), (OVERWRITE, "updated", "updated")],
)
def test_collection_with_other_attributes_is_kept(args, programme_status, file_status):
    renamed_xml = COLLECTION_XML.replace("Coast", "Shore")
    _, result = run_once({"a.xml": COLLECTION_XML, "b.xml": renamed_xml}, *args)
    assert result["status"] == file_status
    assert get_statuses(result["programmes"]) == [programme_status] * 2
    assert extract_original(result["collection"]).decode() == renamed_xml
    assert extract_original("a").decode() == (renamed_xml if args else COLLECTION_XML)


def test_withdrawn_programme_is_not_listed_and_loses_nothing():
    (result,) = run_once({"a.xml": make_document("a")})
    expected = {"status": "withdrawn", "pid": result["pid"], "title": "Harbour"}
    assert run_ingest("--withdraw", "a") == [expected]
    assert get_statuses(run_ingest("--withdraw", "a")) == ["unchanged"]
    assert run_ingest("--list") == []
    assert show_object("a")["withdrawn"]
    assert show_object("a")["version"] == "v2"
    assert extract_original("a").decode() == make_document("a")
    assert count_valid_objects() == 1


@pytest.mark.parametrize("title", ["Harbour", "Corrected"])
def test_later_delivery_restores_withdrawn_programme(title):
    (first_result,) = run_once({"a.xml": make_document("a")})
    run_ingest("--withdraw", "a")
    assert get_statuses(run_once({"b.xml": make_document("a", title)})) == ["ingested"]
    (summary,) = run_ingest("--list")
    assert summary["pid"] == first_result["pid"]
    assert summary["title"] == title
    assert count_valid_objects() == 1


def test_retry_of_earlier_delivery_does_not_restore_withdrawn_programme():
    run_once(number_files([EXAMPLE_XML, make_programme(title="Other")]), expected_status=1)
    run_ingest("--withdraw", "guide-0001")
    assert get_statuses(run_ingest("--retry", "--once", *OVERWRITE)) == ["superseded"]
    assert run_ingest("--list") == []


def test_withdraw_rejects_collection_and_creates_no_repository():
    assert "no repository" in run_failing_ingest("--withdraw", "a")
    assert not REPOSITORY.exists()
    (result,) = run_once({"a.xml": COLLECTION_XML})
    assert "withdraw its programmes" in run_failing_ingest("--withdraw", result["collection"])
