"""The registry of watches: one file per watch, with its settings, locked while it runs."""

import fcntl
import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import count
from os.path import join

import msgspec
from xxhash import xxh3_128_hexdigest

from filefeed.core.errors import FatalError
from filefeed.core.file_locks import run_lock_command
from filefeed.core.path_text import quote_path
from filefeed.watch.discovery.overlap import find_shared_path
from filefeed.watch.location import resolve_directories
from filefeed.watch.settings import STDIN_LOCATION, Collection, Settings


class RegistryEntry:
    """The file of one watch. Its `name` is part of the key of the watch's stored positions."""

    def __init__(self, path: bytes) -> None:
        self.path = path
        self.name = os.path.basename(path).decode()

    def read_settings(self) -> Settings | None:
        """Return the stored settings, or None after stop-watch."""
        with open(self.path, "rb") as file, suppress(msgspec.DecodeError):
            return msgspec.json.decode(file.read(), type=Settings)
        return None

    def get_pid(self) -> int | None:
        """Return the process that runs the watch: 0 if it is in another PID namespace."""
        with open(self.path, "rb") as file:
            lock = run_lock_command(file.fileno(), fcntl.F_GETLK, fcntl.F_WRLCK)
        return None if lock.lock_type == fcntl.F_UNLCK else max(lock.pid, 0)

    def try_lock(self) -> bool:
        """Lock the entry until this process ends or closes any descriptor of the file."""
        self._fd = os.open(self.path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.lockf(self._fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError, PermissionError:
            os.close(self._fd)
            return False
        return True

    def write_settings(self, settings: Settings | None) -> None:
        """Store `settings` in the locked entry. None removes the watch from the list."""
        data = msgspec.json.encode(settings) if settings else b""
        try:
            os.pwrite(self._fd, data, 0)
            os.ftruncate(self._fd, len(data))
        except OSError as error:
            raise OSError(error.errno, error.strerror, self.path) from None


def read_previous_settings(entry: RegistryEntry) -> Settings | None:
    """Return the settings of the last run of the watch of `entry`, if there was one."""
    with suppress(FileNotFoundError):
        return entry.read_settings()
    return None


def lock_entry(settings: Settings) -> RegistryEntry:
    """Return the locked entry of the watch.

    Raise FatalError if another process runs the watch, or another watch includes one of its files.
    Each process has its own standard input, so such a watch takes the first unlocked slot.
    """
    collection = settings.collection
    registry_directory = collection.get_datastore_path(b"watches")
    for directory in collection.home, collection.get_datastore_path(), registry_directory:
        os.makedirs(directory, 0o700, exist_ok=True)
    _reject_overlap(settings)
    for slot in count():
        entry = get_entry(collection, settings.location, slot)
        if entry.try_lock():
            break
        if settings.location != STDIN_LOCATION:
            raise FatalError(
                f"{quote_path(settings.location)} is already watched for {collection},"
                f" by process {entry.get_pid()}"
            )
    location_path = _get_entry_path(collection, settings.location, slot)
    if location_path != entry.path and not os.path.islink(location_path):
        with suppress(FileNotFoundError):
            os.unlink(location_path)
        os.symlink(entry.name, location_path)
    return entry


def iter_entries(home: bytes) -> Iterator[tuple[RegistryEntry, Settings]]:
    """Yield the entry and the settings of each listed watch of all datastores in `home`."""
    for path in glob.glob(join(glob.escape(home), b"*/watches/*")):
        entry = RegistryEntry(path)
        if not os.path.islink(path) and (settings := entry.read_settings()):
            datastore = os.fsdecode(path.split(b"/")[-3])  # the directory may have been moved
            collection = Collection(home, datastore, settings.collection.name)
            yield entry, msgspec.structs.replace(settings, collection=collection)


def get_entry(collection: Collection, location: bytes, slot: int = 0) -> RegistryEntry:
    """Return the entry of a watch, without creating or locking it.

    An entry is named after the path that `location` resolved to at the first start. If that path
    differs, a symlink named after `location` finds the entry however `location` resolves later.
    """
    path = _get_entry_path(collection, location, slot)
    if location == STDIN_LOCATION:
        return RegistryEntry(path)
    if os.path.islink(path):
        return RegistryEntry(collection.get_datastore_path(b"watches", os.readlink(path)))
    resolved_path = _get_entry_path(collection, resolve_directories(location), slot)
    # Both exist if a directory of `location` was replaced by a symlink. The last one used counts.
    existing_paths = filter(os.path.exists, (resolved_path, path))
    return RegistryEntry(max(existing_paths, key=os.path.getmtime, default=resolved_path))


def _get_entry_path(collection: Collection, location: bytes, slot: int) -> bytes:
    name = xxh3_128_hexdigest(b"%b %d %b" % (collection.name.encode(), slot, location))
    return collection.get_datastore_path(b"watches", name.encode())


def _reject_overlap(settings: Settings) -> None:
    """Raise FatalError if a listed watch stores one of the same files in the same collection.

    The test may scan both locations, so it is skipped if the watch last ran with the same globs.
    """
    collection, location = settings.collection, settings.location
    own_entry = get_entry(collection, location)
    previous = read_previous_settings(own_entry)
    if location == STDIN_LOCATION or (
        previous and previous.include == settings.include and previous.exclude == settings.exclude
    ):
        return
    for entry, other in iter_entries(collection.home):
        if (
            entry.name != own_entry.name
            and other.location != STDIN_LOCATION
            and other.collection == collection
            and other.mode == settings.mode
            and other.into == settings.into
            and (shared_path := find_shared_path(settings, other))
        ):
            raise FatalError(
                f"{quote_path(shared_path)} would be imported into {collection} twice, because the"
                f" watch of {quote_path(other.location)} includes it; use --exclude, or stop-watch"
            )
