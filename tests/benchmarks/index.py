"""Benchmark the index commands against their peers. filefeed-benchmarks(7) describes the method.

Usage:
  index.py [options] [CASE...]

Options:
  --go=PATH       The binary of the Go sys-file-indexer.
  --dir=DIR       Directory for the inputs, which later runs reuse; needs up to 10 GB
                  [default: build/bench].
  --runs=N        Report the median of N runs, or of fewer if they are slow [default: 3].
  --real=DIR      An existing tree to copy and scan [default: /usr/share].
  --scale=FACTOR  Multiply the file counts by FACTOR [default: 1].

The indexer checks each file under five minutes old for open writers, which slows a scan of small
files by a tenth. To measure a typical scan, run the suite again on the same inputs.

Cases: verify split sql load dump medium large small pdf flat mixed ten real cold startup
"""

import os
import re
import shlex
import shutil
import statistics
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

from benchmarks.generators import get_tree
from benchmarks.harness import (
    format_target_status,
    measure_peak_memory_mb,
    measure_seconds,
    run_suite,
)
from support.mariadb_server import run_mariadb_server

DROP_CACHES_PATH = Path("/proc/sys/vm/drop_caches")
MAX_COMPARISON_SECONDS = 25  # after this time, no further round starts
MAX_STARTUP_SECONDS = 0.06
MIN_OPENSSL_RATIO = 0.85


def drop_page_cache():
    os.sync()
    DROP_CACHES_PATH.write_text("3")


def update_index(indexer, root, extension):
    """Write the index of `root` beside it. That of an earlier run serves as the delta."""
    index_path, new_path = root.with_suffix(f".{extension}"), root.with_suffix(".new")
    delta_option = f"-delta ../{index_path.name}" if index_path.exists() else ""
    measure_seconds(f"{indexer} {delta_option} . > ../{new_path.name}", root)
    new_path.replace(index_path)


class ComparisonSuite:
    """The base of suites that time commands side by side, on generated trees."""

    def __init__(self, arguments):
        self.directory = Path(arguments["--dir"]).resolve()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.go_indexer = arguments["--go"] and shlex.quote(str(Path(arguments["--go"]).resolve()))
        self.run_count = int(arguments["--runs"])
        self.scale_factor = float(arguments["--scale"])
        self._indexed_tree_names = set()

    def get_tree(self, name):
        return get_tree(self.directory, name, self.scale_factor)

    def format_count(self, count):
        """Return `count`, multiplied by the scale factor, for a title."""
        return f"{max(round(count * self.scale_factor), 1):,}"

    def get_go_peer(self, go_arguments):
        """Return the `peers` of compare_commands for the Go indexer; empty without --go."""
        return {"Go": f"{self.go_indexer} {go_arguments}"} if self.go_indexer else {}

    def create_indexes(self, name):
        """Return the tree `name`, and write its indexes NAME.filefeed and NAME.go beside it."""
        root = self.get_tree(name)
        if name not in self._indexed_tree_names:
            update_index("sys-file-indexer", root, "filefeed")
            if self.go_indexer:
                update_index(self.go_indexer, root, "go")
            self._indexed_tree_names.add(name)
        return root

    def compare_commands(self, title, cwd, command, peers=None, targets=None, prepare=None):
        """Print the median times of `command` and of `peers`, and return that of `command`.

        `peers` maps a name to a command, and `targets` maps it to the minimum speed ratio. The
        commands alternate, after one warm-up round. `prepare` is called before each run.
        """
        commands = {"filefeed": command, **(peers or {})}
        os.sync()
        times_by_name = {name: [] for name in commands}
        deadline = time.monotonic() + MAX_COMPARISON_SECONDS
        for round_index in range(self.run_count + 1):
            if round_index > 1 and time.monotonic() > deadline:
                break
            for name, timed_command in commands.items():
                if prepare:
                    prepare()
                times_by_name[name].append(measure_seconds(timed_command, cwd))
        medians = {name: statistics.median(times[1:]) for name, times in times_by_name.items()}
        seconds = medians.pop("filefeed")
        line = f"{title:<44}{seconds:7.3f} s"
        for name, peer_seconds in medians.items():
            ratio = peer_seconds / seconds
            line += f"   {name} {peer_seconds:.3f} s, {ratio:.2f}x"
            if target := (targets or {}).get(name):
                line += f" (target {target}x: {format_target_status(ratio >= target)})"
        print(line, flush=True)
        return seconds


