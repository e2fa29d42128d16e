"""The bash completion, compared with each command's --help."""

import re

import pytest

from filefeed.watch.interpreters.builtin import BUILTIN_NAMES
from support.files import PROJECT_ROOT
from support.process import COMMANDS, run_command

COMPLETION_SCRIPT = """
source "$0"
COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
function_name=$(complete -p "$1" | sed 's/.*-F //; s/ .*//')
"$function_name" "$1"
echo "${COMPREPLY[*]}"
"""


def get_completions(*words):
    """Return what bash offers for the last of `words`."""
    completion_path = PROJECT_ROOT / "lib/completion/filefeed.bash"
    result = run_command("bash", "-c", COMPLETION_SCRIPT, completion_path, *words)
    return set(result.stdout.decode().split())


def read_help(command):
    return run_command(command, "--help").stdout.decode()


@pytest.mark.parametrize("command", COMMANDS)
def test_options_equal_those_in_help(command):
    expected_options = set(
        re.findall(r"^  (?:-\w(?: \w+)?, )?(--[\w-]+)", read_help(command), re.M)
    )
    assert get_completions(command, "-") == expected_options


@pytest.mark.parametrize("command", COMMANDS)
def test_subcommands_equal_those_in_help(command):
    usage_patterns = read_help(command).partition("Usage:")[2].partition("\n\n")[0]
    words = set(re.findall(r"(?<![\w-])[a-z][\w-]*", usage_patterns))
    assert get_completions(command, "") == words - {command, "options"}


@pytest.mark.parametrize(
    ("words", "expected_completions"),
    [
        (["idx-sql", "--dialect", "s"], {"sqlite"}),
        (["idx-sql", "--dialect", "="], {"mysql", "sqlite"}),
        (["idx-sql", "--dialect", "=", "m"], {"mysql"}),
        (["bc-watch", "a.log", "web.hits", "line", "com"], {"combined"}),
        (["rtv-ingest", "--base", ""], set()),
    ],
)
def test_values_are_completed(words, expected_completions):
    assert get_completions(*words) == expected_completions


def test_interpreters_equal_the_builtin_ones():
    expected_names = {name.removesuffix("PATTERN") for name in BUILTIN_NAMES}
    assert get_completions("bc-watch", "a.log", "web.hits", "line", "") == expected_names
