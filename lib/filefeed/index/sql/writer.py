"""Write the SQL script that loads an index stream into the TYPO3 tables."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import chain
from typing import NamedTuple

from more_itertools import constrained_batches

from filefeed.core.errors import FatalError
from filefeed.core.process_pool import ProcessPool, get_cpu_count
from filefeed.core.reporter import Reporter
from filefeed.core.stdio import write_stdout
from filefeed.index.format.deduplication import BlockSummary, Deduplicator
from filefeed.index.format.reader import Block
from filefeed.index.sql.change_detection import render_difference_search
from filefeed.index.sql.schema import render_create_tables
from filefeed.index.sql.staging import render_staging_rows
from filefeed.index.sql.summary import render_summary_query
from filefeed.index.sql.transaction import SCRIPTS_BY_DIALECT

_MAX_STATEMENT_BYTES = 1 << 19  # half of the lowest default of max_allowed_packet
_MAX_VALUES_PER_STATEMENT = 10_000


class _RenderedBlock(NamedTuple):
    """The result of a worker for one block."""

    statements: bytes
    record_indexes: range
    summary: BlockSummary
    error_messages: list[str]


def write_sql_script(
    blocks: Iterable[Block],
    reporter: Reporter,
    dialect_name: str = "mysql",
    *,
    create_tables: bool = False,
    print_summary: bool = False,
    use_workers: bool = False,
) -> None:
    """Write the script for `blocks` to stdout.

    Records are inserted into a temporary table as they are read. Only the final statements modify
    the TYPO3 tables. If the input is invalid, a statement that fails is written in their place.
    `create_tables` adds the DDL, and `print_summary` a query for the counts of changed files.
    `use_workers` is only for `blocks` that never wait for input: the pool would withhold results.
    """
    script = SCRIPTS_BY_DIALECT[dialect_name]
    write_stdout(script.prologue.encode())
    if create_tables:
        write_stdout(render_create_tables(dialect_name).encode())
    try:
        staged_row_count = _stage_records(blocks, reporter, dialect_name, use_workers)
    except FatalError, OSError:
        with suppress(FatalError, OSError):
            write_stdout(script.abort.encode())
        raise
    if staged_row_count:
        write_stdout(script.render_transaction(staged_row_count).encode())
    if print_summary:
        write_stdout(render_summary_query(script.dialect).encode())
    write_stdout(script.epilogue.encode())


def _stage_records(
    blocks: Iterable[Block], reporter: Reporter, dialect_name: str, use_workers: bool
) -> int:
    """Write SQL that stages the newest record of each file, and return the number of files."""
    deduplicator = Deduplicator()
    index_ranges = []
    render_block = partial(_render_block, dialect_name)
    jobs = _attach_offsets(blocks)
    with ProcessPool(render_block, get_cpu_count()) as pool:
        for rendered in pool.map(jobs) if use_workers else map(render_block, jobs):
            for message in rendered.error_messages:
                reporter.report_error(message)
            write_stdout(rendered.statements)
            deduplicator.add_summary(rendered.summary)
            index_ranges.append(rendered.record_indexes)
            reporter.add_progress(len(rendered.record_indexes), "records")
    if superseded := deduplicator.find_superseded():
        record_indexes = enumerate(chain.from_iterable(index_ranges))
        values = [b"%d" % index for position, index in record_indexes if position in superseded]
        template = b"DELETE FROM filefeed_stage WHERE record_index IN (\n%b);\n"
        write_stdout(_render_statements(template, values))
    return deduplicator.record_count - len(superseded)


def _attach_offsets(blocks: Iterable[Block]) -> Iterator[tuple[int, Block]]:
    """Yield each block with its byte offset in the whole input."""
    offset = 0
    for block in blocks:
        yield offset, block
        offset += len(block.data)


def _render_block(dialect_name: str, job: tuple[int, Block]) -> _RenderedBlock:
    """Return the statements that stage the block of `job`, and compare it with the tables.

    The number of preceding records is unknown here, so record_index starts at the block's offset.
    """
    offset, block = job
    rows, summary, error_messages = render_staging_rows(block, offset, dialect_name)
    statements = _render_statements(b"INSERT INTO filefeed_stage VALUES\n%b;\n", rows)
    if rows:
        dialect = SCRIPTS_BY_DIALECT[dialect_name].dialect
        statements += render_difference_search(dialect, offset).encode()
    return _RenderedBlock(statements, range(offset, offset + len(rows)), summary, error_messages)


def _render_statements(template: bytes, values: list[bytes]) -> bytes:
    """Return the statement `template` once for each batch of the comma-separated `values`."""
    if len(joined_values := b",\n".join(values)) <= _MAX_STATEMENT_BYTES:
        return template % joined_values if values else b""
    batches = constrained_batches(values, _MAX_STATEMENT_BYTES, _MAX_VALUES_PER_STATEMENT)
    return b"".join(template % b",\n".join(batch) for batch in batches)
