"""MariaDB and SQLite behind one interface, each driven through its command-line client."""

import sqlite3
import subprocess
from contextlib import closing, contextmanager

from support.files import encode_content
from support.process import BackgroundProcess, run_command, wait_until


class Database:
    """Subclasses define `dialect`, `client_command`, `shell_command_prefix` and `query_rows`."""

    utf8_statement = ""  # makes the client read and write UTF-8

    def generate_sql(self, stream, *args, expected_status=0):
        """Run idx-sql with `args` on the index `stream`."""
        command = "idx-sql", "--dialect", self.dialect, *args
        return run_command(*command, stdin=stream, expected_status=expected_status)

    def execute_script(self, script, *client_args, expected_status=0):
        """Pipe `script` into the client."""
        command = *self.client_command, *client_args
        return run_command(*command, stdin=encode_content(script), expected_status=expected_status)

    def load_index(self, stream, *args):
        """Load the index `stream` through idx-sql with `args`. The load must print nothing."""
        assert self.execute_script(self.generate_sql(stream, *args).stdout).stdout == b""

    def pause_load(self, stream):
        """Load `stream`, and run the `with` block after the last record has been staged."""
        script = self.generate_sql(stream).stdout
        offset = script.index(b";\n", script.rindex(b"INTO filefeed_difference")) + 2
        return self.pause_script(script, offset)

    @contextmanager
    def pause_script(self, script, offset):
        """Execute `script`, and run the `with` block when the client has reached `offset`."""
        with BackgroundProcess(*self.client_command, stdin=subprocess.PIPE) as client:
            client.stdin.write(script[:offset] + self.shell_command_prefix + b" echo paused\n")
            client.stdin.flush()
            wait_until(client.read_stdout)
            yield
            client.stdin.write(script[offset:])
            client.stdin.close()
            client.wait_for_exit()

    def select_rows(self, columns, table="sys_file"):
        """Return `columns` of all rows of `table` as tuples of strings, in uid order."""
        return self.query_rows(f"SELECT {columns} FROM {table} ORDER BY uid")

    def dump_tables(self):
        """Return all rows of sys_file and all rows of sys_file_metadata."""
        return [self.select_rows("*", table) for table in ("sys_file", "sys_file_metadata")]


class MariaDbDatabase(Database):
    """A new, empty database called `name` on `server`."""

    dialect = "mysql"
    utf8_statement = "SET NAMES utf8mb4;"
    shell_command_prefix = b"system"

    def __init__(self, server, name):
        run_command(*server.client_command, "-e", f"CREATE OR REPLACE DATABASE {name}")
        self.server = server
        self.name = name
        self.client_command = [*server.client_command, name]
        self.url = f"mysql://root@/{name}?socket={server.socket}"

    def query_rows(self, query):
        """Return the result of `query` as tuples of strings."""
        result = self.execute_script(self.utf8_statement + query, "--skip-column-names")
        lines = result.stdout.decode().split("\n")[:-1]
        return [tuple(map(_unescape_client_field, line.split("\t"))) for line in lines]


class SqliteDatabase(Database):
    dialect = "sqlite"
    shell_command_prefix = b".shell"

    def __init__(self, path):
        self.path = path
        self.client_command = ["sqlite3", "-init", "/dev/null", str(path)]

    def query_rows(self, query):
        """Return the result of `query` as tuples of strings."""
        with closing(sqlite3.connect(self.path)) as connection:
            rows = connection.execute(query).fetchall()
        return [tuple("NULL" if value is None else str(value) for value in row) for row in rows]


def _unescape_client_field(field):
    parts = (part.replace("\\n", "\n").replace("\\t", "\t") for part in field.split("\\\\"))
    return "\\".join(parts)
