"""A log file with its writer, and the operations of rotation tools and editors on it."""

import gzip
import os
from pathlib import Path

from support.bc_watch import join_lines
from support.simulated_watch import NullWatch

HEADERS = [
    [],
    [],
    ["when,what"],
    ["#" + "wide," * 50],
    [f"#{number} " + "wide," * 50 for number in range(6)],
]
LONG_LINE_COUNT = 50  # enough distinct lines to recognize a file after any edit


class SimulatedLog:
    """Each operation lets `watch` run or crash between its system calls.

    If `vocabulary` is not empty, all lines are taken from it. Otherwise most are unique.
    """

    def __init__(self, path, rng, clock, header, vocabulary):
        self.path = Path(path)
        self.rng = rng
        self.clock = clock
        self.header = header
        self.vocabulary = vocabulary
        self.watch = NullWatch()
        self.written_lines = []
        self.rotation_count = 0
        self.uses_dates = rng.random() < 0.3
        self.open_flags = os.O_WRONLY | os.O_CREAT | rng.choice([os.O_APPEND, os.O_APPEND, 0])
        self.create_file()

    def create_file(self):
        self.fd = os.open(self.path, self.open_flags)
        self.clock.set_mtime(self.fd)
        if self.header:
            self.write_lines(self.header)

    def write_lines(self, lines):
        self.written_lines += lines
        data = join_lines(lines).encode()
        self.write_in_two_parts(
            self.fd, data, self.rng.choice([0, 0, self.rng.randrange(len(data))])
        )

    def write_in_two_parts(self, fd, data, split_offset):
        for part in data[:split_offset], data[split_offset:]:
            self.watch.inject_random_event()
            if part:
                os.write(fd, part)
                self.clock.set_mtime(fd)

    def write_file(self, path, data, mtime_source=None):
        """Create or overwrite `path`, and give it the mtime of `mtime_source`, as gzip does."""
        with open(path, "wb", buffering=0) as file:
            self.clock.set_mtime(path)
            self.write_in_two_parts(file.fileno(), data, self.rng.randrange(len(data) + 1))
        if mtime_source:
            os.utime(path, ns=(0, mtime_source.stat().st_mtime_ns))
        self.watch.inject_random_event()

    def make_lines(self, line_count):
        if self.vocabulary:
            return self.rng.choices(self.vocabulary, k=line_count)
        return [
            f"{self.path.name} {self.rng.random()} " + "é" * self.rng.choice([0, 10, 100])
            for _ in range(line_count)
        ]

    def write_random_lines(self):
        repeated_lines = [] if self.vocabulary else ["again"] * self.rng.choice([0, 0, 2])
        self.write_lines(self.make_lines(self.rng.choice([1, 1, 2, 5, 40])) + repeated_lines)

    def reopen_file(self):
        self.fd = os.open(self.path, self.open_flags)
        os.lseek(self.fd, 0, os.SEEK_END)

    def list_rotations(self):
        return sorted(self.path.parent.glob(f"{self.path.name}[.-][0-9]*"))

    def prepare_rotation_path(self):
        """Return a path with the next date, or rename each NAME.N to NAME.N+1 and return NAME.1."""
        self.rotation_count += 1
        if self.uses_dates:
            return Path(f"{self.path}-20270105{self.rotation_count:02}")
        for number in range(self.rotation_count, 0, -1):
            for suffix in "", ".gz":
                if os.path.exists(old_path := f"{self.path}.{number}{suffix}"):
                    os.rename(old_path, f"{self.path}.{number + 1}{suffix}")
                    self.watch.inject_random_event()
        return Path(f"{self.path}.1")

    def let_watch_observe(self):
        """Give the watch the evidence without which repeated content would be ambiguous."""
        if self.vocabulary or len(self.header) > 1:
            self.watch.drain_input()
            self.clock.advance_time(100)
            self.watch.drain_input()

    def let_time_pass(self):
        self.clock.advance_time(self.rng.choice([0.2, 3, 100]))

    def rotate_by_rename(self):
        self.write_random_lines()
        self.path.rename(self.prepare_rotation_path())
        self.watch.inject_random_event()
        self.path.touch()
        self.clock.set_mtime(self.path)
        if self.rng.random() < 0.5:
            self.write_random_lines()
        os.close(self.fd)
        self.create_file()

    def rotate_by_copytruncate(self):
        self.write_random_lines()
        if has_late_lines := not self.vocabulary and self.rng.random() < 0.3:
            self.write_lines(self.make_lines(LONG_LINE_COUNT))
            self.watch.drain_input()
        self.write_file(self.prepare_rotation_path(), self.path.read_bytes())
        if has_late_lines:
            # These lines are not in the copy, so the watch must read them before the truncation.
            self.write_random_lines()
            self.watch.drain_input()
        os.ftruncate(self.fd, 0)
        self.clock.set_mtime(self.fd)
        if self.header and self.rng.random() < 0.5:
            self.write_lines(self.header)

    def compress_rotated_file(self):
        if paths := [path for path in self.list_rotations() if path.suffix != ".gz"]:
            path = self.rng.choice(paths)
            keeps_mtime = self.vocabulary or self.rng.random() < 0.5
            self.write_file(f"{path}.gz", gzip.compress(path.read_bytes()), keeps_mtime and path)
            path.unlink()

    def delete_rotated_file(self):
        if paths := self.list_rotations():
            self.let_time_pass()
            self.watch.drain_input()
            self.clock.advance_time(3)
            self.watch.drain_input()
            self.rng.choice(paths).unlink()
            self.let_watch_observe()

    def truncate_file(self):
        self.write_random_lines()
        self.drain_everything()
        os.ftruncate(self.fd, 0)
        self.clock.set_mtime(self.fd)
        self.let_watch_observe()

    def delete_file(self):
        self.write_random_lines()
        self.drain_everything()
        os.close(self.fd)
        self.path.unlink()
        self.watch.inject_random_event()
        self.let_watch_observe()
        self.create_file()

    def drain_everything(self):
        """Let the watch store all lines, also of a file that it suspects to be unfinished."""
        self.watch.drain_input()
        self.clock.advance_time(100)
        self.watch.drain_input()

    def edit_file(self, edit_lines):
        """Replace the lines of the file by the result of `edit_lines`, in one of three ways."""
        os.close(self.fd)
        self.watch.inject_random_event()
        lines = self.path.read_text().lstrip("\0").splitlines()
        data = join_lines(edit_lines(lines)).encode()
        backup_path = Path(f"{self.path}~")
        match self.rng.choice(["rename", "backup", "overwrite"]):
            case "rename":
                temporary_path = self.path.with_name(f".{self.path.name}.Ab12Cd")
                self.write_file(temporary_path, data)
                temporary_path.rename(self.path)
            case "backup":
                self.path.rename(backup_path)
                self.write_file(self.path, data)
                backup_path.unlink()
            case "overwrite":
                self.write_file(self.path, data)
        self.reopen_file()

    def append_with_editor(self):
        self.write_lines(self.make_lines(LONG_LINE_COUNT))
        self.watch.drain_input()
        self.write_random_lines()
        new_lines = self.make_lines(1)
        self.written_lines += new_lines
        self.edit_file(lambda lines: lines + new_lines)
        self.watch.drain_input()

    def remove_stored_lines(self):
        """Delete or redact a line, or trim the start of the file."""
        self.write_lines(self.make_lines(LONG_LINE_COUNT))
        self.drain_everything()
        if self.rng.random() < 0.5:
            self.write_lines(self.make_lines(2))
        index = -self.rng.randrange(40, LONG_LINE_COUNT)
        edits = [
            lambda lines: lines[:index] + lines[index + 1 :],
            lambda lines: [*lines[:index], "redacted", *lines[index + 1 :]],
            lambda lines: lines[-30:],
        ]
        self.edit_file(self.rng.choice(edits))
        self.watch.drain_input()

    def list_rotation_actions(self):
        """Return the operations that destroy no unread line, and so must cause no warning."""
        return [
            *[self.write_random_lines] * 4,
            *[self.rotate_by_rename, self.rotate_by_copytruncate, self.compress_rotated_file] * 2,
            self.delete_rotated_file,
            self.let_time_pass,
        ]

    def list_destructive_actions(self):
        edits = [] if self.vocabulary else [self.append_with_editor, self.remove_stored_lines]
        return [self.truncate_file, self.delete_file, *edits]
