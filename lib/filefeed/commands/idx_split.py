"""idx-split: write one dataset of an index stream as CSV, JSON Lines or a manifest."""

from typing import NoReturn

from filefeed.core.arguments import Arguments, parse_integer
from filefeed.core.cli import run_command
from filefeed.core.reporter import Reporter
from filefeed.core.stdio import STDIN_PATH
from filefeed.index.format.reader import read_blocks
from filefeed.index.format.record import INT32_MAX
from filefeed.index.split.datasets import DATASETS
from filefeed.index.split.writer import write_dataset

USAGE = """\
Write one dataset of an index stream, as CSV for LOAD DATA, JSON Lines or checksums.

Usage:
  idx-split [options] (file | meta | single | json | sha1sum) [FILE...]

Datasets:
  file     the rows of sys_file
  meta     the rows of sys_file_metadata
  single   one row per file, without uids and timestamps
  json     one object per file
  sha1sum  a manifest for sha1sum -c

Options:
  --first-uid=N  Assign uids starting from N [default: 1].
  -h, --help     Show this help.
  --version      Show the version.

With no FILE, or if FILE is -, read stdin. See idx-split(1).
"""


def main() -> NoReturn:
    run_command("idx-split", USAGE, _split_index)


def _split_index(arguments: Arguments, reporter: Reporter) -> None:
    dataset_name = next(name for name in DATASETS if arguments[name])
    first_uid = parse_integer("--first-uid", arguments["--first-uid"], 1, INT32_MAX)
    write_dataset(dataset_name, read_blocks(arguments["FILE"] or [STDIN_PATH]), reporter, first_uid)
