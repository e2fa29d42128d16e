"""The field table of the index stream, and the regular expressions built from it."""

import re
from functools import cache
from typing import NamedTuple

from filefeed.core.path_text import quote_path

# The values to extract from a record, in stream order. An element is a field name, a range
# "first..last" (those fields with the `","` between them), or WHOLE_RECORD.
type FieldNames = tuple[str, ...]

WHOLE_RECORD = "text"  # both lines of the record; valid only as the first element

_EXCERPT_BYTES = 40


class FieldType(NamedTuple):
    """The syntax of a field, without its double quotes."""

    description: str  # for error messages
    pattern: str
    fast_pattern: str  # matches only what the indexer writes, in input without backslash and NUL


_POSITIVE_DIGITS = "[1-9][0-9]{0,18}+"
_DIGITS = f"(?:{_POSITIVE_DIGITS}|0)"
_ESCAPED_TEXT = r'[^"\\\n\0]*+(?:\\[^\n\0][^"\\\n\0]*+)*+'
_UNSIGNED = FieldType("a number", _DIGITS, _DIGITS)
_SIGNED = FieldType("a number", f"-?{_DIGITS}", _DIGITS)
# An alternation is slow in `re`, so the fast patterns of these types cover only the usual values.
_CODE = FieldType("a number", _DIGITS, "[0-9]")
_UNSIGNED_TIME = FieldType("a number", _DIGITS, _POSITIVE_DIGITS)
_SIGNED_TIME = FieldType("a number", f"-?{_DIGITS}", _POSITIVE_DIGITS)
_ZERO = FieldType("a number", f"-?{_DIGITS}", "0")  # any number, but the indexer writes 0
_UID = FieldType("UID or a number", f"(?:UID|{_DIGITS})", "UID")
# A third range makes `re` use a bitmap, which avoids mispredicted branches on random digits.
_DIGEST = FieldType("40 hex digits in lower case", "[0-9a-f]{40}+", r"[\0a-f0-9]{40}+")
_PATH = FieldType("a path", f'(?!"){_ESCAPED_TEXT}', '[^"]++')
_TEXT = FieldType("text", _ESCAPED_TEXT, '[^"]*+')
_EMPTY = FieldType("text", _ESCAPED_TEXT, "")  # any text, but the indexer writes none

# The names are TYPO3's column names. "meta_" marks those that both tables have.
_FIELDS_BY_PREFIX = {
    "file:": {
        "uid": _UID, "pid": _ZERO, "tstamp": _UNSIGNED_TIME, "last_indexed": _ZERO,
        "missing": _CODE, "storage": _UNSIGNED, "type": _CODE, "metadata": _ZERO,
        "identifier": _PATH, "identifier_hash": _DIGEST, "folder_hash": _DIGEST,
        "extension": _TEXT, "mime_type": _TEXT, "name": _TEXT, "sha1": _DIGEST, "size": _UNSIGNED,
        "creation_date": _SIGNED, "modification_date": _SIGNED,
    },
    "meta:": {
        "meta_uid": _UID, "meta_pid": _ZERO, "meta_tstamp": _SIGNED_TIME, "crdate": _SIGNED_TIME,
        "cruser_id": _ZERO, "sys_language_uid": _ZERO, "l10n_parent": _ZERO,
        "l10n_diffsource": _EMPTY, "t3ver_oid": _ZERO, "t3ver_id": _ZERO, "t3ver_wsid": _ZERO,
        "t3ver_label": _EMPTY, "t3ver_state": _ZERO, "t3ver_stage": _ZERO, "t3ver_count": _ZERO,
        "t3ver_tstamp": _ZERO, "t3ver_move_id": _ZERO, "t3_origuid": _ZERO, "file": _UID,
        "title": _EMPTY, "width": _UNSIGNED, "height": _UNSIGNED, "description": _EMPTY,
        "alternative": _EMPTY, "categories": _ZERO,
    },
}  # fmt: skip


def _build_line_pattern(prefix: str, field_names: FieldNames, *, fast_path: bool) -> str:
    """Return the regex of the line that starts with `prefix`, with groups for `field_names`."""
    field_patterns = []
    for name, field_type in _FIELDS_BY_PREFIX[prefix].items():
        group_starts = "(" * sum(span.partition("..")[0] == name for span in field_names)
        group_ends = ")" * sum(span.rpartition("..")[2] == name for span in field_names)
        pattern = field_type.fast_pattern if fast_path else field_type.pattern
        field_patterns.append(f'"{group_starts}{pattern}{group_ends}"')
    return prefix + ",".join(field_patterns)


@cache
def compile_record_regex(field_names: FieldNames, *, fast_path: bool) -> re.Pattern[bytes]:
    """Return a regex that matches one record, with a group for each element of `field_names`.

    If `fast_path` is true, the regex uses the `fast_pattern` of each field.
    """
    pattern = "".join(
        _build_line_pattern(prefix, field_names, fast_path=fast_path) + r"\r?+\n"
        for prefix in _FIELDS_BY_PREFIX
    )
    if field_names[0] == WHOLE_RECORD:
        pattern = f"({pattern})"
    return re.compile(f"^{pattern}".encode(), re.MULTILINE)


@cache
def compile_line_regex(prefix: str) -> re.Pattern[bytes]:
    """Return a regex for a line that starts with `prefix`, which is "file:" or "meta:"."""
    return re.compile(_build_line_pattern(prefix, (), fast_path=False).encode())


def describe_field_error(prefix: str, line: bytes) -> str:
    """Return a message that names the first invalid field of `line`, which starts with `prefix`."""
    fields = _FIELDS_BY_PREFIX[prefix]
    offset = len(prefix)
    for index, (name, field_type) in enumerate(fields.items()):
        if offset == len(line):
            return f"expected {len(fields)} fields in the {prefix} line, found {index}"
        if index:
            if not line.startswith(b",", offset):
                return f"expected a comma after field {index}, found {quote_excerpt(line[offset:])}"
            offset += 1
        match = re.compile(f'"{field_type.pattern}"'.encode()).match(line, offset)
        if not match:
            return (
                f"field {index + 1} ({name.removeprefix('meta_')}): expected"
                f" {field_type.description} in double quotes, found {quote_excerpt(line[offset:])}"
            )
        offset = match.end()
    return (
        f"expected the {prefix} line to end after {len(fields)} fields,"
        f" found {quote_excerpt(line[offset:])}"
    )


def quote_excerpt(text: bytes) -> str:
    """Return the start of the invalid input `text`, in a form that is safe in a message."""
    return quote_path(text[:_EXCERPT_BYTES]) if text else "the end of the line"
