"""Which PBCore 2 records are the same programme, --id-source, and look-up by identifier."""

import random
from collections import defaultdict

import pytest

from filefeed.ingest.model.identity import IdentityIndex
from filefeed.ingest.model.programme import Identifier, Programme, Summary
from support.files import write_file
from support.programmes import make_collection, make_instantiation, make_record, number_files
from support.rtv_ingest import (
    OVERWRITE,
    count_valid_objects,
    get_statuses,
    get_values,
    run_failing_ingest,
    run_ingest,
    run_once,
    show_object,
)


@pytest.fixture(params=["ocfl", "doms"])
def each_backend(request):
    if request.param == "doms":
        request.getfixturevalue("doms")


def ingest_records(*identifier_lists, args=OVERWRITE, **options):
    """Ingest one record per space-separated string of SOURCE:VALUE identifiers."""
    records = (make_record(*identifiers.split(" ")) for identifiers in identifier_lists)
    return run_once(number_files(records), *args, **options)


@pytest.mark.usefixtures("each_backend")
@pytest.mark.parametrize(
    ("first", "second", "expected_object_count"),
    [
        ("series:s tape:1", "tape:1 series:s", 1),
        ("series:s tape:1", "tape:1", 1),
        ("tape:1", "series:s tape:1", 1),
        ("tape:1", "tape\u3000:\xa01\u2003", 1),
        ("series:s tape:1", "series:s tape:2", 2),
        ("local:s local:1", "local:s local:2", 2),
        ("tape:1", "reel:1", 2),
    ],
)
def test_records_are_matched_by_all_identifiers(first, second, expected_object_count):
    results = ingest_records(first, second, second)
    assert len(set(get_values(results, "pid"))) == expected_object_count
    assert results[2]["status"] == "unchanged"


@pytest.mark.usefixtures("each_backend")
def test_ambiguous_record_fails_until_id_source_is_set():
    first_result, result = ingest_records("tape:1 a:x", "tape:1 b:y", expected_status=1)
    assert first_result["pid"] in result["error"]
    assert "--id-source" in result["error"]
    (result,) = run_ingest("--retry", "--once", "--id-source=tape", *OVERWRITE)
    assert result["pid"] == first_result["pid"]


@pytest.mark.usefixtures("each_backend")
def test_record_is_found_if_only_the_combination_of_identifiers_is_unique():
    records = [f"series:{series} episode:{episode}" for series in "ab" for episode in "12"]
    results = ingest_records(*records, *records)
    assert get_statuses(results) == ["ingested"] * 4 + ["unchanged"] * 4


@pytest.mark.usefixtures("each_backend")
def test_instantiation_is_not_the_description_with_the_same_identifier():
    files = [make_record("MCU:v1"), make_instantiation("v1", "MCU")] * 2
    results = run_once(number_files(files), *OVERWRITE)
    assert get_statuses(results) == ["ingested", "ingested", "unchanged", "unchanged"]


def test_series_code_alone_fails_if_it_matches_several_episodes():
    *results, failed = ingest_records("s:a tape:1", "s:a tape:2", "s:a", expected_status=1)
    for result in results:
        assert result["pid"] in failed["error"]


def test_id_source_ignores_other_identifiers():
    write_file("config/ingest_config.sh", "IDSOURCE=tape")
    results = ingest_records("s:a tape:1", "s:b tape:1", "s:a tape:2", "s:a", expected_status=1)
    assert get_statuses(results) == ["ingested", "updated", "ingested", "failed"]
    assert "no identifier with IDSOURCE 'tape'; found 's'" in results[3]["error"]
    assert get_statuses(run_once({"media.xml": make_instantiation("a.mov")})) == ["ingested"]


def test_episodes_of_a_series_get_distinct_objects():
    episodes = [make_record("series:s", f"tape:{number}") for number in range(600)]
    files = number_files([make_collection(*episodes[:300]), *episodes[300:]])
    assert set(get_statuses(run_once(files))) == {"ingested"}
    assert set(get_statuses(run_once(number_files(episodes)))) == {"unchanged"}
    assert count_valid_objects() == 601


def test_identifier_of_several_objects_lists_them():
    results = ingest_records("series:s tape:1", "series:s tape:2")
    assert show_object(" 2 ")["pid"] == results[1]["pid"]
    for mode in "--show", "--extract", "--withdraw":
        stderr = run_failing_ingest(mode, "s")
        for result in results:
            assert f"s: {result['pid']} Harbour" in stderr
    assert len(run_ingest("--list")) == 2


def classify_pair(left, right):
    """Apply the rule of rtv-ingest(1) to two sets of identifiers, without an index."""
    if left <= right or right <= left:
        return "same"
    differing_sources = {source for source, _ in left - right} & {
        source for source, _ in right - left
    }
    return "different" if differing_sources or not left & right else "ambiguous"


def test_index_agrees_with_pairwise_rule():
    rng = random.Random(6)
    all_identifiers = [Identifier(source, value) for source in "abcd" for value in "123"]
    index = IdentityIndex()
    records = {}
    match_counts = defaultdict(int)
    for _ in range(600):
        identifiers = rng.sample(all_identifiers, rng.randint(1, 5))
        programme = Programme(Summary("description", identifiers, None, None), "", {}, [], 1)
        actual = {
            match.name: "ambiguous" if match.is_ambiguous else "same"
            for match in index.iter_matches(programme)
        }
        for name, stored in records.items():
            expected = classify_pair(stored, set(identifiers))
            assert actual.get(name, "different") == expected
            match_counts[expected] += 1
        name = str(rng.randrange(100))
        records[name] = set(identifiers)
        index.set_record(name, "description", identifiers)
    assert len(match_counts) == 3
