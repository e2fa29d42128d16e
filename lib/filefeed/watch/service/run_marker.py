"""An empty file that exists from the start of a watch until its clean exit."""

import os
from contextlib import suppress

from filefeed.watch.settings import Collection


class RunMarker:
    """The marker of the watch whose registry entry in `collection` is named `entry_name`."""

    def __init__(self, collection: Collection, entry_name: str) -> None:
        file_name = f".{entry_name}.unfinished"  # the dot hides it from the registry's glob
        self._path = collection.get_datastore_path(b"watches", file_name.encode())

    def create_file(self) -> None:
        os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600))

    def remove_file(self) -> None:
        with suppress(FileNotFoundError):
            os.unlink(self._path)

    def is_present(self) -> bool:
        return os.path.exists(self._path)
