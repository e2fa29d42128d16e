"""Builds the settings from the options, the config file and the defaults, in that precedence."""

import os
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple

from filefeed.core.arguments import Arguments, parse_boolean, parse_integer, parse_size
from filefeed.core.errors import FatalError
from filefeed.core.path_text import decode_with_replacement, quote_path
from filefeed.core.process_pool import MAX_WORKERS, get_cpu_count
from filefeed.ingest.config_file import ConfigValue, read_config_file


class _Definition(NamedTuple):
    option: str
    default: bytes = b""
    is_path: bool = False


# Every setting, by its key in the config file.
_DEFINITIONS = {
    "HOTFOLDER": _Definition("--hotfolder", b"hotfolder", is_path=True),
    "COLDFOLDER": _Definition("--coldfolder", b"coldfolder", is_path=True),
    "LUKEFOLDER": _Definition("--lukefolder", b"lukewarm", is_path=True),
    "STOPFOLDER": _Definition("--stopfolder", b"stopfolder", is_path=True),
    "REPOSITORY": _Definition("--repository", b"repository", is_path=True),
    "SCHEMA": _Definition("--schema", is_path=True),
    "IDSOURCE": _Definition("--id-source"),
    "WSDL": _Definition("--wsdl"),
    "USERNAME": _Definition("--username"),
    "PASSWORD": _Definition("--password"),
    "OVERWRITE": _Definition("--overwrite", b"false"),
    "VERIFY": _Definition("--verify", b"true"),
    "MAXFAILS": _Definition("--max-fails", b"10"),
    "THREADS": _Definition("--threads", b"%d" % min(get_cpu_count(), MAX_WORKERS)),
    "WAIT": _Definition("--wait", b"1000"),
    "SETTLE": _Definition("--settle", b"10000"),
    "MAXSIZE": _Definition("--max-size", b"64M"),
}
_MAX_INTERVAL_MS = 24 * 60 * 60 * 1000
_MAX_FAILURE_LIMIT = 2**31 - 1
_MAX_SIZE_LIMIT_BYTES = 1 << 30
_WORK_DIRECTORY_LABEL = "the work directory"


class Directories(NamedTuple):
    """The absolute paths of the directories that rtv-ingest uses."""

    hot: bytes  # HOTFOLDER: input files arrive here
    cold: bytes  # COLDFOLDER: stored files are moved here
    failed: bytes  # LUKEFOLDER: failed files are moved here
    stop: bytes  # STOPFOLDER: contains the stop file, if there is one
    repository: bytes  # REPOSITORY: the OCFL storage root

    @property
    def work(self) -> bytes:
        """The directory for shared state that OCFL forbids in a storage root, such as locks."""
        return os.path.realpath(self.repository) + b".work"

    def check_distinct(self) -> None:
        """Raise FatalError if two directories are the same, or one is in `repository` or `work`."""
        paths = {
            "HOTFOLDER": os.path.realpath(self.hot),
            "COLDFOLDER": os.path.realpath(self.cold),
            "LUKEFOLDER": os.path.realpath(self.failed),
            "STOPFOLDER": os.path.realpath(self.stop),
            "REPOSITORY": os.path.realpath(self.repository),
            _WORK_DIRECTORY_LABEL: self.work,
        }
        directory_ids = {label: _get_directory_id(path) for label, path in paths.items()}
        for (label, path), (other_label, other_path) in permutations(paths.items(), 2):
            if directory_ids[label] == directory_ids[other_label]:
                raise FatalError(
                    f"{quote_path(path)}: {label} and {other_label} must be different directories"
                )
            is_reserved = other_label in ("REPOSITORY", _WORK_DIRECTORY_LABEL)
            if is_reserved and path.startswith(other_path + b"/"):
                raise FatalError(f"{quote_path(path)}: {label} must be outside {other_label}")


