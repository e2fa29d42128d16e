"""Benchmark rtv-ingest against ocfl-py. filefeed-benchmarks(7) describes the method.

Usage:
  ingest.py [options] [CASE...]

Options:
  --dir=DIR       Directory for the repositories; needs 12 GB and 2 million inodes
                  [default: build/bench].
  --runs=N        Report the median of N runs [default: 3].
  --scale=FACTOR  Multiply the input sizes by FACTOR [default: 1].

Cases: rate modes failures series collection large latency stop startup doms scale
"""

import json
import logging
import os
import shlex
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import ocfl

from benchmarks.harness import (
    format_target_status,
    measure_peak_memory_mb,
    measure_seconds,
    run_suite,
)
from support.fake_doms import PASSWORD, USERNAME, FakeDoms
from support.files import PROJECT_ROOT
from support.programmes import (
    EXAMPLE_XML,
    find_recording_urls,
    make_collection,
    make_document,
    make_record,
)

RADIO_TV_DIRECTORY = PROJECT_ROOT.parent / "shared/radio-tv"
CPU_COUNT = os.process_cpu_count()
ONCE = "rtv-ingest --once"


def create_peer_objects(source_directory, target_directory, numbers):
    """Create one object per number with ocfl-py, which parses, searches and syncs nothing."""
    logging.disable()  # it logs every object
    metadata = ocfl.VersionMetadata(message="Ingested", name="a", address="mailto:a@example.org")
    for number in numbers:
        ocfl_object = ocfl.Object(identifier=f"uuid:{number}")
        ocfl_object.create(source_directory, metadata, f"{target_directory}/{number}")


def write_hot_files(base, contents):
    """Write `contents` to the hot directory of `base`, under names that no earlier call used."""
    (base / "hotfolder").mkdir(exist_ok=True)
    prefix = time.time_ns()
    for index, content in enumerate(contents):
        (base / f"hotfolder/{prefix}-{index}.xml").write_text(content)


def print_result(title, result):
    print(f"{title:<46}{result}", flush=True)


def report_times(title, item_count, run_seconds):
    """Print the median and range of `run_seconds`, and return the median rate."""
    median = statistics.median(run_seconds)
    rate = f" {item_count / median:8,.0f}/s" if item_count > 10 else ""
    print_result(title, f"{median:7.3f} s ({min(run_seconds):.3f} to {max(run_seconds):.3f}){rate}")
    return item_count / median


def report_command(title, bases, command, item_count=1, setup=lambda base: None):
    """Time `command` in each of `bases`, after calling `setup` on it. Return the median rate."""
    run_seconds = []
    for base in bases:
        setup(base)
        os.sync()
        run_seconds.append(measure_seconds(command, base))
    return report_times(title, item_count, run_seconds)


