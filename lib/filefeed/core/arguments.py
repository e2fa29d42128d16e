"""Parsed command-line arguments: checks on their combination, and parsers for their values.

Each parser takes `option_name`, which is used only in its error message, and the value as bytes.
"""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from filefeed.core.errors import UsageError
from filefeed.core.path_text import decode_with_escapes, quote_path

_TRUE_VALUES = b"true", b"yes", b"on", b"1"
_FALSE_VALUES = b"false", b"no", b"off", b"0"
_SIZE_PATTERN = rb"(\d{1,12}) ?(?:([KMG])I?)?B?"
_SIZE_UNITS = {b"": 1, b"K": 1 << 10, b"M": 1 << 20, b"G": 1 << 30}


class Arguments(dict[str, Any]):
    """docopt's result, with strings as bytes.

    `given` holds the names of the options, operands and subcommands that the command line
    contains, as opposed to those that have their default value.
    """

    def __init__(self, values: Mapping[str, Any], given: Iterable[str]) -> None:
        super().__init__(values)
        self.given = frozenset(given)


def check_combinations(
    arguments: Arguments,
    *,
    exclusive_groups: Iterable[Iterable[str]] = (),
    requirements: Mapping[str, Collection[str]] = {},
) -> None:
    """Raise UsageError if the given options, operands and subcommands do not go together.

    At most one name of each of `exclusive_groups` may be given. A key of `requirements` may be
    given only together with one of its values.
    """
    for group in exclusive_groups:
        if len(conflicting := [name for name in group if name in arguments.given]) > 1:
            raise UsageError(f"{conflicting[0]} cannot be combined with {conflicting[1]}")
    for name, alternatives in requirements.items():
        if name in arguments.given and arguments.given.isdisjoint(alternatives):
            raise UsageError(f"{name} requires {' or '.join(alternatives)}")


def parse_integer(option_name: str, text: bytes, minimum: int, maximum: int) -> int:
    """Parse a decimal integer from `minimum` to `maximum`."""
    if not (re.fullmatch(rb"-?\d{1,19}", text) and minimum <= int(text) <= maximum):
        raise build_value_error(option_name, f"an integer from {minimum} to {maximum}", text)
    return int(text)


def parse_size(option_name: str, text: bytes, max_bytes: int) -> int:
    """Parse a size such as 4096, 64k, 16M or 1GiB into bytes, from 1 to `max_bytes`."""
    match = re.fullmatch(_SIZE_PATTERN, text.upper())
    size_bytes = int(match[1]) * _SIZE_UNITS[match[2] or b""] if match else 0
    if not 0 < size_bytes <= max_bytes:
        raise build_value_error(option_name, f"a size from 1 to {_format_size(max_bytes)}", text)
    return size_bytes


def parse_boolean(option_name: str, text: bytes) -> bool:
    """Parse true, yes, on or 1, or their opposites, in any letter case."""
    if text.lower() not in _TRUE_VALUES + _FALSE_VALUES:
        raise build_value_error(option_name, "true or false", text)
    return text.lower() in _TRUE_VALUES


def parse_choice(option_name: str, text: bytes, choices: Collection[str]) -> str:
    """Parse one of the lower-case `choices`, in any letter case."""
    if (choice := decode_with_escapes(text).lower()) not in choices:
        raise build_value_error(option_name, " or ".join(choices), text)
    return choice


def parse_regex(option_name: str, source: str) -> re.Pattern[str]:
    """Compile `source`, also accepting Perl's syntax for a named group, (?<name>...)."""
    try:
        return re.compile(re.sub(r"(?<!\\)\(\?<(?=\w)", "(?P<", source))
    except (re.error, OverflowError, RecursionError) as error:
        raise UsageError(f"{option_name}: {error}") from None


def build_value_error(option_name: str, expected: str, text: bytes) -> UsageError:
    """Return the error for the invalid value `text`. `expected` describes the valid values."""
    return UsageError(f"{option_name}: expected {expected}, found {quote_path(text)}")


def _format_size(size_bytes: int) -> str:
    unit = next(unit for unit in reversed(_SIZE_UNITS) if size_bytes % _SIZE_UNITS[unit] == 0)
    return f"{size_bytes // _SIZE_UNITS[unit]}{unit.decode()}"
