"""rtv-ingest: stores the XML files from a hot directory in a repository, each exactly once."""

import os
from typing import NoReturn

from filefeed.core.arguments import Arguments, check_combinations, parse_integer
from filefeed.core.cli import run_command
from filefeed.core.errors import FatalError, UsageError
from filefeed.core.reporter import Reporter
from filefeed.core.stdio import STDIN_PATH
from filefeed.ingest.filesystem import ensure_directories, ensure_private_directory
from filefeed.ingest.locks import lock_retry
from filefeed.ingest.routing.failed_files import retry_failed_files
from filefeed.ingest.service import maintenance, single_object
from filefeed.ingest.service.backends import open_repository
from filefeed.ingest.service.cleanup import delete_unpublished_objects
from filefeed.ingest.service.dispatcher import Dispatcher
from filefeed.ingest.service.shutdown import ShutdownMonitor
from filefeed.ingest.settings import Directories, Settings, load_settings
from filefeed.ingest.sources.hot_directory import HotDirectorySource, list_input_paths
from filefeed.ingest.sources.operands import OperandSource

USAGE = """\
Ingest Radio-TV and PBCore 2 files from a hot directory into an OCFL or DOMS repository.

Usage:
  rtv-ingest [options] [FILE...]

Modes (the default is to watch the hot directory until stopped):
  --once                   Ingest the files in the hot directory, then exit.
  --check                  Validate the files without storing or moving them.
  --retry                  Move the failed files back to the hot directory.
  --cleanup                Delete the unpublished DOMS objects that failed files left.
  --list                   List the programmes in the repository.
  --show=ID                Print one object. ID is a PID or any identifier.
  --extract=ID             Print the delivered file of one object, byte for byte.
  --withdraw=ID            Remove one programme from --list, and keep all its versions.
  --audit                  Report vanished objects, and verify the digest of every file.

Options:
  --base=DIR               Parent of the default directories (the current directory).
  --config=FILE            Config file (config/ingest_config.sh in the base directory).
  -h, --hotfolder=DIR      Hot directory, in which input files arrive.
  -c, --coldfolder=DIR     Directory to which stored files are moved.
  -l, --lukefolder=DIR     Directory to which failed files are moved.
  --stopfolder=DIR         Directory in which a file named stoprunning stops the command.
  --repository=DIR         OCFL storage root.
  -w, --wsdl=URL           Store in the DOMS server with this WSDL instead of in OCFL.
  -u, --username=NAME      DOMS user name.
  -p, --password=TEXT      DOMS password. Prefer the config file or RTV_INGEST_PASSWORD.
  -s, --schema=XSD         Also validate each file against this schema.
  --id-source=NAME         Identify a PBCore 2 record only by its identifiers of this source.
  -o, --overwrite=BOOL     Update a stored programme if the file differs from it (false).
  -v, --verify=BOOL        Accept a programme that equals the stored one as unchanged (true).
  -f, --max-fails=N        Stop after N consecutive failures; 0 or -1 for no limit (10).
  -n, --threads=N          Number of worker processes (one per CPU).
  -t, --wait=MS            Interval between scans of the hot directory (1000).
  --settle=MS              Time to wait for a truncated file to change before it fails (10000).
  --max-size=SIZE          Fail a file that is larger than SIZE (64M).
  --object-version=N       The version for --show or --extract (the latest).
  -0, --null               Paths on stdin are terminated by NUL instead of newline.
  --help                   Show this text.
  --version                Show the version.

Each FILE is ingested and not moved; - reads a list of paths from stdin. See rtv-ingest(1).
"""

# The option names of the Danish State Library's Java ingester, where they differ from ours.
_JAVA_OPTION_ALIASES = {
    "-check=": "--verify",
    "-maxFails": "--max-fails",
    "-numthreads": "--threads",
    "-preingestschema": "--schema",
    "-threadwaittime": "--wait",
}
_OBJECT_MODES = "--show", "--extract", "--withdraw"
_OCFL_MODES = "--list", *_OBJECT_MODES, "--audit"
_MODES = "--check", "--retry", "--cleanup", *_OCFL_MODES
_EXCLUSIVE_GROUPS = (
    _MODES,
    ("--retry", "--cleanup", *_OCFL_MODES, "FILE"),
    (*_OCFL_MODES, "--once"),
)
_REQUIREMENTS = {"--object-version": ("--show", "--extract")}
_MAX_OBJECT_VERSION = 2**31 - 1


