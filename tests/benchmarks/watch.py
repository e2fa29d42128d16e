"""Benchmark bc-watch against rsyslog, lnav and sqlite-utils.

filefeed-benchmarks(7) describes the method.

Usage:
  watch.py [options] [CASE...]

Options:
  --dir=DIR            Directory for the inputs, which later runs reuse; needs up to 15 GB
                       [default: build/bench].
  --runs=N             Report the median of N runs [default: 3].
  --log=FILE           Repeat this real access log instead of generating one.
  --scale=FACTOR       Multiply the input sizes and the idle times by FACTOR [default: 1].
  --sqlite-utils=PATH  The sqlite-utils executable [default: sqlite-utils].

Cases: apache lnav json mariadb interpreters shapes files dump maintenance range scale latency
idle memory startup
"""

import os
import random
import shlex
import shutil
import sqlite3
import statistics
import subprocess
import time
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import (
    format_target_status,
    measure_peak_memory_mb,
    measure_seconds,
    run_suite,
)
from benchmarks.rsyslog import TABLE_COLUMNS, Rsyslog
from benchmarks.watch_inputs import LINES_PER_FILE, InputGenerator
from support.mariadb_server import run_mariadb_server

BC_WATCH = "bc-watch --home=home"
BUILTIN_INTERPRETERS = (
    "combined", "cri", "csv", "docker", "journald", "json", "logfmt", "nginx-error", "syslog",
    "w3c", "xml",
)  # fmt: skip
PLUGIN_SOURCE = """
from filefeed import interpreter

@interpreter("custom")
def parse(text):
    return {"client": text.partition(" ")[0], "length": len(text)}
"""


class PeerResult(NamedTuple):
    name: str
    rate: float  # items per second


def get_cpu_seconds(pid):
    """Return the CPU time of all threads of process `pid`."""
    paths = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in paths) / 1e9


def print_result(title, result):
    print(f"{title:<42}{result}", flush=True)


