"""Filter directory entries by --exclude, --typo3 and the shard options."""

import re
from collections.abc import Callable

from xxhash import xxh3_64_intdigest

from filefeed.core.globs import GlobSet
from filefeed.core.path_text import decode_lossless
from filefeed.index.format.record import lowercase_path
from filefeed.index.settings import Settings

# A leading dot, a control character, or a byte that is not valid UTF-8.
_NAME_SKIPPED_BY_TYPO3 = re.compile(r"^\.|[\x00-\x1f\x7f-\x9f\udc80-\udcff]")
# TYPO3 turns a backslash into a slash and trims the path, and then aborts as it finds no file.
_NAME_ABORTING_TYPO3 = re.compile(rb"\\| \z")
_PLAIN_BYTES = bytes(range(32, 127)).replace(b"\\", b"")


class PathFilter:
    """Each method returns those `names` in the directory `parent_path` that are to be indexed.

    `parent_path` is relative to the base directory, and has a slash at both ends. With --typo3,
    `on_invalid_path` is called with each path that is skipped because TYPO3 would abort on it.
    """

    def __init__(
        self, settings: Settings, on_invalid_path: Callable[[bytes], None] = lambda path: None
    ) -> None:
        self._settings = settings
        self._excludes = GlobSet(settings.exclude_patterns, settings.base_prefixes)
        self._on_invalid_path = on_invalid_path

    def filter_directories(self, parent_path: bytes, names: list[bytes]) -> list[bytes]:
        """Apply --exclude and --typo3 to the `names` of subdirectories."""
        processing_paths = self._settings.processing_paths
        names = [name for name in names if parent_path + name + b"/" not in processing_paths]
        names = self._excludes.filter_unmatched(parent_path, names, are_directories=True)
        return self._filter_typo3_names(parent_path, names)

    def filter_files(self, parent_path: bytes, names: list[bytes]) -> list[bytes]:
        """Apply --exclude and --typo3 to the `names` of files."""
        names = self._excludes.filter_unmatched(parent_path, names)
        return self._filter_typo3_names(parent_path, names)

    def filter_shard(self, parent_path: bytes, names: list[bytes]) -> list[bytes]:
        """Keep the `names` of the files whose identifiers hash to the selected shard."""
        shard_index, shard_count = self._settings.shard_index, self._settings.shard_count
        if shard_count == 1:
            return names
        identifiers = [parent_path + name for name in names]
        if self._settings.lowercase:
            identifiers = list(map(lowercase_path, identifiers))
        return [
            name
            for name, identifier in zip(names, identifiers, strict=True)
            if xxh3_64_intdigest(identifier) % shard_count == shard_index
        ]

    def _filter_typo3_names(self, parent_path: bytes, names: list[bytes]) -> list[bytes]:
        if not self._settings.typo3 or _are_plain_names(names):
            return names
        valid_names = []
        for name in names:
            if _NAME_SKIPPED_BY_TYPO3.search(decode_lossless(name)):
                continue
            if _NAME_ABORTING_TYPO3.search(name):
                self._on_invalid_path(parent_path + name)
            else:
                valid_names.append(name)
        return valid_names


def _are_plain_names(names: list[bytes]) -> bool:
    """Return whether all `names` are ASCII and valid in TYPO3, without a loop in Python."""
    joined = b"/%b/" % b"/".join(names)
    return not (joined.translate(None, _PLAIN_BYTES) or b"/." in joined or b" /" in joined)
