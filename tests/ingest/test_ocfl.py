"""The OCFL repository: versions, identifiers, the identifier index, --list, --show and --audit."""

import json
import os
import random
import re
import shutil
import stat
import uuid
from pathlib import Path

import ocfl
import pytest

from support.files import write_file
from support.process import run_command
from support.programmes import (
    EXAMPLE_TITLE,
    EXAMPLE_XML,
    OMIT,
    make_programme,
    make_programmes,
    make_record,
    number_files,
)
from support.rtv_ingest import (
    HOT_DIRECTORY,
    NO_VERIFY,
    OVERWRITE,
    REPOSITORY,
    WORK_DIRECTORY,
    add_hot_files,
    count_valid_objects,
    get_statuses,
    get_values,
    list_names,
    run_failing_ingest,
    run_ingest,
    run_once,
    show_object,
)


def create_object_with_two_versions():
    """Ingest and update the example programme, and return the directory of its object."""
    results = run_once({"a.xml": EXAMPLE_XML, "b.xml": make_programme(title="New")}, *OVERWRITE)
    return Path(show_object(results[0]["pid"])["path"])


def test_update_adds_version_with_changed_files_only():
    files = {"a.xml": EXAMPLE_XML, "b.xml": make_programme(title="New"), "c.xml": EXAMPLE_XML}
    results = run_once(files, *OVERWRITE)
    assert get_statuses(results) == ["ingested", "updated", "updated"]
    (pid,) = set(get_values(results, "pid"))
    details = show_object(pid)
    assert details["version"] == "v3"
    assert details["title"] == EXAMPLE_TITLE
    assert details["versions"][1]["message"] == "Updated from b.xml"
    assert list_names(Path(details["path"], "v2/content")) == [
        "PBCORE.xml",
        "object.json",
        "original.xml",
    ]
    assert get_statuses(run_once({"d.xml": EXAMPLE_XML}, *OVERWRITE)) == ["unchanged"]
    assert count_valid_objects() == 1


def test_newest_file_is_stored_last_regardless_of_name_and_worker():
    files = {
        f"{999 - take}.xml": make_programme(take % 100 + 1, f"Take {take}") for take in range(600)
    }
    run_once(files, "-n", 4, *OVERWRITE)
    titles = get_values(run_ingest("--list"), "title")
    assert sorted(titles) == [f"Take {take}" for take in range(500, 600)]


def test_equal_programme_requires_overwrite_without_verify():
    run_once({"a.xml": EXAMPLE_XML}, *NO_VERIFY)
    (result,) = run_once({"a.xml": EXAMPLE_XML}, *NO_VERIFY, expected_status=1)
    assert "VERIFY and OVERWRITE" in result["error"]
    assert get_statuses(run_once({"a.xml": EXAMPLE_XML}, *NO_VERIFY, *OVERWRITE)) == ["updated"]
    assert count_valid_objects() == 1


def test_pid_is_documented_uuid5():
    namespace = uuid.UUID("6f1c2a0e-8d3b-4c57-a9e1-4b7d52c0f386")
    names = [f"id\0guide-{number:04}" for number in range(1, 21)]
    expected = [f"uuid:{uuid.uuid5(namespace, name)}" for name in names]
    assert get_values(run_once(make_programmes(20)), "pid") == expected


def test_current_and_former_identifiers_resolve_to_same_object():
    programmes = [
        make_programme(guide=OMIT),
        make_programme(),
        make_programme(meter=OMIT),
        make_programme(meter=2),
        make_programme(guide=OMIT),
        make_programme(guide=OMIT, meter=2),
    ]
    (pid,) = set(get_values(run_once(number_files(programmes), *OVERWRITE), "pid"))
    assert len(show_object(pid)["identifiers"]) == 3
    assert count_valid_objects() == 1


def test_file_with_identifiers_of_two_objects_fails():
    files = number_files([make_programme(1), make_programme(2), make_programme(1, meter=2)])
    first_result, second_result, ambiguous_result = run_once(files, *OVERWRITE, expected_status=1)
    assert first_result["pid"] in ambiguous_result["error"]
    assert second_result["pid"] in ambiguous_result["error"]


