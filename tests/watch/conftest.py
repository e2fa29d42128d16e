"""Fixtures of the bc-watch tests."""

import os

import pytest

from support.bc_watch import get_into_option


@pytest.fixture(params=["sqlite", "mysql"])
def into_options(request):
    """The options of bc-watch that select each storage backend in turn."""
    if request.param == "sqlite":
        return []
    return [get_into_option(request.getfixturevalue("mysql"))]


@pytest.fixture(autouse=True)
def standard_umask():
    """Create files that only their owner can write, as bc-watch requires of plugins."""
    previous_umask = os.umask(0o022)
    yield
    os.umask(previous_umask)
