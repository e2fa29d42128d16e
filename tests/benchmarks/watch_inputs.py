"""Generates the logs and directories that the bc-watch benchmarks import."""

import json
import os
import random
import shutil
import time
from itertools import cycle, islice

from benchmarks.harness import measure_seconds

LINES_PER_FILE = 10

_PATH_WORDS = [
    "blog", "images", "search", "cart", "2027", "static", "logstash", "presentations", "api",
]  # fmt: skip
_HEADERS_BY_FORMAT = {
    "csv": "client,time,path,status,bytes,referer,agent\n",
    "w3c": "#Version: 1.0\n#Fields: date time c-ip cs-method cs-uri-stem sc-status sc-bytes\n",
}
_ISO_TIME_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
_CONTAINER_TIME_FORMAT = "%Y-%m-%dT%H:%M:%S.123456789Z"


def generate_requests(request_count):
    """Yield seeded HTTP requests, 2.5 per second, whose access log lines average 240 bytes."""
    rng = random.Random(1)
    for index in range(request_count):
        words = rng.choices(_PATH_WORDS, k=rng.randint(1, 5))
        path = f"/{'/'.join(words)}-{rng.randrange(9999)}"
        yield {
            "client": ".".join(map(str, rng.randbytes(4))),
            "time": time.gmtime(1_800_000_000 + index * 0.4),
            "path": path,
            "status": rng.choice([200] * 8 + [304, 404]),
            "bytes": rng.randrange(1_000_000),
            "referer": rng.choice(["-", f"https://www.example.com{path}"]),
            "agent": f"Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko)"
            f" Chrome/{rng.randrange(150)}.0.{rng.randrange(9999)} Safari/537.36",
        }


def make_formatter(template, time_format=_ISO_TIME_FORMAT):
    """Return a function that formats a request with `template`."""
    return lambda request: template.format_map(_format_time(request, time_format))


def _format_time(request, time_format):
    return request | {"time": time.strftime(time_format, request["time"])}


FORMATTERS = {
    "combined": make_formatter(
        '{client} - - [{time}] "GET {path} HTTP/1.1" {status} {bytes} "{referer}" "{agent}"',
        "%d/%b/%Y:%H:%M:%S +0000",
    ),
    "json": lambda request: json.dumps(_format_time(request, _ISO_TIME_FORMAT)),
    "logfmt": make_formatter(
        'client={client} time={time} path={path} status={status} bytes={bytes} agent="{agent}"'
    ),
    "syslog": make_formatter(
        "{time} web nginx[{status}]: {client} {path} {agent}", "%b %e %H:%M:%S"
    ),
    "csv": make_formatter('{client},{time},{path},{status},{bytes},{referer},"{agent}"'),
    "xml": make_formatter(
        '<hit status="{status}" bytes="{bytes}"><client>{client}</client><time>{time}</time>'
        "<path>{path}</path><agent>{agent}</agent></hit>"
    ),
    "docker": make_formatter(
        '{{"log":"{client} {path} {status} {agent}\\n","stream":"stdout","time":"{time}"}}',
        _CONTAINER_TIME_FORMAT,
    ),
    "cri": make_formatter(
        "{time} stdout F {client} {path} {status} {agent}", _CONTAINER_TIME_FORMAT
    ),
    "journald": make_formatter(
        '{{"__REALTIME_TIMESTAMP":"{time}000000","PRIORITY":"6","_PID":"{status}","_UID":"33",'
        '"_HOSTNAME":"web","SYSLOG_IDENTIFIER":"nginx","MESSAGE":"{client} {path} {agent}"}}',
        "%s",
    ),
    "nginx-error": make_formatter(
        '{time} [error] 812#812: *{bytes} open() "/srv{path}" failed (2: No such file or'
        ' directory), client: {client}, server: example.com, request: "GET {path} HTTP/1.1"',
        "%Y/%m/%d %H:%M:%S",
    ),
    "w3c": make_formatter("{time} {client} GET {path} {status} {bytes}", "%Y-%m-%d %H:%M:%S"),
    "short": make_formatter("{status} {bytes}"),
    "long": lambda request: request["agent"] * 300,
    "non-ASCII": make_formatter("{time} 日本語のログ {path} «blåbærgrød» Привет, мир 😀 {bytes}"),
    "traces": make_formatter(
        "{time} ERROR {path}" + "\n\tat com.example.Shop.run(Shop.java:{status})" * 9
    ),
}


class InputGenerator:
    """Creates inputs in `directory`, and reuses those that an earlier run has completed.

    If `real_lines` is given, they are repeated in place of the generated access log.
    """

    def __init__(self, directory, real_lines):
        self._directory = directory
        self._real_lines = real_lines

    def prepare_log(self, log_format, record_count):
        """Create a log in `log_format`, load it into the page cache, and return its name."""
        is_real = log_format == "combined" and self._real_lines
        path = self._directory / f"{'real' if is_real else log_format}-{record_count}.log"
        if is_real or not path.exists():
            if is_real:
                lines = islice(cycle(self._real_lines), record_count)
            else:
                lines = map(FORMATTERS[log_format], generate_requests(record_count))
            temporary_path = self._directory / "incomplete.log"
            with open(temporary_path, "w") as file:
                file.write(_HEADERS_BY_FORMAT.get(log_format, ""))
                file.writelines(f"{line}\n" for line in lines)
            temporary_path.rename(path)
        measure_seconds(f"cat {path.name} > /dev/null", self._directory)
        return path.name

    def prepare_directory(self, file_count):
        """Create a tree of `file_count` access logs with old mtimes, and return its name."""
        root = self._directory / f"files-{file_count}"
        if not root.exists():
            lines = map(FORMATTERS["combined"], generate_requests(LINES_PER_FILE * file_count))
            temporary_root = self._directory / "incomplete"
            shutil.rmtree(temporary_root, ignore_errors=True)
            for index in range(file_count):
                path = temporary_root / f"{index // 100}/web-{index}.log"
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text("".join(f"{line}\n" for line in islice(lines, LINES_PER_FILE)))
                os.utime(path, (0, 1_700_000_000))
            temporary_root.rename(root)
        return root.name
