"""Parses the variable assignments of a shell script without executing it."""

import codecs
import os
import re
from collections.abc import Container
from typing import NamedTuple

from filefeed.core.errors import FatalError
from filefeed.core.path_text import quote_path

_MAX_FILE_BYTES = 1 << 20
_MAX_VALUE_BYTES = 4096

_ASSIGNMENT = re.compile(rb"(?:(?:export|readonly)\s+)?([A-Za-z_]\w*)\s*=(.*)")
_IGNORED_LINE = re.compile(rb"(?:#.*|export[\w\s]+|set\s+[-+]\w+)?")

# The tokens of a value, outside and inside double quotes. The group name is the token type.
_VARIABLE_TOKEN = (
    rb"\$(?P<variable>[A-Za-z_]\w*)|\$\{(?P<braced_variable>[A-Za-z_]\w*)\}|(?P<dollar>\$)(?!\S)"
)
_UNQUOTED_TOKEN = re.compile(
    rb"(?P<end>\s*+(?:;\s*+)?$|(?:\s++|\s*+;\s*+)#.*)"
    rb"|'(?P<single_quoted>[^']*)'|(?P<double_quote>\")|\\(?P<escaped>.)"
    rb"|(?P<literal>[^\s'\"\\$`;&|<>()]+|\s++(?!\w+=))|" + _VARIABLE_TOKEN
)
_DOUBLE_QUOTED_TOKEN = re.compile(
    rb"(?P<double_quote>\")|\\(?P<escaped>[\"\\$`])"
    rb"|(?P<literal>[^\"\\$`]+|\\|\$(?=\"))|" + _VARIABLE_TOKEN
)


class ConfigValue(NamedTuple):
    """The unparsed value of one setting."""

    origin: str  # for error messages: the option name, or the file, line number and key
    text: bytes


def read_config_file(
    path: bytes, base_directory: bytes, known_keys: Container[str]
) -> dict[str, ConfigValue]:
    """Return the values that the file `path` assigns to `known_keys`, by upper-case key.

    A value may refer to the environment, to earlier assignments, and to `base_directory` as
    $BASEDIR. An assignment that requires a shell is an error only if its key is in `known_keys`;
    otherwise it leaves the variable undefined.
    """
    variables = dict(os.environb) | {b"BASEDIR": base_directory}
    values = {}
    for line_number, line in enumerate(_read_lines(path), 1):
        location = f"{quote_path(path)}: line {line_number}"
        if not (assignment := _ASSIGNMENT.fullmatch(line.lstrip())):
            if _IGNORED_LINE.fullmatch(line.strip()):
                continue
            raise FatalError(
                f"{location}: expected KEY=value or a comment; the config file is not executed"
            )
        name, expression = assignment.groups()
        key = name.decode().upper()
        try:
            variables[name] = _expand_value(expression, variables)
        except ValueError as error:
            if key in known_keys:
                raise FatalError(f"{location}: {key} {error}") from None
            variables.pop(name, None)
        if key in known_keys:
            values[key] = ConfigValue(f"{location}: {key}", variables[name])
    return values


def _read_lines(path: bytes) -> list[bytes]:
    with open(path, "rb") as file:
        data = file.read(_MAX_FILE_BYTES + 1)
    if len(data) > _MAX_FILE_BYTES:
        raise FatalError(f"{quote_path(path)}: larger than 1 MiB, the limit for a config file")
    if b"\0" in data:
        raise FatalError(f"{quote_path(path)}: contains NUL bytes; save it as UTF-8")
    return data.removeprefix(codecs.BOM_UTF8).splitlines()


def _expand_value(expression: bytes, variables: dict[bytes, bytes]) -> bytes:
    """Evaluate the quotes, escapes and variables in `expression`, the text after the = sign.

    Raise ValueError if that is impossible. Its message never includes any part of `expression`,
    which may be a password.
    """
    if not expression.lstrip().startswith(b"#"):
        expression = re.sub(rb"^~(?=/|$)", b"${HOME}", expression.lstrip())
    value = bytearray()
    pattern = _UNQUOTED_TOKEN
    offset = 0
    while token := pattern.match(expression, offset):
        offset = token.end()
        token_text = token[token.lastgroup or 0]
        match token.lastgroup:
            case "end":
                return bytes(value)
            case "double_quote":
                pattern = _DOUBLE_QUOTED_TOKEN if pattern is _UNQUOTED_TOKEN else _UNQUOTED_TOKEN
            case "variable" | "braced_variable":
                if token_text not in variables:
                    raise ValueError("uses an undefined variable; put a literal $ in 'quotes'")
                value += variables[token_text]
            case _:
                value += token_text
        if len(value) > _MAX_VALUE_BYTES:
            raise ValueError(f"is longer than {_MAX_VALUE_BYTES} bytes")
    raise ValueError("has an unclosed quote or unsupported shell syntax; put literals in 'quotes'")
