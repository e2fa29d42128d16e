"""The examples in the pages of the index commands, and the pipelines of filefeed(7)."""

import os
import re
import shutil

import pytest

from support.files import FIXTURES_DIRECTORY, SPECIAL_FILE_NAMES, create_files
from support.index_stream import run_indexer
from support.man_pages import create_mysql_environment, find_example, read_examples
from support.process import get_unprivileged_prefix, requires_program, run_command, run_shell


@pytest.fixture
def example_environment(tmp_path, mysql):
    """Create the files and tables that the examples use, and return their environment."""
    # --typo3 reports a backslash or a trailing space as an error.
    names = [name for name in SPECIAL_FILE_NAMES if not re.search(r"\\| $", name)]
    create_files(tmp_path / "fileadmin", dict.fromkeys(["images/a", *names], "duplicate"))
    create_files(tmp_path, {"normal.csv": run_indexer("fileadmin")})
    mysql.load_index(b"", "--create")
    return create_mysql_environment(tmp_path, mysql)


@requires_program("jq")
@requires_program("sqlite3")
@pytest.mark.parametrize("command", ["sys-file-indexer", "idx-split", "idx-sql"])
def test_examples_succeed_and_load_tables(command, example_environment, mysql, tmp_path):
    for script in read_examples(f"{command}.1"):
        if crontab_match := re.search(r"\* \* \* (.*)", script):
            script = crontab_match[1]
        script = script.replace("/var/www", str(tmp_path)).replace("/var/lib/", f"{tmp_path}/")
        run_shell(f"set -e\n{script}", env=example_environment)
    assert ("/images/a",) in mysql.select_rows("identifier")


@requires_program("jq")
def test_duplicates_example_groups_files_by_content(tmp_path):
    create_files(tmp_path / "fileadmin", {"a": "1", "b": "1", "c": "22", "d": "22", "e": "333"})
    result = run_shell(find_example("filefeed.7", "group_by"))
    assert result.stdout == b'["/c","/d"]\n["/a","/b"]\n'


@requires_program("sqlite3")
def test_ingest_pipeline_examples_store_and_verify_results(example_environment, mysql, tmp_path):
    def run_example(substring):
        script = f"exec 2> stderr.log; {find_example('filefeed.7', substring)}"
        return run_command("sh", "-c", script, env=example_environment).stdout

    os.makedirs("ingest/hotfolder")
    shutil.copy(FIXTURES_DIRECTORY / "programme.xml", "ingest/hotfolder")
    assert run_example("--once") == b"ingested|1\n"

    mysql.execute_script("CREATE OR REPLACE DATABASE logs")
    for _ in range(2):
        assert run_example("dump") == b""
    assert mysql.query_rows("SELECT status FROM logs.ingests") == [("ingested",)]

    assert run_example("--verify") == b""
    create_files(tmp_path, {"ingest/coldfolder/programme.xml": "overwritten"})
    for _ in range(2):
        assert run_example("--verify") == b"changed\t/programme.xml\n"


@pytest.mark.parametrize("cause", ["malformed index", "unreadable file", "killed"])
def test_fixity_example_keeps_index_if_verification_fails(tmp_path, cause):
    cold_directory = create_files(tmp_path / "ingest/coldfolder", {"a": "good"})
    index = run_indexer(cold_directory) + b"junk\n" * (cause == "malformed index")
    killed_verification = '[ $1 != --verify ] || kill -9 $$\nPATH=${PATH#*:} sys-file-indexer "$@"'
    create_files(tmp_path, {"cold.csv": index, "bin/sys-file-indexer": killed_verification})
    create_files(cold_directory, {"a": "corrupt"})
    if cause == "unreadable file":
        (cold_directory / "a").chmod(0)
    elif cause == "killed":
        (tmp_path / "bin/sys-file-indexer").chmod(0o755)
    script = f"exec 2> stderr.log; PATH=$PWD/bin:$PATH\n{find_example('filefeed.7', '--verify')}"
    assert run_command(*get_unprivileged_prefix(), "sh", "-c", script).stdout != b""
    assert (tmp_path / "cold.csv").read_bytes() == index


@pytest.mark.parametrize("sql_mode", ["TRADITIONAL", "ANSI_QUOTES,NO_BACKSLASH_ESCAPES"])
def test_load_data_example_gives_same_rows_as_idx_sql(
    example_environment, mysql, tmp_path, sql_mode
):
    create_files(tmp_path / "fileadmin", dict.fromkeys(SPECIAL_FILE_NAMES, "duplicate"))
    create_files(tmp_path, {"normal.csv": run_indexer("fileadmin")})
    metadata_columns = "uid, tstamp, crdate, file, width, height"
    mysql.load_index((tmp_path / "normal.csv").read_bytes())
    expected_file_rows = mysql.select_rows("*")
    expected_metadata_rows = mysql.select_rows(metadata_columns, "sys_file_metadata")
    mysql.execute_script("TRUNCATE sys_file; TRUNCATE sys_file_metadata")
    environment = example_environment | {"OPTION": f"--init-command=SET@@sql_mode='{sql_mode}'"}
    warnings = run_shell(find_example("idx-split.1", "LOAD DATA"), env=environment).stdout
    assert warnings == b""
    assert mysql.select_rows("*") == expected_file_rows
    assert mysql.select_rows(metadata_columns, "sys_file_metadata") == expected_metadata_rows
