"""The man pages are valid mdoc, and document every option."""

import re
import subprocess

import pytest

from support.files import PROJECT_ROOT
from support.process import COMMANDS, requires_program, run_command


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_in_help_is_in_man_page(command):
    page = (PROJECT_ROOT / f"man/{command}.1").read_text()
    option_lines = re.findall(r"^\.It Fl .*", page, re.MULTILINE)
    documented_options = set(re.findall(r"[\w-]+", " ".join(option_lines)))
    for option in re.findall(r"--([\w-]+)", run_command(command, "--help").stdout.decode()):
        assert {option, f"-{option}"} & documented_options, f"--{option} is not in {command}.1"


@requires_program("mandoc")
def test_pages_pass_mandoc_lint():
    """Warnings about references are ignored, because they depend on the installed pages."""
    command = ["mandoc", "-T", "lint", "-W", "style", *(PROJECT_ROOT / "man").iterdir()]
    result = subprocess.run(command, capture_output=True, text=True)
    messages = [*result.stdout.splitlines(), *result.stderr.splitlines()]
    ignored_pattern = "referenced manual|outdated mandoc.db"
    assert [line for line in messages if not re.search(ignored_pattern, line)] == []
