"""The JSON files of a storage root: their structure, serialization and format version.

The attribute names of the structs are the stored JSON keys.
"""

import errno

import msgspec

from filefeed.core.errors import FatalError
from filefeed.core.path_text import quote_path
from filefeed.ingest.filesystem import read_file
from filefeed.ingest.model.programme import Kind

ROOT_FORMAT_VERSION = 1  # of filefeed-repository.json
OBJECT_FORMAT_VERSION = 2  # of object.json

# A bad sector, a checksum error or a corrupt inode.
_MEDIA_ERROR_CODES = errno.EIO, errno.EBADMSG, errno.EUCLEAN


class CorruptionError(FatalError):
    """The file or directory `path` in the storage root is missing or invalid."""

    def __init__(self, path: bytes, reason: str) -> None:
        super().__init__(path, reason)  # pickle passes these to __init__ in the parent process
        self.path = path
        self.reason = reason

    def __str__(self) -> str:
        return f"{quote_path(self.path)}: damaged: {self.reason}"


class Version(msgspec.Struct, omit_defaults=True):
    """One version in an inventory."""

    created: str
    state: dict[str, list[str]]  # logical paths by digest
    message: str | None = None
    user: dict[str, str] | None = None


class Inventory(msgspec.Struct, rename="camel", forbid_unknown_fields=True, omit_defaults=True):
    """The content of inventory.json, as the OCFL specification defines it."""

    id: str
    type: str
    digest_algorithm: str
    head: str  # the name of the latest version
    manifest: dict[str, list[str]]  # content paths by digest
    versions: dict[str, Version]
    fixity: dict[str, dict[str, list[str]]] | None = None


class StoredIdentifier(msgspec.Struct, frozen=True):
    """An `Identifier`, serialized as a JSON object."""

    source: str
    value: str


class Relation(msgspec.Struct):
    """An RDF relation from the programme to `object`, the URL of a recording."""

    predicate: str
    object: str


class CollectionReference(msgspec.Struct, rename="camel"):
    """Refers to the object that stores the collection file from which a programme came."""

    pid: str
    sha512: str  # of that file
    attributes_hash: str


class ObjectMetadata(msgspec.Struct, omit_defaults=True):
    """The content of object.json. Format 1 has none of the fields with a default."""

    format: int
    label: str
    identifiers: list[StoredIdentifier]
    relations: list[Relation]
    kind: Kind | None = None  # None in the object that stores the file of a collection
    date: str | None = None
    channel: str | None = None
    collection: CollectionReference | None = None


class _FormatHeader(msgspec.Struct):
    """The one key that object.json and filefeed-repository.json have in every format version."""

    format: int


def encode_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value), indent=2) + b"\n"


def decode_json[T](path: bytes, data: bytes, expected_type: type[T]) -> T:
    """Decode `data` as `expected_type`. `path` is the file that an error message names."""
    try:
        return msgspec.json.decode(data, type=expected_type)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise CorruptionError(path, str(error)) from None


def check_format_version(path: bytes, data: bytes, max_version: int) -> None:
    """Raise FatalError, naming `path`, if the JSON `data` has a format above `max_version`."""
    version = decode_json(path, data, _FormatHeader).format
    if version > max_version:
        raise FatalError(
            f"{quote_path(path)}: has format {version}, which needs a newer filefeed; "
            f"this one supports format {max_version}"
        )


def read_required_file(path: bytes) -> bytes:
    """Return the content of `path`. Raise CorruptionError if it is missing or damaged."""
    try:
        return read_file(path)
    except FileNotFoundError, NotADirectoryError, IsADirectoryError:
        raise CorruptionError(path, "the file is missing") from None
    except OSError as error:
        if error.errno in _MEDIA_ERROR_CODES:
            raise CorruptionError(path, str(error.strerror)) from None
        raise
