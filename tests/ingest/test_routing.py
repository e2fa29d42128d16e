"""Moves from the hot directory to COLDFOLDER and LUKEFOLDER, and back with --retry."""

import os
import time

import pytest

from support.files import SPECIAL_FILE_NAMES
from support.process import wait_until
from support.programmes import EXAMPLE_XML, make_programme
from support.rtv_ingest import (
    COLD_DIRECTORY,
    FAILED_DIRECTORY,
    HOT_DIRECTORY,
    OVERWRITE,
    IngestProcess,
    add_hot_files,
    count_valid_objects,
    get_statuses,
    get_values,
    list_names,
    read_files,
    run_ingest,
    run_once,
    show_object,
)

pytestmark = pytest.mark.usefixtures("hot_directory_on_each_device")


def test_special_file_names_are_preserved():
    names = [f"{stem}.xml" for stem in (*SPECIAL_FILE_NAMES, "\udcff", "æ" * 125)]
    files = {name: make_programme(number) for number, name in enumerate(names, 1)}
    for _ in range(2):
        results = run_once(files, env=os.environ | {"LC_ALL": "C"})
        assert get_values(results, "file") == names
        assert list_names(COLD_DIRECTORY) == sorted(names)
    results = run_once(dict.fromkeys(names, "<a/>"), "-f", 0, expected_status=1)
    assert get_values(results, "file") == names
    assert list_names(HOT_DIRECTORY) == []
    assert len(list_names(FAILED_DIRECTORY)) == 3 * len(names)
    assert count_valid_objects() == len(names)


def test_move_to_cold_directory_keeps_different_file_of_same_name():
    results = [run_once({"a.xml": make_programme(number)})[0] for number in (1, 2, 2)]
    expected = {"a.xml": make_programme(1), results[1]["renamed"]: make_programme(2)}
    assert read_files(COLD_DIRECTORY) == expected
    assert list_names(HOT_DIRECTORY) == []
    assert (COLD_DIRECTORY / "a.xml").stat().st_mtime < time.time() - 3000


def test_move_to_failed_directory_keeps_different_file_of_same_name():
    results = [run_once({"a.xml": xml}, expected_status=1)[0] for xml in ("<a/>", "<b/>", "<b/>")]
    second_name = results[1]["renamed"]
    failed_files = read_files(FAILED_DIRECTORY)
    assert failed_files["a.xml"] == "<a/>"
    assert failed_files[second_name] == "<b/>"
    assert len(failed_files) == 6
    assert "root element b" in failed_files[f"{second_name}.error"]
    assert list_names(HOT_DIRECTORY) == []
    (FAILED_DIRECTORY / second_name).write_text("<edited/>")
    run_once({"a.xml": "<b/>"}, expected_status=1)
    assert {"<a/>", "<b/>", "<edited/>"} <= set(read_files(FAILED_DIRECTORY).values())


def test_success_removes_only_failed_file_with_same_content():
    run_once({"a.xml": EXAMPLE_XML})
    for title in "One", "Two":
        run_once({"a.xml": make_programme(title=title)}, expected_status=1)
    run_once({"a.xml": make_programme(title="Two")}, *OVERWRITE)
    assert list_names(FAILED_DIRECTORY) == ["a.xml", "a.xml.error", "a.xml.failedPIDs"]
    run_ingest(*OVERWRITE, FAILED_DIRECTORY / "a.xml")
    assert (FAILED_DIRECTORY / "a.xml").read_text() == make_programme(title="One")
    run_once({"a.xml": make_programme(title="One")})
    assert list_names(FAILED_DIRECTORY) == []


def test_retry_moves_failed_files_to_hot_directory():
    conflicting_xml = make_programme(title="Other")
    run_once({"a.xml": EXAMPLE_XML, "b.xml": conflicting_xml, "c.xml": "<a/>"}, expected_status=1)
    add_hot_files({"b.xml": make_programme(2)})
    assert run_ingest("--retry") == []
    assert list_names(FAILED_DIRECTORY) == []
    expected = [conflicting_xml, "<a/>", make_programme(2)]
    assert sorted(read_files(HOT_DIRECTORY).values()) == sorted(expected)
    run_ingest("--once", expected_status=1)
    results = run_ingest("--retry", "--once", "-o", "1", expected_status=1)
    assert sorted(get_statuses(results)) == ["failed", "updated"]
    assert run_ingest("--cleanup") == []


def test_file_replaced_during_ingest_is_not_lost():
    HOT_DIRECTORY.mkdir(exist_ok=True)
    with IngestProcess(*OVERWRITE, "-t", 20) as process:
        for take in range(300):
            add_hot_files({"same.xml": make_programme(title=f"Take {take}")})
            time.sleep(take % 7 / 1000)  # varies the step of the ingest that the rename hits
        wait_until(lambda: not list_names(HOT_DIRECTORY))
        results = process.stop_and_read_results()
    details = show_object(results[0]["pid"])
    change_count = len(results) - get_statuses(results).count("unchanged")
    assert details["title"] == "Take 299"
    assert details["version"] == f"v{change_count}"
    reported_titles = set(get_values(results, "title"))
    for xml in read_files(COLD_DIRECTORY).values():
        assert any(f">{title}<" in xml for title in reported_titles)


@pytest.mark.parametrize(
    ("xml", "directory", "expected_status"),
    [(EXAMPLE_XML, COLD_DIRECTORY, 0), ("<a/>", FAILED_DIRECTORY, 1)],
    ids=["stored", "failed"],
)
def test_symbolic_link_is_replaced_by_its_content(xml, directory, expected_status, tmp_path):
    target = tmp_path / "target"
    target.write_text(xml)
    HOT_DIRECTORY.mkdir(exist_ok=True)
    (HOT_DIRECTORY / "a.xml").symlink_to(target)
    run_ingest("--once", expected_status=expected_status)
    target.unlink()
    assert (directory / "a.xml").read_text() == xml
    assert list_names(HOT_DIRECTORY) == []
