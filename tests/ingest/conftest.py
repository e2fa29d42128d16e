"""Fixtures for the tests of rtv-ingest."""

import os
import tempfile
from pathlib import Path

import pytest

from support.fake_doms import PASSWORD, USERNAME, FakeDoms
from support.files import write_file
from support.programmes import EXAMPLE_URLS
from support.rtv_ingest import HOT_DIRECTORY


@pytest.fixture
def other_filesystem(tmp_path):
    """An empty directory on another file system than the working directory."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as directory:
        assert os.stat(directory).st_dev != tmp_path.stat().st_dev
        yield Path(directory)


@pytest.fixture(params=["same_device", "cross_device"])
def hot_directory_on_each_device(request, other_filesystem):
    """Run the test twice: moves out of the hot directory are first renames, then copies."""
    if request.param == "cross_device":
        HOT_DIRECTORY.symlink_to(other_filesystem)


@pytest.fixture
def doms(tmp_path):
    """A fake DOMS that the default config file points to. A protocol violation fails the test."""
    with FakeDoms([*EXAMPLE_URLS, "https://recordings.example/other"]) as server:
        config = f"WSDL={server.wsdl_url}\nUSERNAME={USERNAME}\nPASSWORD='{PASSWORD}'\n"
        write_file(tmp_path / "config/ingest_config.sh", config)
        yield server
    assert server.violations == []
