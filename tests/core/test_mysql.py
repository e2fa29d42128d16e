"""Database addresses, option files and TLS, compared with the real client on real servers."""

import random
import socket
import subprocess
from contextlib import contextmanager

import pymysql
import pytest

from filefeed.core.errors import FatalError
from filefeed.core.mysql import MySqlAddress
from support.files import create_files
from support.fuzzing import mutate_bytes
from support.mariadb_server import find_program, run_mariadb_server
from support.process import requires_program, run_command

IDENTITY_QUERY = (
    "SELECT CURRENT_USER(), VARIABLE_VALUE FROM information_schema.SESSION_STATUS"
    " WHERE VARIABLE_NAME = 'SSL_VERSION'"
)
ACCOUNTS = """
CREATE DATABASE site;
DELETE FROM mysql.global_priv WHERE User = '';
FLUSH PRIVILEGES;
INSTALL SONAME 'auth_ed25519';
GRANT ALL ON site.* TO reader IDENTIFIED BY 'secret';
GRANT ALL ON site.* TO other IDENTIFIED BY 'secret';
GRANT ALL ON site.* TO edwards IDENTIFIED VIA ed25519 USING PASSWORD('secret');
GRANT ALL ON site.* TO certified IDENTIFIED BY 'secret' REQUIRE X509;
"""


@pytest.fixture(autouse=True)
def use_private_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))


@contextmanager
def run_loopback_server(*server_options):
    """Yield the TCP port of a new server that has ACCOUNTS."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    network_options = "--skip-networking=0", "--bind-address=127.0.0.1", f"--port={port}"
    with run_mariadb_server(*network_options, *server_options) as server:
        run_command(*server.client_command, stdin=ACCOUNTS.encode())
        yield port


@pytest.fixture(scope="module")
def certificate_directory(tmp_path_factory):
    """Self-signed certificates: `server` is the server's, and `unrelated` is not."""
    directory = tmp_path_factory.mktemp("certificates")
    for name in "server", "unrelated":
        request = f"req -x509 -newkey rsa:2048 -nodes -keyout {name}.key -out {name}.pem"
        args = ["openssl", *request.split(), "-subj", "/CN=localhost"]
        subprocess.run(args, cwd=directory, check=True, capture_output=True)
    return directory


@pytest.fixture(scope="module")
def ports(certificate_directory):
    """The ports of a server with TLS and of one without."""
    path = certificate_directory / "server"
    tls_options = f"--ssl-ca={path}.pem", f"--ssl-cert={path}.pem", f"--ssl-key={path}.key"
    with run_loopback_server(*tls_options) as tls_port, run_loopback_server() as plain_port:
        yield {"tls": tls_port, "plain": plain_port}


@pytest.fixture
def write_option_file(ports, certificate_directory, tmp_path):
    def write_options(server_name, options):
        options = options.format(certificates=certificate_directory, home=tmp_path)
        address = f"host=localhost\nprotocol=tcp\nport={ports[server_name]}"
        files = {
            ".my.cnf": f"[client]\n{address}\nuser=reader\npassword=secret\n{options}\n",
            "conf.d/1.cnf": "[client]\nuser=nobody",
            "conf.d/2.cnf": "[mysql]\nuser=other",
            "conf.d/3.txt": "[client]\nuser=nobody",
            "writable.cnf": "[client]\nuser=nobody",
        }
        create_files(tmp_path, files)
        (tmp_path / "writable.cnf").chmod(0o666)

    return write_options


def connect_with_filefeed():
    """Return "USER TLS_VERSION" for a connection, or "refused"."""
    try:
        with MySqlAddress(b"mysql:///site").connect() as connection, connection.cursor() as cursor:
            cursor.execute(IDENTITY_QUERY)
            return " ".join(cursor.fetchone()).strip()
    except pymysql.Error:
        return "refused"


def connect_with_client():
    args = [find_program("mariadb"), "--skip-column-names", "-e", IDENTITY_QUERY, "site"]
    process = subprocess.run(args, capture_output=True, text=True)
    return "refused" if process.returncode else " ".join(process.stdout.split())


