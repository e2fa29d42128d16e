"""Creates and restores the bc-watch stores in tests/fixtures/e75ba96/watch."""

import base64
import fcntl
import gzip
import json
import os
import shutil
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

from xxhash import xxh3_128_hexdigest

from support.bc_watch import (
    DATASTORE_PATH,
    import_once,
    join_lines,
    query_datastore,
    wait_for_idle_timeout,
)
from support.files import FIXTURES_DIRECTORY, append_to_file, create_files, write_file
from support.process import run_shell, wait_until

FIXTURE_DIRECTORY = FIXTURES_DIRECTORY / "e75ba96/watch"
FIXTURE_ROOT = "/srv/example"  # The working directory in the fixtures' paths.
INPUT_MTIME = 1_700_000_000
LONG_LINES = [f"long {number} " + "x" * 500 for number in range(10)]

# The location and the other arguments of each watch, by collection name.
WATCH_ARGS = {
    "lines": ["input/logs", "--max-line=1K", "--include=*.log", "--include=*.gz"],
    "app": ["input/app/app.log"],
    "table": ["input/table.csv", "line", "csv"],
    "documents": ["input/documents", "file", "json", "--exclude=*.tmp"],
    "traces": ["/traces.log", "--ftp-root=input", "--multiline=^E", "--encoding=latin-1"],
    "stream": ["input/stream.log", "--into=-", "--from-end", "--poll"],
    "unprinted": ["input/unprinted.log"],
}

_INPUT_FILES = {
    "logs/long.log": join_lines(LONG_LINES),
    "logs/sparse.log": "\0" * 16 + "after the hole\n",
    "logs/partial.log": "complete\npart",
    "logs/oversized.log": "y" * 2000,
    "logs/archive.gz": gzip.compress(b"archived\n", mtime=0),
    "logs/removed.log": "removed 1\nremoved 2\n",
    "logs/edited.log": "edited 1\nedited 2\n",
    "app/app.log": "current\n",
    "app/app.log.1.gz": gzip.compress(b"rotated before the first start\n", mtime=0),
    "table.csv": "name;score\nAda;9,5\n",
    "documents/kept.json": '{"version": 1}',
    "documents/removed.json": '{"removed": true}',
    "documents/excluded.tmp": "{}",
    "traces.log": "E café\n  at a\nE second\n  at b\n".encode("latin-1"),
    "stream.log": "skipped\n",
    "unprinted.log": "unprinted 1\nunprinted 2\n",
}
_FS_IOC_GETVERSION = 0x80087601


def run_watch(name, into_options, **options):
    """Run the watch `name` of WATCH_ARGS once, and return the records that it prints."""
    location, *args = WATCH_ARGS[name]
    if "--into=-" not in args:
        args += into_options
    return import_once(location, *args, "--host=web", collection=f"ds.{name}", **options)


def create_stores(into_options):
    """Create ./input, and import it so that every key of a position and of a state is stored."""
    create_files(Path("input"), _INPUT_FILES)
    _reset_mtimes()
    run_watch("lines", into_options, expected_status=1)  # It reports oversized.log.
    for name in "app", "table", "documents", "traces", "stream":
        run_watch(name, into_options)
    command = 'bc-watch --home=home --once --host=web input/unprinted.log ds.unprinted "$@"'
    run_shell(f"set -- {' '.join(into_options)}; {command} > /dev/full", expected_status=2)

    os.rename("input/logs/edited.log", "input/logs/edited.log~")
    write_file("input/logs/edited.log", "edited 1\nedited 2\nedited 3\n")
    os.unlink("input/logs/removed.log")
    os.unlink("input/documents/removed.json")
    append_to_file("input/stream.log", "printed\n")
    wait_for_idle_timeout(_reset_mtimes()[-1])
    for name in "lines", "documents", "stream":
        run_watch(name, into_options)


def restore_stores(database=None):
    """Restore the SQLite fixture, or the MariaDB one into `database`, in the working directory.

    Git keeps no inodes or times, so the stored values that depend on them or on the absolute path
    are updated, as if the stores had just been written here.
    """
    source_directory = FIXTURE_DIRECTORY / ("mariadb" if database else "sqlite")
    shutil.copytree(FIXTURE_DIRECTORY / "input", "input")
    last_ctime = _reset_mtimes()[-1].stat().st_ctime
    wait_until(lambda: time.time() > last_ctime + 0.02)  # A later write must get another ctime.
    new_names = {}
    for entry_path in (source_directory / "watches").iterdir():
        settings = json.loads(entry_path.read_bytes())
        for mapping, key in (
            (settings, "location"),
            (settings, "ftp_root"),
            (settings["collection"], "home"),
        ):
            mapping[key] = _relocate_path(mapping[key])
        new_name = get_watch_name(settings["collection"]["name"], decode_path(settings["location"]))
        write_file(f"home/ds/watches/{new_name}", json.dumps(settings))
        new_names[entry_path.name] = new_name

    def read_script(file_name):
        script = (source_directory / file_name).read_text()
        for old_name, new_name in new_names.items():
            script = script.replace(old_name, new_name)
        return script

    create_datastore(read_script("data.sql"))
    for statement in _get_position_updates(query_datastore):
        query_datastore(statement)
    if database:
        database.execute_script(read_script("server.sql"))
        database.execute_script(";".join(_get_position_updates(database.query_rows)))


def create_datastore(script):
    """Create the SQLite datastore ds from the SQL `script`."""
    os.makedirs(os.path.dirname(DATASTORE_PATH), exist_ok=True)
    with closing(sqlite3.connect(DATASTORE_PATH)) as connection:
        connection.executescript(script)


def get_watch_name(collection_name, location):
    """Return the name of a watch in the registry, which also starts its key in the tables."""
    return xxh3_128_hexdigest(os.fsencode(f"{collection_name} 0 {location}"))


def encode_path(path):
    return base64.b64encode(os.fsencode(path)).decode()


def decode_path(encoded_path):
    return os.fsdecode(base64.b64decode(encoded_path))


def _relocate_path(encoded_path):
    return encode_path(decode_path(encoded_path).replace(FIXTURE_ROOT, os.getcwd()))


def _reset_mtimes():
    """Set the mtime of each input file to INPUT_MTIME, and return their paths in that order."""
    paths = [path for path in Path("input").rglob("*") if path.is_file()]
    for path in paths:
        os.utime(path, (INPUT_MTIME, INPUT_MTIME))
    return paths


def _get_position_updates(query_rows):
    """Return the statements that adapt the positions, read with `query_rows`, to ./input."""
    statements = []
    for watch_key, number, state in query_rows("SELECT watch, number, state FROM _positions"):
        position = json.loads(state)
        position["path"] = _relocate_path(position["path"])
        if "lost" in position:  # Otherwise it would have expired.
            position["lost"] = time.time() - 60
            position.pop("inode", None)
        else:
            identity = _get_file_identity(decode_path(position["path"]))
            position |= {key: value for key, value in identity.items() if key in position}
        statements.append(
            f"UPDATE _positions SET state = '{json.dumps(position)}'"
            f" WHERE watch = '{watch_key}' AND number = {number}"
        )
    return statements


def _get_file_identity(path):
    stat_result = os.stat(path)
    generation = 0
    with open(path, "rb") as file, suppress(OSError):  # Not every file system has generations.
        generation = int.from_bytes(fcntl.ioctl(file, _FS_IOC_GETVERSION, bytes(8)), "little")
    return {"inode": stat_result.st_ino, "generation": generation, "ctime": stat_result.st_ctime_ns}