@pytest.mark.parametrize("damage", ["removed", "overwritten", "truncated", "stale"])
def test_identifier_index_is_rebuilt(damage):
    run_once({"first.xml": make_programme(999)})
    index_path = WORK_DIRECTORY / "index-2.sqlite"
    stale_index = index_path.read_bytes()
    pids = get_values(run_once(make_programmes(50)), "pid")
    match damage:
        case "removed":
            shutil.rmtree(WORK_DIRECTORY)
        case "overwritten":
            index_path.write_bytes(b"x" * 5000)
        case "truncated":
            os.truncate(index_path, 3500)
        case "stale":  # The storage root is restored from a backup that is newer than the index.
            index_path.write_bytes(stale_index)
            shutil.copytree(REPOSITORY.rename("backup"), REPOSITORY)
    files = {f"m{number}.xml": make_programme(number, guide=OMIT) for number in range(1, 51)}
    assert get_values(run_once(files, *OVERWRITE), "pid") == pids


def test_index_row_of_missing_object_is_ignored():
    (result,) = run_once({"a.xml": EXAMPLE_XML})
    shutil.rmtree(show_object(result["pid"])["path"])
    files = {"b.xml": make_programme(meter=OMIT), "c.xml": make_programme(guide=OMIT)}
    results = run_once(files, "-n", 1)
    assert get_statuses(results) == ["ingested", "ingested"]


def test_list_does_not_create_repository():
    assert "no repository at this path" in run_failing_ingest("--list")
    assert not REPOSITORY.exists()


def test_list_prints_every_object():
    pids = get_values(run_once(make_programmes(40)), "pid")
    assert sorted(get_values(run_ingest("--list"), "pid")) == sorted(pids)


def test_show_rejects_unknown_pid():
    run_once({"a.xml": EXAMPLE_XML})
    for pid in "uuid:x", "../..", "", "x" * 999, b"\xff":
        assert "no such object" in run_failing_ingest("--show", pid)


def test_audit_reports_each_modified_or_missing_file():
    object_directory = create_object_with_two_versions()
    object_paths = [path for path in object_directory.rglob("*") if path.is_file()]
    assert len(object_paths) == 16
    for path in [*object_paths, REPOSITORY / "ocfl_layout.json"]:
        data = path.read_bytes()
        path.write_bytes(data[:9] + b"X" + data[10:])
        assert "damaged" in run_failing_ingest("--audit", expected_status=1), path
        path.unlink()
        assert "damaged" in run_failing_ingest("--audit", expected_status=1), path
        path.write_bytes(data)


def test_audit_reports_unexpected_files_and_empty_directory():
    object_directory = create_object_with_two_versions()
    (object_directory / "v1/content/stray").touch()
    (object_directory.parent / "stray").touch()
    (REPOSITORY / "empty").mkdir()
    assert run_failing_ingest("--audit", expected_status=1).count("\n") == 3


def test_newer_or_foreign_repository_is_rejected_unmodified():
    run_once({"a.xml": EXAMPLE_XML})
    shutil.rmtree(WORK_DIRECTORY)
    format_path = REPOSITORY / "filefeed-repository.json"
    format_path.write_text(json.dumps({"format": 2}))
    add_hot_files({"b.xml": make_programme(2)})
    for mode in "--once", "--list":
        assert "format 2, which needs a newer" in run_failing_ingest(mode)
    format_path.unlink()
    assert "neither empty nor" in run_failing_ingest("--once")
    assert list_names(HOT_DIRECTORY) == ["b.xml"]
    assert not WORK_DIRECTORY.exists()


def get_repository_modes():
    return {stat.S_IMODE(path.stat().st_mode) for path in [REPOSITORY, *REPOSITORY.rglob("*")]}


def test_file_modes_follow_umask():
    run_once({"a.xml": EXAMPLE_XML}, umask=0o007)
    paths = [*REPOSITORY.rglob("*"), *WORK_DIRECTORY.rglob("*")]
    assert {stat.S_IMODE(path.stat().st_mode) for path in paths} == {0o660, 0o770}


