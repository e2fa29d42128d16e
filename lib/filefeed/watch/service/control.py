"""The subcommands list-watch and stop-watch."""

import os
import signal
import time
from contextlib import suppress

import msgspec
from msgspec import Struct

from filefeed.core.errors import FatalError
from filefeed.core.path_text import decode_with_escapes, quote_path
from filefeed.core.reporter import Reporter
from filefeed.core.stdio import write_stdout
from filefeed.watch.service import registry
from filefeed.watch.service.run_marker import RunMarker
from filefeed.watch.settings import STDIN_LOCATION, Collection, Settings
from filefeed.watch.storage.sink import read_watch_status
from filefeed.watch.tracking.backlog import count_unread_bytes

_HEADER = "COLLECTION", "LOCATION", "MODE", "INTERPRETER", "INTO", "PID", "RECORDS", "BEHIND"
_STOP_TIMEOUT_SECONDS = 30
_STOP_POLL_SECONDS = 0.01


class _WatchSummary(Struct):
    """One line of list-watch --format json."""

    collection: str
    location: str
    mode: str
    interpreter: str | None
    into: str
    state: str
    pid: int | None
    record_count: int
    error_count: int | None
    last_record_time: str | None
    bytes_behind: int


def list_watches(home: bytes, use_json: bool, reporter: Reporter) -> None:
    """Write the watches of all datastores in `home` to stdout, as JSON Lines or as a table."""
    summaries, rows = [], []
    entries = registry.iter_entries(home)
    for entry, settings in sorted(entries, key=lambda item: _get_sort_key(item[1])):
        state, pid = _get_run_state(entry, RunMarker(settings.collection, entry.name))
        if state == "finished" and settings.location == STDIN_LOCATION:
            continue
        try:
            status = read_watch_status(settings, entry.name, reporter)
        except FatalError as error:
            reporter.report_error(str(error))
            continue
        summary = _WatchSummary(
            collection=str(settings.collection),
            location=decode_with_escapes(settings.location),
            mode=settings.mode,
            interpreter=settings.interpreter or None,
            into=settings.into,
            state=state,
            pid=pid,
            record_count=status.state.record_count,
            error_count=status.state.error_count,
            last_record_time=status.state.last_record_time or None,
            bytes_behind=count_unread_bytes(settings, status.positions, reporter),
        )
        summaries.append(summary)
        rows.append(_format_row(summary, settings.location))
    if use_json:
        write_stdout(msgspec.json.Encoder().encode_lines(summaries))
    elif rows:
        write_stdout(_format_table([_HEADER, *rows]).encode())


def stop_watch(collection: Collection, location: bytes) -> None:
    """Terminate the process of the watch, and remove it from the list. Its positions are kept."""
    entries = [
        entry
        for entry, settings in registry.iter_entries(collection.home)
        if (settings.collection == collection and settings.location == location)
        or entry.path == registry.get_entry(collection, location).path
    ]
    if not entries:
        raise FatalError(f"{quote_path(location)} is not watched for {collection}")
    for entry in entries:
        deadline = time.monotonic() + _STOP_TIMEOUT_SECONDS
        if pid := entry.get_pid():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGTERM)
        while not entry.try_lock():
            if pid == 0 or time.monotonic() > deadline:
                raise FatalError(f"process {pid or 'in another container'} does not stop")
            time.sleep(_STOP_POLL_SECONDS)
        entry.write_settings(None)
        RunMarker(collection, entry.name).remove_file()


def _get_sort_key(settings: Settings) -> tuple[str, bytes]:
    return str(settings.collection), settings.location


def _get_run_state(entry: registry.RegistryEntry, marker: RunMarker) -> tuple[str, int | None]:
    """Return running, finished or crashed, and the process ID of a running watch."""
    # A watch has its marker only while it has its lock, but can start or exit between two checks.
    had_marker = marker.is_present()
    if (pid := entry.get_pid()) is not None:
        return "running", pid
    return "crashed" if had_marker and marker.is_present() else "finished", None


def _format_row(summary: _WatchSummary, location: bytes) -> tuple[str, ...]:
    return (
        summary.collection,
        quote_path(location),
        summary.mode,
        quote_path((summary.interpreter or "-").encode()),
        summary.into,
        "-" if summary.pid is None else str(summary.pid),
        str(summary.record_count),
        str(summary.bytes_behind),
    )


def _format_table(rows: list[tuple[str, ...]]) -> str:
    """Return `rows` in aligned columns if stdout is a terminal, else separated by tabs."""
    if not os.isatty(1):
        return "".join("\t".join(row) + "\n" for row in rows)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join(
        "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() + "\n" for row in rows
    )
