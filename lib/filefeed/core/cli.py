"""Runs a command: parses its arguments, and maps its outcome to an exit status."""

import gc
import signal
import sys
from collections.abc import Callable, Mapping
from typing import NoReturn

from filefeed.core.arguments import Arguments
from filefeed.core.argv_parser import UsageMismatchError, parse_argv
from filefeed.core.errors import FatalError, UsageError, format_os_error, is_debug_enabled
from filefeed.core.reporter import Reporter
from filefeed.core.signals import install_termination_handler, raise_with_handler
from filefeed.core.stdio import check_stdout


class _TerminationRequest(BaseException):
    """Unwinds the stack after a termination signal, so that cleanup code runs."""

    def __init__(self, signal_number: int) -> None:
        self.signal_number = signal_number


def run_command(
    command: str,
    usage: str,
    handler: Callable[[Arguments, Reporter], None],
    aliases: Mapping[str, str] = {},
) -> NoReturn:
    """Parse sys.argv by `usage` and `aliases` (see parse_argv), call `handler`, and exit.

    The exit status is 0 on success, 1 if `handler` reported an error and returned, 2 if it
    raised an exception, and 141 if stdout is a closed pipe.
    """
    reporter = Reporter(command)
    gc.freeze()  # the collector then skips the imported modules, also at exit and after fork
    install_termination_handler(_raise_termination_request)
    exit_status = 2
    try:
        check_stdout()
        handler(parse_argv(command, usage, sys.argv[1:], aliases), reporter)
        check_stdout()
        exit_status = int(reporter.has_errors)
    except BrokenPipeError:
        exit_status = 128 + signal.SIGPIPE
    except _TerminationRequest as request:
        # A shell ends its loop on Ctrl-C only if the signal terminates the child.
        reporter.close()
        raise_with_handler(request.signal_number, signal.SIG_DFL)
    except UsageMismatchError as error:
        reporter.report_usage(error.args)
    except UsageError as error:
        reporter.report_error(f"{error} (see {command} --help)")
    except FatalError as error:
        reporter.report_error(str(error))
    except OSError as error:
        reporter.report_error(format_os_error(error))
    except MemoryError:
        reporter.report_error("out of memory")
    except Exception as error:
        if is_debug_enabled():
            sys.excepthook(type(error), error, error.__traceback__)
        reporter.report_error(f"internal error: {error!r} (FILEFEED_DEBUG=1 shows the traceback)")
    reporter.close()
    sys.exit(exit_status)


def _raise_termination_request(signal_number: int, frame: object) -> NoReturn:
    raise _TerminationRequest(signal_number)
