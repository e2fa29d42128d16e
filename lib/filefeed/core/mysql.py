"""Connects to MySQL or MariaDB by a URL or a Go DSN. Option files supply what that omits."""

import os
import re
from typing import Any
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

import pymysql

from filefeed.core.errors import FatalError
from filefeed.core.mysql_option_files import read_client_options
from filefeed.core.mysql_tls import TLS_OPTIONS, build_tls_arguments

type Connection = pymysql.Connection[Any]

_GO_DSN_PATTERN = r"(?:([^:]*)(?::(.*))?@)?(?:(tcp|unix)(?:\((.*)\))?)?/([^/?@]+)(?:\?(.*))?"
_DSN_FORMS = (
    "mysql://USER@HOST:PORT/DATABASE, mysql:///DATABASE?socket=PATH or USER@tcp(HOST)/DATABASE"
)
_DEFAULT_SOCKETS = "/run/mysqld/mysqld.sock", "/var/lib/mysql/mysql.sock"  # Debian, Red Hat
_IGNORED_GO_PARAMETERS = "charset", "collation", "loc", "parseTime", "timeout"


class MySqlAddress:
    """The server, account and database that `dsn` names. Its str() contains no password."""

    def __init__(self, dsn: bytes) -> None:
        try:
            given = {key: value for key, value in _parse_dsn(os.fsdecode(dsn)).items() if value}
            self.database: str = given["database"]
            options = read_client_options() | given
            self._port = int(options.get("port", 3306))
        except KeyError, ValueError:  # the message must not repeat a password
            raise FatalError(f"expected a database address of the form {_DSN_FORMS}") from None
        self._host = options.get("host", "localhost")
        is_tcp = "port" in given or options.get("protocol", "").lower() == "tcp"
        is_local = self._host == "localhost" and not is_tcp
        local_socket = options.get("socket") or next(filter(os.path.exists, _DEFAULT_SOCKETS), None)
        self._socket = given.get("socket") or (local_socket if is_local else None)
        self._login_options: dict[str, Any] = {
            "user": options.get("user"),
            "password": os.fsencode(options.get("password", "")),
            **build_tls_arguments(options),
        }

    def __str__(self) -> str:
        return f"database {self.database} at {self._socket or f'{self._host}:{self._port}'}"

    def connect(self, **pymysql_options: Any) -> Connection:
        """Open a connection. A failure raises pymysql.Error; see `format_error`."""
        connection: Connection = pymysql.connect(
            host=self._host,
            port=self._port,
            unix_socket=self._socket,
            database=self.database,
            charset="utf8mb4",
            **self._login_options | pymysql_options,
        )
        return connection

    def format_error(self, error: pymysql.Error) -> str:
        """Return `error` as "database: cause"."""
        return f"{self}: {error.args[-1] if error.args and error.args[-1] else 'connection lost'}"


def _parse_dsn(dsn: str) -> dict[str, Any]:
    """Return the connection options in `dsn`. Raise ValueError if its syntax is invalid."""
    if re.match("(?i)(mysql|mariadb)://", dsn):
        url = urlsplit(dsn)
        password = os.fsdecode(unquote_to_bytes(os.fsencode(url.password or "")))
        user, database, query = unquote(url.username or ""), unquote(url.path[1:]), url.query
        options = {"host": url.hostname, "port": url.port}
        if "@" in url.path + query + url.fragment:
            raise ValueError  # the password contains an unescaped /, ? or #
    elif go_match := re.fullmatch(_GO_DSN_PATTERN, dsn, re.DOTALL):
        user, password, network, address, database, query = go_match.groups("")
        if network == "unix":
            options = {"socket": address}
        else:
            url = urlsplit(f"//{address}")
            options = {"host": url.hostname, "port": url.port or (network and 3306)}
    else:
        raise ValueError
    for key, value in parse_qsl(query):
        if key in ("socket", *TLS_OPTIONS):
            options[key] = value
        elif "@" in key:
            raise ValueError
        elif key not in _IGNORED_GO_PARAMETERS:
            raise FatalError(f"the database address has an unknown parameter, {key!r}")
    return {"user": user, "password": password, "database": database, **options}
