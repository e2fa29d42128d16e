"""The XML parser configuration, and the comparison of XML documents."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, starmap, zip_longest
from operator import eq
from typing import Any

from lxml import etree

type Element = etree._Element

XML_WHITESPACE = " \t\r\n"

# Accept large documents, and load no external entity or URL.
PARSER_OPTIONS: dict[str, Any] = {
    "resolve_entities": "internal",
    "no_network": True,
    "huge_tree": True,
}

_XSI_TYPE = "{http://www.w3.org/2001/XMLSchema-instance}type"
_COMPARISON_CHUNK_BYTES = 2048  # small, so that parsing ends soon after the first difference


def create_xml_parser(**options: Any) -> etree.XMLParser[Element]:
    """Return a parser with `PARSER_OPTIONS` and `options`."""
    return etree.XMLParser(**PARSER_OPTIONS, **options)  # type: ignore[no-any-return]


def iter_chunks(data: bytes, chunk_bytes: int) -> Iterator[bytes]:
    """Split `data` for an incremental parser."""
    return (data[offset : offset + chunk_bytes] for offset in range(0, len(data), chunk_bytes))


def is_equivalent_xml(left: bytes, right: bytes) -> bool:
    """Return whether the documents `left` and `right` have the same content. No tree is built.

    Namespace prefixes, comments, whitespace around elements and text, and everything outside the
    root element are ignored.
    """
    # etree.canonicalize implements nearly the same comparison, but is several times slower.
    events = (chain.from_iterable(_iter_event_lists(document)) for document in (left, right))
    return left == right or all(starmap(eq, zip_longest(*events)))


def _iter_event_lists(document: bytes) -> Iterator[list[tuple[object, ...]]]:
    recorder = _EventRecorder()
    parser = create_xml_parser(target=recorder)
    for chunk in iter_chunks(document, _COMPARISON_CHUNK_BYTES):
        parser.feed(chunk)
        yield recorder.events
        recorder.events.clear()
    parser.close()
    yield recorder.events


class _EventRecorder:
    """An lxml parser target. An event is a tag or an instruction, with the preceding text."""

    def __init__(self) -> None:
        self.events: list[tuple[object, ...]] = []
        self._text_parts: list[str] = []
        self._uris_by_prefix: defaultdict[str, list[str]] = defaultdict(list)  # innermost last
        self._depth = 0
        self.data = self._text_parts.append

    def start_ns(self, prefix: str, uri: str) -> None:
        self._uris_by_prefix[prefix].append(uri)

    def end_ns(self, prefix: str) -> None:
        self._uris_by_prefix[prefix].pop()

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._depth += 1
        if attributes and _XSI_TYPE in attributes:
            prefix, _, local_name = attributes[_XSI_TYPE].strip(XML_WHITESPACE).rpartition(":")
            uri = (self._uris_by_prefix[prefix] or [prefix])[-1]
            attributes[_XSI_TYPE] = f"{{{uri}}}{local_name}"
        self.events.append((self._take_text(), tag, attributes or None))

    def end(self, tag: str) -> None:
        self._depth -= 1
        self.events.append((self._take_text(),))

    def pi(self, target: str, text: str) -> None:
        if self._depth:
            self.events.append((self._take_text(), target, text.strip(XML_WHITESPACE)))

    def close(self) -> None:
        pass

    def _take_text(self) -> str:
        text = "".join(self._text_parts).strip(XML_WHITESPACE)
        self._text_parts.clear()
        return text
