"""The parsers of option values, and the check of option combinations."""

import pytest

from filefeed.core.arguments import (
    check_combinations,
    parse_boolean,
    parse_integer,
    parse_regex,
    parse_size,
)
from filefeed.core.argv_parser import parse_argv
from filefeed.core.errors import UsageError

USAGE = """\
Usage:
  example [options] [FILE...]

Options:
  -f, --format=NAME  The format [default: json].
  -q, --quiet        Print nothing.
  --force            Continue.
"""


@pytest.mark.parametrize(
    ("text", "expected_bytes"),
    [(b"5", 5), (b"5B", 5), (b"64k", 65536), (b"64Mi", 64 << 20), (b"1 GiB", 1 << 30)],
)
def test_size_accepts_binary_units(text, expected_bytes):
    assert parse_size("--size", text, 1 << 30) == expected_bytes


@pytest.mark.parametrize("text", [b"", b"0", b"5ib", b"1.5M", b"-1", b"901M", b"9" * 5000])
def test_invalid_size_names_the_maximum(text):
    with pytest.raises(UsageError, match="--size: expected a size from 1 to 900M, found"):
        parse_size("--size", text, 900 << 20)


@pytest.mark.parametrize("text", [b"", b"-2", b"11", b"1_0", b" 1", b"1.0", b"9" * 5000])
def test_invalid_integer_names_the_range(text):
    with pytest.raises(UsageError, match="--count: expected an integer from -1 to 10, found"):
        parse_integer("--count", text, -1, 10)


@pytest.mark.parametrize("text", [b"true", b"YES", b"On", b"1"])
def test_boolean_spellings_work_for_values_and_flags(text):
    assert parse_boolean("--force", text) is True
    assert parse_argv("example", USAGE, [f"--force={text.decode()}"])["--force"] is True


def test_regex_accepts_perl_named_groups():
    assert parse_regex("--pattern", r"(?<=a)(?<digit>\d)").search("a7")["digit"] == "7"


def test_given_excludes_defaults_and_disabled_flags():
    assert parse_argv("example", USAGE, ["-q", "-force=false"]).given == {"--quiet"}
    assert parse_argv("example", USAGE, ["-f", "json", "-"]).given == {"--format", "FILE"}


def test_option_with_its_default_value_still_conflicts():
    arguments = parse_argv("example", USAGE, ["--format=json", "-q"])
    with pytest.raises(UsageError, match="--format cannot be combined with --quiet"):
        check_combinations(arguments, exclusive_groups=[("--format", "--quiet")])
    with pytest.raises(UsageError, match="--quiet requires --force or FILE"):
        check_combinations(arguments, requirements={"--quiet": ("--force", "FILE")})
