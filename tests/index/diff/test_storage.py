"""The settings that --diff takes from sys_file_storage, and its refusal of a wrong tree."""

import shutil
from pathlib import Path

import pytest

from support.files import create_files
from support.index_stream import parse_index, run_indexer
from support.process import run_command

CONFIGURATION_TEMPLATE = """<?xml version="1.0" encoding="utf-8" standalone="yes" ?>
<T3FlexForms><data><sheet index="sDEF"><language index="lDEF">
  <field index="basePath">
    <value index="vDEF">{base_path}</value>
  </field>
  <field index="pathType"><value index="vDEF">{path_type}</value></field>
  <field index="caseSensitive"><value index="vDEF">{case_sensitive}</value></field>
</language></sheet></data></T3FlexForms>"""
SITE_FILES = {f"images/{number}.txt": str(number) for number in range(30)}


@pytest.fixture
def database(mysql):
    """MariaDB with empty file tables, and a sys_file_storage without rows."""
    mysql.load_index(b"", "--create")
    mysql.execute_script(
        "CREATE TABLE sys_file_storage (uid INT PRIMARY KEY, deleted INT DEFAULT 0,"
        " configuration TEXT, processingfolder TINYTEXT)"
    )
    return mysql


def add_storage(database, uid=1, base_path="fileadmin/", case_sensitive=1, processing_directory=""):
    configuration = CONFIGURATION_TEMPLATE.format(
        base_path=base_path,
        path_type="absolute" if base_path.startswith("/") else "relative",
        case_sensitive=case_sensitive,
    )
    database.execute_script(
        "INSERT INTO sys_file_storage"
        f" VALUES ({uid}, 0, '{configuration}', '{processing_directory}')"
    )


def run_diff(database, *arguments):
    return run_indexer("--typo3", "--diff", database.url, *arguments)


def get_refusal(database, *arguments):
    """Return the message of a run that must abort without output."""
    result = run_command("sys-file-indexer", "--diff", database.url, *arguments, expected_status=2)
    assert result.stdout == b""
    return result.stderr


def test_case_insensitive_storage_gets_lower_case_identifiers(database):
    add_storage(database, case_sensitive=0, processing_directory="Previews")
    create_files(Path("fileadmin"), dict.fromkeys(["Dir/Ærø.TXT", "Gone", "Previews/a"], ""))
    stream = run_diff(database, "fileadmin")
    assert list(parse_index(stream)) == ["/gone", "/dir/ærø.txt"]
    database.load_index(stream)
    Path("fileadmin/Gone").unlink()
    assert list(parse_index(run_diff(database, "fileadmin"))) == ["/gone"]


def test_lowercase_is_refused_for_case_sensitive_storage(database):
    add_storage(database)
    Path("fileadmin").mkdir()
    assert "storage 1 is case-sensitive" in get_refusal(database, "--lowercase", "fileadmin")


@pytest.mark.parametrize(
    ("own_directory", "other_directory", "skipped"),
    [
        ("", "", ["/_processed_/a"]),
        ("cache/previews/", "cache", ["/cache/previews/a"]),
        ("1:/cache/previews/", "", ["/cache/previews/a"]),
        ("", "1:/cache/", ["/_processed_/a", "/cache/a", "/cache/previews/a"]),
        ("2:/cache/", "", []),
    ],
)
def test_processing_directories_in_storage_are_skipped(
    database, own_directory, other_directory, skipped
):
    add_storage(database, processing_directory=own_directory)
    add_storage(database, 2, "uploads/", processing_directory=other_directory)
    paths = ["_processed_/a", "cache/a", "cache/previews/a", "d/cache/previews/a"]
    create_files(Path("fileadmin"), dict.fromkeys(paths, ""))
    records = parse_index(run_diff(database, "fileadmin"))
    assert [f"/{path}" for path in paths if f"/{path}" not in records] == skipped


@pytest.mark.parametrize("is_absolute", [False, True])
@pytest.mark.parametrize("directory", ["web", "web/fileadmin/images", "web/uploads"])
def test_directory_other_than_storage_root_is_refused(database, tmp_path, is_absolute, directory):
    root = tmp_path / "web/fileadmin"
    add_storage(database, base_path=str(root) if is_absolute else "fileadmin/")
    create_files(tmp_path / "web", {"fileadmin/images/a": "", "uploads/b": ""})
    assert f"the root of storage 1 is {root};" in get_refusal(database, directory)
    assert run_diff(database, "--force", directory) != b""


def test_root_of_other_storage_is_refused(database):
    add_storage(database)
    add_storage(database, 2, "uploads/")
    create_files(Path("uploads"), {"a": ""})
    assert "found that of storage 2" in get_refusal(database, "uploads")
    assert list(parse_index(run_diff(database, "--storage=2", "uploads"))) == ["/a"]


def test_unknown_or_deleted_storage_is_refused(database):
    for uid in 1, 2:
        add_storage(database, uid)
    database.execute_script("UPDATE sys_file_storage SET deleted = 1 WHERE uid = 2")
    for uid in 2, 3:
        assert f"sys_file_storage (1), found {uid}" in get_refusal(database, f"--storage={uid}")


@pytest.mark.parametrize("other_root", ["other-site/fileadmin", "mnt/share"])
def test_tree_of_other_site_is_refused(database, other_root):
    add_storage(database)
    database.load_index(run_diff(database, create_files(Path("site/fileadmin"), SITE_FILES)))
    other_files = {f"docs/{number}.pdf": "" for number in range(30)} | {"images/0.txt": ""}
    message = get_refusal(database, create_files(Path(other_root), other_files))
    assert "expected the files of storage 1, found 1 of 30" in message


def test_storage_is_accepted_under_other_name_and_by_subdirectory(database):
    add_storage(database)
    root = create_files(Path("site/fileadmin"), SITE_FILES)
    database.load_index(run_diff(database, root))
    Path("link").symlink_to(root)
    shutil.copytree(root, "mnt/share")
    for arguments in ["link"], ["mnt/share"], ["--base", root, root / "images"]:
        assert run_diff(database, *arguments) == b""


def test_renaming_only_directory_is_accepted(database):
    add_storage(database)
    database.load_index(run_diff(database, create_files(Path("fileadmin"), SITE_FILES)))
    Path("fileadmin/images").rename("fileadmin/pictures")
    assert len(parse_index(run_diff(database, "fileadmin"))) == 2 * len(SITE_FILES)


def test_malformed_configuration_is_reported(database):
    database.execute_script("INSERT INTO sys_file_storage VALUES (1, 0, '<T3FlexForms>', NULL)")
    assert "invalid configuration of storage 1" in get_refusal(database)
