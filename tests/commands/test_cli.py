"""Behaviour that all commands share."""

import os
import subprocess
import sys

import pytest

from filefeed import __version__
from support.files import create_files
from support.index_stream import build_record, parse_index, run_indexer
from support.process import COMMANDS, run_command, run_shell

OUTPUT_COMMAND_LINES = ["sys-file-indexer tree", "idx-split file index", "idx-sql index"]


@pytest.fixture
def indexed_tree(tree):
    """A tree of 1,000 files, and its index in the file `index`."""
    create_files(tree, dict.fromkeys(map(str, range(1000)), ""))
    create_files(tree.parent, {"index": run_indexer(tree)})


@pytest.mark.parametrize("command", COMMANDS)
def test_help_and_version(command):
    assert run_command(command, "--version").stdout.decode() == f"{command} {__version__}\n"
    short_options = [] if command == "rtv-ingest" else ["-h"]  # there, -h is --hotfolder
    for option in "--help", "-help", *short_options:
        assert f"Usage:\n  {command} " in run_command(command, option).stdout.decode()


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("sys-file-indexer -bogus=3", "unknown option -bogus"),
        ("sys-file-indexer -w3", "unknown option -w3"),
        ("sys-file-indexer -delta", "-delta requires a value"),
        ("sys-file-indexer -md5=maybe", "-md5: expected true or false, found maybe"),
        ("sys-file-indexer -w 4 -wg 3", "--w: expected an integer from 1 to 3, found 4"),
        ("sys-file-indexer -multi x", "--multi: expected an integer"),
        ("sys-file-indexer -delta a -delta b -storage 1 -storage 2", "--storage is given twice"),
        ("sys-file-indexer -sql -single", "--sql cannot be combined with --single"),
        ("sys-file-indexer -ofile - .", "DIR"),
        ("sys-file-indexer -0", "--null requires --files-from"),
        ("sys-file-indexer -delta - --files-from -", "can read"),
        ("idx-split rows", "(file | meta | single | json"),
        ("idx-split file --first-uid 0", "--first-uid: expected an integer"),
        ("idx-split file absent", "absent: No such file"),
        ("idx-sql --dial=sqlite", "unknown option --dial"),
        ("idx-sql --dialect oracle", "--dialect: expected mysql or sqlite, found oracle"),
        ("bc-watch", "\n  or: bc-watch dump "),
        ("idx-sql .", ".: Is a directory"),
    ],
)
def test_invalid_command_line_is_described(command_line, expected_message):
    args = command_line.split()
    result = run_command(*args, expected_status=2)
    assert result.stderr.startswith(f"{args[0]}: ")
    assert expected_message in result.stderr


def test_arguments_after_double_dash_are_operands(tmp_path):
    create_files(tmp_path, {"-md5/a": "", "--help": build_record("/a")})
    assert list(parse_index(run_indexer("--", "-md5"))) == ["/a"]
    assert b'"/a"' in run_command("idx-split", "file", "--", "--help").stdout


@pytest.mark.usefixtures("indexed_tree")
@pytest.mark.parametrize("command_line", OUTPUT_COMMAND_LINES)
@pytest.mark.parametrize(
    ("script_template", "expected_message"),
    [
        ("{} > /dev/full", "standard output: No space left"),
        ("{} >&-", "standard output: Bad file descriptor"),
        ("ulimit -f 100; {} > out", "File too large"),
    ],
)
def test_write_error_is_fatal(command_line, script_template, expected_message):
    result = run_shell(script_template.format(command_line), expected_status=2)
    assert expected_message in result.stderr


@pytest.mark.usefixtures("indexed_tree")
@pytest.mark.parametrize("command_line", OUTPUT_COMMAND_LINES)
def test_closed_pipe_exits_silently_with_141(command_line):
    assert len(run_shell(f"{command_line} | head -c 1", expected_status=141).stdout) == 1


@pytest.mark.usefixtures("indexed_tree")
@pytest.mark.parametrize("command_line", OUTPUT_COMMAND_LINES)
def test_closed_stdin_and_stderr_do_not_change_output(command_line):
    expected_size = len(run_shell(command_line).stdout)
    assert len(run_shell(f"{command_line} <&- 2>&-").stdout) == expected_size


def test_empty_input_gives_empty_output(tree):
    assert run_indexer(tree) == b""
    for dataset in "file", "meta", "single", "json":
        assert run_command("idx-split", dataset).stdout == b""


def test_idx_sql_flushes_before_waiting_for_input():
    with subprocess.Popen(["idx-sql"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        os.write(process.stdin.fileno(), build_record("/first"))
        assert any(b"'/first'" in line for line in process.stdout)
        process.communicate()


@pytest.mark.parametrize("debug_value", ["", "1"])
def test_traceback_of_internal_error_requires_filefeed_debug(debug_value):
    program = """
from filefeed.core.cli import run_command
from filefeed.core.process_pool import ProcessPool

def invert_number(number):
    return 1 / number

def run_job(arguments, reporter):
    with ProcessPool(invert_number, 1) as pool:
        list(pool.map([0]))

run_command("example", "Usage:\\n  example\\n", run_job)
"""
    environment = os.environ | {"FILEFEED_DEBUG": debug_value}
    process = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True)
    assert process.returncode == 2
    assert b"example: internal error: ZeroDivisionError" in process.stderr
    assert (b"in invert_number" in process.stderr) == bool(debug_value)


def test_control_characters_in_a_message_are_escaped():
    result = run_command("idx-sql", stdin=b"\x1b[2J\x07\n", expected_status=2)
    assert "\\x1b[2J\\x07" in result.stderr
    assert result.stderr.removesuffix("\n").isprintable()


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("prefix", ["--into:", "-into", "--help="])
def test_mistyped_option_does_not_print_password(command, prefix):
    result = run_command(command, f"{prefix}mysql://user:secret@/db", expected_status=2)
    assert "secret" not in result.stderr
