"""idx-sql --summary."""

from support.index_stream import build_record

LATER = {"tstamp": 1800000000, "creation_date": 1750000000}


def load_with_summary(database, stream):
    """Return the last line that the client prints."""
    script = database.generate_sql(stream, "--summary").stdout
    return database.execute_script(script).stdout.decode().splitlines()[-1]


def build_records(names, **overrides):
    return b"".join(build_record(f"/{name}", name, **overrides) for name in names)


def test_summary_counts_each_file_once(database):
    assert load_with_summary(database, build_records("abcdefghij")) == (
        "10 new, 0 changed, 0 moved, 0 missing"
    )
    columns = "storage, identifier, identifier_hash, sha1, size, modification_date"
    database.execute_script(f"INSERT INTO sys_file ({columns}) SELECT {columns} FROM sys_file")
    database.load_index(build_records("abcdefghij"))  # adds the metadata of the duplicate rows
    stream = (
        build_records("abcde", missing=1, tstamp=1800000000)
        + build_record("/moved", "e", modification_date=5, **LATER)
        + build_record("/f", "g", **LATER)
        + build_record("/g", "f", **LATER)
        + build_records("hi", modification_date=5, **LATER)
        + build_records("jk")
    )
    assert load_with_summary(database, stream) == "1 new, 2 changed, 3 moved, 4 missing"
    assert load_with_summary(database, stream) == "0 new, 0 changed, 0 moved, 0 missing"


def test_summary_of_empty_input_has_zero_counts(database):
    assert load_with_summary(database, b"") == "0 new, 0 changed, 0 moved, 0 missing"
