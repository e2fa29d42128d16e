"""Select the interpreter of a watch, and apply it to record chunks."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from filefeed.core.errors import FatalError, UsageError
from filefeed.core.path_text import quote_path
from filefeed.core.reporter import Reporter
from filefeed.core.stdio import format_input_name
from filefeed.watch.batch import LineGrouper, RecordChunk
from filefeed.watch.interpreters.base import Format, ParseContext
from filefeed.watch.interpreters.builtin import BUILTIN_NAMES, find_builtin_format
from filefeed.watch.interpreters.chunk_parser import parse_records
from filefeed.watch.interpreters.error_summary import ErrorSummary
from filefeed.watch.interpreters.plugins import PluginLoader
from filefeed.watch.interpreters.reinterpretation import (
    Interpretation,
    StoredRecord,
    is_regression,
    parse_stored_record,
)
from filefeed.watch.position import Position
from filefeed.watch.settings import STDIN_LOCATION, Settings


class ParseRequest(NamedTuple):
    """An unparsed chunk of the file `path`, and all that its fields depend on."""

    chunk: RecordChunk
    context: ParseContext
    path: bytes


class InterpreterRunner:
    """Runs `settings.interpreter`. Without an interpreter, it leaves chunks unchanged."""

    def __init__(self, settings: Settings, reporter: Reporter) -> None:
        self._settings = settings
        self._error_summary = ErrorSummary(settings.interpreter.partition(":")[0], reporter)
        self._plugin: PluginLoader | None = None
        self._deferred_requests: list[ParseRequest] | None = None
        self._format = self._load_format(reporter) if settings.interpreter else None
        self.group_lines: LineGrouper | None = self._format and self._format.group_lines
        if settings.multiline and self.group_lines:
            raise UsageError(
                f"--multiline cannot be combined with {settings.interpreter},"
                " which groups lines itself"
            )
        if settings.multiline:
            self.group_lines = partial(_find_record_starts, re.compile(settings.multiline).search)

    @property
    def is_plugin(self) -> bool:
        return bool(self._plugin)

    @property
    def is_builtin(self) -> bool:
        """Whether any process can parse. A plugin may keep state, and is reloaded in order."""
        return bool(self._format and self._format.is_builtin)

    @property
    def records_span_files(self) -> bool:
        """Whether the last record of a rotated file can continue in the next file."""
        return bool(self._settings.multiline or (self._format and self._format.split_group))

    def is_available(self) -> bool:
        """Return False while the plugin is absent, as during a save. Raise after a timeout."""
        return not self._plugin or self._plugin.check_availability()

    def parse_header(self, skipped_text: str, position: Position) -> None:
        """Store in `position` the header in `skipped_text`, the start of a file that is skipped."""
        if self._format and self._format.find_header:
            position.csv_header = self._format.find_header(skipped_text.split("\n")[:-1])

    @contextmanager
    def defer_parsing(self) -> Iterator[list[ParseRequest]]:
        """Make `parse_chunk` append to the yielded list, unless it must update the header.

        The caller must pass each request to `run_request` and to `count_errors`.
        """
        self._deferred_requests = []
        try:
            yield self._deferred_requests
        finally:
            self._deferred_requests = None

    def parse_chunk(self, chunk: RecordChunk, position: Position, mtime: float) -> None:
        """Set the fields and errors of `chunk`, and update the header in `position`."""
        if not self._format:
            return
        if self._plugin:
            self._plugin.schedule_reload()
        is_whole_file = self._settings.mode == "file"
        context = ParseContext(mtime, is_whole_file, self._settings.field_types)
        context.header = "" if is_whole_file else position.csv_header
        request = ParseRequest(chunk, context, position.path)
        if self._deferred_requests is not None and (
            is_whole_file or not self._format.changes_header(chunk.texts, context.header)
        ):
            self._deferred_requests.append(request)
            return
        self.run_request(request)
        self.count_errors(request)
        if context.header != position.csv_header and not is_whole_file:
            if chunk.id_ref:  # an incomplete header: parse it again, even if it stays the same
                position.record_hash = ""
            else:
                position.csv_header = context.header

    def run_request(self, request: ParseRequest) -> None:
        """Set the fields and errors of `request.chunk`."""
        assert self._format
        parse_records(request.chunk, self._format, request.context, self._settings.no_text)

    def count_errors(self, request: ParseRequest) -> None:
        """Add the errors of the parsed `request.chunk` to the next warning."""
        chunk = request.chunk
        # A line that is still being written is expected to fail. Lines that end in CR never finish.
        if chunk.errors_by_index and not (chunk.is_partial and "\r" not in chunk.texts[-1]):
            first_error = next(iter(chunk.errors_by_index.values()))
            input_name = format_input_name(request.path or STDIN_LOCATION)
            self._error_summary.add_errors(
                len(chunk.errors_by_index), f"{input_name}: {first_error}"
            )

    def report_parse_errors(self, is_final: bool = False) -> None:
        """Warn of the records that failed since the last warning; rate-limited unless final."""
        self._error_summary.report_errors(is_final)

    def check_reinterpretable(self) -> None:
        """Raise UsageError if the fields cannot be computed from a stored record alone."""
        if self._format and self._format.find_header:
            raise UsageError(
                f"{self._settings.interpreter} needs the header of each file, which is not stored"
                " with the records; import the files into a new collection instead"
            )

    def reinterpret_record(self, record: StoredRecord) -> Interpretation | None:
        """Return the new fields of `record`, or None if it must stay unchanged.

        It stays unchanged if the interpreter drops it, or fails where it had succeeded.
        """
        field_types = self._settings.field_types
        result = self._format and parse_stored_record(record, self._format, field_types)
        if result and result.error:
            self._error_summary.add_errors(1, result.error)
        return None if not result or is_regression(record, result) else result

    def _load_format(self, reporter: Reporter) -> Format:
        """Return the plugin with the interpreter's name, or else the built-in format."""
        name = self._settings.interpreter
        directory = self._settings.collection.get_datastore_path(b"interpreters")
        loader = PluginLoader(directory, name, reporter)
        if loader.load_plugin():
            self._plugin = loader
            return Format(lambda _: loader.parse_text, is_builtin=False)
        if builtin_format := find_builtin_format(name):
            return builtin_format
        loader.check_rejected_files()
        plugin_names = ", ".join(loader.list_names()) or "none"
        raise FatalError(
            f"there is no interpreter {name}. In {quote_path(directory)}: {plugin_names}."
            f" Built in: {', '.join(BUILTIN_NAMES)}.{loader.format_load_errors()}"
        )


def _find_record_starts(
    is_first_line: Callable[[str], object], lines: list[str], header: str, is_flush: bool
) -> list[int]:
    """The LineGrouper of --multiline."""
    return [
        index for index, line in enumerate(lines) if not index or (line and is_first_line(line))
    ]
