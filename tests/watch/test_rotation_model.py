"""Model test: after random writes, rotations, crashes and restarts, each line is stored once.

The environment variable SEEDS sets the number of scenarios.
"""

import os
import random
from contextlib import closing

import pytest

from support.bc_watch import assert_same_lines, get_stored_texts, join_lines
from support.simulated_log import HEADERS, SimulatedLog
from support.simulated_watch import InProcessWatch, SimulatedClock, SubprocessWatch, SystemClock

SEEDS = range(int(os.environ.get("SEEDS", 80)))
ACTION_COUNT = 25
VOCABULARIES = [[], [], ["ok"], ["backup started", "backup ok", "disk full"]]


def create_watch(location, rng, clock, monkeypatch, **settings):
    """Return a watch with random settings, on a system with random limitations."""
    if rng.random() < 0.5:  # The lease test is unavailable, as on NFS or for another user's files.
        monkeypatch.setattr("filefeed.watch.tracking.change_tracker.has_writer", lambda fd: None)
    settings = {
        "include": rng.choice([(), (b"*.log",)]) if os.path.isdir(location) else (),
        "max_line_bytes": rng.choice([300, 3000, 1 << 20]),  # also the size of a chunk
        "once": rng.random() < 0.4,
        "no_text": rng.random() < 0.2,
        **settings,
    }
    return InProcessWatch(location, rng, clock, **settings)


def create_logs(names, rng, clock, header, vocabulary):
    os.makedirs("logs", exist_ok=True)
    return [SimulatedLog(f"logs/{name}", rng, clock, header, vocabulary) for name in names]


def choose_location(logs, rng):
    """Return the directory of `logs`, or their only file, directly or through a symlink."""
    os.symlink("logs", "current")
    if len(logs) > 1:
        return rng.choice(["logs", "current"])
    os.mkdir("links")
    os.symlink("../logs/a.log", "links/link.log")
    return rng.choice(["logs", "logs/a.log", "current/a.log", "links", "links/link.log"])


def run_scenario(logs, watch, rng, list_actions, action_count=ACTION_COUNT):
    """Run random operations on `logs` against `watch`, and return all written lines."""
    watch.drain_input()
    for log in logs:
        log.watch = watch
    for _ in range(action_count):
        rng.choice(list_actions(rng.choice(logs)))()
        watch.inject_random_event()
    for log in logs:
        log.write_random_lines()
        os.close(log.fd)
    logs[0].drain_everything()
    return [line for log in logs for line in log.written_lines]


def list_all_actions(log):
    return log.list_rotation_actions() + log.list_destructive_actions()


@pytest.mark.parametrize("seed", SEEDS)
def test_in_process_watch_stores_each_line_once(seed, monkeypatch):
    rng, clock = random.Random(seed), SimulatedClock(monkeypatch)
    names = rng.choice([["a.log"], ["a.log", "b.log"]])
    logs = create_logs(names, rng, clock, rng.choice(HEADERS), rng.choice(VOCABULARIES))
    with closing(create_watch(choose_location(logs, rng), rng, clock, monkeypatch)) as watch:
        written_lines = run_scenario(logs, watch, rng, list_all_actions)
    assert_same_lines(get_stored_texts(), written_lines)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_rotation_alone_causes_no_warning(seed, monkeypatch):
    rng, clock = random.Random(seed), SimulatedClock(monkeypatch)
    logs = create_logs(["a.log"], rng, clock, rng.choice(HEADERS[:-1]), rng.choice(VOCABULARIES))
    with closing(create_watch(choose_location(logs, rng), rng, clock, monkeypatch)) as watch:
        written_lines = run_scenario(logs, watch, rng, SimulatedLog.list_rotation_actions)
    assert_same_lines(get_stored_texts(), written_lines)
    assert watch.reporter.warnings == []


@pytest.mark.parametrize("seed", SEEDS[::40])
def test_hundreds_of_equal_logs_are_told_apart(seed, monkeypatch):
    rng, clock = random.Random(seed), SimulatedClock(monkeypatch)
    names = [f"host{number}.log" for number in range(200)]
    logs = create_logs(names, rng, clock, HEADERS[-1], ["ok"])
    with closing(create_watch("logs", rng, clock, monkeypatch)) as watch:
        watch.drain_input()
        for _ in range(3):  # As logrotate does, while the watch is suspended or stopped.
            for log in logs:
                rng.choice([log.rotate_by_rename, log.rotate_by_copytruncate])()
                log.compress_rotated_file()
            clock.advance_time(3)
            watch.inject_random_event()
            watch.drain_input()
        written_lines = run_scenario(logs, watch, rng, list_all_actions, action_count=0)
    assert_same_lines(get_stored_texts(), written_lines)


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_equal_files_with_dated_or_numbered_names_are_all_imported(seed, monkeypatch):
    rng, clock = random.Random(seed), SimulatedClock(monkeypatch)
    name_format = rng.choice(["backup-2027-01-{:02}.log", "part.{}.log", "day{}/backup.log"])
    lines = rng.choice([["ok"], ["started", "ok"], [f"step {number}" for number in range(60)]])
    [writer] = create_logs(["other.log"], rng, clock, [], [])
    os.close(writer.fd)
    kept_count, day_count = rng.randrange(3), 20
    with closing(create_watch("logs", rng, clock, monkeypatch)) as writer.watch:
        paths = [f"logs/{name_format.format(day + 1)}" for day in range(day_count)]
        for day, path in enumerate(paths):
            if day > kept_count:
                os.unlink(paths[day - kept_count - 1])
            os.makedirs(os.path.dirname(path), exist_ok=True)
            writer.write_file(path, join_lines(lines).encode())
            writer.drain_everything()
    assert_same_lines(get_stored_texts(), lines * day_count)
    assert writer.watch.reporter.warnings == []


@pytest.mark.parametrize("seed", SEEDS[::4])
def test_multiline_records_span_rotations_and_restarts(seed, monkeypatch):
    rng, clock = random.Random(seed), SimulatedClock(monkeypatch)
    [log] = create_logs(["a.log"], rng, clock, [], [])
    location = choose_location([log], rng)
    settings = {"multiline": "^E", "max_line_bytes": 1 << 20}
    with closing(create_watch(location, rng, clock, monkeypatch, **settings)) as watch:
        watch.drain_input()
        log.watch = watch
        for number in range(40):
            line = f"{'E' if not number or rng.random() < 0.4 else ' at'} {number}"
            log.written_lines.append(line)
            log.write_in_two_parts(log.fd, f"{line}\n".encode(), 0)
            log.let_time_pass()
            if rng.random() < 0.3:
                os.close(log.fd)
                log.path.rename(log.prepare_rotation_path())
                log.create_file()
                log.compress_rotated_file()
                clock.advance_time(3)
        os.close(log.fd)
        log.drain_everything()
    expected = "\n".join(log.written_lines).replace("\nE", "\0E").split("\0")
    assert_same_lines(get_stored_texts(), expected)


@pytest.mark.parametrize("seed", SEEDS[::40])
def test_command_stores_each_line_once(seed):
    rng = random.Random(seed)
    logs = create_logs(["a.log", "b.log"], rng, SystemClock(), rng.choice(HEADERS[:-1]), [])
    with closing(SubprocessWatch("logs", rng)) as watch:
        written_lines = run_scenario(logs, watch, rng, list_all_actions)
    assert_same_lines(get_stored_texts(), written_lines)
