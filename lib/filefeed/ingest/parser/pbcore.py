"""Converts PBCore 2 description documents, instantiation documents and collections."""

import re
from typing import NamedTuple

import msgspec
from xxhash import xxh3_128_hexdigest

from filefeed.ingest.errors import InvalidInputError
from filefeed.ingest.model.identity import IdentityIndex
from filefeed.ingest.model.programme import Identifier, Kind, PbcoreCollection, Programme, Summary
from filefeed.ingest.model.xml import Element, is_equivalent_xml
from filefeed.ingest.parser.elements import (
    PBCORE_NS,
    check_namespace_size,
    check_tag,
    get_child_text,
    get_text,
    reject_element,
    serialize_element,
)


class _RecordType(NamedTuple):
    """The local names of the children from which a record's fields are read."""

    kind: Kind
    identifier_name: str
    title_name: str
    date_name: str


COLLECTION_TAG = PBCORE_NS + "pbcoreCollection"
_DESCRIPTION_TAG = PBCORE_NS + "pbcoreDescriptionDocument"
_PUBLISHER_TAG = PBCORE_NS + "pbcorePublisher"
RECORD_TYPES = {
    _DESCRIPTION_TAG: _RecordType(
        "description", "pbcoreIdentifier", "pbcoreTitle", "pbcoreAssetDate"
    ),
    PBCORE_NS + "pbcoreInstantiationDocument": _RecordType(
        "instantiation", "instantiationIdentifier", "instantiationIdentifier", "instantiationDate"
    ),
}
# The only children of a record that `parse_record` and `summarize_record` read.
FIELD_TAGS = {_PUBLISHER_TAG} | {
    PBCORE_NS + name for _kind, *names in RECORD_TYPES.values() for name in names
}

_BROADCAST_DATE_TYPE = re.compile(r"broadcast|\bair", re.IGNORECASE)
_CHANNEL_ROLE = re.compile(r"channel|broadcaster", re.IGNORECASE)


def parse_record(record: Element, datastream: bytes, id_source: str) -> Programme:
    """Convert `record`, which has one of the tags in `RECORD_TYPES`, and the XML `datastream`."""
    record_type = RECORD_TYPES[str(record.tag)]
    summary = summarize_record(record)
    if not summary.identifiers:
        reject_element(record, f"no identifier: {record_type.identifier_name} is missing or empty")
    titles = map(get_text, record.iterchildren(PBCORE_NS + record_type.title_name))
    if not (title := next(filter(None, titles), None)):
        reject_element(record, f"no title: {record_type.title_name} is missing or empty")
    sources = dict.fromkeys(identifier.source for identifier in summary.identifiers)
    if id_source and id_source not in sources:
        if summary.kind == "description":
            found = ", ".join(map(repr, sources))
            reject_element(record, f"no identifier with IDSOURCE {id_source!r}; found {found}")
        id_source = ""  # MediaInfo writes only the source "File Name"
    return Programme(summary, title, {"PBCORE": datastream}, [], record.sourceline or 0, id_source)


def summarize_record(record: Element) -> Summary:
    """Read the summary of `record`. Its date is that of the broadcast, or else the first one."""
    record_type = RECORD_TYPES[str(record.tag)]
    identifiers = dict.fromkeys(
        Identifier(element.get("source", "").strip(), value)
        for element in record.iterchildren(PBCORE_NS + record_type.identifier_name)
        if (value := get_text(element).strip())  # of Unicode whitespace too
    )
    dates = sorted(
        record.iterchildren(PBCORE_NS + record_type.date_name),
        key=lambda element: not _BROADCAST_DATE_TYPE.search(element.get("dateType", "")),
    )
    channels = (
        get_child_text(publisher, PBCORE_NS + "publisher")
        for publisher in record.iterchildren(_PUBLISHER_TAG)
        if _CHANNEL_ROLE.search(get_child_text(publisher, PBCORE_NS + "publisherRole"))
    )
    date = next(filter(None, map(get_text, dates)), None)
    return Summary(record_type.kind, list(identifiers), date, next(filter(None, channels), None))


def read_collection_attributes(root: Element) -> PbcoreCollection:
    attributes_hash = xxh3_128_hexdigest(msgspec.json.encode(sorted(root.items())))
    return PbcoreCollection(root.get("collectionTitle", ""), attributes_hash)


def parse_collection(root: Element, id_source: str) -> list[Programme]:
    """Convert the documents in the collection `root`. An error names every invalid one."""
    check_namespace_size(root)
    programmes: dict[str, Programme] = {}
    identities = IdentityIndex()
    error_messages = []
    for number, description in enumerate(root.iterchildren("*"), 1):
        try:
            check_tag(description, _DESCRIPTION_TAG)
            programme = parse_record(description, serialize_element(description), id_source)
            if not _is_repeated(description, programme, identities, programmes):
                name = f"document {number} (line {programme.line_number})"
                programmes[name] = programme
                identities.merge_programme(name, programme)
        except InvalidInputError as error:
            error_messages.append(str(error))
    if error_messages:
        raise InvalidInputError("\n".join(error_messages))
    if not programmes:
        reject_element(root, "the collection contains no pbcoreDescriptionDocument")
    return list(programmes.values())


def _is_repeated(
    description: Element,
    programme: Programme,
    identities: IdentityIndex,
    earlier_programmes: dict[str, Programme],
) -> bool:
    """Return whether `programme` is one of `earlier_programmes`. Reject it if it conflicts."""
    try:
        name = identities.resolve_programme(programme)
    except InvalidInputError as error:
        reject_element(description, str(error))
    if name is None:
        return False
    earlier_xml = earlier_programmes[name].datastreams["PBCORE"]
    if not is_equivalent_xml(earlier_xml, programme.datastreams["PBCORE"]):
        reject_element(description, f"{name} is the same programme with different content")
    return True
