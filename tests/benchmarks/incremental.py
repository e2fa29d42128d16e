"""Benchmark incremental scans and loads. filefeed-benchmarks(7) describes the method.

Usage:
  incremental.py [options] [CASE...]

Options:
  --go=PATH       The binary of the Go sys-file-indexer.
  --dir=DIR       Directory for the inputs, which later runs reuse; needs up to 8 GB
                  [default: build/bench].
  --runs=N        Report the median of N runs [default: 3].
  --scale=FACTOR  Multiply the file counts by FACTOR [default: 1].

Cases: delta diff rename shards
"""

import os
import random
import resource
import shlex
import statistics
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pymysql

from benchmarks.harness import (
    format_target_status,
    measure_peak_memory_mb,
    measure_seconds,
    run_suite,
)
from benchmarks.index import ComparisonSuite
from support.files import wait_for_next_second
from support.mariadb_server import run_mariadb_server

INDEXER = "sys-file-indexer --typo3 --update site.csv"
MAX_DIFF_FIND_RATIO = 8
MAX_MEMORY_MB = 300
READ_INTERVAL_SECONDS = 0.05


@contextmanager
def change_files(paths):
    """Edit, copy, move and delete a quarter of `paths` each. On exit, restore the tree."""
    contents_by_path = {Path(path): Path(path).read_bytes() for path in paths}
    edited, copied, moved, deleted = (list(contents_by_path)[start::4] for start in range(4))
    try:
        for path in edited:
            path.write_bytes(contents_by_path[path] + b"edit")
        for path in copied:
            path.with_stem(f"{path.stem}-new").write_bytes(bytes(path))
        for path in moved:
            path.rename(path.with_stem(f"{path.stem}-new"))
        for path in deleted:
            path.unlink()
        wait_for_next_second()
        yield
    finally:
        for path, content in contents_by_path.items():
            path.with_stem(f"{path.stem}-new").unlink(missing_ok=True)
            path.write_bytes(content)


@contextmanager
def record_read_latencies(socket, max_uid, latencies):
    """Look up random files, as TYPO3 does for a page, and append the seconds to `latencies`."""
    stop_event = threading.Event()

    def read_files():
        with pymysql.connect(unix_socket=socket, user="root", autocommit=True) as connection:
            while not stop_event.wait(READ_INTERVAL_SECONDS):
                start_time = time.perf_counter()
                connection.query(
                    "SELECT * FROM site.sys_file JOIN site.sys_file_metadata ON file = sys_file.uid"
                    f" WHERE sys_file.uid = {random.randrange(max_uid)}"
                )
                latencies.append(time.perf_counter() - start_time)

    thread = threading.Thread(target=read_files)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def get_child_cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def print_seconds(title, seconds, details=""):
    print(f"{title:<44}{seconds:7.3f} s   {details}".rstrip(), flush=True)


