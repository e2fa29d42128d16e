"""Detect two watches that would import the same file."""

from os.path import dirname, realpath

from filefeed.core.inotify import DirectoryMonitor
from filefeed.watch.discovery.scanner import Scanner
from filefeed.watch.discovery.selection import FileKind, FileSelector
from filefeed.watch.settings import Settings


def find_shared_path(first: Settings, second: Settings) -> bytes | None:
    """Return a file or directory that both watches include, or None if there is none."""
    for outer, inner in (first, second), (second, first):
        if _includes_location(outer, inner):
            return inner.location
    return min(_list_included_paths(first) & _list_included_paths(second), default=None)


def _includes_location(outer: Settings, inner: Settings) -> bool:
    """Return whether `outer` includes the files of `inner`, even those that do not exist yet."""
    if not outer.is_directory:
        return False
    selector, path = FileSelector(outer, realpath(outer.location)), realpath(inner.location)
    if inner.is_directory:
        return not (outer.include or outer.exclude) and selector.includes_directory(path)
    return (
        selector.includes_directory(dirname(path))
        and selector.classify_file(path) == FileKind.INCLUDED
    )


def _list_included_paths(settings: Settings) -> set[bytes]:
    scanner = Scanner(settings, DirectoryMonitor(use_polling=True), reporter=None)
    return {found.path for found in scanner.scan_files((), ()) if found.kind == FileKind.INCLUDED}
