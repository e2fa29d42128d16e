"""Detect the MIME type of a file from its content, using the names of libmagic, as TYPO3 does.

A lookup in the magic database takes ten times as long as all other work on a small file.
Therefore common signatures are matched here, text files are classified by extension, and only
the remaining files are looked up in the database.
"""

import re
from functools import cache, reduce
from typing import TYPE_CHECKING

from filefeed.index.content.mime_extensions import (
    OLE_TYPES,
    OOXML_TYPES,
    SFNT_TYPES,
    TEXT_TYPES,
    XML_TYPES,
)
from filefeed.index.format.record import get_extension

if TYPE_CHECKING:
    from pure_magic_rs import MagicDb

UNKNOWN_TYPE = b"application/octet-stream"
_EMPTY_TYPE = b"inode/x-empty"
_PLAIN_TEXT_TYPE = b"text/plain"

# Format families: their signature alone does not determine the MIME type.
_USE_MAGIC, _ELF, _OLE, _OOXML, _SFNT, _UTF16 = "magic", "elf", "ole", "ooxml", "sfnt", "utf-16"

# Maps a regex for the start of a file to a MIME type (bytes) or a format family (str).
_SIGNATURES: dict[bytes, bytes | str] = {
    rb"\xff\xd8\xff": b"image/jpeg",
    rb"\x89PNG\r\n\x1a\n": b"image/png",
    rb"GIF8[79]a": b"image/gif",
    rb"RIFF....WEBP": b"image/webp",
    rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0": b"image/bmp",
    rb"II[*+]\0(?!....CR)": b"image/tiff",
    rb"MM\0[*+]": b"image/tiff",
    rb"\0\0\0.ftyp(?:m[is]f1(?:....){1,6})?avi[fs]": b"image/avif",
    rb"\xff\x0a": b"image/jxl",
    rb"%PDF-": b"application/pdf",
    rb"\x1f\x8b\x08": b"application/gzip",
    rb"\xfd7zXZ\0": b"application/x-xz",
    rb"\x28\xb5\x2f\xfd": b"application/zstd",
    rb"!<arch>\n(?!debian)": b"application/x-archive",
    rb"\xde\x12\x04\x95": b"application/x-gettext-translation",
    rb".[\x0c-\x0f]\r\n[\0-\x03]\0\0\0": b"application/x-bytecode.python",
    rb"\xca\xfe\xba\xbe\0\0\0[\x2d-\x7f]": b"application/x-java-applet",
    rb"\0\x01\0\0\0[\x04-\x30]......[ -~]{4}": _SFNT,
    rb"WARC/[01]\.": b"application/warc",
    rb"\xff\xfe.{0,60}\0": _UTF16,
    rb"\xfe\xff.{0,60}\0": _UTF16,
    rb"\x7fELF": _ELF,
    rb"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1": _OLE,
    rb"PK\x03\x04.{26}(?:\[Content_Types]|_rels/|docProps/|word/|xl/|ppt/)": _OOXML,
    # Formats that _detect_binary_type could take for random data: zip, 7z, LZ4, compress,
    # Matroska, MXF, MPEG audio, AC-3 and MPEG-TS. The last line has text formats with a signature.
    rb"(?:PK[\x03\x05]|7z\xbc\xaf|\x04\x22\x4d\x18|\x1f\x9d|\x1aE\xdf\xa3|\x06\x0e\x2b\x34"
    rb"|\xff[\xe2\xe3\xf0-\xf3\xf8-\xfd]|\x0b\x77|G[\0-\x1f\x40].{186}G.{187}G"
    rb"|#! ?/|%!|\{\\rtf|BEGIN:V|-----BEGIN |P[1-6]\s[#\d]|/\* XPM)": _USE_MAGIC,
}
# The empty group identifies the branch that matched. It is at the end of the branch, so that the
# regex engine can reject the branch by its first byte.
_SIGNATURE_REGEX = re.compile(b"|".join(b"%b()" % pattern for pattern in _SIGNATURES), re.DOTALL)
_TYPES_BY_SIGNATURE_GROUP = [UNKNOWN_TYPE, *_SIGNATURES.values()]

_XML_PROLOG = rb"(?:\s+|<\?.*?\?>|<!--.*?-->)*+"
_MARKUP_REGEX = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:(<\?php)|%b(?:(<(?:!DOCTYPE\s+)?(?:\w+:)?svg[\s>/])"
    rb"|(?i:(<!doctype\s+html|<(?:html|head|body)[\s>])))|(<\?xml))" % _XML_PROLOG,
    re.DOTALL,
)
_TYPES_BY_MARKUP_GROUP = [UNKNOWN_TYPE, b"text/x-php", b"image/svg+xml", b"text/html", b"text/xml"]
_JSON_START = rb'\{\s*"|\[\s*[\[{"]'

_TEXT_BYTES = bytes([*range(7, 14), 27, *range(32, 127), *range(128, 256)])
# A table for bytes.translate that maps each byte that does not occur in text to 0.
_BINARY_TO_NUL = bytes(byte in _TEXT_BYTES for byte in range(256))

