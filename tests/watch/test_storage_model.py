"""Random commits, replacements, retention and reinterpretation, compared with a model."""

import json
import os
import random
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import count

import pytest

from filefeed.core.errors import FatalError
from filefeed.core.reporter import Reporter
from filefeed.watch import batch as batch_module
from filefeed.watch.batch import Batch, RecordChunk
from filefeed.watch.position import RecordIdRef
from filefeed.watch.settings import Collection, Settings
from filefeed.watch.storage import destinations, id_ranges, retention
from filefeed.watch.storage.mysql import MySqlStore
from filefeed.watch.storage.reader import RecordReader
from filefeed.watch.storage.reinterpretation import reinterpret_records
from filefeed.watch.storage.sink import Sink, read_watch_status
from filefeed.watch.storage.sqlite import SqliteStore

SEEDS = range(int(os.environ.get("SEEDS", 6)))
ACTION_COUNT = 60
RETENTION_SECONDS_BY_WATCH = {"a": 100, "b": 300, "c": 0}
COLLECTION = Collection(b"home", "ds", "c")


@dataclass
class ModelRecord:
    watch: str
    text: str
    time: datetime
    has_error: bool


def read_texts_by_id(reader):
    return {
        record_id: text
        for page in reader.iter_new_records()
        for record_id, text in zip(page.columns["_id"], page.columns["_txt"], strict=True)
    }