class IngestSuite:
    """The input is the real programme with its schema, or without ../shared the test example."""

    def __init__(self, arguments):
        self.directory = Path(arguments["--dir"]).resolve()
        self.directory.mkdir(parents=True, exist_ok=True)
        self.run_count = int(arguments["--runs"])
        self.scale_factor = float(arguments["--scale"])
        self.file_count = self.scale_count(2000)
        self.template, self.identifier_parts, self.command = EXAMPLE_XML, ["-0001"], "rtv-ingest"
        if RADIO_TV_DIRECTORY.exists():
            template_path = RADIO_TV_DIRECTORY / "programmes/2012-11-15_09-40-00_dr1.xml"
            self.template = template_path.read_text()
            self.identifier_parts = ["5446075", "000001Tvmeter"]
            schema_path = RADIO_TV_DIRECTORY / "schema/exportedRadioTVProgram.xsd"
            self.command = shlex.join(["rtv-ingest", "-s", str(schema_path)])
        self.once_command = f"{self.command} --once"
        # Deleted only at exit: for minutes after a deletion, ext4 is slow to allocate inodes.
        self.temporary_directory = tempfile.TemporaryDirectory(dir=self.directory)
        print(f"programmes of {len(self.template.encode()):,} bytes, {CPU_COUNT} CPUs", flush=True)

    def scale_count(self, count):
        return max(round(count * self.scale_factor), 1)

    def create_bases(self, count=None):
        """Return `count` empty base directories, by default one per run."""
        parent = self.temporary_directory.name
        return [Path(tempfile.mkdtemp(dir=parent)) for _ in range(count or self.run_count)]

    def make_programme(self, number):
        xml = self.template
        for part in self.identifier_parts:
            xml = xml.replace(part, f"{number}{part}")
        return xml

    def write_programmes(self, base, numbers=None, replacement=("", "")):
        """Deliver the programmes with `numbers`, with the text `replacement` applied to each."""
        programmes = map(self.make_programme, numbers or range(self.file_count))
        write_hot_files(base, (xml.replace(*replacement) for xml in programmes))

    def measure_peer_seconds(self, base, object_count, process_count):
        """Time ocfl-py on objects with the same content as the first object in `base`."""
        source_directory = str(next(base.glob("repository/*/*/v1/content")))
        target_directory = tempfile.mkdtemp(dir=base)
        jobs = [
            (source_directory, target_directory, range(index, object_count, process_count))
            for index in range(process_count)
        ]
        with get_context("fork").Pool(process_count) as pool:
            os.sync()
            start_time = time.perf_counter()
            pool.starmap(create_peer_objects, jobs)
            return time.perf_counter() - start_time

    def measure_rate(self):
        bases = self.create_bases()
        count = self.scale_count(10_000)
        setup = partial(self.write_programmes, numbers=range(count))
        title = f"{count:,} validated, durable and moved"
        rate = report_command(title, bases, self.once_command, count, setup)
        run_seconds = [self.measure_peer_seconds(base, count, 1) for base in bases]
        ratio = rate / report_times("  ocfl-py", count, run_seconds)
        print_result(
            "  ratio", f"{ratio:7.2f}x   target 3.5x: {format_target_status(ratio >= 3.5)}"
        )
        run_seconds = [self.measure_peer_seconds(bases[0], count, CPU_COUNT)]
        ratio = rate / report_times(f"  ocfl-py in {CPU_COUNT} processes", count, run_seconds)
        print_result("  ratio", f"{ratio:7.2f}x")

    def measure_modes(self):
        bases = self.create_bases()

        def report_mode(title, command, replacement=None):
            def write_inputs(base):
                if replacement:
                    self.write_programmes(base, replacement=replacement)

            report_command(
                f"{self.file_count:,} {title}", bases, command, self.file_count, write_inputs
            )

        report_mode("--check", f"{self.command} --check", ("", ""))
        report_mode("new, paths on stdin", f"find hotfolder -type f | {self.command} -")
        report_mode("unchanged", self.once_command)
        report_mode("unchanged except for white space", self.once_command, ("\n", "\n "))
        for base in bases:
            for path in base.glob("repository/*/*/v1/content/PBCORE.xml"):
                path.unlink()
        report_mode("repaired", self.once_command, ("", ""))
        report_mode("updated", f"{self.once_command} -o true", ("kortomtale", "x"))
        report_mode("--list", "rtv-ingest --list")
        report_mode("--audit, two versions each", "rtv-ingest --audit")
        report_mode("index rebuilt", f"rm repository.work/index*; {ONCE}")
        first_identifier = "rtv-ingest --list | jq -rs '.[0].identifiers[0].value'"
        identifier = subprocess.check_output(first_identifier, shell=True, cwd=bases[0], text=True)
        for mode in "--show", "--extract", "--withdraw":
            report_command(f"{mode} IDENTIFIER", bases, f"rtv-ingest {mode} {identifier}")

    def measure_failures(self):
        bases = self.create_bases()
        count = self.file_count
        setup = partial(self.write_programmes, replacement=("titel", "x"))
        report_command(
            f"{count:,} failed", bases, f"{self.once_command} -f 0; [ $? = 1 ]", count, setup
        )
        report_command(f"{count:,} --retry", bases, "rtv-ingest --retry", count)
        with tempfile.TemporaryDirectory(dir="/dev/shm") as hot_directory:
            bases = self.create_bases()
            for base in bases:
                (base / "hotfolder").symlink_to(hot_directory)
            title = f"{count:,} new, from another file system"
            report_command(title, bases, self.once_command, count, self.write_programmes)

    def measure_series(self):
        """Every record has the same first identifier."""
        for count in self.file_count // 10 + 1, self.file_count * 2:
            records = [make_record("series:s", f"tape:{number}") for number in range(count)]
            setup = partial(write_hot_files, contents=records)
            report_command(
                f"{count:,} episodes of one series", self.create_bases(1), ONCE, count, setup
            )

    def report_single_file(self, title, xml, item_count=1):
        """Print the time and memory to ingest `xml`. Return the memory in MB, and the used base."""
        timed_base, sampled_base = self.create_bases(2)  # sampling the memory takes time
        report_command(
            title, [timed_base], ONCE, item_count, lambda base: write_hot_files(base, [xml])
        )
        write_hot_files(sampled_base, [xml])
        return measure_peak_memory_mb(ONCE, sampled_base), timed_base

    def measure_collection(self):
        description = f"<pbcoreDescription>{'海の灯台 ' * 200}</pbcoreDescription>"
        for count in self.file_count // 10 + 1, self.file_count * 2:
            documents = map(make_document, range(count))
            xml = make_collection(*documents).replace("<pbcoreDescription/>", description)
            peak_mb, _ = self.report_single_file(f"a collection of {count:,}", xml, count)
            print_result("  memory of all processes", f"{peak_mb:7.0f} MB")

    def measure_large(self):
        subject = "<pbcoreSubject source='local'>Blåbærgrød</pbcoreSubject>\n"
        for size_bytes in self.scale_count(6 * 10**6), self.scale_count(60 * 10**6):
            subjects = subject * (size_bytes // len(subject.encode()))
            xml = make_document("a").replace("<pbcoreDescription/>", subjects)
            peak_mb, base = self.report_single_file(f"one document of {size_bytes / 1e6:g} MB", xml)
            target_status = format_target_status(peak_mb < 436)
            print_result(
                "  memory of all processes", f"{peak_mb:7.0f} MB   target 436: {target_status}"
            )
            report_command("  --extract", [base], "rtv-ingest --extract a")
            write_hot_files(base, [xml.replace("\n", "\r\n")])
            report_command("  unchanged except for white space", [base], ONCE)

    @contextmanager
    def start_ingester(self, file_count):
        """Deliver `file_count` files, and yield an ingester and its base after the first result."""
        (base,) = self.create_bases(1)
        self.write_programmes(base, range(file_count))
        os.sync()
        with subprocess.Popen(
            shlex.split(self.command), cwd=base, stdout=subprocess.PIPE
        ) as process:
            process.stdout.readline()
            yield process, base
            process.terminate()

    def measure_latency(self):
        latencies_ms = []
        with self.start_ingester(1) as (process, base):
            for number in range(1, self.scale_count(200) + 1):
                (base / "next").write_text(self.make_programme(number))
                time.sleep(0.02)
                start_time = time.perf_counter()
                (base / "next").rename(base / f"hotfolder/{number}.xml")
                assert json.loads(process.stdout.readline())["status"] == "ingested"
                latencies_ms.append(1000 * (time.perf_counter() - start_time))
        print_result(
            f"from rename to result line, {len(latencies_ms)} times",
            f"median {statistics.median(latencies_ms):.1f} ms, maximum {max(latencies_ms):.1f} ms"
            f"   target 100: {format_target_status(max(latencies_ms) < 100)}",
        )

    def measure_stop(self):
        for state, file_count in ("idle", 1), ("busy", self.file_count):
            run_seconds = []
            for _ in range(self.run_count):
                with self.start_ingester(file_count) as (process, base):
                    start_time = time.perf_counter()
                    (base / "stopfolder/stoprunning").touch()
                    process.communicate()
                    run_seconds.append(time.perf_counter() - start_time)
            title = f"stop when {state}; target 1 s: {format_target_status(max(run_seconds) < 1)}"
            report_times(title, 1, run_seconds)

    def measure_startup(self):
        bases = self.create_bases()
        setup = partial(self.write_programmes, numbers=range(10))
        report_command("10 into a new repository", bases, self.once_command, 10, setup)
        report_command("an empty hot directory", bases, self.once_command)

    def measure_doms(self):
        count = self.scale_count(50)
        with FakeDoms(find_recording_urls(self.template)) as doms:
            doms_args = shlex.join(["-w", doms.wsdl_url, "-u", USERNAME, "-p", PASSWORD])
            setup = partial(self.write_programmes, numbers=range(count))
            command = f"{self.once_command} {doms_args}"
            report_command(
                f"{count} into the fake DOMS", self.create_bases(1), command, count, setup
            )

    def measure_scale(self):
        """Compare the rate into an empty repository with that into one ten times as large."""
        (base,) = self.create_bases(1)
        count, stored_count = self.file_count, 10 * self.file_count

        def report_ingest(title, numbers):
            setup = partial(self.write_programmes, numbers=numbers)
            return report_command(title, [base], self.once_command, count, setup)

        empty_rate = report_ingest(f"{count:,} into an empty repository", range(count))
        self.write_programmes(base, range(count, stored_count))
        peak_mb = measure_peak_memory_mb(self.once_command, base)
        target_status = format_target_status(peak_mb < 200)
        print_result(
            f"{stored_count - count:,} more", f"{peak_mb:7.0f} MB   target 200: {target_status}"
        )
        numbers = range(stored_count, stored_count + count)
        ratio = report_ingest(f"{count:,} beside {stored_count:,} stored", numbers) / empty_rate
        print_result(
            "  against the first rate",
            f"{ratio:7.0%}   target 80%: {format_target_status(ratio >= 0.8)}",
        )


if __name__ == "__main__":
    run_suite(__doc__, IngestSuite, ("jq",))
