"""The layout of a storage root: its top-level files, and the paths of its objects.

The path of an object is PREFIX/NAME. PREFIX is the first three hex digits of the SHA-256 of its
PID, and NAME is the percent-encoded PID (OCFL extension 0003 with one tuple).
"""

import os
import re
import string
from collections.abc import Iterator
from hashlib import sha256

from filefeed.core.errors import FatalError
from filefeed.core.path_text import join_path, quote_path
from filefeed.ingest.filesystem import read_file, replace_file, sync_paths
from filefeed.ingest.repository.ocfl.metadata import (
    ROOT_FORMAT_VERSION,
    CorruptionError,
    check_format_version,
    decode_json,
    encode_json,
    read_required_file,
)

ROOT_DECLARATION_FILE = b"0=ocfl_1.1"

_FORMAT_FILE = b"filefeed-repository.json"
_LAYOUT_FILE = b"ocfl_layout.json"
_EXTENSIONS_DIRECTORY = b"extensions"
_LAYOUT_NAME = "0003-hash-and-id-n-tuple-storage-layout"
_PREFIX_LENGTH = 3
_PREFIX_NAME = re.compile(rb"[0-9a-f]{%d}" % _PREFIX_LENGTH)
_MAX_NAME_LENGTH = 100
_UNESCAPED_CHARACTERS = string.ascii_letters + string.digits + "-_"
_PERCENT_ESCAPES = {
    byte: f"%{byte:02x}" for byte in range(256) if chr(byte) not in _UNESCAPED_CHARACTERS
}

# The content of the JSON files of a storage root, in the order of their creation.
_ROOT_JSON_FILES: dict[bytes, dict[str, object]] = {
    _FORMAT_FILE: {
        "format": ROOT_FORMAT_VERSION,
        "description": "Each object is one programme or one collection file. original/ has the "
        "delivered file, the XML files are its datastreams, and object.json has its label, "
        "identifiers and relations. See filefeed-repository(5).",
    },
    _LAYOUT_FILE: {
        "extension": _LAYOUT_NAME,
        "description": "Three hex digits of the SHA-256 of the id, then the percent-encoded id",
    },
    join_path(_EXTENSIONS_DIRECTORY, _LAYOUT_NAME.encode(), b"config.json"): {
        "extensionName": _LAYOUT_NAME,
        "digestAlgorithm": "sha256",
        "tupleSize": _PREFIX_LENGTH,
        "numberOfTuples": 1,
    },
}


def get_object_path(pid: str) -> bytes:
    """Return the path of the object `pid`, relative to the storage root."""
    digest = sha256(pid.encode()).hexdigest()
    name = pid.encode().decode("latin-1").translate(_PERCENT_ESCAPES)  # one character per byte
    if len(name) > _MAX_NAME_LENGTH:
        name = f"{name[:_MAX_NAME_LENGTH]}-{digest}"
    return f"{digest[:_PREFIX_LENGTH]}/{name}".encode()


def is_initialized(root: bytes) -> bool:
    """Return True if `root` is a storage root, and False if `initialize_root` can make it one.

    Raise FatalError if the directory has other content, or a newer format version.
    """
    try:
        names = {name for name in os.listdir(root) if not name.startswith(b".")}
    except FileNotFoundError:
        return False
    if _FORMAT_FILE in names:
        check_format_version(root, read_file(join_path(root, _FORMAT_FILE)), ROOT_FORMAT_VERSION)
        if ROOT_DECLARATION_FILE in names:
            return True
        names -= {_FORMAT_FILE, _LAYOUT_FILE, _EXTENSIONS_DIRECTORY}  # interrupted initialization
    if names:
        raise FatalError(
            f"{quote_path(root)}: neither empty nor a repository that rtv-ingest created"
        )
    return False


def initialize_root(root: bytes, work_directory: bytes) -> None:
    """Write the top-level files of `root`, through a temporary file in `work_directory`.

    The format file is first and the declaration is last, so that `is_initialized` recognizes an
    interrupted initialization.
    """
    files = {name: encode_json(content) for name, content in _ROOT_JSON_FILES.items()}
    files[ROOT_DECLARATION_FILE] = b"ocfl_1.1\n"
    for name, data in files.items():
        path = join_path(root, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        replace_file(path, data, join_path(work_directory, b"root.tmp"))
    sync_paths([join_path(root, _EXTENSIONS_DIRECTORY), os.path.dirname(root)])


def check_root_files(root: bytes) -> None:
    """Raise CorruptionError if a JSON file of `root` is wrong in more than its description."""
    for name, expected in _ROOT_JSON_FILES.items():
        path = join_path(root, name)
        actual = decode_json(path, read_required_file(path), dict[str, object])
        if actual | {"description": ""} != expected | {"description": ""}:
            raise CorruptionError(path, f"the content does not match the layout {_LAYOUT_NAME}")


def list_prefix_directories(root: bytes) -> list[bytes]:
    """Return the sorted paths of the directories in `root` that contain the objects."""
    with os.scandir(root) as entries:
        return sorted(
            entry.path for entry in entries if entry.is_dir() and _PREFIX_NAME.fullmatch(entry.name)
        )


def iter_stray_entries(root: bytes) -> Iterator[bytes]:
    """Yield the entries that OCFL does not allow outside the objects of `root`."""
    prefix_directories = list_prefix_directories(root)
    expected_paths = {join_path(root, _EXTENSIONS_DIRECTORY), *prefix_directories}
    with os.scandir(root) as entries:
        yield from (
            item.path for item in entries if item.is_dir() and item.path not in expected_paths
        )
    for prefix_directory in prefix_directories:
        with os.scandir(prefix_directory) as entries:
            is_directory_by_path = {entry.path: entry.is_dir() for entry in entries}
        yield from (path for path, is_directory in is_directory_by_path.items() if not is_directory)
        if not is_directory_by_path:
            yield prefix_directory


def iter_object_directories(prefix_directories: list[bytes]) -> Iterator[bytes]:
    """Yield the sorted subdirectories of each of `prefix_directories`, and skip stray files."""
    for prefix_directory in prefix_directories:
        with os.scandir(prefix_directory) as entries:
            directories = sorted(entry.path for entry in entries if entry.is_dir())
        yield from directories