def main() -> NoReturn:
    run_command("rtv-ingest", USAGE, _dispatch_mode, _JAVA_OPTION_ALIASES)


def _dispatch_mode(arguments: Arguments, reporter: Reporter) -> None:
    check_combinations(arguments, exclusive_groups=_EXCLUSIVE_GROUPS, requirements=_REQUIREMENTS)
    if arguments["--null"] and STDIN_PATH not in arguments["FILE"]:
        raise UsageError("-0 requires the operand -, which reads paths from stdin")
    mode = next((mode for mode in _MODES if mode in arguments.given), None)
    settings = load_settings(arguments)
    if mode in _OCFL_MODES and settings.wsdl_url:
        raise FatalError(
            f"{mode} requires an OCFL repository, but WSDL is set; add -w '' to unset it"
        )
    if mode == "--check" or _has_only_missing_operands(arguments["FILE"]):
        paths = arguments["FILE"] or sorted(list_input_paths(settings.directories.hot))
        Dispatcher(OperandSource(paths, arguments["--null"]), settings, reporter).process_files()
    elif mode == "--list":
        maintenance.list_objects(settings, reporter)
    elif mode == "--audit":
        maintenance.audit_repository(settings, reporter)
    elif mode in _OBJECT_MODES:
        _process_object(mode, arguments, settings.directories, reporter)
    else:
        settings.directories.check_distinct()
        if mode == "--retry":
            _retry_files(arguments, settings, reporter)
        elif mode == "--cleanup":
            delete_unpublished_objects(settings, reporter)
        if not mode or (mode == "--cleanup" and arguments["--once"]):
            _ingest_files(arguments, settings, reporter)


def _has_only_missing_operands(operands: list[bytes]) -> bool:
    """Return whether all `operands` will fail, so that no repository should be created for them."""
    return bool(operands) and not any(
        path == STDIN_PATH or os.path.exists(path) for path in operands
    )


def _process_object(
    mode: str, arguments: Arguments, directories: Directories, reporter: Reporter
) -> None:
    """Run one of `_OBJECT_MODES`."""
    version_name = None
    if (version_text := arguments["--object-version"]) is not None:
        number = version_text.removeprefix(b"v")  # as --show prints it
        version_name = f"v{parse_integer('--object-version', number, 1, _MAX_OBJECT_VERSION)}"
    directory = single_object.find_object(directories, arguments[mode], reporter)
    if mode == "--show":
        single_object.show_object(directories, directory, version_name)
    elif mode == "--extract":
        single_object.extract_original(directories, directory, version_name)
    else:
        single_object.withdraw_object(directories, directory)


def _retry_files(arguments: Arguments, settings: Settings, reporter: Reporter) -> None:
    """Move the failed files back. With --once, ingest them here, with these settings."""
    directories = settings.directories
    ensure_private_directory(directories.work)
    with lock_retry(directories.work, os.path.realpath(directories.hot)):
        retry_failed_files(directories)
        if arguments["--once"]:
            _ingest_files(arguments, settings, reporter)


def _ingest_files(arguments: Arguments, settings: Settings, reporter: Reporter) -> None:
    """Ingest the FILE operands if there are any, and otherwise the files in HOTFOLDER."""
    directories = settings.directories
    shutdown = ShutdownMonitor(directories.stop)
    repository = open_repository(settings)
    source: OperandSource | HotDirectorySource
    if arguments["FILE"]:
        source = OperandSource(arguments["FILE"], arguments["--null"])
    else:
        ensure_directories(directories.hot, directories.cold, directories.failed)
        ensure_directories(directories.stop, writable=False)
        source = HotDirectorySource(settings, arguments["--once"])
    is_watching = not (arguments["FILE"] or arguments["--once"])
    Dispatcher(
        source,
        settings,
        reporter,
        repository=repository,
        shutdown=shutdown,
        is_watching=is_watching,
        holds_retry_lock=arguments["--retry"],
    ).process_files()
