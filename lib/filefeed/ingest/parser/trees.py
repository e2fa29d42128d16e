"""Builds and validates element trees, and describes syntax errors."""

import codecs
import re
from collections.abc import Collection
from typing import Any

from lxml import etree

from filefeed.core.errors import FatalError
from filefeed.core.path_text import quote_path
from filefeed.ingest.errors import IncompleteInputError, InvalidInputError
from filefeed.ingest.model.xml import PARSER_OPTIONS, Element, create_xml_parser, iter_chunks

_MAX_MESSAGE_LENGTH = 1000
_PRUNING_INTERVAL_BYTES = 1 << 16
_PARSER = create_xml_parser()
_OTHER_ENCODING = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["'](?!(?i:utf-8)["'])|<?\0""")


def load_schema(path: bytes) -> etree.XMLSchema:
    """Compile the XSD file `path`."""
    try:
        with open(path, "rb") as file:
            return etree.XMLSchema(etree.fromstring(file.read(), _PARSER, base_url=path))
    except etree.XMLSyntaxError as error:
        message = error.msg
    except etree.XMLSchemaParseError as error:
        # Use the first log entry: a missing import is logged as a warning before the error.
        message = error.error_log[0].message if error.error_log else str(error)
    raise FatalError(f"{quote_path(path)}: invalid XML schema: {message}")


def list_schema_errors(root: Element, schema: etree.XMLSchema) -> list[str]:
    return [] if schema.validate(root) else list(map(_format_log_entry, schema.error_log))


def parse_tree(data: bytes) -> Element:
    """Return the root of `data`. Raise IncompleteInputError if `data` may be partly written."""
    if not data:
        raise IncompleteInputError("line 1: the file is empty")
    try:
        return etree.fromstring(data, _PARSER)
    except etree.XMLSyntaxError as error:
        if error.code == etree.ErrorTypes.ERR_NO_MEMORY:
            raise MemoryError from None
        entries = _PARSER.error_log.filter_from_errors()
        message = _format_log_entry(entries[0]) if entries else f"line {error.lineno}: {error.msg}"
    raise IncompleteInputError(message) if _is_truncated_xml(data) else InvalidInputError(message)


def parse_pruned_tree(
    data: bytes,
    root_tags: Collection[str],
    child_tags: Collection[str],
    schema: etree.XMLSchema | None,
) -> Element | None:
    """Parse and validate `data` in little memory, keeping at least the children with `child_tags`.

    Return None unless `data` is a valid document in UTF-8, without a DTD, whose root has one of
    `root_tags`. `parse_tree` then gives the tree or the error.
    """
    prolog = data[:200].removeprefix(codecs.BOM_UTF8)
    if not prolog.lstrip().startswith(b"<") or _OTHER_ENCODING.match(prolog):
        return None
    if b"<!DOCTYPE" in data:
        return None
    parser: Any = etree.XMLPullParser(["start"], tag=root_tags, schema=schema, **PARSER_OPTIONS)
    root: Element | None = None
    kept_children: list[Element] = []
    try:
        for chunk in iter_chunks(data, _PRUNING_INTERVAL_BYTES):
            parser.feed(chunk)
            for _event, element in parser.read_events():
                root = element if root is None else root
            if root is None or root.getparent() is not None:
                return None
            kept_children += _remove_complete_elements(root, child_tags)
        complete_root: Element = parser.close()
    except etree.XMLSyntaxError:
        return None
    complete_root[:0] = kept_children
    return complete_root


def _remove_complete_elements(root: Element, child_tags: Collection[str]) -> list[Element]:
    """Remove what precedes the open elements. Return the removed children with `child_tags`."""
    kept_children = [child for child in root.iterchildren(*child_tags) if child is not root[-1]]
    element = root
    while len(element) and element.tag not in child_tags:
        del element[:-1]
        element = element[-1]
    return kept_children


def _is_truncated_xml(data: bytes) -> bool:
    """Return whether `data` is a prefix of a document, or has the NULs of a preallocated file."""
    try:
        create_xml_parser().feed(data)
    except etree.XMLSyntaxError:
        return b"\0" in data
    return True


def _format_log_entry(entry: etree._LogEntry) -> str:
    return f"line {entry.line}: {' '.join(entry.message.split())[:_MAX_MESSAGE_LENGTH]}"
