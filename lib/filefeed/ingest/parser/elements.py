"""Reads the children and text of elements, and rejects unexpected ones."""

from typing import NoReturn

from lxml import etree

from filefeed.ingest.errors import InvalidInputError
from filefeed.ingest.model.xml import XML_WHITESPACE, Element

# In the {uri} form that lxml puts before a local name. PBCore 1 and 2 share it.
PBCORE_NS = "{http://www.pbcore.org/PBCore/PBCoreNamespace.html}"

_XML_DECLARATION = b'<?xml version="1.0" encoding="UTF-8"?>\n'
_MAX_NAMESPACE_CHARACTERS = 8192


def reject_element(element: Element, message: str) -> NoReturn:
    raise InvalidInputError(f"line {element.sourceline}: {message}")


def check_namespace_size(parent: Element) -> None:
    """Limit the namespace declarations of `parent`, which every datastream below it repeats."""
    size = sum(len(f' xmlns:{prefix or ""}="{uri}"') for prefix, uri in parent.nsmap.items())
    if size > _MAX_NAMESPACE_CHARACTERS:
        reject_element(
            parent,
            f"the namespace declarations have {size:,} characters, "
            f"but the limit is {_MAX_NAMESPACE_CHARACTERS:,}",
        )


def check_tag(element: Element, *allowed_tags: str) -> None:
    """Reject `element` unless it has one of `allowed_tags`: no datastream would store it."""
    if element.tag not in allowed_tags:
        reject_element(element, f"found {element.tag!s}, but expected {' or '.join(allowed_tags)}")


def get_child_text(parent: Element, tag: str) -> str:
    return next(map(get_text, parent.iterchildren(tag)), "")


def get_text(element: Element) -> str:
    """Return the text of `element` and its descendants, without surrounding whitespace."""
    text = str(element.xpath("string()")) if len(element) else element.text
    return (text or "").strip(XML_WHITESPACE)


def serialize_element(element: Element) -> bytes:
    return _XML_DECLARATION + etree.tostring(element, encoding="UTF-8", with_tail=False) + b"\n"
