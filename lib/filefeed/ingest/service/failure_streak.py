"""Counts consecutive failures in the order of the files, across workers, for MAXFAILS."""

from filefeed.ingest.locks import SharedCounter
from filefeed.ingest.model.submission import Submission
from filefeed.ingest.service.batch import Batch, BatchResult


class FailureStreak:
    """The number of files that failed since the last success. `max_failures` is 0 for no limit.

    Create it before the pool forks. The dispatcher records the results in order, and a worker that
    has a failed file waits until those of all earlier batches are recorded.
    """

    def __init__(self, max_failures: int) -> None:
        self._max_failures = max_failures
        self._length = SharedCounter()
        self._recorded_batch_count = SharedCounter()

    def has_reached_limit(self) -> bool:
        return 0 < self._max_failures <= self._length.get_value()

    def select_failures(
        self, batch: Batch, submissions: list[Submission], result: BatchResult
    ) -> list[Submission]:
        """Return the failed `submissions` up to the limit, and set `result.failure_streak`."""
        if not (self._max_failures and any(submission.error for submission in submissions)):
            return [submission for submission in submissions if submission.error]
        self._recorded_batch_count.wait_until_reached(batch.sequence_number)
        length = self._length.get_value()
        failed = []
        for submission in submissions:
            if length >= self._max_failures:
                break
            length = length + 1 if submission.error else 0
            if submission.error:
                failed.append(submission)
        result.failure_streak = length
        return failed

    def record_result(self, result: BatchResult) -> None:
        if result.failure_streak is not None:
            self._length.set_value(result.failure_streak)
        elif result.has_succeeded_file and not self.has_reached_limit():
            self._length.set_value(0)
        self._recorded_batch_count.set_value(self._recorded_batch_count.get_value() + 1)
