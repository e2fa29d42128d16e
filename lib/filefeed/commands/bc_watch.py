"""bc-watch: follow files and directories into a collection."""

import os
import re
from contextlib import closing
from typing import NoReturn

from filefeed.core.arguments import Arguments, check_combinations, parse_choice, parse_integer
from filefeed.core.cli import run_command
from filefeed.core.errors import FatalError, UsageError
from filefeed.core.path_text import quote_path
from filefeed.core.reporter import Reporter
from filefeed.watch.service import registry
from filefeed.watch.settings import (
    STDIN_LOCATION,
    Settings,
    parse_collection,
    parse_home,
    parse_location,
    parse_reinterpret_settings,
    parse_settings,
    parse_time_option,
)
from filefeed.watch.storage.base import Store
from filefeed.watch.storage.sqlite import SqliteStore

USAGE = """\
Follow files and directories into a collection, storing each line exactly once.

Usage:
  bc-watch list-watch [options]
  bc-watch stop-watch [options] LOCATION DS.COLLECTION
  bc-watch dump [options] DS.COLLECTION
  bc-watch reinterpret [options] [--type=FIELD=TYPE]... DS.COLLECTION INTERPRETER
  bc-watch [start-watch] [options] [--include=GLOB]... [--exclude=GLOB]...
           [--type=FIELD=TYPE]... LOCATION DS.COLLECTION [MODE [INTERPRETER]]

LOCATION is a file, a directory, or - for stdin. MODE is line (default) or file.
INTERPRETER is combined, cri, csv, docker, journald, json, logfmt, nginx-error,
regex:PATTERN, syslog, w3c, xml, or your own; see filefeed-interpreters(7).

Options:
  --home=DIR         Keep the datastores in DIR (default: $BC_HOME, else
                     bc-watch in the XDG data directory).
  --into=URL         Store in mysql://USER@HOST/DATABASE; with -, only print.
  --format=NAME      Print records as json or sql, or dump them as csv
                     [default: json]. With list-watch: json instead of a table.
  -q, --quiet        Print no records.
  --once             Import the new content, and exit.
  --dry-run          Print the records, and store nothing.
  --retention=AGE    Delete records that were stored more than AGE ago, as in 30d.
  --no-text          Store only the fields, without _txt and _raw.
  --type=FIELD=TYPE  Convert FIELD to text, integer, real or time.
  --from-end         Skip the content that exists at the first start.
  --poll             Detect changes without inotify, as NFS requires.
  --include=GLOB     In a directory, read only the matching files.
  --exclude=GLOB     In a directory, skip the matching files and directories.
  --ftp-root=DIR     Interpret LOCATION as an absolute path inside DIR.
  --multiline=REGEX  Start a record only at a matching line.
  --encoding=NAME    Decode the files with this encoding [default: utf-8].
  --max-line=SIZE    Report and skip a longer line [default: 16M].
  --max-file=SIZE    In file mode, report and skip a larger file [default: 256M].
  --host=NAME        Use NAME as the host name.
  --after=ID         Dump only the records after this id [default: 0].
  --since=TIME       Dump only the records stored since TIME, as in 2027-01-05 or 2h.
  --until=TIME       Dump only the records stored before TIME.
  --follow           Continue to dump records as they are committed.
  --errors-only      Reinterpret only the records that have an _error.
  -h, --help         Show this help.
  --version          Show the version.

See bc-watch(1).
"""

# The options of each subcommand except start-watch, which takes all that are not exclusive.
_DUMP_ONLY_OPTIONS = {"--after", "--since", "--until", "--follow"}
_REINTERPRET_ONLY_OPTIONS = {"--errors-only"}
_OPTIONS_BY_SUBCOMMAND = {
    "list-watch": {"--home", "--format"},
    "stop-watch": {"--home", "--ftp-root"},
    "dump": {"--home", "--into", "--format", *_DUMP_ONLY_OPTIONS},
    "reinterpret": {"--home", "--into", "--type", *_REINTERPRET_ONLY_OPTIONS},
}
# A URL, or a Go DSN with a password.
_ADDRESS_PATTERN = rb"(?s)://|:.*@(?:tcp|unix)?(?:\(.*\))?/"
_MAX_RECORD_ID = (1 << 63) - 2


def main() -> NoReturn:
    run_command("bc-watch", USAGE, _run_subcommand)


def _run_subcommand(arguments: Arguments, reporter: Reporter) -> None:
    """Run the selected subcommand. Modules that only one needs are imported on demand."""
    subcommand = next(filter(arguments.get, _OPTIONS_BY_SUBCOMMAND), "start-watch")
    _reject_misplaced_address(arguments)
    _check_arguments(subcommand, arguments)
    if subcommand == "start-watch":
        _start_watch(arguments, reporter)
    elif subcommand == "dump":
        _dump_collection(arguments, reporter)
    elif subcommand == "reinterpret":
        _reinterpret_collection(arguments, reporter)
    else:
        from filefeed.watch.service import control

        if subcommand == "list-watch":
            parse_choice("--format", arguments["--format"], ["json"])
            control.list_watches(parse_home(arguments), "--format" in arguments.given, reporter)
        else:
            control.stop_watch(parse_collection(arguments), parse_location(arguments))


