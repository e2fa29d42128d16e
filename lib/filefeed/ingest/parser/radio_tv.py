"""Converts a Radio-TV <program>, which embeds a PBCore 1 description."""

from datetime import datetime

from filefeed.ingest.model.programme import Identifier, Programme, Summary
from filefeed.ingest.model.xml import Element
from filefeed.ingest.parser.elements import (
    PBCORE_NS,
    check_namespace_size,
    check_tag,
    get_child_text,
    get_text,
    reject_element,
    serialize_element,
)

_BROADCAST_NS = "{http://doms.statsbiblioteket.dk/types/program_broadcast/0/1/#}"
_GALLUP_NS = "{http://doms.statsbiblioteket.dk/types/gallup_original/0/1/#}"
_RITZAU_NS = "{http://doms.statsbiblioteket.dk/types/ritzau_original/0/1/#}"

PROGRAM_TAG = "program"
BROADCAST_TAG = _BROADCAST_NS + "programBroadcast"
GALLUP_TAG = _GALLUP_NS + "gallup_original"
RITZAU_TAG = _RITZAU_NS + "ritzau_original"
_TVMETER_TAG = _GALLUP_NS + "tvmeterProgram"

# The identifier sources of a <program>, the primary one first.
RADIO_TV_IDENTIFIER_SOURCES = "id", "tvmeter"


def parse_program(root: Element) -> Programme:
    pbcore, originals, broadcast, file_urls = _get_unique_children(
        root, "pbcore", "originals", BROADCAST_TAG, "fileUrls"
    )
    (description,) = _get_unique_children(pbcore, PBCORE_NS + "PBCoreDescriptionDocument")
    if description is None:
        reject_element(root, "no pbcore element with a PBCoreDescriptionDocument")
    values_by_source = _read_pairs(
        description, "pbcoreIdentifier", "identifierSource", "identifier"
    )
    identifiers = [
        Identifier(source, values_by_source[source])
        for source in RADIO_TV_IDENTIFIER_SOURCES
        if source in values_by_source
    ]
    if not identifiers:
        reject_element(description, "no identifier with the source id or tvmeter")
    title = _read_pairs(description, "pbcoreTitle", "titleType", "title").get("titel")
    if not title:
        reject_element(description, "no title of the type titel")
    if broadcast is None:
        reject_element(root, "no broadcast time: programBroadcast is missing")
    for time_name in "timeStart", "timeStop":
        _check_broadcast_time(broadcast, time_name)
    ritzau, tvmeter, gallup = _get_unique_children(originals, RITZAU_TAG, _TVMETER_TAG, GALLUP_TAG)
    elements = {
        "PBCORE": description,
        "RITZAU_ORIGINAL": ritzau,
        "GALLUP_ORIGINAL": gallup if tvmeter is None else tvmeter,
        "GALLUP_LEGACY": None if tvmeter is None else gallup,
        "PROGRAM_BROADCAST": broadcast,
    }
    datastreams = {
        name: serialize_element(element)
        for name, element in elements.items()
        if element is not None
    }
    recording_urls = list(filter(None, map(get_text, _get_children(file_urls, "fileUrl"))))
    summary = summarize_broadcast(broadcast, identifiers)
    return Programme(summary, title, datastreams, recording_urls, description.sourceline or 0)


def summarize_broadcast(broadcast: Element, identifiers: list[Identifier]) -> Summary:
    """Return the summary of the program that has `identifiers` and the element `broadcast`."""
    date = get_child_text(broadcast, _BROADCAST_NS + "timeStart")
    channel = get_child_text(broadcast, _BROADCAST_NS + "channelId")
    return Summary("program", identifiers, date or None, channel or None)


def _check_broadcast_time(broadcast: Element, time_name: str) -> None:
    text = get_child_text(broadcast, _BROADCAST_NS + time_name)
    if not text:
        reject_element(broadcast, f"no broadcast time: {time_name} is missing")
    try:
        datetime.fromisoformat(text)
    except ValueError:
        expected = "a time such as 2012-11-15T09:40:00+01:00"
        reject_element(broadcast, f"{time_name}: expected {expected}, found {text[:100]!r}")


def _get_children(parent: Element | None, *allowed_tags: str) -> list[Element]:
    """Return the child elements of `parent`, each of which must have one of `allowed_tags`."""
    if parent is None:
        return []
    children = list(parent.iterchildren("*"))
    for child in children:
        check_tag(child, *allowed_tags)
    return children


def _get_unique_children(parent: Element | None, *tags: str) -> list[Element | None]:
    """Return the child of `parent`, or None, for each of `tags`. Reject any other child."""
    if parent is not None:
        check_namespace_size(parent)
    children_by_tag: dict[object, Element] = {}
    for child in _get_children(parent, *tags):
        if children_by_tag.setdefault(child.tag, child) is not child:
            reject_element(child, f"found a second {child.tag!s}, but expected at most one")
    return [children_by_tag.get(tag) for tag in tags]


def _read_pairs(
    description: Element, pair_name: str, key_name: str, value_name: str
) -> dict[str, str]:
    """Return the first non-empty value for each lower-cased key in a PBCore 1 `description`.

    A pair is an element `pair_name` with the child elements `key_name` and `value_name`.
    """
    values: dict[str, str] = {}
    for pair in description.iterchildren(PBCORE_NS + pair_name):
        if value := get_child_text(pair, PBCORE_NS + value_name):
            values.setdefault(get_child_text(pair, PBCORE_NS + key_name).lower(), value)
    return values
