"""Measures the time and memory of commands, and runs the cases of a benchmark suite."""

import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from docopt import docopt

from support.mariadb_server import find_program

_SAMPLE_INTERVAL_SECONDS = 0.02


def measure_seconds(command, cwd):
    """Return the wall time of the shell `command`, whose stdout goes to a temporary file."""
    with tempfile.TemporaryFile() as output_file:
        start_time = time.perf_counter()
        args = ["bash", "-o", "pipefail", "-c", command]
        process = subprocess.run(args, cwd=cwd, stdout=output_file, stderr=subprocess.PIPE)
        elapsed_seconds = time.perf_counter() - start_time
    if process.returncode:
        stderr_tail = process.stderr.decode(errors="replace")[-500:]
        sys.exit(f"{command}: exit status {process.returncode}: {stderr_tail}")
    return elapsed_seconds


def measure_peak_memory_mb(command, cwd):
    """Return the peak sum of the proportional set sizes of `command` and its child processes."""
    peak_kib = 0
    with subprocess.Popen(shlex.split(command), cwd=cwd, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            try:
                children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()
                memory_reports = "".join(
                    Path(f"/proc/{pid}/smaps_rollup").read_text()
                    for pid in (process.pid, *children.split())
                )
            except ProcessLookupError, FileNotFoundError:
                continue
            sizes_kib = re.findall(r"^Pss: +(\d+)", memory_reports, re.MULTILINE)
            peak_kib = max(peak_kib, sum(map(int, sizes_kib)))
            time.sleep(_SAMPLE_INTERVAL_SECONDS)
    return peak_kib * 1024 / 1e6


def format_target_status(is_met):
    return "met" if is_met else "MISSED"


def run_suite(usage, suite_class, required_programs):
    """Run the cases that the command line names, or all that follow "Cases:" in `usage`.

    `suite_class` is called with docopt's arguments. Case NAME is its method measure_NAME.
    """
    arguments = docopt(usage)
    case_names = usage.rpartition("Cases:")[2].split()
    if unknown_cases := set(arguments["CASE"]) - set(case_names):
        sys.exit(f"unknown case: {', '.join(unknown_cases)}")
    if missing_programs := [name for name in required_programs if not find_program(name)]:
        sys.exit(f"these benchmarks require {', '.join(missing_programs)}")
    suite = suite_class(arguments)
    for case_name in arguments["CASE"] or case_names:
        getattr(suite, f"measure_{case_name}")()
