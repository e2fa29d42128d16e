"""Apply a format to the records of a chunk. This module keeps no state between calls."""

from filefeed.watch.batch import RESERVED_NAMES, RecordChunk
from filefeed.watch.field_table import Fields
from filefeed.watch.interpreters.base import (
    Format,
    GroupSplitter,
    ParseContext,
    ParseError,
    describe_exception,
)
from filefeed.watch.interpreters.field_types import apply_field_types

_MAX_ERROR_LENGTH = 1000


def parse_records(
    chunk: RecordChunk, record_format: Format, context: ParseContext, redact_errors: bool
) -> None:
    """Set the fields and errors of `chunk`, and remove the records that the format drops.

    If `redact_errors` is true, the error messages contain no text from the input.
    """
    if record_format.split_group and not context.is_whole_file:
        _split_groups(chunk, record_format.split_group)
    context.raw_by_text = {chunk.texts[index]: raw for index, raw in chunk.raw_by_index.items()}
    parse = apply_field_types(record_format.create_parser(context), context)
    if chunk.is_partial and record_format.is_builtin and "\r" in "".join(chunk.texts[-1:]):
        parse = _reject_carriage_returns
    results: list[Fields | None] = []
    remaining_texts = iter(chunk.texts)
    while len(results) < len(chunk.texts):
        try:
            results += map(parse, remaining_texts)  # keeps the results before an exception
            if len(results) < len(chunk.texts):  # `map` takes this exception for its own end
                raise StopIteration
        except (Exception, SystemExit) as error:
            index = len(results)
            chunk.errors_by_index[index] = _format_error(error, redact_errors)
            if record_format.is_builtin and chunk.texts[index].isspace():
                results.append(None)
            else:
                results.append(error.fields if isinstance(error, ParseError) else {})
    chunk.fields = [fields for fields in results if fields is not None]
    if len(chunk.fields) < len(results):
        _keep_records(chunk, [index for index, fields in enumerate(results) if fields is not None])
    if not record_format.has_fixed_names and RESERVED_NAMES & set().union(*chunk.fields):
        chunk.fields = list(map(_rename_reserved_fields, chunk.fields))


def _split_groups(chunk: RecordChunk, split_group: GroupSplitter) -> None:
    """Replace each multi-line text of `chunk` by the records that it contains."""
    texts: list[str] = []
    raw_by_index = {}
    for index, text in enumerate(chunk.texts):
        raw = chunk.raw_by_index.get(index)
        if "\n" not in text and not raw:
            texts.append(text)
            continue
        lines = text.split("\n")
        raw_lines = raw.strip(b"\n").split(b"\n") if raw else []
        for line_indexes in split_group(lines):
            record_text = "\n".join(map(lines.__getitem__, line_indexes))
            if raw and "\ufffd" in record_text:
                if len(raw_lines) == len(lines):
                    raw_by_index[len(texts)] = b"\n".join(map(raw_lines.__getitem__, line_indexes))
                else:  # in UTF-16, the byte of a newline also occurs in other characters
                    raw_by_index[len(texts)] = raw
            texts.append(record_text)
    chunk.texts, chunk.raw_by_index = texts, raw_by_index


def _reject_carriage_returns(text: str) -> Fields:
    raise ParseError("the lines end in a carriage return alone; convert with tr '\\r' '\\n'")


def _format_error(error: BaseException, is_redacted: bool) -> str:
    if isinstance(error, ParseError):
        message = error.cause if is_redacted else str(error)
    else:
        message = type(error).__name__ if is_redacted else describe_exception(error)
    return message[:_MAX_ERROR_LENGTH]


def _keep_records(chunk: RecordChunk, indexes: list[int]) -> None:
    """Remove the texts, bytes and errors of all records except those at `indexes`."""

    def renumber_keys[Value](values: dict[int, Value]) -> dict[int, Value]:
        return {new: values[old] for new, old in enumerate(indexes) if old in values}

    chunk.texts = [chunk.texts[index] for index in indexes]
    chunk.raw_by_index = renumber_keys(chunk.raw_by_index)
    chunk.errors_by_index = renumber_keys(chunk.errors_by_index)


def _rename_reserved_fields(fields: Fields) -> Fields:
    """Prefix the name of a system column with underscores until the name is unused."""

    def find_unused_name(name: str) -> str:
        while name in RESERVED_NAMES or name in fields:
            name = f"_{name}"
        return name

    return {
        find_unused_name(name) if name in RESERVED_NAMES else name: value
        for name, value in fields.items()
    }
