"""The GNU parallel example of filefeed(7), run against three sshd servers on 127.0.0.1."""

import os
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from support.files import create_files
from support.index_stream import run_indexer, strip_timestamps
from support.man_pages import create_mysql_environment, find_example
from support.mariadb_server import find_program
from support.process import requires_program, run_command, run_shell, wait_until

SSHD_PATH = find_program("sshd")
pytestmark = [
    requires_program("parallel"),
    requires_program("rsync"),
    pytest.mark.skipif(not SSHD_PATH, reason="sshd is not installed"),
]

# Sends the first 3000 bytes of the shard, creates the file `blocked`, and sends nothing more.
BLOCKING_INDEXER_SCRIPT = """#!/bin/sh
PATH=${PATH#*:} sys-file-indexer "$@" | { head -c 3000; touch blocked; sleep 600; }
"""


class SshServer:
    """An sshd on a free loopback port. Logins start in `home`, where `fileadmin` is `tree`."""

    def __init__(self, home, key_path, tree):
        self.home = home
        with socket.create_server(("127.0.0.1", 0)) as listener:
            port = listener.getsockname()[1]
        self.client_config = f"Host {home.name}\nHostName 127.0.0.1\nPort {port}\n"
        server_config = f"""
            ListenAddress 127.0.0.1:{port}
            HostKey {key_path}
            AuthorizedKeysFile {key_path}.pub
            StrictModes no
            PidFile {home}/pid
            SetEnv HOME={home} PATH={home}/bin:{os.environ["PATH"]}
            ForceCommand cd {home} && eval "$SSH_ORIGINAL_COMMAND"
        """
        create_files(home, {"sshd_config": server_config})
        (home / "fileadmin").symlink_to(tree)
        self.process = subprocess.Popen(
            [SSHD_PATH, "-D", "-E", home / "log", "-f", home / "sshd_config"]
        )

    def kill_process_tree(self):
        """Kill sshd and its descendants. Each is stopped first, so that it cannot fork."""
        pids = [self.process.pid] if self.process.poll() is None else []
        for pid in pids:
            with suppress(ProcessLookupError, FileNotFoundError):
                os.kill(pid, signal.SIGSTOP)
                pids += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
        for pid in pids:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.wait()


@pytest.fixture
def ssh_servers(tmp_path, tree):
    """Start three servers, and write the `ssh_config` and `hosts` files that refer to them."""
    key_path = tmp_path / "key"
    run_command("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key_path)
    if os.geteuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    with ExitStack() as stack:
        servers = []
        for name in "host1", "host2", "host3":
            server = SshServer(tmp_path / name, key_path, tree)
            stack.callback(server.kill_process_tree)
            wait_until((server.home / "pid").exists)
            servers.append(server)
        client_config = (
            f"IdentityFile {key_path}\nUserKnownHostsFile {tmp_path}/known_hosts\n"
            "StrictHostKeyChecking accept-new\nBatchMode yes\nLogLevel ERROR\n"
        ) + "".join(server.client_config for server in servers)
        create_files(tmp_path, {"ssh_config": client_config, "hosts": "host1\nhost2\nhost3\n"})
        yield servers


def test_shard_of_killed_host_is_retried_and_uids_are_kept(ssh_servers, tree, tmp_path, mysql):
    def run_distributed_load():
        """Run the example, compare its index with a local scan, and return uids by identifier."""
        script = f"exec 2>> stderr.log\n{find_example('filefeed.7', 'parallel')}"
        environment = create_mysql_environment(tmp_path, mysql)
        run_shell(script, env=environment | {"PARALLEL_SSH": f"ssh -F {tmp_path}/ssh_config"})
        merged_records = strip_timestamps(Path("merged.csv").read_bytes())
        actual = {
            record["identifier"]: record for record in merged_records if record["missing"] == "0"
        }
        expected = {record["identifier"]: record for record in strip_timestamps(run_indexer(tree))}
        assert actual == expected
        return dict(mysql.select_rows("identifier, uid", "sys_file WHERE NOT missing"))

    create_files(tree, {f"{number % 10}/{number}": f"text {number}" for number in range(3000)})
    mysql.load_index(b"", "--create")
    uids = run_distributed_load()
    assert len(uids) == 3000
    for server in ssh_servers:
        assert list(server.home.glob("*.csv")), f"{server.home.name} indexed no shard"

    (tree / "3").rename(tree / "moved")
    (tree / "4/4").unlink()
    del uids["/4/4"]
    expected_uids = {identifier.replace("/3/", "/moved/"): uid for identifier, uid in uids.items()}
    failing_server = ssh_servers[1]
    create_files(failing_server.home, {"bin/sys-file-indexer": BLOCKING_INDEXER_SCRIPT})
    (failing_server.home / "bin/sys-file-indexer").chmod(0o755)
    with ThreadPoolExecutor() as executor:
        second_load = executor.submit(run_distributed_load)
        wait_until((failing_server.home / "blocked").exists)
        failing_server.kill_process_tree()
        assert second_load.result() == expected_uids
