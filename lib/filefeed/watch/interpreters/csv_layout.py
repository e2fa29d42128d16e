"""The structure of a CSV file: its separator, its header row, and where each row ends.

A *header* is the separator followed by the header row, as in Position.csv_header. The *preamble*
is the header row and all lines before it.
"""

import csv
import re
import sys
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from filefeed.watch.interpreters.base import ParseError, coerce_number

_SEPARATORS = ",;\t|"
_MAX_LINES_PER_ROW = 10_000
_MAX_HEADER_ROW_NUMBER = 10
_SAMPLE_ROW_COUNT = 20
_QUOTED_CONTENT = r'(?:[^"]++|"")*+'
_match_separator_hint = re.compile(r'(?i)"?sep=(.)"?').fullmatch  # for Excel
_match_type_line = re.compile(r"#TYPE [^ ]").match  # from PowerShell's Export-Csv

csv.field_size_limit(sys.maxsize)


class _Row(NamedTuple):
    """A row at the start of a file, split at the separator that is most frequent in it."""

    end_index: int  # of the line after it
    text: str
    separator: str
    cells: list[str]


class Preamble(NamedTuple):
    header: str  # only a separator, or empty, if there is no header row
    title: str  # the first row that is not part of the table, if any


def split_cells(text: str, separator: str) -> list[str]:
    """Return the cells of the row `text`. Raise ParseError if its quotes are invalid."""
    if '"' not in text and " " not in text:
        return text.split(separator)
    if '"' not in text:
        return [cell.strip(" ") for cell in text.split(separator)]
    try:
        pending_rows, reader = _get_reader(separator)
        pending_rows.append(text)
        return next(reader)
    except IndexError:
        raise ParseError("expected a closing quote", found=text) from None
    except (csv.Error, ValueError) as error:
        raise ParseError("expected a CSV row", detail=str(error)) from None


def split_cells_leniently(text: str, separator: str) -> list[str]:
    """Like `split_cells`, but treat invalid quotes as ordinary characters."""
    try:
        return split_cells(text, separator)
    except ParseError:
        return text.split(separator)


def find_record_boundaries(
    lines: list[str], header: str, is_flush: bool, is_whole_file: bool = False
) -> list[int]:
    """The LineGrouper of CSV. If `header` has no row yet, the first record is the preamble."""
    boundaries = [0]
    if len(header) < 2:
        rows = _read_first_rows(lines, header, is_complete=is_whole_file)[0]
        if not (header_row := _select_header_row(rows)):
            return boundaries
        boundaries.append(header_row.end_index)
        header = header_row.separator + header_row.text
    separator = header[0]
    column_count = len(split_cells_leniently(header[1:], separator))

    def is_stray_quote(start: int) -> bool:
        """Return whether the lines from `start` are rows, and not a cell that is being written."""
        if is_whole_file or not is_flush:
            return is_whole_file
        sample = [line for line in lines[start : start + _SAMPLE_ROW_COUNT] if line]
        if any('"' in line.replace('""', "") for line in sample):  # it closes the quoted cell
            return False
        row_count = sum(line.count(separator) + 1 == column_count for line in sample)
        min_row_count = 2 if lines[-1] else 1  # no final newline suggests an unfinished write
        return row_count >= min_row_count and 2 * row_count > len(sample)

    boundaries += _iter_row_ends(lines, boundaries[-1], separator, is_stray_quote)
    return boundaries


def parse_preamble(text: str, header: str) -> Preamble:
    """Parse the first record of `find_record_boundaries`, whose last row is the header row."""
    rows, (separator, title) = _read_first_rows(text.split("\n"), header, is_complete=True)
    if not rows:
        return Preamble(separator, title)
    title = title or (rows[0].text if len(rows) > 1 else "")
    return Preamble(rows[-1].separator + rows[-1].text, title)


def find_header(lines: list[str]) -> str:
    """Return the header of the file that starts with `lines`."""
    end = [*find_record_boundaries(lines, "", is_flush=True), len(lines)][1]
    return parse_preamble("\n".join(lines[:end]), "").header


