"""sys-file-indexer: hash a directory tree into an index stream."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from typing import NoReturn

from filefeed.core.arguments import Arguments, check_combinations
from filefeed.core.cli import run_command
from filefeed.core.errors import UsageError
from filefeed.core.reporter import Reporter
from filefeed.core.stdio import STDIN_PATH
from filefeed.index.delta.cache import DeltaCache
from filefeed.index.format.reader import Block, read_blocks
from filefeed.index.scan.scanner import scan_batches
from filefeed.index.scan.stream_writer import write_index_stream
from filefeed.index.settings import Settings, parse_settings, parse_storage
from filefeed.index.tree import selection
from filefeed.index.tree.walker import TreeWalker

USAGE = """\
Hash the files below DIR (default: the current directory) into an index stream.

Usage:
  sys-file-indexer [options] [--exclude=GLOB]... [--delta=F]... [DIR...]

File selection:
  --base=DIR      Make identifiers relative to this directory.
  --exclude=GLOB  Skip matching names or, if GLOB has a slash, matching paths.
  --typo3         Skip the files that TYPO3 does not index.
  --files-from=F  Index only the files listed in F, one per line.
  -0, --null      The paths in that list are terminated by NUL.
  -w N, --w=N     Index only shard N [default: 1].
  --wg=M          Divide the files into M shards [default: 1].

Record fields:
  --storage=N     Set the uid of the TYPO3 storage (default: 1).
  --lowercase     Lower-case identifiers, for a case-insensitive storage.
  --md5           Hash contents with MD5 instead of SHA-1.

Incremental runs:
  --delta=F       Reuse the records of index F for unchanged files.
  --update=FILE   Use FILE as a delta, and replace it with the new index.
  --keep-missing  Write a record with missing = 1 for each deleted file.
  --diff=DSN      Write only the records that differ from a TYPO3 database.
  --force         Continue even if the tree looks unmounted or wrong.
  --trust-mtime   Treat a file as unchanged if its size and mtime match.

Output modes:
  --verify=F      Hash every file again, and list the differences from index F.
  --dump=DSN      Do not scan; write the index stored in a TYPO3 database.
  --sql           Write SQL, as idx-sql does.
  --single        Write CSV, as idx-split single does.
  --osql=F        Do not scan; convert index F, as idx-sql does.
  --ofile=F       Do not scan; convert index F, as idx-split file does.
  --ometa=F       Do not scan; convert index F, as idx-split meta does.

General:
  --multi=N       Run N worker processes per CPU [default: 2].
  -h, --help      Show this help.
  --version       Show the version.

