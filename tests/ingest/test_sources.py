"""Where input files come from: the hot directory, operands, and a path list on stdin."""

import os
import random
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from filefeed.core import file_locks
from support.files import append_to_file, create_files, write_file
from support.process import get_process_state, requires_program, run_command, run_shell, wait_until
from support.programmes import (
    EXAMPLE_TITLE,
    EXAMPLE_XML,
    make_programme,
    make_programmes,
    number_files,
)
from support.rtv_ingest import (
    COLD_DIRECTORY,
    HOT_DIRECTORY,
    NO_POLLING,
    IngestProcess,
    add_hot_files,
    get_statuses,
    get_values,
    list_names,
    parse_json_output,
    read_files,
    run_failing_ingest,
    run_ingest,
)


def test_missing_directories_are_created():
    assert run_ingest("--once", "--base", "new/base") == []
    assert list_names("new/base") == [
        "coldfolder",
        "hotfolder",
        "lukewarm",
        "repository",
        "repository.work",
        "stopfolder",
    ]


def test_only_visible_regular_xml_files_are_ingested():
    ignored_files = dict.fromkeys(
        [".a.xml.Zx81Qp", "._a.xml", "a.xml.part", "a.txt", "xml"], EXAMPLE_XML
    )
    files = {"a.xml": make_programme(1), "b.XML": make_programme(2), "c.Xml": make_programme(3)}
    add_hot_files(files | ignored_files)
    (HOT_DIRECTORY / "directory.xml").mkdir()
    os.mkfifo(HOT_DIRECTORY / "fifo.xml")
    (HOT_DIRECTORY / "dangling.xml").symlink_to("nowhere")
    Path("target").write_text(make_programme(4))
    (HOT_DIRECTORY / "link.xml").symlink_to("../target")
    assert get_values(run_ingest("--once"), "file") == [*files, "link.xml"]
    assert list_names(COLD_DIRECTORY) == [*files, "link.xml"]
    remaining_names = [*ignored_files, "directory.xml", "fifo.xml", "dangling.xml"]
    assert list_names(HOT_DIRECTORY) == sorted(remaining_names)
    assert Path("target").exists()


def test_inotify_detects_renamed_written_and_linked_files():
    add_hot_files({"first.xml": make_programme(1)})
    with IngestProcess(*NO_POLLING) as process:
        process.read_json_lines(1)
        add_hot_files({"moved.xml": make_programme(2)})
        process.read_json_lines(2)
        (HOT_DIRECTORY / "written.xml").write_text(make_programme(3))
        process.read_json_lines(3)
        Path("outside").write_text(make_programme(4))
        os.link("outside", HOT_DIRECTORY / "linked.xml")
        process.read_json_lines(4)
        assert get_statuses(process.stop_and_read_results()) == ["ingested"] * 4
        assert process.read_stderr() == ""


def test_polling_detects_file_without_inotify_event():
    add_hot_files({"first.xml": make_programme(1)})
    (HOT_DIRECTORY / "link.xml").symlink_to("../target")
    with IngestProcess("-t", 20) as process:
        process.read_json_lines(1)
        Path("target").write_text(make_programme(2))
        assert process.read_json_lines(2)[1]["status"] == "ingested"


def test_inotify_queue_overflow_causes_rescan():
    max_queued_events = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    add_hot_files({"first.xml": make_programme(1)})
    with IngestProcess(*NO_POLLING) as process:
        process.read_json_lines(1)
        process.send_signal(signal.SIGSTOP)
        wait_until(lambda: get_process_state(process.pid) == "T")
        for index in range(max_queued_events + 1):
            # The kernel merges consecutive identical events, so alternate between two names.
            (HOT_DIRECTORY / f"unrelated{index % 2}").touch()
        add_hot_files({"after_overflow.xml": make_programme(2)})
        process.send_signal(signal.SIGCONT)
        assert process.read_json_lines(2)[1]["file"] == "after_overflow.xml"


