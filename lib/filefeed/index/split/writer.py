"""Render one dataset in worker processes, then deduplicate it, assign uids and write it."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from operator import itemgetter
from tempfile import SpooledTemporaryFile
from typing import NamedTuple

from filefeed.core.errors import FatalError
from filefeed.core.process_pool import ProcessPool, get_cpu_count
from filefeed.core.reporter import Reporter
from filefeed.core.stdio import write_stdout
from filefeed.index.format.deduplication import BlockSummary, Deduplicator, summarize_records
from filefeed.index.format.reader import Block, extract_fields
from filefeed.index.split.datasets import DATASETS, Dataset
from filefeed.index.split.uid_allocator import UidAllocator, UidPair, extract_given_uids

_MAX_SPOOL_MEMORY_BYTES = 64 << 20


class _RenderedBlock(NamedTuple):
    """The result of a worker for one block."""

    summary: BlockSummary
    given_uids: list[UidPair]
    template: bytes  # a format string with one line per record, and %d for each uid


def write_dataset(
    dataset_name: str,
    blocks: Iterable[Block],
    reporter: Reporter,
    first_uid: int = 1,
    uid_step: int = 1,
) -> None:
    """Write the dataset `dataset_name` of `blocks` to stdout. See UidAllocator for the uids.

    Rows are spooled until the input ends, because its last record may supersede its first.
    """
    dataset = DATASETS[dataset_name]
    deduplicator = Deduplicator()
    uid_allocator = UidAllocator(first_uid, uid_step)
    spooled_blocks = []
    with (
        SpooledTemporaryFile(_MAX_SPOOL_MEMORY_BYTES) as spool,
        ProcessPool(partial(_render_block, dataset), get_cpu_count()) as pool,
    ):
        for rendered in pool.map(blocks):
            first_index = deduplicator.record_count
            deduplicator.add_summary(rendered.summary)
            uid_allocator.add_given_uids(first_index, rendered.given_uids)
            try:
                template_size = spool.write(rendered.template)
            except OSError as error:
                raise FatalError(f"temporary file (see TMPDIR): {error.strerror}") from None
            record_indexes = range(first_index, deduplicator.record_count)
            spooled_blocks.append((record_indexes, template_size))
            reporter.add_progress(len(record_indexes), "records")
        superseded = deduplicator.find_superseded()
        uid_pairs = uid_allocator.allocate_uids(deduplicator.record_count, superseded)
        spool.seek(0)
        for record_indexes, template_size in spooled_blocks:
            template, row_count = spool.read(template_size), len(record_indexes)
            if superseded:
                indexed_rows = zip(record_indexes, template.split(b"\n"), strict=False)
                rows = [row + b"\n" for index, row in indexed_rows if index not in superseded]
                template, row_count = b"".join(rows), len(rows)
            output = template % _select_uids(dataset, islice(uid_pairs, row_count))
            write_stdout(dataset.filter_rows(output, reporter))


def _render_block(dataset: Dataset, block: Block) -> _RenderedBlock:
    """Validate `block`, and render its rows of `dataset`."""
    records = extract_fields(block, dataset.field_names)
    rows = dataset.render_rows(records)
    return _RenderedBlock(
        summary=summarize_records(records, dataset.field_names),
        given_uids=extract_given_uids(block, map(itemgetter(0), records)),
        template=b"".join(rows).replace(b"%", b"%%").replace(b"\0", b"%d"),
    )


def _select_uids(dataset: Dataset, uid_pairs: Iterator[UidPair]) -> tuple[int, ...]:
    """Return the values for the uid placeholders of the rows that have `uid_pairs`."""
    if dataset.uids_per_row == 2:
        return tuple(chain.from_iterable(uid_pairs))
    if dataset.uids_per_row == 1:
        return tuple(map(itemgetter(1), uid_pairs))
    return ()
