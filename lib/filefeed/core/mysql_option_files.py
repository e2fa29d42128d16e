"""Reads the client options in MySQL's option files, as the mysql program does.

PyMySQL's own reader uses configparser, which misreads indentation, comments, escapes and includes.
"""

import os
import re
from collections.abc import Iterator
from glob import glob
from pathlib import Path

from filefeed.core.errors import FatalError

_SYSTEM_OPTION_FILES = "/etc/my.cnf", "/etc/mysql/my.cnf"
_ENVIRONMENT_VARIABLES = {
    "host": "MYSQL_HOST",
    "port": "MYSQL_TCP_PORT",
    "socket": "MYSQL_UNIX_PORT",
    "password": "MYSQL_PWD",
}
_CLIENT_GROUPS = "client", "client-server", "client-mariadb", "mariadb-client", "mysql"
_MAX_INCLUDE_DEPTH = 10  # as in the client
_INCLUDE_PATTERN = r"\s*!include(dir)?\s+(.*?)\s*"
_GROUP_PATTERN = r"\s*\[\s*(.*?)\s*\]"
_OPTION_PATTERN = r"""\s*([\w-]+)\s*(?:(=)\s*(?:(["'])((?:\\.|.)*?)\3|([^#]*?)))?\s*(?:#.*)?"""
_ESCAPES = {"b": "\b", "t": "\t", "n": "\n", "r": "\r", "s": " ", "\\": "\\", '"': '"', "'": "'"}
_PREFIX_VALUES = {"skip": "0", "disable": "0", "enable": "1"}


def read_client_options() -> dict[str, str]:
    """Return the non-empty client options by dashed name.

    ~/.my.cnf overrides the environment, which overrides the system's option files.
    """
    options: dict[str, str] = {}
    for path in _SYSTEM_OPTION_FILES:
        options.update(_read_option_file(path, 0))
    for name, variable in _ENVIRONMENT_VARIABLES.items():
        if value := os.environ.get(variable):
            options[name] = value
    options.update(_read_option_file(os.path.expanduser("~/.my.cnf"), 0))
    return {name: value for name, value in options.items() if value}


def _read_option_file(path: str, include_depth: int) -> Iterator[tuple[str, str]]:
    """Yield the client options of `path` and of the files that it includes, in order."""
    try:
        # The client ignores a world-writable file, because anyone could redirect it with that.
        if os.stat(path).st_mode & 0o002:
            return
        text = Path(path).read_text("utf-8-sig", "surrogateescape")
    except FileNotFoundError, NotADirectoryError, PermissionError:
        return
    is_client_group = False
    for line in text.split("\n"):
        if include := re.fullmatch(_INCLUDE_PATTERN, line):
            if include_depth == _MAX_INCLUDE_DEPTH:
                raise FatalError(f"{path}: includes are nested over {_MAX_INCLUDE_DEPTH} deep")
            is_directory, target = include.groups()
            for name in sorted(glob("*.cnf", root_dir=target)) if is_directory else [""]:
                included_path = os.path.join(target, name) if name else target
                yield from _read_option_file(included_path, include_depth + 1)
        elif group := re.match(_GROUP_PATTERN, line):
            is_client_group = group[1].lower() in _CLIENT_GROUPS
        elif is_client_group and (option := re.fullmatch(_OPTION_PATTERN, line)):
            yield _normalize_option(option)


def _normalize_option(option: re.Match[str]) -> tuple[str, str]:
    """Return the name and value of an option line: `loose-skip_ssl` gives ("ssl", "0")."""
    name, equals_sign, _, quoted_value, bare_value = option.groups("")
    name = name.replace("_", "-").removeprefix("loose-")
    prefix, _, unprefixed_name = name.partition("-")
    if prefix in _PREFIX_VALUES:
        return unprefixed_name, _PREFIX_VALUES[prefix]
    if not equals_sign:  # `password` alone makes the client prompt; any other name is a flag
        return name, "" if name == "password" else "1"
    value = quoted_value or bare_value
    return name, re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), value)
