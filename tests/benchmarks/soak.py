"""Soak test of bc-watch: rotating access and container logs, retention, kills and a follower.

Usage:
  soak.py [options] [CASE...]

Options:
  --dir=DIR       Directory for the logs and the datastore [default: build/bench].
  --scale=FACTOR  Multiply the duration, 45 seconds per case, by FACTOR [default: 1].
  --seed=N        Seed of the kill and rotation times [default: 1].

Cases: sqlite mariadb
"""

import json
import random
import shutil
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.harness import format_target_status, run_suite
from benchmarks.soak_logs import AccessLog, CriLog, DockerLog
from support.databases import MariaDbDatabase
from support.mariadb_server import run_mariadb_server
from support.process import BackgroundProcess

DURATION_SECONDS = 45
RETENTION_SECONDS = 5
WRITE_INTERVAL_SECONDS = 0.02
RECORDS_PER_WRITE = 10  # to each log
MEAN_ROTATION_SECONDS = 1
MEAN_KILL_SECONDS = 2  # for each watch
MAX_DOWNTIME_SECONDS = 1.5
SAMPLE_INTERVAL_SECONDS = 0.5
FOLLOWER_TIMEOUT_SECONDS = 30
# Kills end at half of the duration, so that a leak has time to show in a process. A value has
# levelled off if its peak in the last fifth is within MAX_GROWTH of that in the fifth before.
# Linear growth from the start would be 25%.
KILL_PHASE_FRACTION = 0.5
MAX_GROWTH = 0.15


def get_resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4096 / 1e6


class SqliteBackend:
    name = "SQLite"
    into_options = ()

    def __init__(self, path):
        self._path = path

    def get_size_mb(self):
        """Return the size without the write-ahead log, whose larger size would hide growth."""
        return self._path.stat().st_size / 1e6

    def count_positions(self):
        with closing(sqlite3.connect(self._path)) as connection:
            return connection.execute("SELECT COUNT(*) FROM _positions").fetchone()[0]


class MariaDbBackend:
    name = "MariaDB"

    def __init__(self, server):
        self._database = MariaDbDatabase(server, "soak")
        self._data_directory = Path(server.socket).parent / "data/soak"
        self.into_options = (f"--into={self._database.url}",)

    def get_size_mb(self):
        return sum(path.stat().st_size for path in self._data_directory.glob("*.ibd")) / 1e6

    def count_positions(self):
        return int(self._database.query_rows("SELECT COUNT(*) FROM _positions")[0][0])


