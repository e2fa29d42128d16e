"""Builds the files of the next version of an object."""

import getpass
import os
from datetime import UTC, datetime
from functools import cache
from typing import NamedTuple
from urllib.parse import quote as percent_encode

from filefeed.core.path_text import decode_with_escapes, join_path, quote_path
from filefeed.ingest.model.programme import HAS_FILE_PREDICATE, Identifier, Programme, Summary
from filefeed.ingest.model.submission import Change, Submission
from filefeed.ingest.repository.ocfl.metadata import (
    OBJECT_FORMAT_VERSION,
    CollectionReference,
    Inventory,
    ObjectMetadata,
    Relation,
    StoredIdentifier,
    Version,
    encode_json,
)
from filefeed.ingest.repository.ocfl.objects import (
    DATASTREAM_FILES,
    INVENTORY_DIGEST_FILE,
    INVENTORY_FILE,
    METADATA_FILE,
    OBJECT_DECLARATION_CONTENT,
    OBJECT_DECLARATION_FILE,
    ORIGINAL_PREFIX,
    SUPERSEDED_PREFIX,
    WITHDRAWN_FILE,
    OcflObject,
    compute_digest,
    get_next_version_name,
)
from filefeed.ingest.repository.ocfl.pids import derive_collection_pid

# File content by logical path.
type Content = dict[str, bytes]

WITHDRAWN_CONTENT = b"This programme was withdrawn with rtv-ingest --withdraw.\n"

_INVENTORY_TYPE = "https://ocfl.io/1.1/spec/#inventory"
_PROGRAMME_FILES = {METADATA_FILE, WITHDRAWN_FILE, *DATASTREAM_FILES.values()}


class NewVersion(NamedTuple):
    """What a new version of the object `pid` adds or replaces, relative to the object root."""

    pid: str
    name: str
    directories: list[bytes]  # each parent before its children
    files: dict[bytes, bytes]  # content by path


def merge_identifiers(programme: Programme, previous_identifiers: list[Identifier]) -> Summary:
    """Return the summary of `programme`, in an object that retains `previous_identifiers`."""
    identifiers = dict.fromkeys(previous_identifiers + programme.identifiers)
    return programme.summary._replace(identifiers=list(identifiers))


def build_metadata(
    submission: Submission, programme: Programme, summary: Summary
) -> ObjectMetadata:
    """Return the object.json of `programme`. It has no time or file name, so it is reproducible."""
    metadata = ObjectMetadata(
        format=OBJECT_FORMAT_VERSION,
        label=programme.title,
        identifiers=[StoredIdentifier(source, value) for source, value in summary.identifiers],
        relations=[Relation(HAS_FILE_PREDICATE, url) for url in programme.recording_urls],
        kind=summary.kind,
        date=summary.date,
        channel=summary.channel,
    )
    if submission.collection:
        digest = submission.file.sha512
        metadata.collection = CollectionReference(
            derive_collection_pid(digest), digest, submission.collection.attributes_hash
        )
    return metadata


def build_programme_content(
    submission: Submission, programme: Programme, summary: Summary
) -> Content:
    content = {DATASTREAM_FILES[name]: data for name, data in programme.datastreams.items()}
    content[METADATA_FILE] = encode_json(build_metadata(submission, programme, summary))
    return content if submission.collection else content | _build_delivered(submission)


def build_collection_content(submission: Submission) -> Content:
    title = submission.collection.title if submission.collection else ""
    metadata = ObjectMetadata(OBJECT_FORMAT_VERSION, title, identifiers=[], relations=[])
    return {METADATA_FILE: encode_json(metadata)} | _build_delivered(submission)


def _build_delivered(submission: Submission, prefix: str = ORIGINAL_PREFIX) -> Content:
    return {prefix + decode_with_escapes(submission.file.name): submission.file.content or b""}


