"""Implements --show, --extract and --withdraw, which act on the OCFL object that an ID names."""

from collections.abc import Iterable
from contextlib import suppress

import msgspec

from filefeed.core.errors import FatalError
from filefeed.core.path_text import decode_lossless, decode_with_replacement, quote_path
from filefeed.core.reporter import Reporter
from filefeed.core.stdio import write_stdout
from filefeed.ingest.locks import lock_objects
from filefeed.ingest.model.delivery import DeliveryLog, create_immediate_delivery
from filefeed.ingest.repository.ocfl import layout
from filefeed.ingest.repository.ocfl.identifier_index import IdentifierIndex
from filefeed.ingest.repository.ocfl.metadata import CorruptionError
from filefeed.ingest.repository.ocfl.objects import (
    SUPERSEDED_PREFIX,
    OcflObject,
    find_object_directory,
)
from filefeed.ingest.repository.ocfl.storage_root import StorageRoot
from filefeed.ingest.repository.ocfl.versions import build_withdrawal_version
from filefeed.ingest.results.json_lines import encode_line
from filefeed.ingest.settings import Directories


def get_existing_root(directories: Directories) -> bytes:
    if not layout.is_initialized(directories.repository):
        raise FatalError(f"{quote_path(directories.repository)}: no repository at this path")
    return directories.repository


def find_object(directories: Directories, object_id: bytes, reporter: Reporter) -> bytes:
    """Return the directory of the object whose PID, or one of whose identifiers, is `object_id`.

    If several objects have that identifier, report each, and raise FatalError.
    """
    root = get_existing_root(directories)
    text = decode_with_replacement(object_id).strip()
    if text and (directory := find_object_directory(root, text)):
        return directory
    matches, damage_errors = [], []
    for directory in _find_candidate_directories(directories, text):
        try:
            summary = (stored := OcflObject(directory)).summary
        except CorruptionError as error:
            damage_errors.append(error)
        else:
            if summary and text in (identifier.value.strip() for identifier in summary.identifiers):
                matches.append(stored)
    name = quote_path(object_id)
    if len(matches) > 1:
        for stored in matches:
            reporter.report_error(f"{name}: {stored.pid} {stored.metadata.label}")
        raise FatalError(f"{name}: {len(matches):,} objects have this identifier; give one PID")
    for error_of_candidate in damage_errors:
        reporter.report_error(str(error_of_candidate))
    if not matches:
        raise FatalError(f"{name}: no such object")
    return matches[0].directory


def _find_candidate_directories(directories: Directories, value: str) -> Iterable[bytes]:
    """Return the objects that may have the identifier `value`: all, if there is no index."""
    root = directories.repository
    index = IdentifierIndex(root, directories.work)
    if index.is_current():
        return filter(
            None, (find_object_directory(root, pid) for pid in sorted(index.find_pids(value)))
        )
    return layout.iter_object_directories(layout.list_prefix_directories(root))


def describe_object(stored: OcflObject) -> dict[str, object]:
    """Return the keys that --list and --show have in common."""
    summary = stored.summary
    identifiers = summary.identifiers if summary else []
    return {
        "pid": stored.pid,
        "title": stored.metadata.label,
        "identifiers": [identifier._asdict() for identifier in identifiers],
        "date": summary and summary.date,
        "channel": summary and summary.channel,
        "version": stored.version_name,
        "modified": stored.version.created,
        "path": decode_lossless(stored.directory),
    }


def show_object(directories: Directories, directory: bytes, version_name: str | None) -> None:
    """Print the version `version_name`, by default the latest, of the object in `directory`."""
    stored = OcflObject(directory, version_name)
    details = {
        "withdrawn": stored.is_withdrawn,
        "original": _describe_original(directories, stored),
        "relations": msgspec.to_builtins(stored.metadata.relations),
        "versions": [
            {"version": name, "created": version.created, "message": version.message}
            for name, version in stored.inventory.versions.items()
        ],
        "datastreams": {
            name: decode_lossless(data) for name, data in stored.read_datastreams().items()
        },
    }
    write_stdout(encode_line(describe_object(stored) | details))


def _describe_original(directories: Directories, stored: OcflObject) -> dict[str, object] | None:
    """Return the name and digest of the delivered file. A damaged collection object has no name."""
    if not (reference := stored.metadata.collection):
        original = stored.find_delivered_file()
        return original and original._asdict() | {"collection": None}
    name = None
    with suppress(FatalError):
        if original := _open_collection(directories, reference.pid).find_delivered_file():
            name = original.name
    return {"name": name, "sha512": reference.sha512, "collection": reference.pid}


def _open_collection(directories: Directories, pid: str) -> OcflObject:
    if not (directory := find_object_directory(directories.repository, pid)):
        raise FatalError(f"{pid}: the object that stores the collection file has vanished")
    return OcflObject(directory)


def extract_original(directories: Directories, directory: bytes, version_name: str | None) -> None:
    """Print the file delivered for `version_name`, by default for the current programme."""
    stored = OcflObject(directory, version_name)
    original = stored.find_delivered_file(SUPERSEDED_PREFIX) if version_name else None
    if not original and (reference := stored.metadata.collection):
        stored = _open_collection(directories, reference.pid)
    if not (original := original or stored.find_delivered_file()):
        raise FatalError(
            f"{stored.pid}: {stored.version_name} was stored without its original file, "
            "so only datastreams exist; --show prints them"
        )
    write_stdout(stored.read_content(original.sha512))


def withdraw_object(directories: Directories, directory: bytes) -> None:
    """Add a version that marks the programme in `directory` as withdrawn, and print a line."""
    root = StorageRoot(directories)
    pid = OcflObject(directory).pid
    with lock_objects(directories.work, [pid.encode()]):
        stored = OcflObject(directory)
        if not stored.summary:
            raise FatalError(f"{pid}: stores a collection file; withdraw its programmes instead")
        if not stored.is_withdrawn:
            root.commit_versions([build_withdrawal_version(stored)], index_entries=[])
            deliveries = {pid.encode(): create_immediate_delivery()}
            DeliveryLog(directories.work).write_deliveries(deliveries)
    status = "unchanged" if stored.is_withdrawn else "withdrawn"
    write_stdout(encode_line({"status": status, "pid": pid, "title": stored.metadata.label}))
