"""Look up positions or files by inode, or by the names that rotation can give their file."""

from collections.abc import Container, Hashable, Iterable
from os.path import basename

from filefeed.watch.discovery.rotation_names import (
    get_active_log_path,
    get_rotation_number,
    has_compression_suffix,
    is_active_log,
    strip_backup_suffix,
    strip_compression_suffix,
)


class MultiIndex[Item]:
    """An ordered set of items, each of which can be found by any of its keys."""

    def __init__(self) -> None:
        self.keys_by_item: dict[Item, tuple[Hashable, ...]] = {}
        self._items_by_key: dict[Hashable, dict[Item, None]] = {}

    def add(self, item: Item, *keys: Hashable) -> None:
        """Add `item`, or replace its keys."""
        if item in self.keys_by_item:
            self.discard(item)
        self.keys_by_item[item] = keys
        for key in keys:
            self._items_by_key.setdefault(key, {})[item] = None

    def discard(self, item: Item) -> None:
        for key in self.keys_by_item.pop(item, ()):
            del self._items_by_key[key][item]
            if not self._items_by_key[key]:
                del self._items_by_key[key]

    def find_items(self, *keys: Hashable) -> list[Item]:
        """Return the items with any of `keys`, those of each key in the order of their addition."""
        if len(keys) == 1:
            return list(self._items_by_key.get(keys[0], ()))
        return list({item: None for key in keys for item in self._items_by_key.get(key, ())})

    def has_key(self, key: Hashable) -> bool:
        return key in self._items_by_key


def get_path_key(path: bytes) -> bytes:
    """Return the key that all versions of the file `path` share: compressed ones and backups."""
    return strip_compression_suffix(strip_backup_suffix(path))


def get_predecessor_keys(path: bytes, mtime_ns: int) -> Iterable[Hashable]:
    """Return the keys under which the content of `path` is found once it has moved elsewhere."""
    log_path = get_active_log_path(path)
    if log_path == path:
        return path, ("name", basename(path))
    if get_rotation_number(path) is not None and not has_compression_suffix(path):
        return get_path_key(path), ("numbered", log_path), ("numbered", log_path, mtime_ns)
    return (get_path_key(path),)


def get_successor_keys(
    path: bytes, mtime_ns: int, existing_paths: Container[bytes]
) -> Iterable[Hashable]:
    """Return the keys of the paths from which rotation can have produced a new inode at `path`.

    Those are its own path, with any compression, and its active log. If its directory has no
    active log, that can be in any directory. A numbered rotation gets a new inode and a higher
    number only when it is compressed, and without an active log only if it keeps its mtime.
    """
    log_path = get_active_log_path(path)
    keys: list[Hashable] = [get_path_key(path)]
    if log_path != path:
        keys.append(log_path if log_path in existing_paths else ("name", basename(log_path)))
        if has_compression_suffix(path) and get_rotation_number(path) is not None:
            is_active = is_active_log(log_path, existing_paths)
            keys.append(("numbered", log_path) if is_active else ("numbered", log_path, mtime_ns))
    return keys
