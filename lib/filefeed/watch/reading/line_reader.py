"""Split the unread bytes of a file into records, and advance the file's position past them."""

from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple

from xxhash import xxh3_64_hexdigest

from filefeed.core.reporter import Reporter
from filefeed.core.stdio import format_input_name
from filefeed.watch.batch import BATCH_SIZE_BYTES, LineGrouper, RecordChunk
from filefeed.watch.encoding import Codec, DecodedLines, normalize_lines, select_codec
from filefeed.watch.position import Position, RecordIdRef
from filefeed.watch.reading.byte_source import BLOCK_SIZE_BYTES, TAIL_SIZE_BYTES, ByteSource
from filefeed.watch.reading.fingerprint import (
    advance_position,
    matches_content,
    matches_prefix,
    matches_tail,
    restore_prefix,
)

_MAX_LINES_PER_READ = 10_000  # limits the memory that very short lines take
_MAX_BYTES_PER_CHARACTER = 4


class ReadStatus(Enum):
    """What remains in the source after a read."""

    END_OF_DATA = auto()
    MORE_DATA = auto()
    INCOMPLETE_RECORD = auto()  # an unstored record that the writer may still continue
    CONTENT_MISMATCH = auto()  # the source no longer matches the position's fingerprint


class ReadResult(NamedTuple):
    """The records of one read, and what remains after them."""

    chunks: list[RecordChunk]
    status: ReadStatus


class _SplitResult(NamedTuple):
    """Records, and the number of input bytes that need not be read again."""

    chunks: list[RecordChunk]
    consumed_size: int


