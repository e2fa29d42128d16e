"""The messages between the dispatcher and its workers."""

from dataclasses import dataclass, field
from typing import NamedTuple

from filefeed.core.errors import FatalError
from filefeed.core.path_text import quote_path
from filefeed.ingest.model.submission import Submission


class Batch(NamedTuple):
    """The files of one job."""

    sequence_number: int  # consecutive, from 0
    paths: list[bytes]


@dataclass
class BatchResult:
    """The outcome of the batch `paths`. If `error` is set, the other fields may be partial."""

    paths: list[bytes]
    lines_by_path: dict[bytes, list[bytes]] = field(default_factory=dict)  # a path can repeat
    journal_paths: list[bytes] = field(default_factory=list)  # the files that contain those lines
    failure_messages: list[str] = field(default_factory=list)  # one per error
    has_succeeded_file: bool = False
    failure_streak: int | None = None  # the consecutive failures after it, if any file failed
    unmovable_messages: list[str] = field(default_factory=list)  # one per file that cannot be moved
    retry_delays: dict[bytes, float] = field(default_factory=dict)  # seconds, by deferred path
    error: FatalError | None = None

    def add_outcome(self, submission: Submission, line: bytes, final_path: bytes) -> None:
        """Record the result `line` of `submission`, whose file is now at `final_path`."""
        self.lines_by_path.setdefault(submission.file.path, []).append(line)
        if submission.error:
            name = quote_path(final_path)
            self.failure_messages += (f"{name}: {cause}" for cause in submission.error.split("\n"))
        else:
            self.has_succeeded_file = True

    def get_lines(self) -> list[bytes]:
        """Return the result lines in the order of `paths`."""
        unique_paths = dict.fromkeys(self.paths)
        return [line for path in unique_paths for line in self.lines_by_path.get(path, ())]
