"""Reads one version of an OCFL object."""

import os
from functools import cached_property
from hashlib import sha512
from itertools import chain
from typing import NamedTuple

from filefeed.core.errors import FatalError
from filefeed.core.path_text import join_path
from filefeed.ingest.model.programme import DATASTREAM_NAMES, Identifier, Summary
from filefeed.ingest.parser.documents import summarize_datastream
from filefeed.ingest.repository.ocfl.layout import get_object_path
from filefeed.ingest.repository.ocfl.metadata import (
    OBJECT_FORMAT_VERSION,
    CorruptionError,
    Inventory,
    ObjectMetadata,
    check_format_version,
    decode_json,
    read_required_file,
)

OBJECT_DECLARATION_FILE = b"0=ocfl_object_1.1"
OBJECT_DECLARATION_CONTENT = b"ocfl_object_1.1\n"
INVENTORY_FILE = b"inventory.json"
INVENTORY_DIGEST_FILE = b"inventory.json.sha512"

# Logical paths. The two prefixes are followed by the name of a delivered file.
METADATA_FILE = "object.json"
WITHDRAWN_FILE = "WITHDRAWN.txt"
ORIGINAL_PREFIX = "original/"
SUPERSEDED_PREFIX = "superseded/"
DATASTREAM_FILES = {name: f"{name}.xml" for name in DATASTREAM_NAMES}


def compute_digest(data: bytes) -> str:
    return sha512(data).hexdigest()


def get_next_version_name(inventory: Inventory | None) -> str:
    """Return the version that follows the head of `inventory`, or v1 if that is None."""
    return f"v{len(inventory.versions) + 1}" if inventory else "v1"


def find_object_directory(root: bytes, pid: str) -> bytes | None:
    """Return the directory of the object `pid` in `root`, or None if it does not exist."""
    directory = join_path(root, get_object_path(pid))
    try:
        os.stat(directory)  # an error such as EIO must not count as a missing object
    except FileNotFoundError, NotADirectoryError:
        return None
    return directory


class DeliveredFile(NamedTuple):
    """An input file that a version stores byte for byte."""

    name: str
    sha512: str


class OcflObject:
    """The version `version_name`, by default the latest, of the object in `directory`.

    An update adds the version directory first and replaces the root inventory afterwards. Between
    those steps `root_inventory_is_stale` is true, and `inventory` is that of the new version.
    """

    def __init__(self, directory: bytes, version_name: str | None = None) -> None:
        self.directory = directory
        self.inventory = _read_inventory(directory)
        self.root_inventory_is_stale = self.has_newer_version()
        if self.root_inventory_is_stale:
            self.inventory = _read_inventory(self._get_next_version_directory())
        self.pid = self.inventory.id
        self.version_name = version_name or self.inventory.head
        if self.version_name not in self.inventory.versions:
            raise FatalError(
                f"{self.pid}: no version {self.version_name}; the latest is {self.inventory.head}"
            )
        self.version = self.inventory.versions[self.version_name]
        self.digests_by_path = {
            path: digest for digest, paths in self.version.state.items() for path in paths
        }
        self.is_withdrawn = WITHDRAWN_FILE in self.digests_by_path
        if METADATA_FILE not in self.digests_by_path:
            raise CorruptionError(directory, f"{self.version_name} has no {METADATA_FILE}")
        digest = self.digests_by_path[METADATA_FILE]
        data = self.read_content(digest)
        check_format_version(directory, data, OBJECT_FORMAT_VERSION)
        self.metadata = decode_json(self._get_content_path(digest), data, ObjectMetadata)

    def has_newer_version(self) -> bool:
        """Return whether the object has a version directory that `inventory` does not list."""
        return os.access(self._get_next_version_directory(), os.F_OK)

    @cached_property
    def summary(self) -> Summary | None:
        """The summary of the programme, or None if the object stores the file of a collection."""
        metadata = self.metadata
        identifiers = [Identifier(stored.source, stored.value) for stored in metadata.identifiers]
        if metadata.format == 1:
            return self._read_format_1_summary(identifiers)
        if metadata.kind is None:
            return None
        return Summary(metadata.kind, identifiers, metadata.date, metadata.channel)

    def _read_format_1_summary(self, identifiers: list[Identifier]) -> Summary:
        """Complete the `identifiers` of a format 1 object.json from a datastream."""
        paths = DATASTREAM_FILES["PROGRAM_BROADCAST"], DATASTREAM_FILES["PBCORE"]
        digest = next(filter(None, map(self.digests_by_path.get, paths)), None)
        if not (digest and (summary := summarize_datastream(self.read_content(digest)))):
            raise CorruptionError(self.directory, "no datastream describes a programme")
        if summary.kind != "program":
            identifiers = [Identifier(*map(str.strip, identifier)) for identifier in identifiers]
        return summary._replace(identifiers=list(dict.fromkeys(identifiers + summary.identifiers)))

    def find_delivered_file(self, prefix: str = ORIGINAL_PREFIX) -> DeliveredFile | None:
        """Return the file of this version whose logical path starts with `prefix`, if any."""
        for path, digest in self.digests_by_path.items():
            if path.startswith(prefix):
                return DeliveredFile(path.removeprefix(prefix), digest)
        return None

    def read_datastreams(self) -> dict[str, bytes]:
        """Return the XML documents of this version, by datastream name."""
        return {
            name: self.read_content(self.digests_by_path[path])
            for name, path in DATASTREAM_FILES.items()
            if path in self.digests_by_path
        }

    def read_content(self, digest: str) -> bytes:
        """Return the content that the inventory lists under `digest`, after verifying it."""
        path = self._get_content_path(digest)
        data = read_required_file(path)
        if compute_digest(data) != digest:
            raise CorruptionError(path, "the digest differs from the one in the inventory")
        return data

    def _get_next_version_directory(self) -> bytes:
        return join_path(self.directory, get_next_version_name(self.inventory).encode())

    def _get_content_path(self, digest: str) -> bytes:
        if not (content_paths := self.inventory.manifest.get(digest)):
            raise CorruptionError(self.directory, "the manifest lacks a file of this version")
        return join_path(self.directory, content_paths[0].encode())


def _read_inventory(directory: bytes) -> Inventory:
    """Read the inventory in `directory`, an object root or a version directory."""
    path = join_path(directory, INVENTORY_FILE)
    return decode_inventory(path, read_required_file(path))


def decode_inventory(path: bytes, data: bytes) -> Inventory:
    """Decode and validate `data`, the content of the inventory file `path`."""
    inventory = decode_json(path, data, Inventory)
    head_version = inventory.versions.get(inventory.head)
    if not head_version or inventory.head != f"v{len(inventory.versions)}":
        raise CorruptionError(path, "the head is not the last version")
    if not all(map(inventory.manifest.get, head_version.state)):
        raise CorruptionError(path, "the manifest lacks a file of the head version")
    for name in chain(inventory.versions, *inventory.manifest.values()):
        if "\0" in name or "/../" in f"/{name}/":
            raise CorruptionError(path, "a version name or content path contains NUL or ..")
    return inventory