def _reject_misplaced_address(arguments: Arguments) -> None:
    """Raise UsageError for a database address outside --into, before a message can quote it."""
    for name in sorted(arguments.given - {"--into", "--multiline"}):
        for value in arguments[name] if isinstance(arguments[name], list) else [arguments[name]]:
            if (
                isinstance(value, bytes)
                and re.search(_ADDRESS_PATTERN, value)
                and not (value.startswith(b"regex:") or os.path.lexists(value))
            ):
                raise UsageError(f"{name} is a URL or a database address; only --into takes one")


def _check_arguments(subcommand: str, arguments: Arguments) -> None:
    """Raise UsageError if `arguments` contains an option that `subcommand` does not take."""
    options = {name for name in arguments.given if name.startswith("--")}
    if subcommand == "start-watch":
        location = os.fsdecode(arguments["LOCATION"])
        if not arguments[subcommand] and location in (subcommand, *_OPTIONS_BY_SUBCOMMAND):
            raise UsageError(f"wrong arguments for {location}; a file of that name is ./{location}")
        invalid_options = options & (_DUMP_ONLY_OPTIONS | _REINTERPRET_ONLY_OPTIONS)
    else:
        invalid_options = options - _OPTIONS_BY_SUBCOMMAND[subcommand]
    if invalid_options:
        raise UsageError(f"{min(invalid_options)} cannot be combined with {subcommand}")


def _start_watch(arguments: Arguments, reporter: Reporter) -> None:
    from filefeed.watch.interpreters.runner import InterpreterRunner
    from filefeed.watch.service.event_loop import EventLoop
    from filefeed.watch.service.run_marker import RunMarker
    from filefeed.watch.storage.sink import Sink

    settings = parse_settings(arguments)
    output_format = parse_choice("--format", arguments["--format"], ("json", "sql"))
    entry = registry.get_entry(settings.collection, settings.location)
    previous_settings = registry.read_previous_settings(entry)
    try:
        _check_location(settings.location, previous_settings)
        interpreter = InterpreterRunner(settings, reporter)
        remote_store = _open_remote_store(arguments, reporter)
    except FatalError:
        if previous_settings and not settings.dry_run:  # list-watch then shows it as crashed
            RunMarker(settings.collection, entry.name).create_file()
        raise
    if settings.dry_run:
        marker = None
    else:
        entry = registry.lock_entry(settings)
        marker = RunMarker(settings.collection, entry.name)
        marker.create_file()
    output_format = "" if arguments["--quiet"] else output_format
    sink = Sink(settings, entry.name, remote_store, output_format, reporter)
    if marker:
        entry.write_settings(settings)
    event_loop = EventLoop(settings, interpreter, sink, reporter)
    event_loop.run_watch()
    if marker:
        marker.remove_file()
    event_loop.reraise_signal()


def _check_location(location: bytes, previous_settings: Settings | None) -> None:
    """Raise FatalError if `location` is absent, unless it is a log that may be in rotation."""
    was_file = previous_settings and not previous_settings.is_directory
    if not (location == STDIN_LOCATION or was_file or os.path.exists(location)):
        raise FatalError(f"{quote_path(location)}: No such file or directory")


def _dump_collection(arguments: Arguments, reporter: Reporter) -> None:
    from filefeed.watch.service import dump
    from filefeed.watch.storage import output
    from filefeed.watch.storage.csv_output import CsvWriter
    from filefeed.watch.storage.reader import RecordReader

    check_combinations(arguments, exclusive_groups=[("--follow", "--until")])
    output_format = parse_choice("--format", arguments["--format"], ("json", "sql", "csv"))
    after_id = parse_integer("--after", arguments["--after"], 0, _MAX_RECORD_ID)
    since, until = (parse_time_option(name, arguments[name]) for name in ("--since", "--until"))
    if since and until and since > until:
        raise UsageError("--since is later than --until")
    with closing(_open_existing_store(arguments, reporter)) as store:
        reader = RecordReader(store, after_id, since, until, follow=arguments["--follow"])
        write_records: output.RecordWriter
        if output_format == "csv":
            write_records = CsvWriter(store.read_field_names()).write_records
        else:
            collection_name = parse_collection(arguments).name
            write_records = output.create_writer(
                output_format, collection_name, reader.origin, reporter
            )
        if arguments["--follow"]:
            dump.follow_records(reader, write_records)
        else:
            dump.dump_records(reader, write_records, reporter)


def _reinterpret_collection(arguments: Arguments, reporter: Reporter) -> None:
    from filefeed.watch.service.reinterpret import reinterpret_collection

    settings = parse_reinterpret_settings(arguments)
    with closing(_open_existing_store(arguments, reporter)) as store:
        reinterpret_collection(store, settings, arguments["--errors-only"], reporter)


def _open_existing_store(arguments: Arguments, reporter: Reporter) -> Store:
    """Open the store of the collection, without creating it."""
    if arguments["--into"] == b"-":
        raise UsageError("--into - stores no records, so there are none to read")
    collection = parse_collection(arguments)
    remote_store = _open_remote_store(arguments, reporter)
    return remote_store or SqliteStore(collection, reporter, create=False)


def _open_remote_store(arguments: Arguments, reporter: Reporter) -> Store | None:
    """Connect to the server that --into names. Return None if it names none."""
    if arguments["--into"] in (None, b"-"):
        return None
    from filefeed.watch.storage.mysql import MySqlStore

    collection_name = parse_collection(arguments).name
    return MySqlStore(arguments["--into"], collection_name, reporter)
