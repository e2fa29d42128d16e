"""The interface through which the event loop drives line mode and file mode."""

from typing import Protocol

from filefeed.core.inotify import DirectoryEvent
from filefeed.watch.batch import Batch
from filefeed.watch.discovery.scanner import PathChanges


class FileSystemSource(Protocol):
    """Produces batches from the files at the location of a watch."""

    def scan_files(self) -> None:
        """List all files of the watch, and schedule those that have changed."""

    def apply_changes(self, changes: PathChanges, events: list[DirectoryEvent]) -> None:
        """Schedule the files in `changes`, which the scanner derived from `events`."""

    def get_next_timeout(self) -> float | None:
        """Return the seconds until there is work without a new event, or None if there is none."""

    def fill_batch(self, batch: Batch) -> None:
        """Add the records and position updates of the files that are ready to `batch`."""

    def close(self) -> None:
        """Close the files that the source keeps open."""