@pytest.mark.parametrize("mode_args", [(), ("--once",)])
def test_open_or_growing_file_is_not_ingested_until_complete(mode_args):
    """The result of each marker file proves that the other files were examined before it."""
    HOT_DIRECTORY.mkdir()
    data = make_programme(1).encode()
    (HOT_DIRECTORY / "reopened.xml").touch()
    with (
        open(HOT_DIRECTORY / "open.xml", "w") as open_file,
        IngestProcess("--settle=60000", *mode_args) as process,
    ):
        print(make_programme(2), file=open_file, flush=True)
        for marker_count, offset in enumerate(range(0, len(data), 1000), 1):
            marker_name = f"marker{marker_count}.xml"
            add_hot_files({marker_name: make_programme(10 + marker_count)})
            assert process.read_json_lines(marker_count)[-1]["file"] == marker_name
            append_to_file(HOT_DIRECTORY / "reopened.xml", data[offset : offset + 1000])
        assert process.read_json_lines(marker_count + 1)[-1]["file"] == "reopened.xml"
        open_file.write("<!-- the end -->")
        open_file.close()
        assert set(get_statuses(process.read_json_lines(marker_count + 2))) == {"ingested"}
        if mode_args:
            process.wait_for_exit()
        else:
            process.stop_gracefully()
    assert (COLD_DIRECTORY / "open.xml").read_text().endswith("the end -->")


@requires_program("strace")
@pytest.mark.parametrize(
    "partial_content", [EXAMPLE_XML[:999].ljust(3000, "\0"), "<a></b>"], ids=["padded", "malformed"]
)
def test_incomplete_file_is_retried_if_lease_is_unavailable(partial_content, other_filesystem):
    """As on a network mount, where robocopy keeps the mtime at 1980 while it writes a file."""
    HOT_DIRECTORY.symlink_to(other_filesystem)
    add_hot_files({"a.xml": partial_content})
    # Each attempt to read the file makes three fcntl calls, of which the first requests a lease.
    injection = "inject=fcntl:error=EACCES:when=1+3"
    strace_command = ["strace", "-fo", "trace", "-P", other_filesystem / "a.xml", "-e", injection]
    with IngestProcess("-n", 1, "--settle=999000", prefix=strace_command) as process:
        wait_until(lambda: Path("trace").exists() and "INJECTED" in Path("trace").read_text())
        add_hot_files({"marker.xml": make_programme(2)})
        assert get_values(process.read_json_lines(1), "file") == ["marker.xml"]
        (HOT_DIRECTORY / "a.xml").write_text(EXAMPLE_XML)
        assert get_statuses(process.read_json_lines(2)) == ["ingested"] * 2


@requires_program("strace")
def test_complete_file_is_ingested_if_every_lease_is_refused():
    """The injected EAGAIN is the response of NFSv4 for a file without a delegation."""
    add_hot_files({"a.xml": EXAMPLE_XML})
    # With a settle time of 0 there is one attempt, whose second fcntl call requests the lease.
    strace_options = (
        "-P",
        (HOT_DIRECTORY / "a.xml").absolute(),
        "-e",
        "inject=fcntl:error=EAGAIN:when=2",
    )
    process = run_command(
        "strace", "-fo", "trace", *strace_options, "rtv-ingest", "--once", "--settle=0"
    )
    assert get_statuses(parse_json_output(process.stdout)) == ["ingested"]
    lease_calls = [line for line in Path("trace").read_text().splitlines() if "F_SETLEASE" in line]
    assert ["INJECTED" in line for line in lease_calls] == [True]


@pytest.mark.parametrize(("is_network_file", "expected"), [(False, True), (True, None)])
def test_refused_lease_means_writer_only_on_local_file_system(
    is_network_file, expected, monkeypatch
):
    if is_network_file:
        type_hex = run_command("stat", "-f", "-c", "%t", ".").stdout
        monkeypatch.setattr(file_locks, "_NETWORK_FILE_SYSTEMS", [int(type_hex, 16)])
    with open("file", "w"), open("file") as reader:
        assert file_locks.has_writer(reader.fileno()) is expected


