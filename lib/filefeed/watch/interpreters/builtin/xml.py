"""An XML document, whose root's attributes and children are the fields."""

from functools import partial
from typing import Any

from lxml import etree

from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import Format, ParseContext, ParseError, coerce_number

_PARSER_OPTIONS: dict[str, Any] = {
    "resolve_entities": "internal", "no_network": True, "huge_tree": True,
    "remove_comments": True, "remove_pis": True,
}  # fmt: skip
_UTF8_PARSER = etree.XMLParser(encoding="utf-8", **_PARSER_OPTIONS)
_DECLARED_ENCODING_PARSER = etree.XMLParser(**_PARSER_OPTIONS)
_MAX_DEPTH = 200
_NO_NAMES: frozenset[str] = frozenset()
# Element.items() looks up each attribute by name, which is quadratic. XPath is linear, but slower
# for up to this many attributes.
_MAX_ATTRIBUTES_BY_NAME = 100
_get_attribute_values = etree.XPath("@*", smart_strings=False)


def _parse_document(context: ParseContext, text_names: frozenset[str], text: str) -> Fields:
    raw = context.raw_by_text.get(text) if context.raw_by_text else None
    try:
        if raw and (context.is_whole_file or text.startswith("<?xml")):
            root = etree.fromstring(raw, _DECLARED_ENCODING_PARSER)
        else:
            root = etree.fromstring(text.lstrip().encode(), _UTF8_PARSER)
    except etree.XMLSyntaxError as error:
        raise ParseError("expected well-formed XML", detail=error.msg) from None
    if len(root) or root.attrib:
        return _convert_element(root, 0, text_names)
    fields: Fields = {}
    _add_field(fields, root.tag, (root.text or "").strip(), text_names)
    return fields


def _convert_element(element: etree._Element, depth: int, text_names: frozenset[str]) -> Fields:
    """Return the attributes, children and text of `element`. `text_names` are not coerced."""
    if depth > _MAX_DEPTH:
        raise ParseError(f"the XML is nested more than {_MAX_DEPTH} levels deep")
    fields: Fields = {}
    names = element.keys()
    is_short = len(names) <= _MAX_ATTRIBUTES_BY_NAME
    values = element.values() if is_short else _get_attribute_values(element)
    for name, value in zip(names, values, strict=True):
        _add_field(fields, name, value, text_names)
    text_parts = [element.text or ""]
    for child in element:
        if len(child) or child.keys():
            _add_field(fields, child.tag, _convert_element(child, depth + 1, _NO_NAMES), text_names)
        else:
            _add_field(fields, child.tag, (child.text or "").strip(), text_names)
        if tail := child.tail:
            text_parts.append(tail)
    if text := "".join(text_parts).strip():
        _add_field(fields, "text", text, text_names)
    return fields


def _add_field(fields: Fields, tag: object, value: object, text_names: frozenset[str]) -> None:
    """Add `value` under `tag` without its namespace. A repeated name has a list of values."""
    name = str(tag).rpartition("}")[2]
    if type(value) is str and name not in text_names:
        value = coerce_number(value)
    if name not in fields:
        fields[name] = value
    elif isinstance(fields[name], list):
        fields[name].append(value)
    else:
        fields[name] = [fields[name], value]


FORMAT = Format(lambda context: partial(_parse_document, context, context.text_names))
