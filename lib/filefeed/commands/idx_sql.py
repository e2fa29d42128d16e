"""idx-sql: convert an index stream to idempotent SQL for the TYPO3 file tables."""

import os
from typing import NoReturn

from filefeed.core.arguments import Arguments, parse_choice
from filefeed.core.cli import run_command
from filefeed.core.reporter import Reporter
from filefeed.core.stdio import STDIN_PATH
from filefeed.index.format.reader import read_blocks
from filefeed.index.sql.transaction import SCRIPTS_BY_DIALECT
from filefeed.index.sql.writer import write_sql_script

USAGE = """\
Write SQL that synchronizes TYPO3's file tables with an index stream.

Usage:
  idx-sql [options] [FILE...]

Options:
  --dialect=NAME  Write SQL for mysql (also MariaDB) or sqlite [default: mysql].
  --create        Create the tables if they do not exist.
  --summary       Make the load print how many files are new, changed, moved
                  and missing.
  -h, --help      Show this help.
  --version       Show the version.

With no FILE, or if FILE is -, read stdin. See idx-sql(1).
"""


def main() -> NoReturn:
    run_command("idx-sql", USAGE, _convert_index)


def _convert_index(arguments: Arguments, reporter: Reporter) -> None:
    dialect_name = parse_choice("--dialect", arguments["--dialect"], SCRIPTS_BY_DIALECT)
    paths = arguments["FILE"] or [STDIN_PATH]
    write_sql_script(
        read_blocks(paths),
        reporter,
        dialect_name,
        create_tables=arguments["--create"],
        print_summary=arguments["--summary"],
        use_workers=all(os.path.isfile(0 if path == STDIN_PATH else path) for path in paths),
    )