def _read_first_rows(
    lines: list[str], given_separator: str, is_complete: bool
) -> tuple[list[_Row], Preamble]:
    """Return a sample of rows from the first that can be a header, and what precedes them."""
    rows: list[_Row] = []
    title, start = "", 0

    def is_stray_quote(start: int) -> bool:
        return is_complete or len(lines) - start > _MAX_HEADER_ROW_NUMBER

    for end in _iter_row_ends(lines, 0, given_separator or _SEPARATORS, is_stray_quote):
        text, start = "\n".join(lines[start:end]), end
        if not text.strip(_SEPARATORS + ' "'):
            continue
        unquoted_text = re.sub(f'"{_QUOTED_CONTENT}"', "", text)
        separator = given_separator or max(_SEPARATORS, key=unquoted_text.count)
        cells = split_cells_leniently(text, separator)
        if rows:
            rows.append(_Row(end, text, separator, cells))
        elif hint := _match_separator_hint(text):
            given_separator = hint[1]
        elif _match_type_line(cells[0]):
            continue
        elif not any(cells[1:]) and (len(cells) > 2 or cells[0].startswith("# ")):
            title = title or text
        else:
            rows.append(_Row(end, text, separator, cells))
        if len(rows) == _SAMPLE_ROW_COUNT:
            break
    return rows, Preamble(given_separator, title)


def _select_header_row(rows: list[_Row]) -> _Row | None:
    """Return the first of `rows` that names the columns of the later ones, or else the first.

    Return None if only further rows can decide.
    """
    is_after_single_cells = True
    for index, row in enumerate(islice(rows, _MAX_HEADER_ROW_NUMBER)):
        if not any(row.cells[1:]):
            continue
        # Names may be numbers, such as years, unless an earlier row could be the header too.
        names = row.cells[:1] if is_after_single_cells else row.cells
        is_after_single_cells = False
        if index and any(coerce_number(name) != name for name in names):
            continue
        later_rows = rows[index + 1 :]
        if index and not later_rows:
            return None
        if 2 * sum(_fits_header(later, row) for later in later_rows) >= len(later_rows):
            return row
    return rows[0] if len(rows) > 1 else None


def _fits_header(row: _Row, header_row: _Row) -> bool:
    cells = split_cells_leniently(row.text, header_row.separator)
    return len(cells) > 1 and not any(cells[len(header_row.cells) :])


def _iter_row_ends(
    lines: list[str], start: int, separators: str, is_stray_quote: Callable[[int], bool]
) -> Iterator[int]:
    """Yield the index of the line after each complete row in `lines[start:]`.

    An opening quote is stray if the following lines are no valid continuation. Its row then ends
    with its line. If they end inside the quotes, `is_stray_quote` decides, given their index.
    """
    match_open_row, match_closed_row = _compile_row_patterns(separators)
    index, searched_end = start, 0
    while index < len(lines):
        line, index = lines[index], index + 1
        if '"' in line and match_open_row(line):
            limit = min(index + _MAX_LINES_PER_ROW, len(lines))
            searched_end = max(index, searched_end)  # keeps the search linear
            while searched_end < limit and (
                '"' not in lines[searched_end] or match_open_row('"' + lines[searched_end])
            ):
                searched_end += 1
            if searched_end < limit:
                if match_closed_row('"' + lines[searched_end]):
                    index = searched_end + 1
            elif limit == len(lines) and not is_stray_quote(index):
                return
        yield index


@lru_cache(16)
def _compile_row_patterns(separators: str) -> list[Callable[[str], object]]:
    """Return matchers for a valid row that ends inside quotes, and for one that does not."""
    separators = re.escape(separators)
    cell = rf'(?: *+"{_QUOTED_CONTENT}"|(?! *+")[^{separators}]*+)'
    first_cells = rf"(?:{cell}[{separators}])*+"
    return [re.compile(first_cells + last).fullmatch for last in (f' *+"{_QUOTED_CONTENT}', cell)]


@lru_cache(16)
def _get_reader(separator: str) -> tuple[list[str], Iterator[list[str]]]:
    """Return a list, and a reader of what is appended to it. A new reader per row is slower."""
    pending_rows: list[str] = []
    rows = iter(pending_rows.pop, None)
    return pending_rows, csv.reader(rows, delimiter=separator, skipinitialspace=True, strict=True)
