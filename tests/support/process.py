"""Runs the real commands, in the foreground or in the background."""

import inspect
import json
import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import NamedTuple

import pytest

from support.files import PROJECT_ROOT

COMMANDS = sorted(path.name for path in (PROJECT_ROOT / "bin").iterdir())
RUN_TIMEOUT_SECONDS = 240
WAIT_TIMEOUT_SECONDS = 60


class CommandResult(NamedTuple):
    stdout: bytes
    stderr: str


def run_command(*args, expected_status=0, expect_stderr=None, stdin=b"", **popen_options):
    """Run `args`, and check the exit status and that no traceback was printed.

    By default stderr must be empty unless `expected_status` is 1 or 2, and must not be empty if
    it is. Pass `expect_stderr=True` for a success with a warning.
    """
    process = subprocess.run(
        _stringify_args(args),
        input=stdin,
        capture_output=True,
        timeout=RUN_TIMEOUT_SECONDS,
        **popen_options,
    )
    stderr = process.stderr.decode()
    assert process.returncode == expected_status, stderr
    assert_no_internal_error(stderr)
    if expect_stderr is None:
        expect_stderr = expected_status in (1, 2)
    assert bool(stderr) == expect_stderr, stderr
    return CommandResult(process.stdout, stderr)


def run_shell(script, **options):
    """Run `script` in bash with pipefail. `options` are those of run_command."""
    return run_command("bash", "-o", "pipefail", "-c", script, **options)


def assert_no_internal_error(stderr):
    assert "Traceback" not in stderr
    assert "internal error" not in stderr


def parse_json_lines(output):
    """Parse the complete lines of `output`, ignoring an unterminated last line."""
    return [json.loads(line) for line in output.split(b"\n")[:-1]]


def requires_program(name):
    """Return a mark that skips a test if the program `name` is not on PATH."""
    return pytest.mark.skipif(not shutil.which(name), reason=f"{name} is not installed")


def get_unprivileged_prefix():
    """Return the arguments to put before a command so that file permissions apply to it."""
    return ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)


def wait_until(condition, description=None):
    """Poll `condition` until it returns a true value, and return that value.

    The timeout message shows `description`, or else the source code of `condition`.
    """
    deadline = time.monotonic() + WAIT_TIMEOUT_SECONDS
    while not (result := condition()):
        if time.monotonic() > deadline:
            if description is None:
                is_function = inspect.isfunction(condition)
                description = inspect.getsource(condition).strip() if is_function else condition
            pytest.fail(f"timeout after {WAIT_TIMEOUT_SECONDS} s waiting for: {description}")
        time.sleep(0.003)
    return result


def get_process_state(pid):
    """Return the state letter of process `pid`, such as R, S or T."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]


class BackgroundProcess(subprocess.Popen):
    """A command in its own process group, with stdout and stderr captured in files.

    As a context manager, it kills the group on exit if the command is still running.
    """

    def __init__(self, *args, **popen_options):
        self._stdout_file = NamedTemporaryFile()  # noqa: SIM115
        self._stderr_file = NamedTemporaryFile()  # noqa: SIM115
        defaults = {"stdout": self._stdout_file, "stderr": self._stderr_file, "process_group": 0}
        super().__init__(_stringify_args(args), **defaults | popen_options)

    def __exit__(self, *exception_info):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self.kill()
        super().__exit__(*exception_info)

    def read_stdout(self):
        return Path(self._stdout_file.name).read_bytes()

    def read_stderr(self):
        return Path(self._stderr_file.name).read_text()

    def read_json_lines(self, min_count=0):
        """Wait until stdout has `min_count` lines, and return all of its lines, parsed."""

        def has_enough_lines():
            has_exited = self.poll() is not None
            if self.read_stdout().count(b"\n") >= min_count:
                return True
            assert not has_exited, f"exit status {self.returncode}: {self.read_stderr()}"
            return False

        wait_until(has_enough_lines, f"{min_count} lines on stdout")
        return parse_json_lines(self.read_stdout())

    def get_child_pids(self):
        children = Path(f"/proc/{self.pid}/task/{self.pid}/children").read_text()
        return list(map(int, children.split()))

    def wait_for_exit(self, expected_status=0):
        """Wait for the command to end, and check its status and that it printed no traceback."""
        assert self.wait(WAIT_TIMEOUT_SECONDS) == expected_status, self.read_stderr()
        assert_no_internal_error(self.read_stderr())

    def stop_gracefully(self, expected_status=0):
        """Send SIGTERM, and call wait_for_exit."""
        self.terminate()
        self.wait_for_exit(expected_status)


def _stringify_args(args):
    return [arg if isinstance(arg, bytes) else str(arg) for arg in args]