# Values of the e_type field of an ELF header.
_ELF_TYPES = {1: b"application/x-object", 2: b"application/x-executable"}
_ELF_SHARED_OBJECT = 3
_CONTAINER_TYPES: dict[object, dict[bytes, bytes]] = {_OOXML: OOXML_TYPES, _OLE: OLE_TYPES}

ID3_SIGNATURE = b"ID3"
_ID3_HEADER_BYTES = 10  # also the length of the optional footer
_ID3_FOOTER_FLAG = 0x10


def detect_mime_type(header: bytes, name: bytes) -> bytes:
    """Return the MIME type of the file `name`, given `header`, its first 64 KiB at most."""
    match = _SIGNATURE_REGEX.match(header)
    type_or_family = _TYPES_BY_SIGNATURE_GROUP[match.lastindex or 0] if match else None
    if type(type_or_family) is bytes:
        return type_or_family
    extension = get_extension(name).lower()
    if type_or_family == _ELF:
        return _detect_elf_type(header, extension)
    if type_or_family == _SFNT:
        return SFNT_TYPES.get(extension, b"font/sfnt")
    if type_or_family == _UTF16:
        header = header.decode("utf-16", "replace").encode()
    elif type_or_family:
        container_type = _CONTAINER_TYPES.get(type_or_family, {}).get(extension)
        return container_type or _detect_with_magic(header, extension)
    if not header:
        return _EMPTY_TYPE
    if extension == b"pdf" and b"%PDF-" in header[:1024]:  # PDF readers accept this offset
        return b"application/pdf"
    if 0 in header or 0 in header[:256].translate(_BINARY_TO_NUL):
        return _detect_binary_type(header, extension)
    if match := _MARKUP_REGEX.match(header):
        markup_type = _TYPES_BY_MARKUP_GROUP[match.lastindex or 0]
        return XML_TYPES.get(extension, markup_type) if markup_type == b"text/xml" else markup_type
    if text_type := TEXT_TYPES.get(extension):
        return text_type
    if header[0] in b"{[" and re.match(_JSON_START, header):
        return _detect_with_magic(header, extension)
    return _PLAIN_TEXT_TYPE


def get_id3_tag_length(header: bytes) -> int:
    """Return the length of the ID3v2 tag at the start of `header`, or 0 if there is none."""
    match = re.match(rb"ID3[\2-\4].(?P<flags>.)(?P<length>[\0-\x7f]{4})", header, re.DOTALL)
    if not match:
        return 0
    body_length = reduce(lambda length, digit: length << 7 | digit, match["length"])
    has_footer = bool(ord(match["flags"]) & _ID3_FOOTER_FLAG)
    return body_length + _ID3_HEADER_BYTES * (1 + has_footer)


def _detect_binary_type(header: bytes, extension: bytes) -> bytes:
    """Return the MIME type of a binary file that matches none of _SIGNATURES.

    The magic database is used only if `header` appears structured. Random data, such as an
    encrypted file, and zero-filled data are UNKNOWN_TYPE.
    """
    if header[257:262] == b"ustar":
        return b"application/x-tar"
    # An ASCII signature, DICOM or ISO 9660.
    if header[:3].isalpha() or header[128:132] == b"DICM" or header[32769:32774] == b"CD001":
        return _detect_with_magic(header, extension)
    if b"\0\0" in header[:64] and any(header[:16]) and extension not in (b"bin", b"dat"):
        return _detect_with_magic(header, extension)
    return UNKNOWN_TYPE


def _detect_elf_type(header: bytes, extension: bytes) -> bytes:
    """Return the MIME type of the ELF file that starts with `header`."""
    elf_type = sum(header[16:18])  # the sum is independent of the byte order
    if elf_type == _ELF_SHARED_OBJECT:
        # The PIE flag can lie beyond `header`, but the dynamic loader's path is near the start.
        is_executable = b"/ld-" in header[:1024] and extension != b"so" and not extension.isdigit()
        return b"application/x-pie-executable" if is_executable else b"application/x-sharedlib"
    return _ELF_TYPES.get(elf_type) or _detect_with_magic(header, extension)


def _detect_with_magic(header: bytes, extension: bytes) -> bytes:
    """Look up `header` in the magic database. Refine the result text/plain by `extension`."""
    try:
        magic_result = _load_magic_database().best_magic_buffer(header).mime_type.encode()
    except ValueError:
        return UNKNOWN_TYPE
    match = re.match(rb"[\w.+-]+/[\w.+-]+", magic_result)  # some rules append a space or a comment
    mime_type = match[0] if match else UNKNOWN_TYPE
    return TEXT_TYPES.get(extension, mime_type) if mime_type == _PLAIN_TEXT_TYPE else mime_type


@cache
def _load_magic_database() -> MagicDb:
    from pure_magic_rs import MagicDb

    return MagicDb()
