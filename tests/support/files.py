"""Locates the project's files, and creates files for a test."""

import time
from pathlib import Path

import pytest

PROJECT_ROOT = Path(__file__).parent.parent.parent
FIXTURES_DIRECTORY = PROJECT_ROOT / "tests/fixtures"
SPECIAL_FILE_NAMES = [
    'say "hi".txt', "it's.txt", "back\\slash", "ends\\", "\\n", "\\N", "NULL", "new\nline",
    "cr\rlf\r\n", "tab\there", "UID", "100%s %d", '","', 'a.b"c', " blanks ", "-rf", "\x1a\x7f",
    "x'); DROP TABLE sys_file; -- ", "?;#", "blåbær", "e\u0301", "\xe9", "日本語", "😀", "Case",
    "case", "line\u2028break", "=1+1",
]  # fmt: skip


def get_shared_path(name):
    """Return the path of `name` in ../shared, or skip the test if it does not exist."""
    path = PROJECT_ROOT.parent / "shared" / name
    if not path.exists():
        pytest.skip("the reference material in ../shared is absent")
    return path


def encode_content(content):
    """Return `content` as bytes, encoding a str as UTF-8."""
    return content.encode() if isinstance(content, str) else content


def write_file(path, content):
    """Write `content` (str or bytes) to `path`, creating its parent directories."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(encode_content(content))


def append_to_file(path, content):
    with open(path, "ab") as file:
        file.write(encode_content(content))


def create_files(directory, contents_by_name):
    """Write each file of `contents_by_name` below `directory`, and return `directory`."""
    for name, content in contents_by_name.items():
        write_file(directory / name, content)
    return directory


def wait_for_next_second():
    """Wait until the clock's second is later than the ctime of every file written so far.

    The indexer reuses a record only if it is newer than the file's ctime, which cannot be set.
    """
    time.sleep(1.03 - time.time() % 1)