def test_complete_file_with_idle_writer_is_not_ingested():
    add_hot_files({"a.xml": EXAMPLE_XML})
    with open(HOT_DIRECTORY / "a.xml", "a"):
        assert run_ingest("--once", "--settle=0") == []


def test_truncated_file_with_old_mtime_is_waited_for():
    add_hot_files({"a.xml": EXAMPLE_XML[:999], "marker.xml": make_programme(2)})
    with IngestProcess("--once", "-n", 1, "--settle=600000") as process:
        assert get_values(process.read_json_lines(1), "file") == ["marker.xml"]
        append_to_file(HOT_DIRECTORY / "a.xml", EXAMPLE_XML[999:].encode())
        assert get_statuses(process.wait_for_results()) == ["ingested"] * 2


def test_missing_operands_create_nothing():
    assert get_statuses(run_ingest("list", "a.xml", expected_status=1)) == ["failed"] * 2
    assert list_names(".") == []


def test_once_fails_truncated_file_and_leaves_open_file():
    write_file(HOT_DIRECTORY / "truncated.xml", EXAMPLE_XML[:999])
    with open(HOT_DIRECTORY / "open.xml", "w"):
        results = run_ingest("--once", "--settle=300", expected_status=1)
    assert get_values(results, "file") == ["truncated.xml"]
    assert list_names(HOT_DIRECTORY) == ["open.xml"]


def test_malformed_file_fails_without_settle_delay():
    write_file(HOT_DIRECTORY / "a.xml", EXAMPLE_XML.replace("</pbcore>", "</pbcor>"))
    assert get_statuses(run_ingest("--once", "--settle=3600000", expected_status=1)) == ["failed"]


@requires_program("rsync")
@pytest.mark.parametrize("rsync_args", [[], ["--inplace"], ["--delay-updates"]])
def test_files_delivered_by_rsync_are_ingested_complete(rsync_args):
    padding = f"<!--{'x' * 100_000}-->"
    files = {name: xml + padding for name, xml in make_programmes(4).items()}
    add_hot_files(files, Path("export"))
    add_hot_files({"first.xml": make_programme(9)})
    with IngestProcess() as process:
        process.read_json_lines(1)
        run_command("rsync", "-r", "--bwlimit=1000", *rsync_args, "export/", HOT_DIRECTORY)
        process.read_json_lines(5)
        assert get_statuses(process.stop_and_read_results()) == ["ingested"] * 5
    assert read_files(COLD_DIRECTORY) == files | {"first.xml": make_programme(9)}


def retarget_hot_symlink(target):
    Path("link").symlink_to(target)
    Path("link").rename(HOT_DIRECTORY)


def test_hot_directory_can_be_retargeted_and_recreated():
    for number in 1, 2:
        add_hot_files({f"{number}.xml": make_programme(number)}, Path(f"hot{number}"))
    retarget_hot_symlink("hot1")
    with IngestProcess("-t", 50) as process:
        process.read_json_lines(1)
        retarget_hot_symlink("hot2")
        process.read_json_lines(2)
        add_hot_files({"ignored.xml": make_programme(9)}, Path("hot1"))
        shutil.rmtree("hot2")
        shutil.rmtree(COLD_DIRECTORY)
        add_hot_files({"3.xml": make_programme(3)}, Path("hot2"))
        assert get_values(process.read_json_lines(3), "file") == ["1.xml", "2.xml", "3.xml"]
        retarget_hot_symlink(COLD_DIRECTORY)
        process.wait_for_exit(2)
        assert "HOTFOLDER and COLDFOLDER must be different" in process.read_stderr()
    assert list_names(COLD_DIRECTORY) == ["3.xml"]
    assert list_names("hot1") == ["ignored.xml"]