def build_programme_version(
    submission: Submission, change: Change, summary: Summary, stored: OcflObject | None
) -> NewVersion:
    """Replace the programme in `stored`, and retain the files that other OCFL tools added."""
    content = build_programme_content(submission, change.programme, summary)
    retained_digests = {
        path: digest
        for path, digest in _get_current_digests(stored).items()
        if path not in _PROGRAMME_FILES and not path.startswith(ORIGINAL_PREFIX)
    }
    message = f"{change.status.capitalize()} from {quote_path(submission.file.name)}"
    return _build_version(str(change.pid), stored, retained_digests, content, message)


def build_collection_version(submission: Submission) -> NewVersion:
    message = f"Ingested from {quote_path(submission.file.name)}"
    content = build_collection_content(submission)
    return _build_version(str(submission.collection_pid), None, {}, content, message)


def build_superseded_version(submission: Submission, stored: OcflObject) -> NewVersion:
    """Add the file of `submission` to `stored`, and leave the programme as it is."""
    message = f"Kept {quote_path(submission.file.name)}, which a later delivery superseded"
    content = _build_delivered(submission, SUPERSEDED_PREFIX)
    return _build_version(stored.pid, stored, _get_current_digests(stored), content, message)


def build_withdrawal_version(stored: OcflObject) -> NewVersion:
    content = {WITHDRAWN_FILE: WITHDRAWN_CONTENT}
    return _build_version(stored.pid, stored, _get_current_digests(stored), content, "Withdrawn")


def _get_current_digests(stored: OcflObject | None) -> dict[str, str]:
    """Return the files of `stored` without a superseded file, which belongs to one version only."""
    items = stored.digests_by_path.items() if stored else ()
    return {path: digest for path, digest in items if not path.startswith(SUPERSEDED_PREFIX)}


def _build_version(
    pid: str,
    stored: OcflObject | None,
    retained_digests: dict[str, str],
    content: Content,
    message: str,
) -> NewVersion:
    """Build the version that follows `stored`, and has `retained_digests` and `content`.

    A file whose digest the object already has is not stored again.
    """
    previous = stored.inventory if stored else None
    manifest = dict(previous.manifest) if previous else {}
    head = get_next_version_name(previous)
    state: dict[str, list[str]] = {}
    for logical_path, digest in retained_digests.items():
        state.setdefault(digest, []).append(logical_path)
    files = {}
    for logical_path, data in content.items():
        digest = compute_digest(data)
        state.setdefault(digest, []).append(logical_path)
        if digest not in manifest:
            # original/NAME is stored as original.xml, which saves a directory per version.
            stem, has_directory, _ = logical_path.partition("/")
            content_path = f"{head}/content/{stem}{'.xml' if has_directory else ''}"
            manifest[digest] = [content_path]
            files[content_path.encode()] = data
    version_directory = head.encode()
    directories = [version_directory]
    if files:
        directories.append(join_path(version_directory, b"content"))
    created = datetime.now(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
    versions = dict(previous.versions) if previous else {}
    versions[head] = Version(created, state, message, _get_ocfl_user())
    fixity = previous.fixity if previous else None
    inventory = Inventory(pid, _INVENTORY_TYPE, "sha512", head, manifest, versions, fixity)
    for name, data in build_inventory_files(encode_json(inventory)).items():
        files[name] = files[join_path(version_directory, name)] = data
    if not previous:
        files[OBJECT_DECLARATION_FILE] = OBJECT_DECLARATION_CONTENT
    return NewVersion(pid, head, directories, files)


def build_inventory_files(inventory_json: bytes) -> dict[bytes, bytes]:
    """Return the digest file and the inventory by name, in the order in which to replace them."""
    digest_line = b"%b %b\n" % (compute_digest(inventory_json).encode(), INVENTORY_FILE)
    return {INVENTORY_DIGEST_FILE: digest_line, INVENTORY_FILE: inventory_json}


@cache
def _get_ocfl_user() -> dict[str, str]:
    """Return the `user` value of a new version: the current account and host."""
    try:
        name = percent_encode(os.fsencode(getpass.getuser()))
    except OSError:  # in a container, the UID may have no name
        name = str(os.getuid())
    return {"name": name, "address": f"mailto:{name}@{percent_encode(os.uname().nodename)}"}