class Scenario:
    """Three watches of one collection, a follower, and a clock that can go back."""

    def __init__(self, rng, database, stack):
        self.rng = rng
        self.database = database
        self.stack = stack
        self.reporter = Reporter("model")
        self.now = datetime(2027, 1, 1, tzinfo=UTC)
        self.text_numbers = count()
        self.last_id = 0
        self.records = {}
        self.owners_by_id = {}  # Also of the expired records.
        self.changed_ids = set()  # Since the follower last read.

    def start_watches(self):
        os.makedirs("home/ds")
        self.sinks = {}
        for name in RETENTION_SECONDS_BY_WATCH:
            server = self.database and self.open_store()
            sink = Sink(self.get_settings(name), name, server, "", self.reporter)
            self.sinks[name] = self.stack.enter_context(closing(sink))
            sink.resume_watch()
        self.store = self.open_store()
        self.follower = RecordReader(self.store)

    def get_settings(self, name):
        into = "mysql" if self.database else "sqlite"
        seconds = RETENTION_SECONDS_BY_WATCH[name]
        return Settings(COLLECTION, name.encode(), into=into, retention_seconds=seconds)

    def open_store(self):
        if self.database:
            store = MySqlStore(self.database.url.encode(), "c", self.reporter)
        else:
            store = SqliteStore(COLLECTION, self.reporter, create=False)
        return self.stack.enter_context(closing(store))

    def execute_sql(self, statement, *parameters):
        return self.store.run_transaction(lambda: self.store.execute(statement, *parameters))

    def commit_records(self, watch, ids, replaced_ref=None):
        texts = [f"text {next(self.text_numbers)}" for _ in ids]
        errors = {index: "error" for index in range(len(ids)) if self.rng.random() < 0.3}
        chunk = RecordChunk(texts, 0, errors_by_index=errors, replaced_ref=replaced_ref)
        chunk.fields = [{"old": 1} for _ in ids]
        batch = Batch()
        batch.add_chunk(watch.encode(), chunk)
        self.sinks[watch].write_batch(batch)
        for index, record_id in enumerate(ids):
            self.records[record_id] = ModelRecord(watch, texts[index], self.now, index in errors)
            self.owners_by_id[record_id] = watch
        self.changed_ids.update(ids)

    def append_records(self):
        first_id = self.last_id + 1
        self.last_id += self.rng.randint(1, 4)
        self.commit_records(self.rng.choice("aaabc"), range(first_id, self.last_id + 1))

    def replace_record(self, record_id=None):
        record_id = record_id or self.rng.randint(1, self.last_id)
        old_record = self.records.get(record_id)
        self.commit_records(self.owners_by_id[record_id], [record_id], RecordIdRef(record_id))
        [(text,)] = self.execute_sql("SELECT _time FROM c WHERE _id = ?", record_id)
        time = self.records[record_id].time = datetime.fromisoformat(text)
        if old_record:
            assert time == max(self.now, old_record.time + timedelta(microseconds=1))

    def change_clock(self):
        self.now += timedelta(seconds=self.rng.randint(-60, 150))

    def delete_expired_records(self, watch):
        while self.sinks[watch].delete_expired_records():
            pass

    def apply_retention(self):
        watch = self.rng.choice("abc")
        self.delete_expired_records(watch)
        if seconds := RETENTION_SECONDS_BY_WATCH[watch]:
            self.records = {
                record_id: record
                for record_id, record in self.records.items()
                if record.watch != watch or record.time >= self.now - timedelta(seconds=seconds)
            }

    def reinterpret_records(self):
        errors_only = self.rng.random() < 0.5

        def parse_records(page):
            ids = page.columns["_id"]
            errors = {index: "new" for index in range(len(ids)) if self.rng.random() < 0.3}
            for index, record_id in enumerate(ids):
                assert self.records[record_id].has_error or not errors_only
                self.records[record_id].has_error = index in errors
            if self.rng.random() < 0.5:  # The replacement must win over the stale result.
                self.replace_record(self.rng.choice(ids))
            return [{"new": 1} for _ in ids], errors

        list(reinterpret_records(self.store, parse_records, errors_only))
        assert self.execute_sql("SELECT _id FROM c WHERE _error = 'new' AND old = 1") == []

    def check_follower(self):
        expected = {
            record_id: self.records[record_id].text
            for record_id in self.changed_ids & self.records.keys()
        }
        assert read_texts_by_id(self.follower) == expected
        self.changed_ids.clear()

    def check_time_range(self):
        since = self.now + timedelta(seconds=self.rng.randint(-300, 50))
        until = since + timedelta(seconds=self.rng.randint(0, 300))
        expected = {
            record_id: record.text
            for record_id, record in self.records.items()
            if since <= record.time < until
        }
        assert read_texts_by_id(RecordReader(self.store, 0, since, until)) == expected

    def check_all_records(self):
        expected = {record_id: record.text for record_id, record in self.records.items()}
        assert read_texts_by_id(RecordReader(self.store)) == expected
        for name, sink in self.sinks.items():
            sink.write_batch(Batch())  # This updates the local copy of a watch into a server.
            state = read_watch_status(self.get_settings(name), name, self.reporter).state
            records = [record for record in self.records.values() if record.watch == name]
            assert state.record_count == len(records)
            assert state.error_count == sum(record.has_error for record in records)


@pytest.fixture(params=["sqlite", "mysql"])
def server_database(request):
    """The MariaDB database, or None for SQLite."""
    return request.getfixturevalue("mysql") if request.param == "mysql" else None


