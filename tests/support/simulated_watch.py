"""Watches that a model test can step, crash and restart between the file operations of a log."""

import os
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from filefeed.core.inotify import DirectoryMonitor
from filefeed.watch.batch import Batch
from filefeed.watch.discovery.scanner import Scanner
from filefeed.watch.interpreters.runner import InterpreterRunner
from filefeed.watch.reading.line_reader import LineReader
from filefeed.watch.settings import Collection, Settings
from filefeed.watch.sources.line_source import LineSource
from filefeed.watch.storage.sink import Sink
from support.bc_watch import BC_WATCH, WatchProcess
from support.process import assert_no_internal_error, run_shell

MAX_DRAIN_STEPS = 5000


class SimulatedClock:
    """Replaces the wall clock and the monotonic clock, and gives files their mtimes."""

    def __init__(self, monkeypatch):
        self.now = 1_700_000_000.0
        monkeypatch.setattr(time, "time", self.read_time)
        monkeypatch.setattr(time, "monotonic", self.read_time)

    def read_time(self):
        self.now += 1e-6
        return self.now

    def advance_time(self, seconds):
        self.now += seconds

    def set_mtime(self, file):
        """Record a write to `file`, a path or a descriptor."""
        self.advance_time(0.001)
        os.utime(file, (self.now, self.now))


class SystemClock:
    """The interface of `SimulatedClock`, without any effect."""

    def advance_time(self, seconds):
        pass

    def set_mtime(self, file):
        pass


class RecordingReporter:
    """Collects the warnings of a watch. An error fails the test."""

    def __init__(self):
        self.warnings = []

    def report_warning(self, message):
        self.warnings.append(message)

    def report_error(self, message):
        pytest.fail(message)


class InProcessWatch:
    """The components of a watch without the event loop, so that it can crash after any step."""

    def __init__(self, location, rng, clock, **settings):
        collection = Collection(os.fsencode(Path("home").absolute()), "ds", "c")
        os.makedirs(collection.get_datastore_path())
        location = os.fsencode(Path(location).absolute())
        settings = {"is_directory": os.path.isdir(location), "max_line_bytes": 1 << 20, **settings}
        self.settings = Settings(collection, location, **settings)
        self.rng = rng
        self.clock = clock
        self.reporter = RecordingReporter()
        # The store keeps the texts for the test to compare, even if the positions must not.
        self.sink = Sink(replace(self.settings, no_text=False), "model", None, "", self.reporter)
        self.source = None

    def start_watch(self):
        settings, reporter = self.settings, self.reporter
        self.monitor = DirectoryMonitor(use_polling=settings.once)
        self.scanner = Scanner(settings, self.monitor, reporter)
        interpreter = InterpreterRunner(settings, reporter)
        reader = LineReader("utf-8", settings.max_line_bytes, interpreter.group_lines, reporter)
        positions = self.sink.resume_watch()
        self.source = LineSource(settings, self.scanner, reader, interpreter, positions)
        self.source.scan_files()

    def simulate_crash(self):
        if self.source:
            self.source.close()
            self.source = self.scanner = self.monitor = None  # closes the inotify descriptor

    def run_step(self, commit=True):
        """Run one iteration of the event loop, and return the timeout that would follow it.

        If `commit` is false, discard its batch.
        """
        if not self.settings.once:
            events = self.monitor.wait_for_events(0)
            changes = self.scanner.resolve_events(events)
            if changes is None or self.rng.random() < 0.1:  # Simulates an inotify queue overflow.
                self.source.scan_files()
            else:
                self.source.apply_changes(changes, events)
        self.source.fill_batch(batch := Batch())
        if commit:
            self.sink.write_batch(batch)
        timeout = self.source.get_next_timeout()
        if self.settings.once and timeout is None:
            self.simulate_crash()
        return timeout

    def inject_random_event(self):
        """Start the watch, crash it before or after a commit, run a step, or do nothing."""
        sample = self.rng.random()
        if not self.source:
            if sample < 0.25:
                self.start_watch()
        elif sample < 0.12:
            self.run_step(commit=sample < 0.06)
            self.simulate_crash()
        elif sample < 0.7:
            self.clock.advance_time(self.rng.choice([0, 0.06]))
            self.run_step()

    def drain_input(self):
        """Run steps, advancing the clock past pending timers, until no work remains."""
        if self.settings.once:  # A run that has already scanned would miss the latest changes.
            self.simulate_crash()
        if not self.source:
            self.start_watch()
        for _ in range(MAX_DRAIN_STEPS):
            timeout = self.run_step()
            if timeout is None:
                return
            if timeout:
                self.clock.advance_time(0.5)
        pytest.fail(f"the watch still has pending work after {MAX_DRAIN_STEPS} steps")

    def close(self):
        self.simulate_crash()
        self.sink.close()


class SubprocessWatch:
    """The bc-watch command, with the interface of `InProcessWatch`. It may print warnings."""

    def __init__(self, location, rng):
        self.location = location
        self.rng = rng
        self.watch = None

    def simulate_crash(self):
        if self.watch:
            with self.watch:
                assert self.watch.poll() is None, self.watch.read_stderr()
                self.watch.kill()
                self.watch.wait()
                assert_no_internal_error(self.watch.read_stderr())
        self.watch = None

    def inject_random_event(self):
        if not self.watch and self.rng.random() < 0.3:
            self.watch = WatchProcess(self.location, "-q")
            time.sleep(self.rng.random() * 0.3)
        elif self.rng.random() < 0.05:
            self.simulate_crash()
        time.sleep(self.rng.choice([0, 0, 0.002]))

    def drain_input(self):
        self.simulate_crash()
        run_shell(f"{' '.join(BC_WATCH)} --once -q {self.location} ds.c 2>> warnings")

    def close(self):
        self.simulate_crash()


class NullWatch:
    """Takes the place of the watch while the initial log files are created."""

    def inject_random_event(self):
        pass