def _get_directory_id(path: bytes) -> object:
    """Return a value that is equal for all paths of one directory, bind mounts included."""
    try:
        stat_result = os.stat(path)
    except FileNotFoundError:
        return path
    return stat_result.st_dev, stat_result.st_ino


@dataclass(frozen=True, repr=False)  # a repr would show the password
class Settings:
    """The validated settings. rtv-ingest(1) describes each."""

    directories: Directories
    schema_path: bytes  # empty for no schema validation
    id_source: str  # empty if all identifiers of a PBCore 2 record identify it
    wsdl_url: str  # empty for OCFL
    username: bytes
    password: bytes
    overwrite: bool
    verify: bool
    max_failures: int  # MAXFAILS, of consecutive failures; 0 for no limit
    worker_count: int  # THREADS
    poll_interval_seconds: float  # WAIT
    settle_seconds: float
    max_size_bytes: int


def load_settings(arguments: Arguments) -> Settings:
    """Return the settings for the command line `arguments`. Raise FatalError if one is invalid."""
    values = _resolve_values(arguments)
    return Settings(
        directories=Directories(
            hot=values["HOTFOLDER"].text,
            cold=values["COLDFOLDER"].text,
            failed=values["LUKEFOLDER"].text,
            stop=values["STOPFOLDER"].text,
            repository=values["REPOSITORY"].text,
        ),
        schema_path=values["SCHEMA"].text,
        id_source=decode_with_replacement(values["IDSOURCE"].text).strip(),
        wsdl_url=os.fsdecode(values["WSDL"].text),
        username=values["USERNAME"].text,
        password=values["PASSWORD"].text,
        overwrite=parse_boolean(*values["OVERWRITE"]),
        verify=parse_boolean(*values["VERIFY"]),
        max_failures=max(parse_integer(*values["MAXFAILS"], -1, _MAX_FAILURE_LIMIT), 0),
        worker_count=parse_integer(*values["THREADS"], 1, MAX_WORKERS),
        poll_interval_seconds=parse_integer(*values["WAIT"], 1, _MAX_INTERVAL_MS) / 1000,
        settle_seconds=parse_integer(*values["SETTLE"], 0, _MAX_INTERVAL_MS) / 1000,
        max_size_bytes=parse_size(*values["MAXSIZE"], _MAX_SIZE_LIMIT_BYTES),
    )


def _resolve_values(arguments: Arguments) -> dict[str, ConfigValue]:
    """Return the effective value of every setting, by key. An empty value selects the default.

    A path in an option is relative to the current directory, and any other path to --base.
    """
    base_directory = os.path.abspath(arguments["--base"] or b".")
    configured = _read_configured_values(arguments["--config"], base_directory)
    values = {}
    for key, definition in _DEFINITIONS.items():
        option_value = arguments[definition.option]
        if option_value is None:
            value = configured.get(key, ConfigValue(key, b""))
        else:
            value = ConfigValue(definition.option, option_value)
        text = value.text or definition.default
        if definition.is_path and text:
            text = os.path.abspath(option_value or os.path.join(base_directory, text))
        values[key] = ConfigValue(value.origin, text)
    return values


def _read_configured_values(
    config_path: bytes | None, base_directory: bytes
) -> dict[str, ConfigValue]:
    """Return the values from the environment, and from `config_path` or the default config file."""
    default_path = os.path.join(base_directory, b"config/ingest_config.sh")
    values = {}
    if config_path or not _is_missing(default_path):
        values = read_config_file(config_path or default_path, base_directory, _DEFINITIONS)
    if password := os.environb.get(b"RTV_INGEST_PASSWORD"):
        values["PASSWORD"] = ConfigValue("RTV_INGEST_PASSWORD", password)
    return values


def _is_missing(path: bytes) -> bool:
    """Return whether `path` does not exist. Unlike `os.path.lexists`, raise on EACCES or EIO."""
    try:
        os.lstat(path)
    except FileNotFoundError, NotADirectoryError:
        return True
    return False
