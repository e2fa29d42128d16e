"""CSV, whose fields are named by the header row of their file."""

import re
from functools import lru_cache, partial
from itertools import pairwise

from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import (
    Format,
    ParseContext,
    ParseError,
    Parser,
    coerce_number,
    collect_rows,
)
from filefeed.watch.interpreters.csv_layout import (
    find_header,
    find_record_boundaries,
    parse_preamble,
    split_cells,
    split_cells_leniently,
)
from filefeed.watch.interpreters.field_types import apply_field_types

# Group 1 matches a number whose separator may mark either thousands or a fraction.
_match_decimal_comma = re.compile(
    r"(-?[1-9][0-9]{0,2}[.,][0-9]{3})|-?(?:0|[1-9][0-9]{0,17}),[0-9]+"
).fullmatch


def _create_parser(context: ParseContext) -> Parser:
    parse_record = partial(_parse_record, context, context.text_names)
    if context.is_whole_file:
        return partial(_parse_file, apply_field_types(parse_record, context))
    return parse_record


def _parse_file(parse_record: Parser, text: str) -> Fields:
    lines = text.split("\n" if "\n" in text else "\r")
    boundaries = find_record_boundaries(lines, "", is_flush=True, is_whole_file=True)
    spans = pairwise([*boundaries, len(lines)])
    return collect_rows(parse_record, ((i + 1, "\n".join(lines[i:end])) for i, end in spans))


def _parse_record(context: ParseContext, text_names: frozenset[str], text: str) -> Fields | None:
    """Parse a row, or the preamble if `context` has no header row yet."""
    header = context.header
    if len(header) < 2:
        context.header, title = parse_preamble(text, header)
        if title:
            raise ParseError("skipped a title before the header row", detail=title)
        return None
    separator, names = header[0], _parse_names(header)
    cells = split_cells(text, separator)
    if not any(cells):
        return None
    if len(cells) > len(names) and any(cells[len(names) :]):
        raise ParseError(f"expected {len(names)} fields as in the header row, found {len(cells)}")
    fields = {
        name: cell if name in text_names else coerce_number(cell)
        for name, cell in zip(names, cells, strict=False)
        if cell
    }
    if separator == ";":  # the separator of locales that have a decimal comma
        _parse_decimal_commas(fields, dict(zip(names, cells, strict=False)), context)
    return fields


@lru_cache(256)
def _parse_names(header: str) -> list[str]:
    """Return the field names. An empty or repeated name gets the number of its column."""
    names: dict[str, None] = {}
    for number, cell in enumerate(split_cells_leniently(header[1:], header[0]), 1):
        name = cell.strip() or f"column{number}"
        while name in names:
            name += f"_{number}"
        names[name] = None
    return list(names)


def _parse_decimal_commas(
    fields: Fields, cells_by_name: dict[str, str], context: ParseContext
) -> None:
    """Convert cells such as 9,5 in `fields`. Raise ParseError if one is ambiguous."""
    ambiguous_name = ""
    for name, cell in cells_by_name.items():
        if not (match := _match_decimal_comma(cell)) or name in context.text_names:
            continue
        if not match[1]:
            fields[name] = coerce_number(cell.replace(",", "."))
            continue
        ambiguous_name, fields[name] = name, cell
        if name in context.field_types:  # a numeric field, which must not get text
            del fields[name]
    if ambiguous_name:
        cause = f"field {ambiguous_name}: cannot tell a thousands separator from a decimal mark"
        raise ParseError(cause, found=cells_by_name[ambiguous_name], fields=fields)


FORMAT = Format(
    _create_parser,
    group_lines=find_record_boundaries,
    find_header=find_header,
    changes_header=lambda texts, header: len(header) < 2,
)
