"""The config file and the command-line options."""

import os
import random
import shlex
import subprocess
from pathlib import Path

import pytest

from filefeed.core.errors import FatalError
from filefeed.ingest.config_file import read_config_file
from support.files import create_files
from support.programmes import EXAMPLE_XML, make_programme
from support.rtv_ingest import (
    HOT_DIRECTORY,
    add_hot_files,
    get_statuses,
    list_names,
    run_failing_ingest,
    run_ingest,
)


def parse_config(text):
    """Return the assignments to KEY in the config file `text`, with /b as BASEDIR."""
    Path("config").write_bytes(text.encode())
    values = read_config_file(b"config", b"/b", ["KEY"])
    return {key: value.text.decode() for key, value in values.items()}


def test_options_override_config_file():
    config_lines = [
        "#!/bin/sh", "", "TOP=$BASEDIR/files  # of all", 'export HOTFOLDER="${TOP}/in put"',
        "COLDFOLDER=done", "LUKEFOLDER=$BASEDIR/no", "EXPORTFOLDER=$(touch ran)", "overwrite = Yes",
        "MAXFAILS=1", "THREADS=4", "WAIT=1000", "VERIFY=false", "WSDL=",
    ]  # fmt: skip
    config_text = "\ufeff" + "\r\n".join(config_lines)
    create_files(Path("base"), {"config/ingest_config.sh": config_text, "files/x": ""})
    files = {"a.xml": EXAMPLE_XML, "b.xml": EXAMPLE_XML, "c.xml": "<a/>"}
    add_hot_files(files, Path("base/files/in put"))
    results = run_ingest("--base", "base", "--once", "-l", "failed", "-f", 5, expected_status=1)
    assert get_statuses(results) == ["ingested", "updated", "failed"]
    assert list_names("base/done") == ["a.xml", "b.xml"]
    assert list_names(".") == ["base", "failed"]


def test_java_style_flags_are_accepted():
    files = {"a.xml": EXAMPLE_XML, "b.xml": EXAMPLE_XML, "c.xml": make_programme(title="x")}
    add_hot_files(files, Path("h"))
    flags = (
        "-hotfolder=h -lukefolder=l -coldfolder=c -stopfolder=s -wsdl= -username=u -password=p "
        "-preingestschema= -overwrite=true -numthreads=3 -threadwaittime=10 -maxFails=1 -check=true"
    )
    results = run_ingest("--once", *flags.split())
    assert get_statuses(results) == ["ingested", "unchanged", "updated"]
    assert list_names(".") == ["c", "h", "l", "repository", "repository.work", "s"]


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("--bogus", "unknown option --bogus"),
        ("-o maybe", "--overwrite: expected true or false, found maybe"),
        ("-n 0", "--threads: expected an integer from 1"),
        ("--max-size 2G", "--max-size: expected a size"),
        ("--list --audit", "--list cannot be combined with --audit"),
        ("--retry a.xml", "--retry cannot be combined with FILE"),
        ("--object-version 1", "--object-version requires --show or --extract"),
        ("--show x --object-version 0", "--object-version: expected an integer from 1"),
        ("-f -2", "--max-fails: expected an integer from -1"),
        ("-0", "-0 requires the operand -"),
        ("--config absent", "absent: No such file"),
        ("--config /dev/zero", "larger than 1 MiB"),
        ("-s absent", "absent: No such file"),
        ("-w doms.wsdl", "WSDL: expected a URL"),
        ("-w http://127.0.0.1/ --list", "--list requires an OCFL repository"),
    ],
)
def test_invalid_option_is_rejected(command_line, expected_message):
    assert expected_message in run_failing_ingest(*command_line.split())


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("-c hotfolder", "must be different directories"),
        ("-l alias", "must be different directories"),
        ("--stopfolder=coldfolder/.", "must be different directories"),
        ("-c repository/x", "must be outside"),
        ("-h repository.work", "must be different directories"),
    ],
)
def test_identical_or_nested_directories_are_rejected(command_line, expected_message):
    add_hot_files({"a.xml": EXAMPLE_XML})
    Path("alias").symlink_to(HOT_DIRECTORY)
    assert expected_message in run_failing_ingest("--once", *command_line.split())
    assert list_names(".") == ["alias", "hotfolder"]


@pytest.mark.parametrize(
    ("config_line", "expected_message"),
    [
        ("source other.sh", "expected KEY=value"),
        (
            "PASSWORD=`touch ran`secret",
            "PASSWORD has an unclosed quote or unsupported shell syntax",
        ),
        ("PASSWORD='secret", "PASSWORD has an unclosed quote"),
        ("PASSWORD=a$secret", "PASSWORD uses an undefined variable"),
        ("HOTFOLDER=a COLDFOLDER=b", "HOTFOLDER has an unclosed quote or unsupported shell syntax"),
        ("HOTFOLDER=$LATE/hot", "HOTFOLDER uses an undefined variable"),
        ("THREADS=four", "THREADS: expected an integer"),
    ],
)
def test_invalid_config_line_is_rejected_without_execution(config_line, expected_message):
    Path("config").write_text(f"LATE=$(date)\n{config_line}\n")
    stderr = run_failing_ingest("--config", "config")
    assert f"config: line 2: {expected_message}" in stderr
    assert "secret" not in stderr
    assert list_names(".") == ["config"]


@pytest.mark.parametrize(
    ("text", "expected_value"),
    [
        ("a#b", "a#b"),
        ("#a", "#a"),
        (" # a", ""),
        ("a b", "a b"),
        ('"a$"', "a$"),
        ("'$a'\\$\"\\$\\a\"", "$a$$\\a"),
        ("a$", "a$"),
        ("a; # b", "a"),
        ("~/a", f"{os.environ['HOME']}/a"),
        ("a\\ ", "a "),
    ],
)
def test_config_value_syntax(text, expected_value):
    assert parse_config(f"KEY={text}") == {"KEY": expected_value}


def evaluate_in_bash(lines):
    """Return the value that bash assigns to KEY for each of `lines` that assigns one."""
    script = "".join(
        f"KEY=-; eval {shlex.quote(line)} 2>&-; printf '%s\\n' \"$KEY\"\n" for line in lines
    )
    process = subprocess.run(
        ["/bin/bash"], input=script, capture_output=True, text=True, env={"BASEDIR": "/b"}
    )
    values = zip(lines, process.stdout.splitlines(), strict=True)
    return {line: value for line, value in values if value != "-"}


def test_random_config_values_match_bash():
    rng = random.Random(2)
    tokens = [*"a/#='\"\\$ø:*{}", "\\ ", "' '", '" "', "$BASEDIR", "${BASEDIR}", "' #'"]
    actual_values = {}
    for _ in range(4000):
        line = "KEY=" + "".join(rng.choices(tokens, k=rng.randint(1, 6)))
        try:
            value = parse_config(line)["KEY"]
        except FatalError:
            continue
        # With any other backslash, a space may be unquoted, and bash would split the line there.
        if " " not in value or "\\" not in line.replace("\\ ", ""):
            actual_values[line] = value
    expected_values = evaluate_in_bash(actual_values)
    assert {line: actual_values[line] for line in expected_values} == expected_values
    assert len(expected_values) > 800
