"""The examples in rtv-ingest(1) and filefeed-repository(5)."""

import re
from pathlib import Path

from support.files import PROJECT_ROOT, create_files
from support.man_pages import find_example, read_examples
from support.process import requires_program, run_command, run_shell
from support.programmes import (
    EXAMPLE_XML,
    make_collection,
    make_document,
    make_programme,
    number_files,
)
from support.rtv_ingest import (
    FAILED_DIRECTORY,
    HOT_DIRECTORY,
    add_hot_files,
    get_statuses,
    get_values,
    list_names,
    parse_json_output,
    run_ingest,
    run_once,
)

PERMISSIVE_SCHEMA = (
    '<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="program"/></schema>'
)


def run_example(script):
    """Run `script` and return its parsed JSON lines."""
    return parse_json_output(run_shell(script).stdout)


@requires_program("jq")
def test_command_examples():
    files = {
        "export/a.xml": EXAMPLE_XML,
        "archive/x/b.XML": make_collection(make_document("b")),
        "site.xsd": PERMISSIVE_SCHEMA,
    }
    create_files(Path(), files)
    examples = read_examples("rtv-ingest.1")
    check_script, service_script, tree_script, retry_script, search_script = examples[:5]
    assert get_statuses(run_example(check_script)) == ["valid"]

    run_shell(f"set -e\n{service_script}")
    assert get_statuses(parse_json_output(Path("ingest.jsonl").read_bytes())) == ["ingested"]

    assert get_values(run_example(tree_script), "file") == ["archive/x/b.XML"]

    add_hot_files({"c.xml": make_programme(title="New")}, "ingest" / HOT_DIRECTORY)
    run_ingest("--base", "ingest", "--once", expected_status=1)
    error_line, result_line = run_shell(retry_script).stdout.splitlines(keepends=True)
    assert b"OVERWRITE is false" in error_line
    assert get_statuses(parse_json_output(result_line)) == ["updated"]
    assert list_names("ingest" / FAILED_DIRECTORY) == []

    _, _, pbcore_xml = run_shell(search_script).stdout.decode().partition("\n")
    assert pbcore_xml == make_document("b")

    assert get_statuses(run_example(find_example("rtv-ingest.1", "--withdraw"))) == ["withdrawn"]
    assert Path("first.xml").read_text() == EXAMPLE_XML


def test_config_file_example():
    config = find_example("rtv-ingest.1", "HOTFOLDER")
    create_files(Path(), {"config/ingest_config.sh": config, "site.xsd": PERMISSIVE_SCHEMA})
    files = number_files([EXAMPLE_XML, make_programme(title="New"), make_document("c")])
    add_hot_files(files, Path("incoming"))
    results = run_ingest("--once", expected_status=1)
    assert get_statuses(results) == ["ingested", "updated", "failed"]


@requires_program("systemd-analyze")
def test_systemd_unit_example():
    unit = find_example("rtv-ingest.1", "[Unit]").replace("/usr/local", str(PROJECT_ROOT))
    Path("rtv-ingest.service").write_text(unit)
    command = "systemd-analyze", "verify", "--recursive-errors=no", "./rtv-ingest.service"
    assert run_command(*command).stdout == b""


def test_documented_repository_paths_exist():
    run_once({"a.xml": EXAMPLE_XML})
    page = (PROJECT_ROOT / "man/filefeed-repository.5").read_text()
    tree_listing = page.split("indent\n")[1].split(".Ed")[0]
    components = []
    for indentation, name in re.findall(r"^( *)(\S+)$", tree_listing, re.MULTILINE):
        components[len(indentation) // 4 :] = [name]
        assert Path(*components).exists()
    assert len(components) == 3


@requires_program("jq")
def test_checksum_example():
    run_once({"a.xml": EXAMPLE_XML})
    output = run_shell(find_example("filefeed-repository.5", "sha512sum")).stdout
    assert output.count(b": OK\n") == 7