def test_paths_on_stdin_are_ingested_without_moving():
    files = {"a.xml": make_programme(1), " b.xml": make_programme(2), "bad.xml": "<a"}
    create_files(Path(), files)
    path_list = "\ufeffa.xml\r\n\r\n b.xml\nbad.xml \nabsent\n.\na.xml"
    results = run_ingest("-", stdin=path_list.encode(), expected_status=1)
    statuses_by_path = {}
    for result in results:
        statuses_by_path.setdefault(result["file"], []).append(result["status"])
    assert statuses_by_path == {
        "a.xml": ["ingested", "unchanged"],
        " b.xml": ["ingested"],
        "bad.xml": ["failed"],
        "absent": ["failed"],
        ".": ["failed"],
    }
    assert list_names(".") == [" b.xml", "a.xml", "bad.xml", "repository", "repository.work"]
    assert get_statuses(run_ingest("-0", "-", stdin=b"a.xml\0 b.xml\0")) == ["unchanged"] * 2


def test_empty_path_list_prints_nothing():
    assert run_ingest("-") == []


@pytest.mark.parametrize(
    ("stdin", "expected_message"),
    [
        pytest.param(b"a.xml\0", "add -0", id="nul_delimited"),
        pytest.param(EXAMPLE_XML.encode(), "found XML", id="xml"),
        pytest.param(b"x" * 9999, "over 4096 bytes", id="path_too_long"),
    ],
)
def test_invalid_path_list_is_rejected(stdin, expected_message):
    assert expected_message in run_failing_ingest("-", stdin=stdin)


def test_maxfails_applies_to_path_list():
    assert len(run_ingest("-f", 3, "-", stdin=b"absent\n" * 50, expected_status=2)) == 3


def test_descriptor_path_is_read_only_if_regular_file():
    create_files(Path(), {"a.xml": make_programme(1, "A"), "b.xml": make_programme(2, "B")})
    process = run_shell("rtv-ingest -n 1 a.xml /dev/stdin <(cat a.xml) < b.xml", expected_status=1)
    assert get_values(parse_json_output(process.stdout), "title") == ["A", "B", None]
    assert "not a regular file" in process.stderr


@pytest.mark.parametrize("mode_args", [(), ("--check",)])
def test_result_is_printed_before_next_path_arrives(mode_args):
    Path("a.xml").write_text(EXAMPLE_XML)
    with IngestProcess(*mode_args, "-", stdin=subprocess.PIPE, bufsize=0) as process:
        for line_count in 1, 2:
            process.stdin.write(b"a.xml\n")
            process.read_json_lines(line_count)
        process.stdin.close()
        assert len(process.wait_for_results()) == 2


def test_check_moves_and_stores_nothing():
    add_hot_files(number_files(["<a/>"] * 20) | {"good.xml": EXAMPLE_XML})
    assert get_statuses(run_ingest("--check", expected_status=1)) == ["failed"] * 20 + ["valid"]
    (result,) = run_ingest("--check", HOT_DIRECTORY / "good.xml")
    assert result["title"] == EXAMPLE_TITLE
    assert list_names(".") == ["hotfolder"]
    assert len(list_names(HOT_DIRECTORY)) == 21


@pytest.mark.parametrize("delimiter", ["\n", "\r\n", "\r", "\0"])
def test_path_list_is_parsed_across_arbitrary_chunk_boundaries(delimiter):
    rng = random.Random(5)
    paths = ["".join(rng.choices("aø -'\\", k=rng.randint(0, 30))) + "z" for _ in range(300)]
    create_files(Path(), dict.fromkeys(paths, EXAMPLE_XML))
    unwritten = delimiter.join(paths).encode()
    delimiter_args = ["-0"] if delimiter == "\0" else []
    with IngestProcess("--check", *delimiter_args, "-", stdin=subprocess.PIPE) as process:
        while unwritten:
            byte_count = os.write(process.stdin.fileno(), unwritten[: rng.randint(1, 40)])
            unwritten = unwritten[byte_count:]
            time.sleep(0.001)  # lets the reader receive the chunks separately
        process.stdin.close()
        assert sorted(get_values(process.wait_for_results(), "file")) == sorted(paths)