class SoakRun:
    """Three watches that import into one collection of `backend`, and a follower of it."""

    def __init__(self, directory, backend, seed):
        self._backend = backend
        self._rng = random.Random(seed)
        self._logs = [log_class(directory) for log_class in (AccessLog, DockerLog, CriLog)]
        self._command = ["bc-watch", f"--home={directory}/home", *backend.into_options]
        self._exit_stack = ExitStack()
        self._processes = []
        self._watches_by_log = {}
        self._restart_times_by_log = {}
        self._samples = []
        self._kill_count = 0

    def run_load(self, duration_seconds):
        """Write, rotate and kill for `duration_seconds`. Return whether the records are exact."""
        with self._exit_stack:
            for log in self._logs:
                subprocess.run([*self._get_watch_command(log), "--once"], check=True)
                self._start_watch(log)
            follower = self._start_process(*self._command, "dump", "--follow", "ds.c")
            start_time = next_sample_time = time.monotonic()
            while (progress := (time.monotonic() - start_time) / duration_seconds) < 1:
                for log in self._logs:
                    self._run_step(log, allow_kill=progress < KILL_PHASE_FRACTION)
                if time.monotonic() >= next_sample_time and progress >= 0.6:
                    self._samples.append((progress, self._take_sample(follower)))
                    next_sample_time = time.monotonic() + SAMPLE_INTERVAL_SECONDS
                time.sleep(WRITE_INTERVAL_SECONDS)
            self._stop_processes(follower)
            is_exact = self._report_records(follower)
            self._report_growth()
            return is_exact

    def _get_watch_command(self, log):
        options = "-q", f"--retention={RETENTION_SECONDS}s"
        return *self._command, *options, log.path, "ds.c", "line", log.interpreter

    def _start_process(self, *args):
        self._processes.append(self._exit_stack.enter_context(BackgroundProcess(*args)))
        return self._processes[-1]

    def _start_watch(self, log):
        self._watches_by_log[log] = self._start_process(*self._get_watch_command(log))

    def _is_event_due(self, mean_interval_seconds):
        return self._rng.random() < WRITE_INTERVAL_SECONDS / mean_interval_seconds

    def _run_step(self, log, allow_kill):
        """Write to `log`, and at random rotate it, or kill or restart its watch."""
        log.append_records(RECORDS_PER_WRITE)
        if self._is_event_due(MEAN_ROTATION_SECONDS):
            log.rotate_files()
        if log not in self._watches_by_log:
            if time.monotonic() >= self._restart_times_by_log[log]:
                self._start_watch(log)
        elif allow_kill and self._is_event_due(MEAN_KILL_SECONDS):
            watch = self._watches_by_log.pop(log)
            watch.kill()
            watch.wait()
            self._kill_count += 1
            downtime_seconds = self._rng.uniform(0, MAX_DOWNTIME_SECONDS)
            self._restart_times_by_log[log] = time.monotonic() + downtime_seconds

    def _take_sample(self, follower):
        watch_pids = [watch.pid for watch in self._watches_by_log.values()]
        return {
            "memory of a watch, MB": max(map(get_resident_mb, watch_pids)),
            "memory of the follower, MB": get_resident_mb(follower.pid),
            "database size, MB": self._backend.get_size_mb(),
            "position count": self._backend.count_positions(),
        }

    def _stop_processes(self, follower):
        """Import the rest of each log, and stop `follower` once it has printed all of that."""
        for log in self._logs:
            watch = self._watches_by_log[log]
            watch.terminate()
            watch.wait()
            log.finish_record()
            subprocess.run([*self._get_watch_command(log), "--once"], check=True)
        last_message = self._logs[-1].expected_values[-1].encode()
        deadline = time.monotonic() + FOLLOWER_TIMEOUT_SECONDS
        while last_message not in follower.read_stdout() and time.monotonic() < deadline:
            time.sleep(0.1)
        follower.terminate()
        follower.wait()

    def _report_records(self, follower):
        """Compare the last version of each followed record with what was written."""
        records_by_id = {}
        for line in follower.read_stdout().splitlines():
            record = json.loads(line)
            records_by_id[record["_id"]] = record.get("path", record.get("message"))
        actual = Counter(records_by_id.values())
        expected = Counter(value for log in self._logs for value in log.expected_values)
        lost, extra = expected - actual, actual - expected
        messages = "".join(process.read_stderr() for process in self._processes)
        is_exact = not (lost or extra or messages)
        print(
            f"{self._backend.name}: {expected.total():,} records,"
            f" {sum(log.rotation_count for log in self._logs)} rotations, {self._kill_count} kills"
            f"\n  {lost.total()} lost, {extra.total()} extra,"
            f" {len(messages.splitlines())} messages   exact: {format_target_status(is_exact)}"
        )
        for detail in *list(lost)[:3], *list(extra)[:3], *messages.splitlines()[:3]:
            print(f"    {detail!s:.200}")
        return is_exact

    def _report_growth(self):
        """Print the peaks of each sampled value, and whether it has levelled off."""
        for title in self._samples[0][1]:
            earlier = max(sample[title] for progress, sample in self._samples if progress < 0.8)
            later = max(sample[title] for progress, sample in self._samples if progress >= 0.8)
            status = format_target_status(later <= earlier * (1 + MAX_GROWTH))
            print(f"  {title:<28}{earlier:7.1f}, then {later:7.1f}   level: {status}", flush=True)


class SoakSuite:
    def __init__(self, arguments):
        self._directory = Path(arguments["--dir"]).resolve() / "soak"
        self._duration_seconds = DURATION_SECONDS * float(arguments["--scale"])
        self._seed = int(arguments["--seed"])

    def measure_sqlite(self):
        self._run_soak(SqliteBackend(self._directory / "home/ds/data.db"))

    def measure_mariadb(self):
        with run_mariadb_server() as server:
            self._run_soak(MariaDbBackend(server))

    def _run_soak(self, backend):
        shutil.rmtree(self._directory, ignore_errors=True)
        if not SoakRun(self._directory, backend, self._seed).run_load(self._duration_seconds):
            sys.exit(f"the records are not exact; the logs are in {self._directory}")
        shutil.rmtree(self._directory)


if __name__ == "__main__":
    run_suite(__doc__, SoakSuite, ("mariadbd",))
