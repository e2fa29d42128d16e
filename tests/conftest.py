"""Fixtures and process set-up for all tests."""

import os
import shutil
import signal
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("support")

from support.databases import MariaDbDatabase, SqliteDatabase  # noqa: E402
from support.mariadb_server import is_mariadb_installed, run_mariadb_server  # noqa: E402

os.environ["PATH"] = f"{Path(sys.executable).parent}:{os.environ['PATH']}"

# A background job or nohup ignores these signals, and the commands would inherit that.
for _signal_number in signal.SIGINT, signal.SIGHUP:
    if signal.getsignal(_signal_number) == signal.SIG_IGN:
        signal.signal(_signal_number, lambda *_: None)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nIn CI, a skipped test is a failure.")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def change_to_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tree(tmp_path):
    """An empty directory named tree, in the working directory."""
    (tmp_path / "tree").mkdir()
    return tmp_path / "tree"


@pytest.fixture(scope="session")
def mariadb_server():
    if not is_mariadb_installed():
        pytest.skip("MariaDB is not installed")
    options = "--innodb-flush-log-at-trx-commit=0", "--max-allowed-packet=1M"
    with run_mariadb_server(*options) as server:
        yield server


@pytest.fixture
def mysql(mariadb_server):
    """A MariaDB database without tables."""
    return MariaDbDatabase(mariadb_server, "typo3")


@pytest.fixture
def sqlite(tmp_path):
    """An SQLite database without tables."""
    if not shutil.which("sqlite3"):
        pytest.skip("sqlite3 is not installed")
    return SqliteDatabase(tmp_path / "files.db")


@pytest.fixture(params=["mysql", "sqlite"])
def database(request):
    """A database of each dialect, with empty TYPO3 file tables."""
    empty_database = request.getfixturevalue(request.param)
    empty_database.load_index(b"", "--create")
    return empty_database