class IncrementalSuite(ComparisonSuite):
    @contextmanager
    def load_site(self, tree_name):
        """Load a tree into a new server. Yield its socket, the --diff option and the loader."""
        self.get_tree(tree_name)
        (self.directory / "site.csv").unlink(missing_ok=True)
        with run_mariadb_server() as server:
            client = shlex.join(server.client_command)
            loader = f"idx-sql --create | {client} site"
            measure_seconds(f"{client} -e 'CREATE DATABASE site'", self.directory)
            seconds = measure_seconds(f"{INDEXER} {tree_name} | {loader}", self.directory)
            print_seconds(f"first import of the tree {tree_name}", seconds)
            yield server.socket, f"--diff 'root@unix({server.socket})/site'", loader

    def print_peak_memory(self, command, cwd):
        peak_mb = measure_peak_memory_mb(command, cwd)
        status = format_target_status(peak_mb <= MAX_MEMORY_MB)
        print(f"  {peak_mb:.0f} MB in all indexer processes (target {MAX_MEMORY_MB}: {status})")

    def measure_delta(self):
        for name, file_count, target in ("small", 100_000, None), ("million", 1_000_000, 2):
            root = self.create_indexes(name)
            title = f"-delta, {self.format_count(file_count)} unchanged"
            command = f"sys-file-indexer -delta ../{name}.filefeed ."
            peers = self.get_go_peer(f"-delta ../{name}.go .")
            self.compare_commands(title, root, command, peers, {"Go": target})
        self.print_peak_memory(command, root)

    def measure_diff(self):
        """Time loads after a change of 1% of the files: with --diff, and once without it."""
        root = self.get_tree("million")
        paths = sorted(f"{parent}/{name}" for parent, _, names in os.walk(root) for name in names)
        file_count, change_count = len(paths), len(paths) // 100
        paths = random.Random(0).sample(paths, change_count * (self.run_count + 1))
        title = f"1% of {file_count:,} changed"
        load_times, find_times, latencies = [], [], []
        with self.load_site("million") as (socket, diff_option, loader), ExitStack() as changes:

            def change_one_percent():
                changes.enter_context(change_files([paths.pop() for _ in range(change_count)]))
                os.sync()

            def measure_load(option):
                with record_read_latencies(socket, file_count, latencies):
                    return measure_seconds(f"{INDEXER} {option} million | {loader}", self.directory)

            for _ in range(self.run_count):
                change_one_percent()
                find_command = r"find . -printf '%s %T@\n'"
                find_times.append(min(measure_seconds(find_command, root) for _ in range(2)))
                load_times.append(measure_load(diff_option))
            seconds, find_seconds = statistics.median(load_times), statistics.median(find_times)
            status = format_target_status(seconds <= MAX_DIFF_FIND_RATIO * find_seconds)
            print_seconds(
                f"--diff and load, {title}",
                seconds,
                f"{seconds / find_seconds:.1f} times find (target {MAX_DIFF_FIND_RATIO}: {status})",
            )
            change_one_percent()
            self.print_peak_memory(f"{INDEXER} {diff_option} million", self.directory)
            seconds = measure_load("--keep-missing")
            print_seconds(
                f"full load, {title}", seconds, f"{seconds / find_seconds:.1f} times find"
            )
        print(f"  slowest of {len(latencies)} concurrent reads: {max(latencies) * 1000:.0f} ms")

    def measure_rename(self):
        original_path, renamed_path = (
            self.directory / "small" / name for name in ("section-0", "new")
        )

        def toggle_directory_name():
            if original_path.exists():
                original_path.rename(renamed_path)
            else:
                renamed_path.rename(original_path)

        with self.load_site("small") as (_, diff_option, loader):
            command = f"{INDEXER} {diff_option} small | {loader}"
            title = f"--diff and load, {self.format_count(100_000)} unchanged"
            self.compare_commands(title, self.directory, command)
            title = f"  {len(list(original_path.rglob('file-*'))):,} in a renamed directory"
            try:
                self.compare_commands(title, self.directory, command, prepare=toggle_directory_name)
            finally:
                if renamed_path.exists():
                    toggle_directory_name()
            measure_seconds(command, self.directory)
            # Scanning the tree through a link changes every identifier.
            (self.directory / "parent").mkdir(exist_ok=True)
            (self.directory / "parent/moved").unlink(missing_ok=True)
            (self.directory / "parent/moved").symlink_to("../small")
            command = f"{INDEXER} {diff_option} parent | {loader}"
            print_seconds("  all of them moved", measure_seconds(command, self.directory))

    def measure_shards(self):
        root = self.get_tree("small")
        for shard_count in 1, 2, 4, 8:
            (self.directory / "shard.csv").unlink(missing_ok=True)
            command = f"sys-file-indexer -wg {shard_count} --update ../shard.csv --keep-missing"
            results = []
            for run_name in "first run", "next run":
                start_cpu_seconds = get_child_cpu_seconds()
                seconds = measure_seconds(command, root)
                cpu_seconds = get_child_cpu_seconds() - start_cpu_seconds
                results.append(f"{run_name} {seconds:.2f} s ({cpu_seconds:.2f} s of CPU)")
            title = f"shard 1 of {shard_count}, {self.format_count(100_000)} files"
            print(f"{title:<44}{', '.join(results)}")


if __name__ == "__main__":
    run_suite(__doc__, IncrementalSuite, ("mariadbd",))
