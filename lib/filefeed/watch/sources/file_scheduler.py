"""The state of each tracked file in line mode, and the order in which files are read."""

from collections import OrderedDict, deque

from filefeed.watch.discovery.rotation_names import get_active_log_path, get_rotation_order
from filefeed.watch.sources.scheduler import RetryTimers
from filefeed.watch.tracking.file_table import FileState, TrackedFile
from filefeed.watch.tracking.position_index import MultiIndex

_DORMANT_STATES = FileState.WAITING, FileState.DEFERRED, FileState.IGNORED


class FileScheduler:
    """Owns the queues and timers. A file is in the queue of its state, and in no other."""

    def __init__(self, once: bool) -> None:
        self.timers: RetryTimers[TrackedFile] = RetryTimers(once)
        self.files_by_state: dict[FileState, OrderedDict[TrackedFile, None]] = {
            state: OrderedDict()
            for state in (FileState.UNMATCHED, FileState.WAITING, FileState.READY)
        }
        self._ready_files = self.files_by_state[FileState.READY]
        self._dormant_files: MultiIndex[TrackedFile] = MultiIndex()  # by state and active log
        self._new_rotations: dict[TrackedFile, bytes] = {}  # the path of the active log of each
        self._rotations_by_log: dict[bytes, deque[TrackedFile]] = {}  # to read before that log
        # Only one file is decompressed at a time, because a decompressor can take much memory.
        self._decompressing_file: TrackedFile | None = None

    def set_state(
        self, file: TrackedFile, state: FileState, delay_seconds: float | None = None
    ) -> None:
        """Move `file` to `state`, and make it due after `delay_seconds` if that is not None."""
        if state is not file.state:
            if file.state in self.files_by_state:
                del self.files_by_state[file.state][file]
            if state in self.files_by_state:
                self.files_by_state[state][file] = None
            file.state = state
            if file is self._decompressing_file:
                self._decompressing_file = None
        if state in _DORMANT_STATES:
            self._dormant_files.add(file, (state, get_active_log_path(file.path)))
        elif file in self._dormant_files.keys_by_item:
            self._dormant_files.discard(file)
        self.timers.set_timer(file, delay_seconds)

    def wake_rotations(self, log_path: bytes, state: FileState) -> None:
        """Queue the rotations of `log_path` that are in `state`."""
        if self._dormant_files.keys_by_item:
            for file in self._dormant_files.find_items((state, log_path)):
                self.set_state(file, FileState.READY if file.position else FileState.UNMATCHED)

    def list_waiting_rotations(self, log_path: bytes) -> list[TrackedFile]:
        files = self._dormant_files.find_items((FileState.WAITING, log_path))
        return [file for file in files if file.path != log_path]

    def add_rotation(self, file: TrackedFile, log_path: bytes) -> None:
        """Read `file`, which was just attached or renamed, before its active log `log_path`."""
        self._new_rotations[file] = log_path

    def get_next_timeout(self) -> float | None:
        if self._ready_files or self.files_by_state[FileState.UNMATCHED]:
            return 0
        return self.timers.get_next_timeout()

    def select_next_file(self) -> TrackedFile | None:
        """Return the ready file that has waited longest, or the one that must be read before it."""
        if self._new_rotations:
            self._queue_new_rotations()
        if not (first_file := next(iter(self._ready_files), None)):
            return None
        self._ready_files.move_to_end(first_file)
        file = first_file
        log_path = get_active_log_path(file.path) if self._rotations_by_log else b""
        while rotations := self._rotations_by_log.get(log_path):
            if rotations[0].state is FileState.READY and rotations[0].has_backlog:
                file = rotations[0]
                break
            rotations.popleft()
        else:
            self._rotations_by_log.pop(log_path, None)
        if file.source and file.source.is_stream:
            file = self._decompressing_file = self._decompressing_file or file
        if file is not first_file:
            self._ready_files.move_to_end(file)
        return file

    def _queue_new_rotations(self) -> None:
        files_by_log: dict[bytes, list[TrackedFile]] = {}
        for file, log_path in self._new_rotations.items():
            files_by_log.setdefault(log_path, []).append(file)
        self._new_rotations.clear()
        for log_path, files in files_by_log.items():
            files += self._rotations_by_log.get(log_path, ())
            self._rotations_by_log[log_path] = deque(sorted(set(files), key=get_file_order))


def get_file_order(file: TrackedFile) -> tuple[bool, bytes, int, int]:
    """Return a key that sorts the rotations of a log from the oldest to the active log."""
    date, negated_number = get_rotation_order(file.path)
    is_active = get_active_log_path(file.path) == file.path
    mtime_ns = (file.position and file.position.mtime_ns) or file.change_tracker.mtime_ns
    return is_active, date, mtime_ns, negated_number
