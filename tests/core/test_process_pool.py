"""Ordering, subjobs and worker failures in the process pool."""

import os
import random
import signal
import time

import pytest

from filefeed.core.errors import FatalError
from filefeed.core.process_pool import PartialResult, ProcessPool

# pytest's watchdog is a thread, which makes fork() warn.
pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded")


def test_results_and_subjob_results_keep_job_order():
    def return_first_number(numbers):
        time.sleep(random.Random(numbers[0]).random() / 500)
        subjobs = [part for part in (numbers[1:3], numbers[3:]) if part]
        return PartialResult(numbers[0], subjobs) if subjobs else numbers[0]

    jobs = [range(start, start + 10) for start in range(0, 200, 10)]
    with ProcessPool(return_first_number, 4) as pool:
        assert list(pool.map(jobs)) == list(range(200))


def test_exception_follows_the_earlier_results():
    with ProcessPool(lambda number: 6 // number, 2) as pool:
        results = pool.map([3, 0, 2])
        assert next(results) == 2
        with pytest.raises(ZeroDivisionError):
            next(results)


def raise_signal_or_return(job):
    if isinstance(job, signal.Signals):
        signal.signal(signal.SIGBUS, signal.SIG_DFL)  # bypass pytest's fault handler
        os.kill(os.getpid(), job)
    return job


def test_killed_worker_is_fatal():
    with ProcessPool(raise_signal_or_return, 2) as pool, pytest.raises(FatalError, match="Killed"):
        list(pool.map([signal.SIGKILL]))


def test_sigbus_runs_the_fallback_job_in_the_same_position():
    with ProcessPool(raise_signal_or_return, 2, lambda job: "fallback") as pool:
        assert list(pool.map(["a", signal.SIGBUS, "b"])) == ["a", "fallback", "b"]
