"""Load a user-defined interpreter, and reload it when its file changes."""

import math
import os
import sys
import time
from collections.abc import Callable
from contextlib import redirect_stdout, suppress
from itertools import count
from types import ModuleType
from typing import NamedTuple

import msgspec

from filefeed.core.errors import FatalError, format_os_error
from filefeed.core.path_text import quote_path
from filefeed.core.reporter import Reporter
from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import ParseError, describe_exception
from filefeed.watch.interpreters.permissions import find_insecure_path
from filefeed.watch.settings import IDLE_TIMEOUT_SECONDS

type PluginFunction = Callable[[str], object]

_RELOAD_INTERVAL_SECONDS = 0.02  # between checks for modified files, within one chunk
_module_numbers = count()


class _PluginFile(NamedTuple):
    """The result of loading one Python file."""

    source: bytes
    functions: dict[str, PluginFunction]  # by interpreter name
    error: str = ""
    is_rejected: bool = False  # not executed, because it is insecure or unreadable


class PluginLoader:
    """Provides the interpreter `name` from the Python files in `directory`."""

    def __init__(self, directory: bytes, name: str, reporter: Reporter) -> None:
        self._directory = directory
        self._name = name
        self._reporter = reporter
        self._files_by_path: dict[bytes, _PluginFile] = {}
        self._active_path = b""
        self._active_function: PluginFunction = str
        self._missing_since: float | None = None
        self._next_reload_time = 0.0
        self._last_reported_error = ""

    def load_plugin(self) -> bool:
        """Load the files for the first time, and return whether one defines the interpreter."""
        self._load_files()
        if self._files_by_path:
            sys.stdout = sys.stderr  # print() in a plugin must not corrupt the records on stdout
        if error := self._select_function():
            raise FatalError(error)
        return bool(self._active_path)

    def check_rejected_files(self) -> None:
        """Raise FatalError if a file that was not executed contains the interpreter's name."""
        for file in self._files_by_path.values():
            if file.is_rejected and self._name.encode() in file.source:
                raise FatalError(file.error)

    def list_names(self) -> list[str]:
        """Return the names of all interpreters in the directory."""
        return sorted({name for file in self._files_by_path.values() for name in file.functions})

    def format_load_errors(self) -> str:
        """Return one sentence per file that failed to load, each with a leading space."""
        return "".join(f" {file.error}." for file in self._files_by_path.values() if file.error)

    def check_availability(self) -> bool:
        """Reload, and return whether the interpreter exists. Raise FatalError after a timeout."""
        if self._reload_plugin():
            self._missing_since = None
            return True
        self._missing_since = self._missing_since or time.monotonic()
        if time.monotonic() > self._missing_since + IDLE_TIMEOUT_SECONDS:
            raise FatalError(
                f"the interpreter {self._name} has been removed from {quote_path(self._directory)};"
                f" restore it and restart the watch to resume.{self.format_load_errors()}"
            )
        return False

    def schedule_reload(self) -> None:
        """Make the next call of `parse_text` check for modified files."""
        self._next_reload_time = 0

    def parse_text(self, text: str) -> Fields | None:
        """Call the plugin, and return a copy of its result that contains only JSON types."""
        if time.monotonic() > self._next_reload_time:
            self._reload_plugin()
        result = self._active_function(text)
        if result is None:
            return None
        if not isinstance(result, dict):
            raise ParseError(f"the interpreter returned {type(result).__name__}, not a dict")
        try:
            encoded = msgspec.json.encode(result)
            fields: Fields = msgspec.json.decode(encoded)
        except (TypeError, ValueError, RecursionError, msgspec.MsgspecError) as error:
            cause = "the interpreter's result cannot be stored"
            raise ParseError(cause, detail=str(error)) from None
        if b"null" in encoded and _contains_non_finite(result):  # msgspec encodes them as null
            raise ParseError("the interpreter's result cannot be stored: NaN or infinity")
        return fields

    def _reload_plugin(self) -> bool:
        """Load modified files. Return False if the interpreter was removed."""
        self._load_files()
        self._next_reload_time = time.monotonic() + _RELOAD_INTERVAL_SECONDS
        error = self._select_function()
        active_file = self._files_by_path.get(self._active_path)
        error = error or (active_file.error if active_file else "")
        if error and error != self._last_reported_error:
            self._reporter.report_error(f"{error}; the previous code stays in use")
        self._last_reported_error = error
        return bool(error or (active_file and self._name in active_file.functions))

    def _select_function(self) -> str:
        """Activate the function that has the name, if any. Return an error if several have it."""
        paths = [path for path, file in self._files_by_path.items() if self._name in file.functions]
        if len(paths) > 1:
            return (
                f"the interpreter {self._name} is in both {quote_path(paths[0])}"
                f" and {quote_path(paths[1])}"
            )
        if paths:
            self._active_path = paths[0]
            self._active_function = self._files_by_path[paths[0]].functions[self._name]
        return ""

    def _load_files(self) -> None:
        file_names = []
        with suppress(FileNotFoundError):
            file_names = sorted(os.listdir(self._directory))
        previous_files, self._files_by_path = self._files_by_path, {}
        for file_name in file_names:
            if file_name.endswith(b".py") and not file_name.startswith(b"."):
                path = os.path.join(self._directory, file_name)
                with suppress(FileNotFoundError):
                    self._files_by_path[path] = _load_file(path, previous_files.get(path))


def _load_file(path: bytes, previous: _PluginFile | None) -> _PluginFile:
    """Read and execute `path`, or return `previous` if the source is unchanged."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:  # a FIFO would block
            source, stat_result = file.read() or b"", os.fstat(file.fileno())
        if previous and previous.source == source and not previous.is_rejected:
            return previous
        if insecure_path := find_insecure_path(path, stat_result):
            cause = f"not loaded, because other users can write to {quote_path(insecure_path)}"
            return _PluginFile(source, {}, f"{quote_path(path)}: {cause}", is_rejected=True)
    except FileNotFoundError:
        raise
    except OSError as error:
        return _PluginFile(b"", {}, format_os_error(error, path), is_rejected=True)
    return _execute_source(path, source)


def _execute_source(path: bytes, source: bytes) -> _PluginFile:
    """Run `source` as a new module, and collect the functions that @interpreter has marked."""
    module = ModuleType(f"_interpreter_{next(_module_numbers)}")
    module.__file__ = os.fsdecode(path)
    sys.modules[module.__name__] = module  # dataclasses looks up the module of a class
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    except (Exception, SystemExit) as error:
        return _PluginFile(source, {}, f"{quote_path(path)}: {describe_exception(error)}")
    functions = {
        name: function
        for function in filter(callable, list(vars(module).values()))
        for name in getattr(function, "__dict__", {}).get("interpreter_names", ())
    }
    return _PluginFile(source, functions)


def _contains_non_finite(value: object) -> bool:
    if isinstance(value, dict):
        return any(map(_contains_non_finite, value.values()))
    if isinstance(value, list | tuple | set | frozenset):
        return any(map(_contains_non_finite, value))
    return isinstance(value, float) and not math.isfinite(value)
