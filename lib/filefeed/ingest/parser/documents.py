"""Extracts the programmes from an input file, and the summary from a stored datastream."""

import codecs
from typing import NamedTuple

from lxml import etree

from filefeed.ingest.errors import InvalidInputError
from filefeed.ingest.model.programme import PbcoreCollection, Programme, Summary
from filefeed.ingest.model.xml import Element
from filefeed.ingest.parser import pbcore, radio_tv
from filefeed.ingest.parser.elements import reject_element, serialize_element
from filefeed.ingest.parser.trees import list_schema_errors, parse_pruned_tree, parse_tree

# A tree takes up to 35 times the size of its document, so a larger record is not held as one.
_MAX_RECORD_TREE_BYTES = 1 << 20


class Document(NamedTuple):
    """The parsed content of one input file."""

    programmes: list[Programme]
    collection: PbcoreCollection | None = None


def parse_document(
    data: bytes, schema: etree.XMLSchema | None = None, id_source: str = ""
) -> Document:
    """Extract the programmes from the XML `data`, and validate it against `schema` if given.

    Raise IncompleteInputError if `data` may be partly written, and InvalidInputError if it is
    otherwise invalid. The message has one line per error, which starts with the line number.
    """
    if (root := _parse_large_record(data, schema)) is not None:
        datastream = data.removeprefix(codecs.BOM_UTF8)
        return Document([pbcore.parse_record(root, datastream, id_source)])
    root = parse_tree(data)
    error_messages = list_schema_errors(root, schema) if schema is not None else []
    try:
        document = _convert_root(root, id_source)
    except InvalidInputError as error:
        error_messages.insert(0, str(error))
    if error_messages:
        raise InvalidInputError("\n".join(error_messages))
    return document


def summarize_datastream(data: bytes) -> Summary | None:
    """Return the summary of a PBCore 2 record, or that of a programBroadcast, without identifiers.

    Return None for any other `data`.
    """
    try:
        if (root := _parse_large_record(data, None)) is None:
            root = parse_tree(data)
    except InvalidInputError:
        return None
    if root.tag == radio_tv.BROADCAST_TAG:
        return radio_tv.summarize_broadcast(root, [])
    return pbcore.summarize_record(root) if root.tag in pbcore.RECORD_TYPES else None


def _parse_large_record(data: bytes, schema: etree.XMLSchema | None) -> Element | None:
    if len(data) <= _MAX_RECORD_TREE_BYTES:
        return None
    return parse_pruned_tree(data, list(pbcore.RECORD_TYPES), pbcore.FIELD_TAGS, schema)


def _convert_root(root: Element, id_source: str) -> Document:
    if root.tag == radio_tv.PROGRAM_TAG:
        return Document([radio_tv.parse_program(root)])
    if root.tag in pbcore.RECORD_TYPES:
        return Document([pbcore.parse_record(root, serialize_element(root), id_source)])
    if root.tag == pbcore.COLLECTION_TAG:
        programmes = pbcore.parse_collection(root, id_source)
        return Document(programmes, pbcore.read_collection_attributes(root))
    expected = f"{radio_tv.PROGRAM_TAG}, {', '.join(pbcore.RECORD_TYPES)}"
    reject_element(
        root,
        f"found the root element {root.tag!s}, but expected {expected} or {pbcore.COLLECTION_TAG}",
    )