class LineReader:
    """Reads records from any number of sources. All state of a source is in its position."""

    def __init__(
        self,
        encoding: str,
        max_line_bytes: int,
        group_lines: LineGrouper | None,
        reporter: Reporter,
        batch_size_bytes: int = BATCH_SIZE_BYTES,
    ) -> None:
        """`encoding` applies to files without a BOM. Without `group_lines`, a line is a record."""
        self._encoding = encoding
        self._max_line_bytes = max_line_bytes
        self._group_lines = group_lines
        self._reporter = reporter
        self._batch_size_bytes = batch_size_bytes

    def read_records(
        self, source: ByteSource, position: Position, path: bytes, flush: bool
    ) -> ReadResult:
        """Read about one batch of records from `source`, and advance `position` past them.

        If `flush` is true, an incomplete last record is returned too; a later read replaces it if
        the writer continues it. `path` names the source in error messages.
        """
        if not restore_prefix(position, source):
            return ReadResult([], ReadStatus.CONTENT_MISMATCH)
        # One buffer holds the fingerprinted tail and the new data, so that a concurrent truncation
        # cannot happen between the validation of the one and the read of the other.
        resume_offset = position.resume_offset
        buffer_offset = max(resume_offset - TAIL_SIZE_BYTES, 0)
        stored_size = position.offset - buffer_offset
        read_size = min(self._batch_size_bytes, self._max_line_bytes)
        buffer = source.read_at(buffer_offset, stored_size + read_size)
        if (line_count := buffer.count(b"\n", stored_size)) > _MAX_LINES_PER_READ:
            read_size = (len(buffer) - stored_size) * _MAX_LINES_PER_READ // line_count
            buffer = buffer[: stored_size + read_size]
        read_size += position.incomplete_size

        while True:  # enlarge the read until it includes a complete record or the end of the data
            tail = buffer[max(stored_size - TAIL_SIZE_BYTES, 0) : stored_size]
            if not matches_tail(position, tail) or not (
                source.is_stream or matches_prefix(position, source)
            ):
                return ReadResult([], ReadStatus.CONTENT_MISMATCH)
            data = buffer[resume_offset - buffer_offset :]
            codec = select_codec(position.first_bytes if buffer_offset else buffer, self._encoding)
            is_at_end = len(data) < read_size
            data = position.carried_data + data
            chunks, consumed_size = self._split_complete(data, codec, position, path, is_at_end)
            if consumed_size or is_at_end:
                break
            read_size = min(4 * read_size, max(self._max_line_bytes, read_size) + BLOCK_SIZE_BYTES)
            buffer = source.read_at(buffer_offset, resume_offset - buffer_offset + read_size)

        def read_buffer(offset: int, size: int) -> bytes:
            return buffer[offset - buffer_offset : offset - buffer_offset + size]

        data_offset = resume_offset - len(position.carried_data)  # negative if there is any
        if consumed_size:
            position.carried_data = position.carried_data[consumed_size:]
            advance_position(position, max(data_offset + consumed_size, resume_offset), read_buffer)
        if not is_at_end:
            return ReadResult(chunks, ReadStatus.MORE_DATA)

        end = data_offset + len(data.rstrip(b"\0"))  # some writers preallocate with NUL bytes
        end = min(end + -end % codec.unit_size, data_offset + len(data))
        if end <= position.offset or position.is_skipping_line:
            return ReadResult(chunks, ReadStatus.END_OF_DATA)
        if not flush:
            return ReadResult(chunks, ReadStatus.INCOMPLETE_RECORD)
        if consumed_size:  # the next read starts at the incomplete record, and flushes it
            return ReadResult(chunks, ReadStatus.MORE_DATA)
        chunks, consumed_size = self._split_all(data[: end - data_offset], codec, position, path)
        position.carried_data = position.carried_data[consumed_size:]
        incomplete_offset = max(data_offset + consumed_size, resume_offset)
        advance_position(position, end, read_buffer, end - incomplete_offset)
        return ReadResult(chunks, ReadStatus.END_OF_DATA)

    def carry_record(
        self, old_source: ByteSource, old_position: Position, source: ByteSource, position: Position
    ) -> bool:
        """Move the incomplete last record of a rotation to the unread file that succeeds it.

        Return False, and change nothing, unless the first line of `source` continues that record.
        """
        codec = select_codec(position.first_bytes, self._encoding)
        first_data = source.read_at(position.offset, min(BATCH_SIZE_BYTES, self._max_line_bytes))
        first_line = first_data[: codec.find_first_line_end(first_data) - codec.unit_size]
        if not self._group_lines or old_position.is_ignored or codec.newline not in first_data:
            return False
        old_size = old_source.get_size() - old_position.resume_offset
        if not 0 < old_size <= self._max_line_bytes or old_position.is_skipping_line:
            return False
        unread_data = old_source.read_at(old_position.resume_offset, old_size)
        data = old_position.carried_data + unread_data
        if not data.endswith(codec.newline):
            return False
        lines = codec.decode_lines(data + first_line).texts
        if any(0 < index < len(lines) for index in self._group_lines(lines, "", False)):
            return False
        if not (
            matches_content(old_position, old_source) and restore_prefix(old_position, old_source)
        ):
            return False
        position.carried_data, old_position.carried_data = data, b""
        position.record_ref, old_position.record_ref = old_position.record_ref, None
        position.record_hash, old_position.record_hash = old_position.record_hash, ""
        advance_position(old_position, old_position.resume_offset + old_size, old_source.read_at)
        return True

    def skip_to_end(self, source: ByteSource, position: Position) -> str:
        """Advance `position` to the end of `source`, and return the start of the skipped text.

        A last line without a newline is stored later only if the writer continues it.
        """
        codec = select_codec(position.first_bytes, self._encoding)
        end = line_start = source.get_size()
        while line_start > position.start_offset and end - line_start <= self._max_line_bytes:
            block_offset = max(line_start - BLOCK_SIZE_BYTES, 0)
            block_offset -= block_offset % codec.unit_size
            block_size = line_start - block_offset
            block = source.read_at(block_offset, block_size)
            line_end = codec.find_last_line_end(block, block_size)
            line_start = block_offset + line_end
            if line_end:
                break
        position.is_skipping_line = end - line_start > self._max_line_bytes
        incomplete_size = 0 if position.is_skipping_line else end - line_start
        advance_position(position, end, source.read_at, incomplete_size)
        text_offset = position.start_offset - position.start_offset % codec.unit_size
        text_size = max(min(line_start - text_offset, BATCH_SIZE_BYTES), 0)
        return normalize_lines(codec.decode_text(source.read_at(text_offset, text_size)).text)

    def _split_complete(
        self, data: bytes, codec: Codec, position: Position, path: bytes, is_at_end: bool
    ) -> _SplitResult:
        """Return the complete records in `data`. `is_at_end` is true if no data follows it."""
        unit_size = codec.unit_size
        aligned_size = len(data) - len(data) % unit_size
        if position.is_skipping_line:
            end = codec.find_first_line_end(data)
            position.is_skipping_line = not end
            position.record_ref = None
            if end and is_at_end:  # otherwise the caller treats the rest as one incomplete record
                rest = self._split_complete(data[end:], codec, position, path, is_at_end)
                return _SplitResult(rest.chunks, end + rest.consumed_size)
            return _SplitResult([], end or aligned_size)
        if data.startswith(bytes(TAIL_SIZE_BYTES)) and not is_at_end:
            hole_size = len(data) - len(data.lstrip(b"\0"))
            return _SplitResult([], hole_size - hole_size % unit_size)

        end = codec.find_last_line_end(data, len(data))
        data_size = len(data.strip(b"\0") if is_at_end else data)
        exceeds_limit = data_size > self._max_line_bytes + 2 * unit_size  # allows for CR LF
        if not end:
            if exceeds_limit:
                self._report_oversized_line(path)
                position.is_skipping_line = True
            return _SplitResult([], aligned_size if exceeds_limit else 0)

        lines = codec.decode_lines(data[: end - unit_size])
        line_count = len(lines.texts)
        group_lines = self._group_lines
        boundaries = group_lines(lines.texts, position.csv_header, False) if group_lines else None
        if boundaries and boundaries[-1] < line_count:  # the last record may continue
            if len(boundaries) == 1 and exceeds_limit:
                boundaries.append(line_count)  # split an oversized multi-line record
            for _ in range(line_count - boundaries[-1]):
                end = codec.find_last_line_end(data, end - unit_size)
            if not end:
                return _SplitResult([], 0)
        chunk = self._build_chunk(lines, boundaries, codec, path, end)
        return _SplitResult(_replace_incomplete_record(chunk, position), end)

    def _split_all(
        self, data: bytes, codec: Codec, position: Position, path: bytes
    ) -> _SplitResult:
        """Return all of `data` as records. The last is replaceable, and is not consumed."""
        lines = codec.decode_lines(data)
        line_count = len(lines.texts)
        group_lines, header = self._group_lines, position.csv_header
        boundaries = group_lines(lines.texts, header, True) if group_lines else range(line_count)
        starts = [index for index in boundaries if index < line_count]
        consumed_size = len(data) + codec.unit_size
        for _ in range(line_count - starts[-1]):
            consumed_size = codec.find_last_line_end(data, consumed_size - codec.unit_size)
        complete = self._build_chunk(lines, starts, codec, path, len(data))
        incomplete = self._build_chunk(lines, [starts[-1], line_count], codec, path, len(data))
        chunks = _replace_incomplete_record(complete, position) if complete.texts else []
        if incomplete.texts:
            incomplete.is_partial = bool(lines.texts[-1])
            record_hash = _hash_first_record(incomplete)
            if record_hash != position.record_hash or not position.record_ref:
                incomplete.replaced_ref = position.record_ref
                incomplete.id_ref = position.record_ref = RecordIdRef()
                position.record_hash = record_hash
                chunks.append(incomplete)
        return _SplitResult(chunks, consumed_size)

    def _build_chunk(
        self,
        lines: DecodedLines,
        boundaries: list[int] | None,
        codec: Codec,
        path: bytes,
        input_size: int,
    ) -> RecordChunk:
        """Join the `lines` between adjacent `boundaries` into records, and omit empty records.

        If `boundaries` is None, each line is a record.
        """
        if input_size > self._max_line_bytes:
            self._clear_oversized_lines(lines, codec, path)
        texts = lines.texts
        if boundaries is not None:
            texts = ["\n".join(texts[start:end]).strip("\n") for start, end in pairwise(boundaries)]
        chunk = RecordChunk(list(filter(None, texts)), input_size)
        if lines.invalid_indexes:
            carriage_return = "\r".encode(codec.name)
            spans = pairwise(range(len(texts) + 1) if boundaries is None else boundaries)
            record_spans = (span for span, text in zip(spans, texts, strict=True) if text)
            for index, (start, end) in enumerate(record_spans):
                if not lines.invalid_indexes.isdisjoint(range(start, end)):
                    raw = codec.newline.join(lines.raw_lines[start:end])
                    chunk.raw_by_index[index] = raw.removesuffix(carriage_return)
        return chunk

    def _clear_oversized_lines(self, lines: DecodedLines, codec: Codec, path: bytes) -> None:
        """Report each of `lines` that exceeds --max-line, and replace it by an empty line."""
        for index, text in enumerate(lines.texts):
            if _MAX_BYTES_PER_CHARACTER * len(text) <= self._max_line_bytes:
                continue
            raw_line = lines.raw_lines[index] if lines.raw_lines else text.encode(codec.name)
            if len(raw_line) > self._max_line_bytes:
                self._report_oversized_line(path)
                lines.texts[index] = ""
                lines.invalid_indexes.discard(index)

    def _report_oversized_line(self, path: bytes) -> None:
        cause = f"skipped a line longer than {self._max_line_bytes:,} bytes (see --max-line)"
        self._reporter.report_error(f"{format_input_name(path)}: {cause}")


def _hash_first_record(chunk: RecordChunk) -> str:
    """Return the value of `Position.record_hash` for the first record of `chunk`."""
    content = chunk.raw_by_index.get(0) or chunk.texts[0].encode()
    return xxh3_64_hexdigest(b"%d%b" % (chunk.is_partial, content))


def _replace_incomplete_record(chunk: RecordChunk, position: Position) -> list[RecordChunk]:
    """Split `chunk` so that its first record replaces the stored incomplete record of `position`.

    The first record is omitted if it equals the stored one.
    """
    stored_ref, stored_hash = position.record_ref, position.record_hash
    position.record_ref, position.record_hash = None, ""
    if not (stored_ref and chunk.texts):
        return [chunk]
    raw_by_index = chunk.raw_by_index
    first_raw = {0: raw_by_index[0]} if 0 in raw_by_index else {}
    remaining_raw = {index - 1: raw for index, raw in raw_by_index.items() if index}
    first = RecordChunk(chunk.texts[:1], 0, first_raw, replaced_ref=stored_ref)
    remaining = RecordChunk(chunk.texts[1:], chunk.input_size, remaining_raw)
    return [remaining] if _hash_first_record(first) == stored_hash else [first, remaining]