Options take one or two dashes. F may be - for stdin. See sys-file-indexer(1).
"""

_CONVERSION_MODES = ("--osql", "--ofile", "--ometa")
_MODES_WITHOUT_SCAN = (*_CONVERSION_MODES, "--dump")
_OUTPUT_MODES = (*_MODES_WITHOUT_SCAN, "--verify", "--sql", "--single")
_DATASETS_BY_MODE = {"--ofile": "file", "--ometa": "meta", "--single": "single"}

_EXCLUSIVE_GROUPS = (
    _OUTPUT_MODES,
    (*_MODES_WITHOUT_SCAN, "--verify", "--update"),
    (*_MODES_WITHOUT_SCAN, "--verify", "--keep-missing"),
    (*_MODES_WITHOUT_SCAN, "--verify", "--diff"),
    ("--verify", "--delta"),
    ("--verify", "--trust-mtime"),
    (*_MODES_WITHOUT_SCAN, "DIR"),
)
_REQUIREMENTS = {
    "--null": ["--files-from"],
    "--keep-missing": ["--update", "--delta", "--diff"],
    "--force": ["--keep-missing", "--diff"],
}


def main() -> NoReturn:
    run_command("sys-file-indexer", USAGE, _run_indexer)


def _run_indexer(arguments: Arguments, reporter: Reporter) -> None:
    """Run the selected output mode. Modules that only one mode needs are imported on demand."""
    _check_arguments(arguments)
    mode = next((option for option in _OUTPUT_MODES if option in arguments.given), None)
    if mode == "--dump":
        from filefeed.index.sql.dump import dump_index

        dump_index(arguments[mode], parse_storage(arguments), reporter)
        return
    directories = arguments["DIR"] or [b"."]
    base = selection.find_base_directory(directories, arguments["--base"])
    settings = parse_settings(arguments, base.prefixes)
    if mode in _CONVERSION_MODES:
        _convert_index(mode, read_blocks([arguments[mode]]), settings, reporter)
        return
    if arguments["--files-from"] is None:
        selected_paths = selection.select_directories(base.path, directories)
    else:
        selected_paths = selection.select_listed_files(
            base.path, arguments["--files-from"], reporter, is_null_delimited=arguments["--null"]
        )
    if mode == "--verify":
        from filefeed.index.scan.verify import verify_tree

        walker = TreeWalker(base.path, selected_paths, settings, reporter)
        verify_tree(arguments[mode], walker, settings, parse_storage(arguments), reporter)
        return
    with closing(
        _generate_index(arguments, base.path, selected_paths, settings, reporter)
    ) as batches:
        if mode:
            _convert_index(mode, _wrap_in_blocks(batches), settings, reporter)
        else:
            write_index_stream(batches)


def _check_arguments(arguments: Arguments) -> None:
    """Raise UsageError if the options in `arguments` conflict."""
    check_combinations(arguments, exclusive_groups=_EXCLUSIVE_GROUPS, requirements=_REQUIREMENTS)
    input_paths = [*arguments["--delta"], arguments["--verify"], arguments["--files-from"]]
    if input_paths.count(STDIN_PATH) > 1:
        raise UsageError("only one of --delta, --verify and --files-from can read stdin")


def _generate_index(
    arguments: Arguments,
    base_path: bytes,
    selected_paths: selection.PathSelection,
    settings: Settings,
    reporter: Reporter,
) -> Generator[bytes]:
    """Yield the output in batches of whole records, and commit the --update file after the last."""
    with ExitStack() as stack:
        differ = None
        if arguments["--diff"] is not None:
            from filefeed.index.diff.differ import DatabaseDiffer

            differ = DatabaseDiffer(
                arguments["--diff"], base_path, settings, force=arguments["--force"]
            )
            settings = stack.enter_context(differ).settings
        walker = TreeWalker(base_path, selected_paths, settings, reporter)
        delta = stack.enter_context(DeltaCache(settings))
        update_file = None
        if arguments["--update"] is not None:
            from filefeed.index.delta.update_file import UpdateFile

            update_file = stack.enter_context(UpdateFile(arguments["--update"]))
            update_file.load_previous_index(delta, settings.storage, reporter)
            walker.exclude_files(update_file.target_path, update_file.temp_path)
        for delta_path in arguments["--delta"]:
            delta.load_optional_index(delta_path, reporter)
        if differ:
            batches = differ.scan_differences(walker, delta, reporter)
        elif arguments["--keep-missing"]:
            from filefeed.index.scan.missing import scan_with_missing_files

            batches = scan_with_missing_files(
                walker, delta, settings, reporter, force=arguments["--force"]
            )
        else:
            batches = scan_batches(walker, delta, settings, reporter)
        for batch in stack.enter_context(closing(batches)):
            if update_file:
                update_file.write_records(batch.stored)
            if batch.output:
                yield batch.output
        if update_file:
            update_file.commit_index()


def _wrap_in_blocks(batches: Iterable[bytes]) -> Iterator[Block]:
    """Yield a Block for each of the `batches` of records, with line numbers for messages."""
    line_number = 1
    for batch in batches:
        yield Block("the index", line_number, batch)
        line_number += batch.count(b"\n")


def _convert_index(
    mode: str, blocks: Iterable[Block], settings: Settings, reporter: Reporter
) -> None:
    """Write `blocks` to stdout as the dataset or the SQL script that the option `mode` selects."""
    if dataset_name := _DATASETS_BY_MODE.get(mode):
        from filefeed.index.split.writer import write_dataset

        # Each shard uses a disjoint sequence of uids.
        first_uid, uid_step = settings.shard_index + 1, settings.shard_count
        write_dataset(dataset_name, blocks, reporter, first_uid, uid_step)
    else:
        from filefeed.index.sql.writer import write_sql_script

        write_sql_script(blocks, reporter)