class WatchSuite:
    def __init__(self, arguments):
        self.directory = Path(arguments["--dir"]).resolve() / "watch"
        self.directory.mkdir(parents=True, exist_ok=True)
        self.home_directory = self.directory / "home"
        self.run_count = int(arguments["--runs"])
        self.scale_factor = float(arguments["--scale"])
        self.large_count = self.scale_count(1_000_000)
        self.medium_count = self.scale_count(200_000)
        self.sqlite_utils = arguments["--sqlite-utils"]
        real_lines = arguments["--log"] and Path(arguments["--log"]).read_text().splitlines()
        self.inputs = InputGenerator(self.directory, real_lines)

    def scale_count(self, count):
        return max(round(count * self.scale_factor), 1)

    def run_shell(self, command):
        """Run `command` in the benchmark directory, and return its wall time in seconds."""
        return measure_seconds(command, self.directory)

    def reset_home(self):
        """Replace the home directory by one that contains only the custom interpreter."""
        shutil.rmtree(self.home_directory, ignore_errors=True)
        plugin_directory = self.home_directory / "ds/interpreters"
        plugin_directory.mkdir(0o700, parents=True)
        (plugin_directory / "custom.py").write_text(PLUGIN_SOURCE)
        os.sync()

    def report_rate(self, title, measure, item_count, *, setup=None, peer=None, target=None):
        """Print and return `item_count` per second, by the median seconds that `measure` returns.

        `setup` runs before each measurement, and is reset_home by default. `peer` is a
        PeerResult, and `target` the minimum ratio to its rate.
        """
        durations = []
        for _ in range(self.run_count):
            (setup or self.reset_home)()
            durations.append(measure())
        seconds = statistics.median(durations)
        rate = item_count / seconds
        result = f"{seconds:7.3f} s {rate:11,.0f}/s"
        if peer:
            result += f"   {rate / peer.rate:4.2f}x {peer.name}"
        if target:
            result += f"   target {target}x: {format_target_status(rate / peer.rate >= target)}"
        print_result(title, result)
        return rate

    def report_command(self, title, command, item_count, **options):
        return self.report_rate(title, partial(self.run_shell, command), item_count, **options)

    def report_import(self, title, location, args, item_count, **options):
        command = f"{BC_WATCH} --once {location} ds.c {args}"
        self.report_command(title, command, item_count, **options)

    def report_rsyslog_to_file(self, log_name, line_count, is_buffered=False):
        """Print the lines per second that rsyslog writes to a file, and return a PeerResult."""
        rsyslog = Rsyslog(self.directory / log_name, self.home_directory)
        title = "rsyslog, flush once per second" if is_buffered else "rsyslog, imfile to JSON lines"
        measure = partial(rsyslog.measure_file_output, is_buffered)
        return PeerResult("rsyslog", self.report_rate(title, measure, line_count))

    @contextmanager
    def start_watch(self, location, *args):
        """Yield a running watch with a new datastore, and with a pipe as its stdout."""
        self.reset_home()
        command = [*BC_WATCH.split(), location, "ds.c", *args]
        with subprocess.Popen(command, cwd=self.directory, stdout=subprocess.PIPE) as process:
            try:
                yield process
            finally:
                process.kill()

    def measure_apache(self):
        line_count = self.large_count
        log_name = self.inputs.prepare_log("combined", line_count)
        self.report_rsyslog_to_file(log_name, line_count, is_buffered=True)
        peer = self.report_rsyslog_to_file(log_name, line_count)
        for title, args, target in (
            ("--into -", "--into=-", 5),
            ("into SQLite, -q", "-q", 3),
            ("combined into SQLite, -q", "-q line combined", 1),
            ("into SQLite, and printed", "", None),
            ("combined, --into -", "--into=- line combined", None),
        ):
            self.report_import(title, log_name, args, line_count, peer=peer, target=target)
        command = f"cat {log_name} | {BC_WATCH} -q - ds.c"
        self.report_command("from a pipe into SQLite, -q", command, line_count, peer=peer)

    def report_against_peer(self, peer_name, program, peer_args, log_format, line_count, target):
        """Compare a parsed import into SQLite with `program`, if that is installed.

        `peer_args` are its arguments, with {log} for the input. Its output belongs in home.
        """
        log_name, peer = self.inputs.prepare_log(log_format, line_count), None
        if path := shutil.which(program):
            executable = shlex.quote(os.path.abspath(path))
            command = f"HOME=$PWD/home {executable} {peer_args.format(log=log_name)}"
            rate = self.report_command(f"{peer_name}, into SQLite", command, line_count)
            with closing(sqlite3.connect(self.home_directory / "peer.db")) as connection:
                [(row_count,)] = connection.execute("SELECT COUNT(*) FROM t")
            peer = PeerResult(peer_name, rate * row_count / line_count)  # it may skip lines
        else:
            print_result(peer_name, "not installed")
        title, args = f"{log_format} into SQLite, -q", f"-q line {log_format}"
        self.report_import(title, log_name, args, line_count, peer=peer, target=peer and target)

    def measure_lnav(self):
        args = (
            """-n -c ";attach 'home/peer.db' as o\""""
            " -c ';create table o.t as select *, log_raw_text from access_log' {log}"
        )
        self.report_against_peer("lnav", "lnav", args, "combined", self.large_count, target=1)

    def measure_json(self):
        args = "insert --nl --alter home/peer.db t {log}"
        self.report_against_peer(
            "sqlite-utils", self.sqlite_utils, args, "json", self.medium_count, target=6
        )

    def measure_mariadb(self):
        line_count = self.medium_count
        log_name = self.inputs.prepare_log("combined", line_count)
        with run_mariadb_server() as server:

            def reset_database():
                sql = f"CREATE OR REPLACE DATABASE bench; CREATE TABLE bench.peer ({TABLE_COLUMNS})"
                self.run_shell(shlex.join([*server.client_command, "-e", sql]))
                self.reset_home()

            rsyslog = Rsyslog(self.directory / log_name, self.home_directory)
            measure = partial(rsyslog.measure_mariadb_output, server)
            rate = self.report_rate("rsyslog, ommysql", measure, line_count, setup=reset_database)
            peer = PeerResult("rsyslog", rate)
            into_args = f"-q --into=mysql://root@/bench?socket={server.socket}"
            client_command = shlex.join([*server.client_command, "bench"])
            for title, args, target in (
                ("into MariaDB", into_args, 2),
                ("combined into MariaDB", f"{into_args} line combined", None),
                ("--format sql | mysql", f"--into=- --format=sql | {client_command}", None),
            ):
                options = {"setup": reset_database, "peer": peer, "target": target}
                self.report_import(title, log_name, args, line_count, **options)

    def measure_interpreters(self):
        line_count = self.medium_count
        for name in BUILTIN_INTERPRETERS:
            log_name = self.inputs.prepare_log(name, line_count)
            self.report_import(f"{name} into SQLite", log_name, f"-q line {name}", line_count)
        log_name = self.inputs.prepare_log("combined", line_count)
        regex = shlex.quote(r'regex:^(?P<client>\S+) .*?"GET (?P<path>\S+) \S+ (?P<status>\d+)')
        for title, name in ("regex", regex), ("a custom interpreter", "custom"):
            self.report_import(f"{title} into SQLite", log_name, f"-q line {name}", line_count)

    def measure_shapes(self):
        """Vary the line length, character set, line ending and compression."""
        for log_format, line_count in (
            ("short", self.large_count),
            ("long", self.scale_count(5000)),
            ("non-ASCII", self.large_count),
        ):
            log_name = self.inputs.prepare_log(log_format, line_count)
            peer = self.report_rsyslog_to_file(log_name, line_count)
            for suffix, args in (", --into -", "--into=-"), (" into SQLite", "-q"):
                title = f"{log_format} lines{suffix}"
                self.report_import(title, log_name, args, line_count, peer=peer)
        record_count = self.medium_count
        log_name = self.inputs.prepare_log("traces", record_count)
        self.report_import("ten-line traces", log_name, r"-q --multiline='^\S'", record_count)
        log_name = self.inputs.prepare_log("combined", record_count)
        for title, filter_command in (
            ("gzip", "gzip"),
            ("CRLF", r"sed 's/$/\r/'"),
            ("UTF-16", "iconv -t utf-16"),
            ("an invalid byte in 10% of the lines", r"LC_ALL=C sed 's/ 404 / \xe9 /'"),
        ):
            self.run_shell(f"{filter_command} < {log_name} > converted")
            self.report_import(title, "converted", "-q", record_count)

    def measure_files(self):
        for file_count in map(self.scale_count, (10_000, 100_000)):
            location = self.inputs.prepare_directory(file_count)
            for mode in "line", "file":
                args = f"-q {mode}"
                self.report_import(f"{file_count:,} files, {mode} mode", location, args, file_count)
                self.report_import("  again, unchanged", location, args, file_count, setup=os.sync)

    def measure_dump(self):
        line_count = self.medium_count
        log_name = self.inputs.prepare_log("combined", line_count)
        for interpreter in "", "combined":
            self.reset_home()
            self.run_shell(f"{BC_WATCH} --once -q {log_name} ds.c line {interpreter}")
            for output_format in "json", "sql", "csv":
                title = f"dump of {interpreter or 'lines'} as {output_format}"
                command = f"{BC_WATCH} dump --format={output_format} ds.c"
                self.report_command(title, command, line_count, setup=os.sync)

    def measure_maintenance(self):
        """Measure the options and subcommands that try, correct and delete records."""
        line_count = self.medium_count
        log_name = self.inputs.prepare_log("combined", line_count)
        for option in "--dry-run", "-q --no-text", "-q --type=status=text", "-q --retention=1d":
            self.report_import(
                f"combined, {option}", log_name, f"{option} line combined", line_count
            )
        import_command = f"{BC_WATCH} --once -q {log_name} ds.c line"

        def import_as_json():
            """Store each line with an _error, and wait until it is older than one second."""
            self.reset_home()
            self.run_shell(f"{import_command} json; [ $? -le 1 ] && sleep 1")

        for title, command in (
            ("reinterpret", f"{BC_WATCH} reinterpret ds.c combined"),
            ("reinterpret --errors-only", f"{BC_WATCH} reinterpret --errors-only ds.c combined"),
            ("list-watch --format json", f"{BC_WATCH} list-watch --format=json"),
            ("--retention, deleting all", f"{import_command} json --retention=1s"),
        ):
            self.report_command(title, command, line_count, setup=import_as_json)

    def measure_range(self):
        """Select by `time` with the index of bc-watch(1), and by _time with dump."""
        self.create_repeated_log(10)
        self.reset_home()
        self.run_shell(f"{BC_WATCH} --once -q --no-text repeated ds.hits line combined")
        (self.directory / "repeated").unlink()
        record_count = 10 * self.large_count
        with closing(sqlite3.connect(self.home_directory / "ds/data.db")) as connection:
            connection.execute("CREATE INDEX hits_time ON hits (time)")
            [(minute, import_time)] = connection.execute(
                "SELECT substr(time, 1, 16), _time FROM hits WHERE _id = ?", [record_count // 2]
            )
            start_time = time.perf_counter()
            query = "SELECT * FROM hits WHERE time BETWEEN ? AND ?"
            rows = connection.execute(query, [f"{minute}:00", f"{minute}:60"]).fetchall()
            query_ms = 1000 * (time.perf_counter() - start_time)
        print_result(
            f"one minute of {record_count:,} records",
            f"{query_ms:7.1f} ms for {len(rows):,} rows"
            f"   target 100: {format_target_status(query_ms < 100)}",
        )
        command = f"{BC_WATCH} dump --since={import_time} --until={import_time} ds.hits"
        self.report_command("dump --since --until, an empty range", command, 1, setup=os.sync)
        self.reset_home()

    def measure_scale(self):
        for repeat_count in 1, 10:
            self.create_repeated_log(repeat_count)
            line_count = repeat_count * self.large_count
            self.report_import(f"{line_count:,} lines into SQLite", "repeated", "-q", line_count)
        (self.directory / "repeated").unlink()
        self.reset_home()

    def create_repeated_log(self, repeat_count):
        """Write `repeat_count` copies of the large access log to the file `repeated`."""
        log_name = self.inputs.prepare_log("combined", self.large_count)
        self.run_shell(f"for _ in {{1..{repeat_count}}}; do cat {log_name}; done > repeated")

    def measure_latency(self):
        """Measure the time from a write to a log until the watch prints that record."""
        live_directory = self.directory / "live"
        live_directory.mkdir(exist_ok=True)
        backlog_name = self.inputs.prepare_log("combined", self.large_count)
        probe_line = b'- - - [17/May/2015:10:05:03 +0200] "probe" 200 0\n'
        for title, has_backlog, args in (
            ("no backlog", False, []),
            ("with a backlog", True, []),
            ("with a parsed backlog", True, ["line", "combined"]),
        ):
            self.run_shell("rm -f live/*")
            (live_directory / "probes").write_bytes(probe_line)
            with (
                self.start_watch("live", *args) as process,
                open(live_directory / "probes", "ab", buffering=0) as probe_log,
            ):
                process.stdout.readline()
                if has_backlog:
                    os.link(self.directory / backlog_name, live_directory / "backlog")
                latencies_ms = []
                for _ in range(50 if has_backlog else max(self.scale_count(500), 2)):
                    time.sleep(0 if has_backlog else random.random() / 25)
                    start_time = time.perf_counter()
                    probe_log.write(probe_line)
                    output = b""
                    while b"probe" not in output:
                        output = output[-10:] + process.stdout.read1(1 << 20)
                    latencies_ms.append(1000 * (time.perf_counter() - start_time))
            p99_ms = statistics.quantiles(latencies_ms, n=100, method="inclusive")[-1]
            print_result(
                f"write to stdout, {title}",
                f"median {statistics.median(latencies_ms):.1f} ms, 99% {p99_ms:.1f} ms"
                f"   target 50: {format_target_status(p99_ms < 50)}",
            )

    def measure_idle(self):
        for file_count, full_idle_seconds in (1, 10), (self.scale_count(10_000), 40):
            idle_seconds = full_idle_seconds * self.scale_factor
            for args in [], ["--poll"]:
                with self.start_watch(self.inputs.prepare_directory(file_count), *args) as process:
                    for _ in range(LINES_PER_FILE * file_count):
                        process.stdout.readline()
                    time.sleep(1)
                    initial_cpu_seconds = get_cpu_seconds(process.pid)
                    time.sleep(idle_seconds)
                    cpu_usage = (get_cpu_seconds(process.pid) - initial_cpu_seconds) / idle_seconds
                target_status = format_target_status(cpu_usage < 0.01)
                print_result(
                    f"idle, {file_count:,} files {' '.join(args)}",
                    f"{cpu_usage:7.2%} of a core   target 1%: {target_status}",
                )

    def measure_memory(self):
        def report_memory(title, args, prefix=""):
            self.reset_home()
            peak_mb = measure_peak_memory_mb(f"{prefix} {BC_WATCH} --once {args}", self.directory)
            target_status = format_target_status(peak_mb < 100)
            print_result(title, f"{peak_mb:7.0f} MB   target 100: {target_status}")

        self.create_repeated_log(42)
        repeated_path = self.directory / "repeated"
        size_gb = repeated_path.stat().st_size / 1e9
        report_memory(f"{size_gb:.2g} GB, --into -", "repeated ds.c --into=-")
        repeated_path.unlink()
        log_name = self.inputs.prepare_log("combined", self.large_count)
        report_memory("combined into SQLite", f"{log_name} ds.c line combined")
        log_name = self.inputs.prepare_log("short", self.large_count)
        report_memory("short lines into SQLite", f"{log_name} ds.c")
        file_count = self.scale_count(10_000)
        location = self.inputs.prepare_directory(file_count)
        for mode in "line", "file":
            title = f"{file_count:,} files, {mode} mode"
            report_memory(title, f"{location} ds.c {mode}", prefix="prlimit --nofile=1024")

    def measure_startup(self):
        log_name = self.inputs.prepare_log("combined", 10)
        self.report_import("ten lines, a new datastore", log_name, "-q", 1)
        self.report_import("  again, unchanged", log_name, "-q", 1, setup=os.sync)
        self.report_command("list-watch", f"{BC_WATCH} list-watch", 1, setup=os.sync)


if __name__ == "__main__":
    run_suite(__doc__, WatchSuite, ("rsyslogd", "prlimit", "mariadbd"))
