"""A private MariaDB server on a Unix socket, for the tests and the benchmarks."""

import os
import shutil
import signal
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

_START_TIMEOUT_SECONDS = 120


def find_program(name):
    """Return the path of `name` on PATH or in the directories for daemons, or None."""
    return shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/usr/local/sbin:/usr/libexec")


def is_mariadb_installed():
    return all(map(find_program, ("mariadbd", "mariadb", "mariadb-install-db")))


class MariaDbServer:
    """A server with its socket and log in `directory`. `client_command` connects to it as root."""

    def __init__(self, directory, server_options):
        self.socket = f"{directory}/socket"
        self._log_path = Path(directory, "log")
        socket_option = f"--socket={self.socket}"
        client = find_program("mariadb")
        self.client_command = [client, "--no-defaults", socket_option, "--user=root"]
        self._server_command = [find_program("mariadbd"), *server_options, socket_option]
        self._server_command.append(f"--log-error={self._log_path}")
        self.process = None

    def start(self):
        """Start the server, and wait until it accepts a connection."""
        self.process = subprocess.Popen(self._server_command, stderr=subprocess.DEVNULL)
        deadline = time.monotonic() + _START_TIMEOUT_SECONDS
        while subprocess.run([*self.client_command, "-e", "DO 1"], capture_output=True).returncode:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"MariaDB did not start:\n{self._log_path.read_text()}")
            time.sleep(0.05)

    def stop(self, signal_number=signal.SIGKILL):
        if self.process:
            self.process.send_signal(signal_number)
            self.process.wait()


@contextmanager
def run_mariadb_server(*server_options):
    """Yield a running MariaDbServer with a new data directory and without networking."""
    with tempfile.TemporaryDirectory(prefix="filefeed-db-") as directory:
        # At start-up a server deletes the temporary tables in its tmpdir, so each needs its own.
        base_options = ["--no-defaults", f"--datadir={directory}/data", f"--tmpdir={directory}"]
        if os.geteuid() == 0:
            base_options.append("--user=root")
        install_command = [find_program("mariadb-install-db"), *base_options]
        install_command.append("--auth-root-authentication-method=normal")
        subprocess.run(install_command, check=True, capture_output=True)
        server = MariaDbServer(directory, [*base_options, "--skip-networking", *server_options])
        try:
            server.start()
            yield server
        finally:
            server.stop()
