"""Compatibility with indexes written by the Go sys-file-indexer, which this one replaces."""

import re
from hashlib import md5
from typing import Protocol

from filefeed.index.format import record

# The Go indexer detects most MIME types incorrectly. For these, its type and image size are right.
RELIABLE_MIME_TYPES = {b"image/gif", b"image/png", b"inode/x-empty"}

_SLASH = ord("/")

# A file: line whose identifier, extension and name may contain unescaped special characters.
_UNESCAPED_FILE_LINE = (
    rb'(?P<start>file:(?:"\w+",){8}")'
    rb'(?>(?P<identifier>.+?)(?P<hashes>","(?P<identifier_hash>\w{40})","\w{40}","))'
    rb'.{0,512}?(?P<mime_type>","[\w/.+-]*+",")'
    rb'.{0,512}?(?P<end>","\w{40}"(?:,"[-\d]++"){3})'
)


class OriginFields(Protocol):
    """The fields of a record that show which indexer wrote it."""

    @property
    def identifier(self) -> bytes: ...
    @property
    def tstamp(self) -> bytes: ...
    @property
    def creation_date(self) -> bytes: ...
    @property
    def modification_date(self) -> bytes: ...
    @property
    def meta_tstamp(self) -> bytes: ...


def is_go_record(fields: OriginFields) -> bool:
    """Return whether the Go indexer wrote the record that has `fields`.

    Its identifiers lack the leading slash, unless its directory argument was absolute. It also
    writes the read time as creation_date, and the mtime as the tstamp of the meta: line.
    """
    return fields.identifier[0] != _SLASH or (
        fields.creation_date == fields.tstamp
        and fields.meta_tstamp == fields.modification_date != fields.tstamp
    )


def convert_identifier(identifier: bytes, base_prefixes: list[bytes]) -> bytes:
    """Convert an `identifier` of the Go indexer to a slash and the path relative to the base.

    The Go indexer starts an identifier with its directory argument, unless that is ".".
    `base_prefixes` are the possible values of that argument, with a trailing slash.
    """
    for prefix in base_prefixes:
        if identifier.startswith(prefix):
            return identifier[len(prefix) - 1 :]
    return record.add_leading_slash(identifier)


def escape_file_line(line: bytes) -> bytes:
    """Escape the names in a file: `line` of the Go indexer. Return any other line unchanged.

    The Go indexer escapes no backslash, and no double quote in the extension. The identifier_hash
    field shows whether `\\n` is its backslash and letter n, or an escaped newline.
    """
    match = re.fullmatch(_UNESCAPED_FILE_LINE, line)
    if not match:
        return line
    identifier = match["identifier"].replace(b'\\"', b'"')
    padded_md5 = md5(identifier).hexdigest().encode() + record.MD5_PADDING
    if match["identifier_hash"] not in (record.hash_path(identifier), padded_md5):
        return line
    identifier = record.escape_field(identifier)
    name = identifier.rpartition(b"/")[2]
    extension = record.get_extension(name)
    start, hashes, mime_type, end = match.group("start", "hashes", "mime_type", "end")
    return b"".join((start, identifier, hashes, extension, mime_type, name, end))