@pytest.mark.parametrize(
    ("umask", "expected_modes"), [(0o022, {0o600, 0o700}), (0o002, {0o660, 0o770})]
)
def test_new_repository_gives_other_users_no_access(umask, expected_modes):
    for number in 1, 2:
        run_once({"a.xml": make_programme(number)}, umask=umask)
    assert get_repository_modes() == expected_modes
    assert stat.S_IMODE(WORK_DIRECTORY.stat().st_mode) == max(expected_modes)


def test_repository_opened_to_other_users_stays_readable():
    run_once({"a.xml": make_programme(1)}, umask=0o022)
    run_command("chmod", "-R", "go+rX", REPOSITORY)
    run_once({"a.xml": make_programme(2)}, umask=0o022)
    assert get_repository_modes() == {0o644, 0o755}


def test_list_prints_identifiers_date_and_channel():
    fields = (
        '<pbcoreAssetDate dateType="created">2001</pbcoreAssetDate>'
        '<pbcoreAssetDate dateType="Broadcast">2002-03-04</pbcoreAssetDate>'
        "<pbcorePublisher><publisher>WILL</publisher>"
        "<publisherRole>Channel</publisherRole></pbcorePublisher>"
    )
    described_xml = make_record("series:s", "tape:1").replace("<pbcoreDescription/>", fields)
    results = run_once(number_files([EXAMPLE_XML, described_xml, make_record("tape:2")]))
    listing = {summary["pid"]: summary for summary in run_ingest("--list")}
    summaries = [listing[result["pid"]] for result in results]
    assert get_values(summaries, "date") == ["2026-03-01T20:30:00+01:00", "2002-03-04", None]
    assert get_values(summaries, "channel") == ["example1", "WILL", None]
    assert get_values(summaries[1]["identifiers"], "value") == ["s", "1"]


def test_update_retains_file_that_another_tool_added():
    (result,) = run_once({"a.xml": EXAMPLE_XML})
    directory = show_object(result["pid"])["path"]
    write_file("source/notes.xml", "<notes/>")
    ocfl_object = ocfl.Object()
    metadata = ocfl.VersionMetadata(message="Notes", name="a", address="mailto:a@example.org")
    version = ocfl_object.start_new_version(objdir=directory, srcdir="source", metadata=metadata)
    version.add("notes.xml", "notes.xml")
    ocfl_object.write_new_version(version)
    results = run_once({"b.xml": EXAMPLE_XML, "c.xml": make_programme(title="New")}, *OVERWRITE)
    assert get_statuses(results) == ["unchanged", "updated"]
    state = json.loads(Path(directory, "inventory.json").read_text())["versions"]["v3"]["state"]
    logical_paths = [path for paths in state.values() for path in paths]
    assert "notes.xml" in logical_paths
    assert [path for path in logical_paths if path.startswith("original/")] == ["original/c.xml"]
    assert count_valid_objects() == 1


def test_mutated_inventory_is_listed_or_reported():
    object_directory = create_object_with_two_versions()
    inventory_text = (object_directory / "inventory.json").read_text()
    json_values = [
        '""', '"\\u0000"', '"\\ud800"', '"../.."', '"v0"', '"v3"', '"/"', "{}", "null", "1",
    ]  # fmt: skip
    json_values += [f"[{value}]" for value in ("", *json_values)]
    rng = random.Random(4)
    copy_count = 900
    for number in range(copy_count):
        tokens = re.split(r'("[^"]*"|\[[^][]*\])', inventory_text)
        tokens[rng.randrange(1, len(tokens), 2)] = rng.choice([*json_values, rng.choice(tokens)])
        copy_directory = object_directory.with_name(str(number))
        shutil.copytree(object_directory, copy_directory, copy_function=os.link)
        (copy_directory / "inventory.json").unlink()
        (copy_directory / "inventory.json").write_text("".join(tokens))
    listing = run_command("rtv-ingest", "--list", expected_status=1)
    assert listing.stdout.count(b"\n") + listing.stderr.count("\n") == copy_count + 1
    stderr = run_failing_ingest("--audit", expected_status=1)
    reported_numbers = re.findall(r"/(\d+)[/:]", stderr.replace(str(object_directory.parent), ""))
    assert len(set(reported_numbers)) == copy_count
