"""Exactly-once delivery under continuous writes, the real logrotate, and repeated SIGKILL."""

import os
import random
import threading
import time
from contextlib import contextmanager

import pytest

from support.bc_watch import (
    WatchProcess,
    assert_same_lines,
    dump_collection,
    get_texts,
    import_once,
)
from support.files import write_file
from support.mariadb_server import find_program
from support.process import run_command

LOGROTATE = find_program("logrotate")
ROUND_COUNT = int(os.environ.get("ROUNDS", 6))


class LogWriter(threading.Thread):
    """Appends to logs/app.log continuously, and reopens it only in `reopen_log`."""

    def __init__(self):
        super().__init__()
        self.written_lines = []
        self.lock = threading.Lock()
        self._is_stop_requested = False
        self._log_fd = None
        self.reopen_log()

    def reopen_log(self):
        with self.lock:
            if self._log_fd:
                os.close(self._log_fd)
            self._log_fd = os.open("logs/app.log", os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def run(self):
        """Write blocks of unique lines and one duplicate line, each split across two writes."""
        while not self._is_stop_requested:
            first_number = len(self.written_lines)
            lines = [f"{first_number + index} GET /{'x' * 3 * index}" for index in range(30)]
            with self.lock:
                self.written_lines += [*lines, "again"]
                data = "\n".join([*lines, "again\n"]).encode()
                os.write(self._log_fd, data[:500])
                os.write(self._log_fd, data[500:])
            time.sleep(0.002)

    @contextmanager
    def run_in_background(self):
        self.start()
        try:
            yield
        finally:
            self._is_stop_requested = True
            self.join()
            os.close(self._log_fd)


@pytest.mark.skipif(not LOGROTATE, reason="logrotate is not installed")
@pytest.mark.parametrize(
    ("location", "directives"),
    [
        ("logs/app.log", "create\ncompress\ndelaycompress"),
        ("logs", "create\ncompress\ndelaycompress"),
        ("logs/app.log", "copytruncate"),
        ("logs", "copytruncate\ncompress"),
    ],
)
def test_each_line_is_stored_once(location, directives, into_options):
    rng = random.Random(location + directives + ("mysql" if into_options else "sqlite"))
    log_path = os.path.abspath("logs/app.log")
    write_file(log_path, "")
    write_file("rotate.conf", f"{log_path} {{\nrotate 999\n{directives}\n}}\n")
    os.chmod("rotate.conf", 0o644)
    os.chmod("logs", 0o755)
    import_once(location, *into_options)
    writer = LogWriter()

    def rotate_log():
        time.sleep(rng.random() * 0.2)
        if "copytruncate" in directives:
            with writer.lock:  # logrotate loses lines written between its copy and its truncation.
                run_command(LOGROTATE, "--force", "--state=state", "rotate.conf")
        else:
            run_command(LOGROTATE, "--force", "--state=state", "rotate.conf")
            writer.reopen_log()

    with writer.run_in_background():
        for _ in range(ROUND_COUNT):
            with WatchProcess(location, "-q", *into_options) as watch:
                for _ in range(rng.randint(1, 3)):
                    rotate_log()
                time.sleep(rng.random() * 0.1)
                watch.simulate_crash()
            if rng.random() < 0.3:
                rotate_log()
    import_once(location, "-q", *into_options)
    assert_same_lines(get_texts(dump_collection(*into_options)), writer.written_lines)
