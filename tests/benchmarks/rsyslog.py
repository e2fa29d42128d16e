"""Runs rsyslog with imfile, the program that the bc-watch benchmarks compare with."""

import shutil
import subprocess
import sys
import time

from support.mariadb_server import find_program

TABLE_COLUMNS = "id SERIAL, file TEXT, txt LONGTEXT, host TEXT, time CHAR(32)"

_SENTINEL_LINE = b"the-last-line"
_SENTINEL_COUNT = 3000  # Enough to flush the log's last line out of every buffer.
_TIMEOUT_SECONDS = 600
_ARRAY_QUEUE = 'queue.type="FixedArray" queue.size="10000" queue.dequeueBatchSize="1024"'
_CONFIG_TEMPLATE = """
global(workDirectory="{work_directory}" maxMessageSize="64k")
module(load="imfile")
module(load="ommysql")
template(name="json" type="list" option.jsonf="on") {{
  property(outname="_file" name="$!metadata!filename" format="jsonf")
  property(outname="_txt" name="msg" format="jsonf")
  property(outname="_host" name="hostname" format="jsonf")
  property(outname="_time" name="timegenerated" dateFormat="rfc3339" format="jsonf")
}}
template(name="sql" type="string" option.sql="on" string="INSERT INTO peer (file, txt, host, time)
  VALUES ('%$!metadata!filename%', '%msg%', '%hostname%', '%timegenerated:::date-rfc3339%')")
ruleset(name="out" {queue}) {{ action({action}) }}
input(type="imfile" file="{input_path}" tag="log" addMetadata="on" ruleset="out")
"""


class Rsyslog:
    """Times imports of `log_path`. `work_directory` must have no rsyslog state before each.

    rsyslog never exits by itself, so an import ends when a sentinel line reaches the output.
    """

    def __init__(self, log_path, work_directory):
        self._work_directory = work_directory
        self._input_path = log_path.with_name("with-sentinel.log")
        shutil.copyfile(log_path, self._input_path)
        with open(self._input_path, "ab") as file:
            file.write((_SENTINEL_LINE + b"\n") * _SENTINEL_COUNT)

    def measure_file_output(self, is_buffered):
        """Return the seconds to write JSON Lines to a file.

        If `is_buffered`, rsyslog uses no queue and flushes once per second, its fastest setting.
        """
        output_path = self._work_directory / "output"

        def has_sentinel():
            with open(output_path, "a+b") as file:
                file.seek(max(file.tell() - 1000, 0))
                return _SENTINEL_LINE in file.read()

        action = f'type="omfile" file="{output_path}" template="json" ioBufferSize="256k"'
        if not is_buffered:
            return self._measure_import(action, _ARRAY_QUEUE, has_sentinel)
        action += ' flushOnTXEnd="off" asyncWriting="on" flushInterval="1"'
        return self._measure_import(action, 'queue.type="Direct"', has_sentinel)

    def measure_mariadb_output(self, server):
        """Return the seconds to fill the table bench.peer, with TABLE_COLUMNS, on `server`."""

        def has_sentinel():
            time.sleep(0.1)  # Limits the load that polling puts on the server.
            query = "SELECT txt FROM bench.peer ORDER BY id DESC LIMIT 1"
            return _SENTINEL_LINE in subprocess.check_output([*server.client_command, "-e", query])

        action = (
            f'type="ommysql" server="localhost" socket="{server.socket}" db="bench" uid="root"'
            ' pwd="" template="sql"'
        )
        return self._measure_import(action, _ARRAY_QUEUE, has_sentinel)

    def _measure_import(self, action, queue, has_sentinel):
        config = _CONFIG_TEMPLATE.format(
            work_directory=self._work_directory,
            input_path=self._input_path,
            action=action,
            queue=queue,
        )
        config_path = self._work_directory / "rsyslog.conf"
        config_path.write_text(config)
        command = [find_program("rsyslogd"), "-n", "-iNONE", "-f", config_path]
        start_time = time.perf_counter()
        with subprocess.Popen(command) as process:
            try:
                while not has_sentinel():
                    if process.poll() is not None:
                        sys.exit(f"rsyslogd exited early with status {process.returncode}")
                    if time.perf_counter() > start_time + _TIMEOUT_SECONDS:
                        sys.exit(f"rsyslogd did not finish within {_TIMEOUT_SECONDS} s")
                    time.sleep(0.02)
                return time.perf_counter() - start_time
            finally:
                process.kill()
