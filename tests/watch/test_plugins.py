"""User-defined interpreters: loading, errors, hot reload and permission checks."""

import os

import pytest

from support.bc_watch import (
    PLUGIN_DIRECTORY,
    WatchProcess,
    deploy_plugin,
    dump_collection,
    get_fields,
    get_stored_texts,
    import_once,
    query_datastore,
    run_bc_watch,
)
from support.files import append_to_file, write_file
from support.process import wait_until

PLUGIN_PATH = f"{PLUGIN_DIRECTORY}/plugin.py"


@pytest.fixture(autouse=True)
def log_file():
    write_file("log", "one\n")


def test_returned_fields_become_columns_and_none_drops_record():
    deploy_plugin("print(text); return None if text == 'two' else {'loud': text.upper(), '_id': 7}")
    append_to_file("log", "two\nthree\n")
    result = run_bc_watch("--once", "log", "ds.c", "line", "custom", expect_stderr=True)
    assert result.stdout.count(b"\n") == 2
    assert result.stderr == "one\ntwo\nthree\n"
    assert query_datastore("SELECT _id, loud, __id FROM c") == [(1, "ONE", 7), (2, "THREE", 7)]


def test_unknown_interpreter_error_lists_available_and_broken_plugins():
    deploy_plugin("return {}", name="shout")
    write_file(f"{PLUGIN_DIRECTORY}/broken.py", "def (")
    stderr = run_bc_watch("log", "ds.c", "line", "plugin", expected_status=2).stderr
    assert "no interpreter plugin" in stderr
    assert ": shout." in stderr
    assert "logfmt" in stderr
    assert "broken.py: SyntaxError" in stderr


def test_name_defined_in_two_files_is_rejected():
    deploy_plugin("return {}")
    deploy_plugin("return {}", file_name="other.py")
    assert "is in both" in run_bc_watch("log", "ds.c", "line", "custom", expected_status=2).stderr


def test_plugin_overrides_builtin_interpreter():
    deploy_plugin("return {'is_plugin': True}", name="json")
    assert get_fields(import_once("log", "line", "json")[0]) == {"is_plugin": True}


def test_plugin_failure_keeps_record_with_error():
    errors_by_expression = {
        "1 / 0": "ZeroDivisionError: division by zero",
        "next(iter(()))": "StopIteration",
        "__import__('sys').exit(3)": "SystemExit: 3",
        "[1]": "returned list, not a dict",
        "{'a': object()}": "cannot be stored",
        "{'a': [float('nan')]}": "NaN",
        "{'a': '\\ud800'}": "cannot be stored",
        "{(1, 2): 3}": "cannot be stored",
    }
    deploy_plugin("return eval(text)")
    write_file("log", "".join(f"{text}\n{{'valid': 1}}\n" for text in errors_by_expression))
    records = import_once("log", "line", "custom", expect_stderr=True)
    assert list(map(get_fields, records[1::2])) == [{"valid": 1}] * len(errors_by_expression)
    for record, (text, error) in zip(records[::2], errors_by_expression.items(), strict=True):
        assert record["_txt"] == text
        assert error in record["_error"]
    assert dump_collection() == records


def test_every_watch_reloads_plugin_and_keeps_previous_code_on_syntax_error():
    deploy_plugin("return {'version': 1}")
    with (
        WatchProcess("log", "line", "custom") as first_watch,
        WatchProcess("log", "line", "custom", collection="ds.d") as second_watch,
    ):
        watches = first_watch, second_watch

        def wait_for_versions(record_count):
            return [watch.read_json_lines(record_count)[-1]["version"] for watch in watches]

        assert wait_for_versions(1) == [1, 1]
        deploy_plugin("return {'version': 2}")
        append_to_file("log", "two\n")
        assert wait_for_versions(2) == [2, 2]
        deploy_plugin("return {'version' 3}")
        append_to_file("log", "three\n")
        assert wait_for_versions(3) == [2, 2]
        deploy_plugin("return {'version': 4}")
        append_to_file("log", "four\n")
        assert wait_for_versions(4) == [4, 4]
        for watch in watches:
            watch.stop_gracefully(expected_status=1)
            assert watch.read_stderr().count("SyntaxError") == 1
            assert "the previous code stays in use" in watch.read_stderr()


@pytest.mark.parametrize("intermediate_state", ["absent", "empty"])
def test_plugin_that_is_briefly_unavailable_during_save_does_not_stop_watch(intermediate_state):
    """The save is completed by a module that the watch imports after it has read plugin.py.

    The watch therefore sees the intermediate state exactly once, regardless of timing.
    """
    deploy_plugin("return {'version': 1}")
    with WatchProcess("log", "line", "custom") as watch:
        watch.read_json_lines(1)
        staged_path = f"{PLUGIN_DIRECTORY}/staged"
        with watch.suspend_process():
            deploy_plugin("return {'version': 2}", file_name="staged")
            os.rename(PLUGIN_PATH, f"{PLUGIN_PATH}~")
            if intermediate_state == "empty":
                write_file(PLUGIN_PATH, "")
            source = f"import os\nos.rename({staged_path!r}, {PLUGIN_PATH!r})\n"
            write_file(f"{PLUGIN_DIRECTORY}/save.py", source)
            append_to_file("log", "\n")  # Wakes the watch without creating a record.
        wait_until(lambda: not os.path.exists(staged_path))
        append_to_file("log", "two\n")
        assert watch.read_json_lines(2)[-1]["version"] == 2


def test_plugin_removal_stops_watch_and_restart_resumes():
    deploy_plugin("return {'version': 1}")
    with WatchProcess("log", "line", "custom") as watch:
        watch.read_json_lines(1)
        os.unlink(PLUGIN_PATH)
        append_to_file("log", "two\n")
        watch.wait_for_exit(expected_status=2)
        assert "has been removed" in watch.read_stderr()
    deploy_plugin("return {'version': 2}")
    import_once("log", "line", "custom")
    assert get_stored_texts() == ["one", "two"]


@pytest.mark.parametrize("path", [PLUGIN_PATH, PLUGIN_DIRECTORY, "home/ds"])
def test_world_writable_plugin_is_not_executed(path):
    deploy_plugin("return {}\nopen('executed', 'w')")
    os.chmod(path, 0o777)
    stderr = run_bc_watch("log", "ds.c", "line", "custom", expected_status=2).stderr
    assert "other users can write to" in stderr
    assert not os.path.exists("executed")


def test_world_writable_plugin_is_not_reloaded():
    deploy_plugin("return {'version': 1}")
    with WatchProcess("log", "line", "custom") as watch:
        watch.read_json_lines(1)
        os.umask(0)  # The standard_umask fixture restores it.
        deploy_plugin("return {'version': 2}")
        append_to_file("log", "two\n")
        assert watch.read_json_lines(2)[-1]["version"] == 1
        assert "other users" in wait_until(watch.read_stderr, "a message on stderr")
        watch.stop_gracefully(expected_status=1)
