"""The logs of the soak test, each written and rotated as its real writer does it."""

import gzip
import json
import os
from datetime import UTC, datetime, timedelta

from benchmarks.watch_inputs import FORMATTERS, generate_requests

ROTATED_FILE_COUNT = 12  # that are kept; they must outlast the downtime of a watch


class RotatingLog:
    """A log at `relative_path` in `directory`, rotated to numbered names.

    `expected_values` has the path or message field of each record that was written.
    """

    interpreter = relative_path = None

    def __init__(self, directory):
        self.path = directory / self.relative_path
        self.path.parent.mkdir(parents=True)
        self.path.touch()
        self.expected_values = []
        self.rotation_count = 0

    def append_records(self, record_count):
        raise NotImplementedError

    def finish_record(self):
        """Write the rest of the last record, if it is incomplete."""

    def rotate_files(self):
        self.rotation_count += 1
        self._rename_files()
        self.path.touch()

    def _append_lines(self, lines):
        with open(self.path, "a") as file:
            file.write("".join(f"{line}\n" for line in lines))

    def _rename_files(self):
        for number in range(ROTATED_FILE_COUNT - 1, 0, -1):
            for suffix in "", ".gz":
                if os.path.exists(old_path := f"{self.path}.{number}{suffix}"):
                    os.rename(old_path, f"{self.path}.{number + 1}{suffix}")
        os.rename(self.path, f"{self.path}.1")


class AccessLog(RotatingLog):
    """Rotated as by logrotate with compress and delaycompress."""

    interpreter, relative_path = "combined", "nginx/access.log"

    def __init__(self, directory):
        super().__init__(directory)
        self._requests = generate_requests(1 << 62)

    def append_records(self, record_count):
        requests = [next(self._requests) for _ in range(record_count)]
        self.expected_values += [request["path"] for request in requests]
        self._append_lines(map(FORMATTERS["combined"], requests))

    def _rename_files(self):
        super()._rename_files()
        if (old_path := self.path.with_suffix(".log.2")).exists():
            old_path.with_suffix(".2.gz").write_bytes(gzip.compress(old_path.read_bytes(), 1))
            old_path.unlink()


class ContainerLog(RotatingLog):
    """Each write ends with a partial line, so every rotation and kill is inside a record."""

    def __init__(self, directory):
        super().__init__(directory)
        self._remainder = None

    def append_records(self, record_count):
        self.finish_record()
        first_number = len(self.expected_values)
        messages = [
            f"{self.interpreter} message {number}, " + "text " * 20 + f"end {number}"
            for number in range(first_number, first_number + record_count)
        ]
        self.expected_values += messages
        first_part, self._remainder = messages[-1][:40], messages[-1][40:]
        lines = [self._format_line(message, is_partial=False) for message in messages[:-1]]
        self._append_lines([*lines, self._format_line(first_part, is_partial=True)])

    def finish_record(self):
        if self._remainder:
            self._append_lines([self._format_line(self._remainder, is_partial=False)])
        self._remainder = None

    def _format_line(self, text, is_partial):
        raise NotImplementedError


class DockerLog(ContainerLog):
    interpreter, relative_path = "docker", "containers/f00d-json.log"

    def _format_line(self, text, is_partial):
        entry = {"log": text if is_partial else f"{text}\n", "stream": "stdout"}
        return json.dumps(entry | {"time": _format_current_time()}, separators=(",", ":"))


class CriLog(ContainerLog):
    """Rotated as by the kubelet, to a name with a timestamp."""

    interpreter, relative_path = "cri", "pods/0.log"

    def _format_line(self, text, is_partial):
        return f"{_format_current_time()} stdout {'P' if is_partial else 'F'} {text}"

    def _rename_files(self):
        # The names must differ even if two rotations are in the same second.
        rotation_time = datetime(2027, 1, 1) + timedelta(seconds=self.rotation_count)
        os.rename(self.path, f"{self.path}.{rotation_time:%Y%m%d-%H%M%S}")
        for path in sorted(self.path.parent.glob("0.log.*"))[:-ROTATED_FILE_COUNT]:
            path.unlink()


def _format_current_time():
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")