class IndexSuite(ComparisonSuite):
    def __init__(self, arguments):
        super().__init__(arguments)
        self.real_tree = arguments["--real"]

    def compare_scans(self, title, root, **options):
        peers = self.get_go_peer(".") | {"rhash": "rhash -r --sha1 ."}
        return self.compare_commands(title, root, "sys-file-indexer .", peers, **options)

    def compare_conversions(self, command, tree_name, record_count, go_option=None, target=None):
        """Time `command`, and the Go indexer's `go_option`, on the indexes of `tree_name`."""
        self.create_indexes(tree_name)
        title = f"{command}, {self.format_count(record_count)} records"
        peers = self.get_go_peer(f"{go_option} {tree_name}.go") if go_option else {}
        command += f" {tree_name}.filefeed"
        self.compare_commands(title, self.directory, command, peers, {"Go": target})
        if tree_name == "million":
            print(f"  {measure_peak_memory_mb(command, self.directory):.0f} MB in all processes")

    @contextmanager
    def run_database(self):
        """Yield a server, the client command for its database, and a function that empties it."""
        with run_mariadb_server() as server:
            client = shlex.join(server.client_command)

            def create_empty_tables():
                measure_seconds(f"{client} -e 'CREATE OR REPLACE DATABASE bench'", self.directory)
                measure_seconds(f"idx-sql --create /dev/null | {client} bench", self.directory)

            create_empty_tables()
            yield server, f"{client} bench", create_empty_tables

    def measure_small(self):
        title = f"{self.format_count(100_000)} files of 0.2 to 16 kB"
        self.compare_scans(title, self.get_tree("small"), targets={"Go": 3.5, "rhash": 1})

    def measure_pdf(self):
        title = f"{self.format_count(10_000)} PDFs (the peers read no page size)"
        self.compare_scans(title, self.get_tree("pdf"))

    def measure_medium(self):
        title = f"{self.format_count(5000)} files of 10 kB to 3 MB"
        self.compare_scans(title, self.get_tree("medium"), targets={"Go": 1.8})

    def measure_large(self):
        root = self.get_tree("large")
        title = f"{self.format_count(6)} files of 256 MB"
        seconds = self.compare_scans(title, root, targets={"Go": 1.8})
        bytes_per_second = sum(path.stat().st_size for path in root.rglob("file-*")) / seconds
        command = f"openssl speed -mr -seconds 2 -bytes 16384 -multi {os.process_cpu_count()} sha1"
        report = subprocess.run(command.split(), capture_output=True, text=True, check=True).stdout
        openssl_rate = float(re.findall(r"^\+F:\d+:sha1:([\d.]+)", report, re.MULTILINE)[-1])
        ratio = bytes_per_second / openssl_rate
        print(
            f"  {bytes_per_second / 1e9:.2f} GB/s, {ratio:.0%} of openssl"
            f" (target {MIN_OPENSSL_RATIO:.0%}: {format_target_status(ratio >= MIN_OPENSSL_RATIO)})"
        )

    def measure_flat(self):
        title = f"{self.format_count(100_000)} in one directory, no extensions"
        self.compare_scans(title, self.get_tree("flat"))

    def measure_mixed(self):
        title = f"{self.format_count(3)} of 256 MB among {self.format_count(30_000)} small files"
        self.compare_scans(title, self.get_tree("mixed"))

    def measure_ten(self):
        self.compare_scans(f"{self.format_count(10)} small files", self.get_tree("ten"))

    def measure_real(self):
        # The peers follow symlink loops, and rhash treats a backslash as a slash.
        root = self.directory / "real"
        shutil.rmtree(root, ignore_errors=True)
        measure_seconds(f"cp -R {shlex.quote(self.real_tree)} real", self.directory)
        measure_seconds(r"find . '(' -type l -o -name '*\\*' ')' -prune -exec rm -r {} +", root)
        self.compare_scans(f"a copy of {self.real_tree}", root)
        shutil.rmtree(root)

    def measure_cold(self):
        if not os.access(DROP_CACHES_PATH, os.W_OK):
            print(f"cold cache: not measured, because {DROP_CACHES_PATH} is not writable")
            return
        for name in "small", "medium":
            title = f"cold cache, {name} files"
            self.compare_scans(title, self.get_tree(name), prepare=drop_page_cache)

    def measure_verify(self):
        root = self.create_indexes("small")
        measure_seconds("rhash -r --sha1 . > ../small.sha1", root)
        peers = {
            "rhash": "rhash --skip-ok -c ../small.sha1",
            "sha1sum": "sha1sum --quiet -c ../small.sha1",
        }
        title = f"--verify, {self.format_count(100_000)} files"
        command = "sys-file-indexer --verify ../small.filefeed"
        self.compare_commands(title, root, command, peers, {"rhash": 1.2})

    def measure_split(self):
        self.compare_conversions("idx-split file", "million", 1_000_000, "-ofile", target=1)
        self.compare_conversions("idx-split file", "small", 100_000, "-ofile", target=1)
        self.compare_conversions("idx-split meta", "small", 100_000, "-ometa", target=1)
        for dataset in "single", "json":
            self.compare_conversions(f"idx-split {dataset}", "small", 100_000)

    def measure_sql(self):
        self.compare_conversions("idx-sql", "million", 1_000_000, "-osql", target=1.3)

    def measure_load(self):
        self.create_indexes("small")
        line_count = 2 * round(20_000 * self.scale_factor)
        for suffix in ("filefeed", "go") if self.go_indexer else ("filefeed",):
            measure_seconds(f"head -n {line_count} small.{suffix} > part.{suffix}", self.directory)
        title = f"{self.format_count(20_000)} records into"
        with self.run_database() as (_, client, create_empty_tables):
            command = f"idx-sql part.filefeed | {client}"
            peers = self.get_go_peer(f"-osql part.go | {client}")
            self.compare_commands(
                f"{title} MariaDB", self.directory, command, peers, {"Go": 5}, create_empty_tables
            )
            create_empty_tables()
            self.compare_commands(f"{title} MariaDB, all unchanged", self.directory, command)
        command = "rm -f part.db; idx-sql --dialect sqlite --create part.filefeed | sqlite3 part.db"
        self.compare_commands(f"{title} SQLite", self.directory, command)

    def measure_dump(self):
        self.create_indexes("small")
        with self.run_database() as (server, client, _):
            measure_seconds(f"idx-sql small.filefeed | {client}", self.directory)
            option = f"-dump 'root@unix({server.socket})/bench'"
            title = f"-dump, {self.format_count(100_000)} rows"
            command, peers = f"sys-file-indexer {option}", self.get_go_peer(option)
            self.compare_commands(title, self.directory, command, peers, {"Go": 1})

    def measure_startup(self):
        (self.directory / "empty").mkdir(exist_ok=True)
        for command in "sys-file-indexer empty", "idx-split file /dev/null", "idx-sql /dev/null":
            seconds = self.compare_commands(f"start-up: {command}", self.directory, command)
            if seconds > MAX_STARTUP_SECONDS:
                print(f"  target {MAX_STARTUP_SECONDS * 1000:.0f} ms: MISSED")


if __name__ == "__main__":
    run_suite(__doc__, IndexSuite, ("rhash", "openssl", "sqlite3", "mariadbd"))
