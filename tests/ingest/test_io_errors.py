"""Errors of the environment: full disks, permissions, memory, and a failing stdout."""

from pathlib import Path

import pytest

from support.process import (
    get_unprivileged_prefix,
    requires_program,
    run_command,
    run_shell,
    wait_until,
)
from support.programmes import EXAMPLE_XML, make_programme, make_programmes
from support.rtv_ingest import (
    COLD_DIRECTORY,
    FAILED_DIRECTORY,
    HOT_DIRECTORY,
    REPOSITORY,
    WORK_DIRECTORY,
    IngestProcess,
    add_hot_files,
    count_valid_objects,
    get_statuses,
    get_values,
    list_names,
    parse_json_output,
    read_files,
    run_failing_ingest,
    run_ingest,
    run_once,
    run_with_injected_fault,
)


@requires_program("strace")
def test_filesystem_without_rename_noreplace_overwrites_no_file():
    run_once({"a.xml": make_programme(1)})
    add_hot_files({"a.xml": make_programme(2), "b.xml": make_programme(3)})
    assert run_with_injected_fault("renameat2", "error=EINVAL", "1+", "--once").returncode == 0
    assert sorted(read_files(COLD_DIRECTORY).values()) == list(make_programmes(3).values())


def test_full_disk_is_retried_while_watching():
    add_hot_files({"first.xml": make_programme(999)})
    with IngestProcess("-n", 1) as process:
        process.read_json_lines(1)
        prlimit_command = "prlimit", "--pid", process.get_child_pids()[0]
        run_command(*prlimit_command, "--fsize=1000:")
        add_hot_files(make_programmes(3))
        wait_until(lambda: "File too large; files remain in HOTFOLDER" in process.read_stderr())
        assert len(list_names(HOT_DIRECTORY)) == 3
        assert list_names(FAILED_DIRECTORY) == []
        run_command(*prlimit_command, "--fsize=unlimited:")
        assert get_statuses(process.read_json_lines(4)) == ["ingested"] * 4
        process.stop_gracefully()
    assert count_valid_objects() == 4


def test_full_disk_is_fatal_with_once():
    run_once({})
    add_hot_files(make_programmes(3))
    stderr = run_shell("ulimit -f 1; rtv-ingest --once", expected_status=2).stderr
    assert "PBCORE.xml: File too large" in stderr
    assert len(list_names(HOT_DIRECTORY)) == 3
    assert list_names(WORK_DIRECTORY / "stage") == []
    assert count_valid_objects() == 0


def test_failed_cross_device_copy_keeps_file_in_hot_directory(other_filesystem):
    COLD_DIRECTORY.symlink_to(other_filesystem)
    run_once({"stored.xml": EXAMPLE_XML}, "-c", "other")  # so that only the copy is too large
    add_hot_files({"a.xml": f"{EXAMPLE_XML}<!--{'x' * 200_000}-->"})
    stderr = run_shell("ulimit -f 100; rtv-ingest --once", expected_status=2).stderr
    assert stderr.endswith("coldfolder/a.xml: File too large\n")
    assert list_names(HOT_DIRECTORY) == ["a.xml"]
    assert list_names(COLD_DIRECTORY) == []


@pytest.mark.parametrize(
    "directory",
    [HOT_DIRECTORY, COLD_DIRECTORY, FAILED_DIRECTORY, REPOSITORY, WORK_DIRECTORY],
    ids=str,
)
def test_read_only_directory_keeps_file_in_hot_directory(directory):
    run_once({})
    add_hot_files({"a.xml": EXAMPLE_XML})
    directory.chmod(0o555)
    process = run_command(*get_unprivileged_prefix(), "rtv-ingest", "--once", expected_status=2)
    assert f"/{directory}: no permission" in process.stderr
    assert list_names(HOT_DIRECTORY) == ["a.xml"]


def test_unreadable_file_fails():
    add_hot_files({"a.xml": EXAMPLE_XML})
    (HOT_DIRECTORY / "a.xml").chmod(0)
    process = run_command(
        *get_unprivileged_prefix(), "rtv-ingest", "--once", "--settle=0", expected_status=1
    )
    assert get_values(parse_json_output(process.stdout), "error") == ["Permission denied"]
    assert (FAILED_DIRECTORY / "a.xml").exists()


def test_unreadable_file_on_other_device_does_not_block_other_files(other_filesystem):
    """It cannot be copied to LUKEFOLDER, so it is reported once and retried."""
    HOT_DIRECTORY.symlink_to(other_filesystem)
    add_hot_files({"a.xml": EXAMPLE_XML, "b.xml": make_programme(2)})
    (HOT_DIRECTORY / "a.xml").chmod(0)
    with IngestProcess(
        "-n", 1, "-t", 10, "--settle=0", prefix=get_unprivileged_prefix()
    ) as process:
        assert get_values(process.read_json_lines(1), "file") == ["b.xml"]
        (HOT_DIRECTORY / "a.xml").chmod(0o600)
        process.read_json_lines(2)
        assert get_statuses(process.stop_and_read_results(1)) == ["ingested"] * 2
        (error_line,) = process.read_stderr().splitlines()
    assert error_line.endswith("a.xml: Permission denied; the file remains in HOTFOLDER")


def test_out_of_memory_keeps_file_in_hot_directory():
    add_hot_files({"a.xml": make_programme(title="<a/>" * 9_000_000)})
    process = run_command("prlimit", "--as=500000000", "rtv-ingest", "--once", expected_status=2)
    assert process.stderr.endswith("a.xml: out of memory\n")
    assert list_names(HOT_DIRECTORY) == ["a.xml"]


def test_mount_point_is_rejected_as_repository():
    assert "a mount point" in run_failing_ingest("--repository", "/dev/shm")


@pytest.mark.parametrize(("redirection", "expected_status"), [("> /dev/full", 2), ("| true", 141)])
def test_results_are_printed_by_next_run_after_stdout_fails(redirection, expected_status):
    add_hot_files(make_programmes(1500))
    run_shell(f"rtv-ingest -n 2 --once {redirection}", expected_status=expected_status)
    assert list_names(HOT_DIRECTORY)
    assert sorted(get_values(run_ingest("--once"), "file")) == list_names(COLD_DIRECTORY)
    assert run_ingest("--once") == []


def test_truncated_line_in_log_is_completed_by_next_run():
    log_path = Path("log")
    padding_line_count = 34_000  # leaves 400 bytes below the file size limit of 100 KiB
    log_path.write_bytes(b"{}\n" * padding_line_count)
    files = make_programmes(20)
    add_hot_files(files)
    run_shell("ulimit -f 100; rtv-ingest --once >> log", expected_status=2)
    assert not log_path.read_bytes().endswith(b"\n")
    run_shell("rtv-ingest --once >> log")
    results = parse_json_output(log_path.read_bytes())[padding_line_count:]
    assert set(get_values(results, "file")) == set(files)
