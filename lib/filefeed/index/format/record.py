"""Field values, escaping and serialization of one index record; see filefeed-index(5)."""

import os
import re
from binascii import hexlify
from collections.abc import Sequence
from functools import cache
from hashlib import sha1
from stat import ST_CTIME, ST_MTIME, ST_SIZE
from typing import NamedTuple

MD5_PADDING = b"0" * 8  # extends an MD5 digest to the 40 hex digits of the sha1 field
NULL_DIGEST = b"0" * 40  # written by the Go indexer for a file that it could not read
INT32_MAX = 2**31 - 1  # the limit of TYPO3's integer columns
UNASSIGNED_UID = b"UID"

# Records of other MIME types always have width 0 and height 0.
MEASURABLE_MIME_TYPES = frozenset(
    b"application/pdf image/avif image/bmp image/gif image/heic image/heif image/jp2 image/jpeg"
    b" image/png image/svg+xml image/tiff image/webp".split()
)

_TYPE_CODES = {b"text": 1, b"image": 2, b"audio": 3, b"video": 4, b"application": 5}
_BACKSLASH = ord("\\")  # `in` is faster with an integer than with a bytes object
_ESCAPES = {b"\\": b"\\\\", b'"': b'\\"', b"\n": b"\\n", b"\r": b"\\r"}
_UNESCAPES = {sequence: byte for byte, sequence in _ESCAPES.items()}
_SPECIAL_BYTE = re.compile(rb'[\\"\n\r]')
_ESCAPE_SEQUENCE = re.compile(rb'\\[\\"nr]')


class ContentFields(NamedTuple):
    """The fields of a record that require reading the file, in serialized form."""

    read_time: bytes  # the tstamp field
    digest: bytes
    mime_type: bytes
    width: bytes
    height: bytes


def escape_field(value: bytes) -> bytes:
    """Escape the backslashes, double quotes, newlines and carriage returns in `value`."""
    return _SPECIAL_BYTE.sub(lambda match: _ESCAPES[match[0]], value)


def unescape_field(field: bytes) -> bytes:
    """Reverse `escape_field`."""
    if _BACKSLASH not in field:
        return field
    return _ESCAPE_SEQUENCE.sub(lambda match: _UNESCAPES[match[0]], field)


def add_leading_slashes(identifiers: Sequence[bytes]) -> Sequence[bytes]:
    """Apply `add_leading_slash` to each of `identifiers`, none of which contains NUL."""
    if b"\0".join((b"", *identifiers)).count(b"\0/") == len(identifiers):
        return identifiers
    return list(map(add_leading_slash, identifiers))


def add_leading_slash(identifier: bytes) -> bytes:
    """Return `identifier` with the leading slash that TYPO3 requires and the Go indexer omits."""
    return identifier if identifier[:1] == b"/" else b"/" + identifier


def lowercase_path(path: bytes) -> bytes:
    """Convert `path` to Unicode lower case. Bytes that are not valid UTF-8 are unchanged."""
    return path.decode(errors="surrogateescape").lower().encode(errors="surrogateescape")


def is_utf8(path: bytes) -> bool:
    """Return whether `path` is valid UTF-8."""
    return path.isascii() or path.decode(errors="ignore").encode() == path


def hash_path(path: bytes) -> bytes:
    """Return the SHA-1 of `path` in hex. For an identifier, this is the identifier_hash field."""
    return hexlify(sha1(path).digest())


def hash_parent_path(identifier: bytes) -> bytes:
    """Return the folder_hash field: the hash of the directory that contains `identifier`."""
    return hash_path(identifier.rpartition(b"/")[0] or b"/")


def get_extension(name: bytes) -> bytes:
    """Return the part of the file name `name` after its last dot; empty if it has no dot."""
    _, dot, extension = name.rpartition(b".")
    return extension if dot else b""


@cache
def _get_type_code(mime_type: bytes) -> bytes:
    """Return the type field: TYPO3's code for the top-level type of `mime_type`."""
    return b"%d" % _TYPE_CODES.get(mime_type.partition(b"/")[0], 0)


def serialize_record(
    storage: bytes,
    folder_hash: bytes,
    identifier: bytes,
    name: bytes,
    stat_result: os.stat_result,
    content: ContentFields,
) -> bytes:
    """Return the file: and meta: lines of a file, with unassigned uids.

    `identifier` and `name` are unescaped. The caller computes `folder_hash` once per directory.
    """
    read_time, digest, mime_type, width, height = content
    identifier_hash = hash_path(identifier)
    if _SPECIAL_BYTE.search(identifier):
        identifier, name = escape_field(identifier), escape_field(name)
    # A join is twice as fast as a format string. The field order is that of grammar.py.
    return b'","'.join((
        b'file:"UID","0', read_time, b'0","0', storage, _get_type_code(mime_type), b"0",
        identifier, identifier_hash, folder_hash, get_extension(name), mime_type, name, digest,
        b'%d","%d","%d"\nmeta:"UID","0'
        % (stat_result[ST_SIZE], stat_result[ST_CTIME], stat_result[ST_MTIME]),
        read_time, read_time, b'0","0","0","","0","0","0","","0","0","0","0","0","0","UID","',
        width, height, b'","","0"\n',
    ))  # fmt: skip


def copy_uids(new_record: bytes, old_record: bytes) -> bytes:
    """Return `new_record` with the uids of `old_record`, which has some if --dump wrote it."""
    if old_record.startswith(b'file:"UID"'):
        return new_record
    file_uid, meta_uid = (line.split(b'"', 2)[1] for line in old_record.split(b"\n")[:2])
    file_line, meta_line = new_record.split(b"\n", 1)
    file_line = file_line.replace(UNASSIGNED_UID, file_uid, 1)
    meta_line = meta_line.replace(UNASSIGNED_UID, b"%b") % (meta_uid, file_uid)
    return b"%b\n%b" % (file_line, meta_line)
