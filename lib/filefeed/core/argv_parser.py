"""Parses a command line with docopt, accepting `-name` as well as `--name`, as Go programs do.

docopt alone reads `-wg 3` as `-w g 3`, accepts abbreviations, keeps `--` among the operands and
does not name an unknown option. The arguments are therefore normalized before it sees them.
"""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import docopt

from filefeed import __version__
from filefeed.core.arguments import Arguments, parse_boolean
from filefeed.core.errors import UsageError
from filefeed.core.path_text import quote_path
from filefeed.core.stdio import write_stdout

# A prefix that hides a leading dash from docopt. No real argument can contain a NUL.
_VALUE_MARKER = "\0"


class UsageMismatchError(Exception):
    """The command line matches none of the usage patterns, which are the exception's `args`."""


class Option(NamedTuple):
    name: str  # the long form, which is its key in Arguments
    takes_value: bool


def parse_argv(
    command: str, usage: str, argv: list[str], aliases: Mapping[str, str] = {}
) -> Arguments:
    """Parse `argv` by the docopt text `usage`. For --help and --version, print and exit.

    `aliases` maps other spellings to option names. A key that ends in = applies only if a value
    is attached to the option.
    """
    args = list(_normalize_argv(argv, _parse_option_descriptions(usage), aliases))
    option_names = [arg.partition("=")[0] for arg in args if arg.startswith("-")]
    for name, output in ("--help", usage), ("--version", f"{command} {__version__}\n"):
        if name in option_names:
            write_stdout(output.encode())
            sys.exit(0)
    try:
        values = docopt.docopt(usage, args, default_help=False)
    except docopt.DocoptExit:
        raise _build_mismatch_error(command, usage, option_names) from None
    operand_names = [
        name
        for name, value in values.items()
        if not name.startswith("-") and value not in (None, False, [])
    ]
    return Arguments(
        {name: _restore_bytes(value) for name, value in values.items()},
        given=option_names + operand_names,
    )


def _parse_option_descriptions(usage: str) -> dict[str, Option]:
    """Map each spelling, without dashes, in lines such as `  -f, --file=F  Text` to its option."""
    options: dict[str, Option] = {}
    for synopsis in re.findall(r"^ +(-\S+(?: \S+)*)  ", usage, re.MULTILINE):
        spellings = re.findall(r"(?<!\S)--?\w[\w-]*", synopsis)
        option = Option(spellings[-1], takes_value="=" in synopsis)
        options |= {spelling.lstrip("-"): option for spelling in spellings}
    return options


def _normalize_argv(
    argv: list[str], options: Mapping[str, Option], aliases: Mapping[str, str]
) -> Iterator[str]:
    """Yield each option as `--name` or `--name=value`, and mark operands that start with a dash."""
    args = iter(argv)
    for arg in args:
        if arg == "--":
            yield from (_VALUE_MARKER * operand.startswith("-") + operand for operand in args)
        elif arg == "-":
            yield _VALUE_MARKER + arg
        elif not arg.startswith("-"):
            yield arg
        else:
            spelling, equals_sign, attached_value = arg.partition("=")
            name = aliases.get(spelling + equals_sign) or aliases.get(spelling, spelling)
            option = options.get(name[1:].removeprefix("-"))
            if option is None:
                raise UsageError(f"unknown option {quote_path(_remove_password(spelling))}")
            if option.takes_value:
                value = attached_value if equals_sign else next(args, None)
                if value is None:
                    raise UsageError(f"{spelling} requires a value")
                yield f"{option.name}={_VALUE_MARKER}{value}"
            elif not equals_sign or parse_boolean(spelling, _remove_password(attached_value)):
                yield option.name


def _remove_password(text: str) -> bytes:
    """Return `text` for a message. It may be a database address, so it is cut after a colon."""
    return os.fsencode(re.sub(r"(?s):.+", ":...", text))


def _build_mismatch_error(command: str, usage: str, option_names: list[str]) -> Exception:
    """Return the error for a command line that matches no usage pattern."""
    for name in option_names:
        if option_names.count(name) > 1 and f"[{name}=" not in usage:
            return UsageError(f"{name} is given twice")
    usage_section = " ".join(usage.partition("Usage:")[2].partition("\n\n")[0].split())
    return UsageMismatchError(*re.split(f" (?={command} )", usage_section))


def _restore_bytes(value: object) -> object:
    """Convert the strings in a docopt `value` back to the bytes of the command line."""
    if isinstance(value, list):
        return [_restore_bytes(item) for item in value]
    return os.fsencode(value.removeprefix(_VALUE_MARKER)) if isinstance(value, str) else value