@requires_program("mariadb")
@requires_program("openssl")
class TestOptionFile:
    @pytest.mark.parametrize(
        ("server_name", "options", "expected"),
        [
            ("plain", "", "reader@%"),
            ("plain", "ssl", "reader@%"),
            ("plain", "ssl-verify-server-cert", "refused"),
            ("plain", "loose_ssl_verify_server_cert = on", "refused"),
            ("plain", "ssl-verify-server-cert\nskip-ssl-verify-server-cert", "reader@%"),
            ("plain", "loose-user=other", "other@%"),
            ("plain", "[mariadb-client]\nuser=other", "other@%"),
            ("plain", "!include {home}/conf.d/2.cnf", "other@%"),
            ("plain", "!include {home}/conf.d/1.cnf\nuser=other", "other@%"),
            ("plain", "!include {home}/writable.cnf", "reader@%"),
            ("plain", "!includedir {home}/conf.d", "other@%"),
            ("plain", "user=edwards", "edwards@%"),
            ("tls", "", "reader@% TLSv1.3"),
            ("tls", "skip-ssl", "reader@%"),
            ("tls", "tls-version=TLSv1.2", "reader@% TLSv1.2"),
            ("tls", "ssl-verify-server-cert", "refused"),
            ("tls", "ssl-verify-server-cert\nssl-ca={certificates}/unrelated.pem", "refused"),
            ("tls", "ssl-verify-server-cert\nssl-ca={certificates}/server.pem", "reader@% TLSv1.3"),
            (
                "tls",
                "ssl-verify-server-cert\nssl-ca={certificates}/server.pem\nhost=127.0.0.1",
                "refused",
            ),
            ("tls", "user=certified", "refused"),
            (
                "tls",
                "user=certified\nssl-cert={certificates}/server.pem\n"
                "ssl-key={certificates}/server.key",
                "certified@% TLSv1.3",
            ),
        ],
    )
    def test_options_mean_the_same_as_to_the_client(
        self, write_option_file, server_name, options, expected
    ):
        write_option_file(server_name, options)
        assert connect_with_client() == expected
        assert connect_with_filefeed() == expected

    @pytest.mark.parametrize(
        ("server_name", "options", "expected"),
        [
            ("plain", "ssl-mode=PREFERRED", "reader@%"),
            ("plain", "ssl-mode=REQUIRED", "refused"),
            ("tls", "ssl-mode=DISABLED", "reader@%"),
            ("tls", "ssl-mode=required", "reader@% TLSv1.3"),
            ("tls", "ssl-mode=VERIFY_CA\nssl-ca={certificates}/unrelated.pem", "refused"),
            ("tls", "ssl-ca={certificates}/unrelated.pem", "refused"),
            ("tls", "ssl-ca={certificates}/server.pem\nhost=127.0.0.1", "reader@% TLSv1.3"),
            (
                "tls",
                "ssl-mode=VERIFY_IDENTITY\nssl-ca={certificates}/server.pem\nhost=127.0.0.1",
                "refused",
            ),
        ],
    )
    def test_ssl_mode_follows_the_mysql_manual(
        self, write_option_file, server_name, options, expected
    ):
        write_option_file(server_name, options)
        assert connect_with_filefeed() == expected


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ("ssl-mode=strict", "ssl-mode: expected disabled or .*, found strict"),
        ("ssl-ca=absent.pem", "ssl-ca=absent.pem: No such file"),
        ("ssl-fp=00", "ssl-fp is not supported"),
        ("!include .my.cnf", "nested over 10 deep"),
    ],
)
def test_unusable_option_is_refused(tmp_path, options, expected_message):
    create_files(tmp_path, {".my.cnf": f"[client]\n{options}\n"})
    with pytest.raises(FatalError, match=expected_message):
        MySqlAddress(b"mysql:///site")


@pytest.mark.parametrize("seed", range(3))
def test_malformed_address_never_shows_its_password(seed):
    rng = random.Random(seed)
    templates = (
        b"mysql://me:secret@localhost:3306/site?socket=/s",
        b"me:secret@tcp(localhost:3306)/site",
    )
    addresses = [mutate_bytes(rng, rng.choice(templates)) for _ in range(1000)]
    for address in b"/me:secret@tcp", b"/a?me:secret@b=c", *addresses:
        try:
            message = str(MySqlAddress(address))
        except FatalError as error:
            message = str(error)
        assert "secret" not in message or b":secret@" not in address, address