@pytest.fixture
def scenario(request, server_database, monkeypatch):
    """A started Scenario. Ranges and transactions are small, so that it reaches their limits."""

    class FakeDatetime(datetime):
        @classmethod
        def now(cls, timezone):
            return scenario.now

    for module in batch_module, destinations:
        monkeypatch.setattr(module, "datetime", FakeDatetime)
    monkeypatch.setattr(destinations, "_RETENTION_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(id_ranges, "MAX_MERGED_IDS", 8)
    monkeypatch.setattr(retention, "_MAX_RECORDS_PER_TRANSACTION", 3)
    with ExitStack() as stack:
        scenario = Scenario(random.Random(getattr(request, "param", 0)), server_database, stack)
        scenario.start_watches()
        yield scenario


@pytest.mark.parametrize("scenario", SEEDS, indirect=True)
def test_random_operations_match_model(scenario):
    actions = [
        *[scenario.append_records, scenario.change_clock] * 3,
        *[scenario.replace_record, scenario.apply_retention] * 2,
        scenario.reinterpret_records,
        scenario.check_follower,
        scenario.check_time_range,
        scenario.check_all_records,
    ]
    scenario.append_records()
    for _ in range(ACTION_COUNT):
        scenario.rng.choice(actions)()
    scenario.check_follower()
    scenario.check_all_records()


def test_internal_tables_do_not_grow_under_retention(scenario):
    for record_id in range(1, 41):
        scenario.commit_records("a", [record_id])
        scenario.replace_record(record_id)
        scenario.now += timedelta(seconds=30)
        scenario.delete_expired_records("a")
    for table in "c", "_ranges", "_replacements":
        assert len(scenario.execute_sql(f"SELECT 1 FROM {table}")) <= 3, table


def test_time_range_reads_only_nearby_ids(scenario, monkeypatch):
    for first_id in range(1, 50_000, 10_000):
        scenario.now += timedelta(days=1)
        scenario.commit_records("c", range(first_id, first_id + 10_000))
    since = scenario.now - timedelta(days=2)
    statements = []
    execute = scenario.store.execute
    monkeypatch.setattr(
        scenario.store,
        "execute",
        lambda statement, *args: statements.append(statement) or execute(statement, *args),
    )
    reader = RecordReader(scenario.store, 0, since, since + timedelta(days=1))
    assert list(read_texts_by_id(reader)) == list(range(20_001, 30_001))
    record_queries = [statement for statement in statements if "FROM `c` WHERE" in statement]
    assert "BETWEEN 20001 AND 30000" in record_queries[0]
    assert all("AND 30000" in query for query in record_queries)


def test_records_of_older_release_are_indexed_at_next_commit(scenario):
    """A release without _ranges may still run, here as the watch b."""
    scenario.commit_records("b", [1])
    scenario.commit_records("a", [2])
    for statement in (
        "INSERT INTO c (_id, _file, _txt, _host, _time)"
        " VALUES (3, 'b', 'older', '', '2027-01-01T00:00:00.000000Z')",
        "UPDATE _collections SET last_id = 3",
    ):
        scenario.execute_sql(statement)
    assert 3 in read_texts_by_id(RecordReader(scenario.store, since=scenario.now))
    scenario.commit_records("a", [4])
    assert 3 in read_texts_by_id(RecordReader(scenario.store, since=scenario.now))
    scenario.now += timedelta(days=1)
    for watch, expected_ids in ("a", [1, 3]), ("b", []):
        scenario.delete_expired_records(watch)
        assert list(read_texts_by_id(RecordReader(scenario.store))) == expected_ids


def test_printed_replacement_is_later_although_clock_went_back(scenario, capfd):
    settings = Settings(COLLECTION, b"log", into="-")
    for text, replaced_ref in ("part", None), ("partial", RecordIdRef(1)):
        with closing(Sink(settings, "log", None, "json", scenario.reporter)) as sink:
            sink.resume_watch()
            batch = Batch()
            batch.add_chunk(b"log", RecordChunk([text], 0, replaced_ref=replaced_ref))
            sink.write_batch(batch)
        scenario.now -= timedelta(hours=1)
    old_record, new_record = map(json.loads, capfd.readouterr().out.splitlines())
    assert new_record["_time"] > old_record["_time"]


def test_follower_stops_if_collection_is_created_again(scenario):
    """The ids start again, so the follower would skip records."""
    scenario.execute_sql("DROP TABLE c")
    scenario.store.create_collection()
    with pytest.raises(FatalError, match="collection c was dropped"):
        scenario.check_follower()


@pytest.mark.parametrize("server_database", ["sqlite"], indirect=True)
def test_sqlite_file_stops_growing_under_retention(scenario):
    page_counts = []
    for first_id in range(1, 40_000, 1000):
        scenario.commit_records("a", range(first_id, first_id + 1000))
        scenario.now += timedelta(seconds=30)
        scenario.delete_expired_records("a")
        page_counts.append(scenario.execute_sql("PRAGMA page_count")[0][0])
    assert page_counts[-1] <= 1.2 * page_counts[10]
