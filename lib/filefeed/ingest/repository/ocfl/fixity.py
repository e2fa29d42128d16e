"""Checks the files of an OCFL object against the digests in its inventory."""

import os
from collections.abc import Iterator

from filefeed.core.path_text import decode_lossless, join_path, quote_path
from filefeed.ingest.repository.ocfl.layout import get_object_path
from filefeed.ingest.repository.ocfl.metadata import CorruptionError, read_required_file
from filefeed.ingest.repository.ocfl.objects import (
    INVENTORY_DIGEST_FILE,
    INVENTORY_FILE,
    OBJECT_DECLARATION_CONTENT,
    OBJECT_DECLARATION_FILE,
    OcflObject,
    compute_digest,
)

# OCFL allows these in an object root, and the inventory does not cover them.
_IGNORED_DIRECTORIES = b"logs", b"extensions"


def iter_fixity_errors(directory: bytes) -> Iterator[str]:
    """Yield a message for each changed, missing or unlisted file of the object in `directory`.

    Raise CorruptionError if the object is too damaged to be checked.
    """
    ocfl_object = OcflObject(directory)
    inventory = ocfl_object.inventory
    if not directory.endswith(b"/" + get_object_path(inventory.id)):
        yield _format_error(directory, f"the path does not match the object ID {inventory.id}")
    expected_digests = {
        content_path.encode(): digest
        for digest, content_paths in inventory.manifest.items()
        for content_path in content_paths
    }
    expected_digests[OBJECT_DECLARATION_FILE] = compute_digest(OBJECT_DECLARATION_CONTENT)
    for version in map(str.encode, inventory.versions):
        digest_path = join_path(directory, version, INVENTORY_DIGEST_FILE)
        digest_line = read_required_file(digest_path)
        recorded_digest, *file_names = digest_line.split() or [b""]
        expected_digests[join_path(version, INVENTORY_FILE)] = decode_lossless(recorded_digest)
        expected_digests[join_path(version, INVENTORY_DIGEST_FILE)] = compute_digest(digest_line)
        if file_names != [INVENTORY_FILE]:
            yield _format_error(digest_path, "expected a digest followed by inventory.json")
    for name in INVENTORY_FILE, INVENTORY_DIGEST_FILE:  # copies of those in the head version
        expected_digests[name] = expected_digests[join_path(inventory.head.encode(), name)]
    if ocfl_object.root_inventory_is_stale:
        yield f"{quote_path(directory)}: an update was interrupted; the next ingest completes it"
    else:
        yield from _iter_digest_errors(directory, expected_digests)


def _iter_digest_errors(directory: bytes, expected_digests: dict[bytes, str]) -> Iterator[str]:
    """Compare the files below `directory` with `expected_digests`, keyed by relative path."""
    unseen_digests = dict(expected_digests)
    for relative_path in _iter_files(directory):
        path = join_path(directory, relative_path)
        if relative_path not in unseen_digests:
            yield _format_error(path, "the inventory does not list this file")
        elif compute_digest(read_required_file(path)) != unseen_digests.pop(relative_path):
            yield _format_error(path, "the digest differs from the recorded one")
    for relative_path in unseen_digests:
        yield _format_error(join_path(directory, relative_path), "the file is missing")


def _iter_files(directory: bytes, prefix: bytes = b"") -> Iterator[bytes]:
    """Yield `prefix` plus the relative path of each file below `directory`."""
    with os.scandir(directory) as entries:
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                yield prefix + entry.name
            elif prefix or entry.name not in _IGNORED_DIRECTORIES:
                yield from _iter_files(entry.path, prefix + entry.name + b"/")


def _format_error(path: bytes, reason: str) -> str:
    return str(CorruptionError(path, reason))
