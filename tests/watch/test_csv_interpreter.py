"""The csv interpreter on files with a preamble or with invalid quotes."""

import pytest

from support.bc_watch import dump_collection, get_fields, import_once
from support.files import append_to_file, write_file

TABLE = "name,score\nAda,1\nBo,2\n"
ROWS = [{"name": "Ada", "score": 1}, {"name": "Bo", "score": 2}]
TITLES = [
    "Scores\n",
    "Scores\nExported today\n\n",
    "Scores,\n,\n",
    '"Scores, 2027"\n',
    '5" disks\n',
    "# a\n" * 30,
]


def import_csv(mode="line", *options, **run_options):
    return list(map(get_fields, import_once("in", mode, "csv", *options, **run_options)))


@pytest.mark.parametrize(
    "type_line", ["#TYPE System.Diagnostics.Process", "#TYPE Selected.System.IO.FileInfo"]
)
def test_powershell_type_line_is_skipped(type_line):
    write_file("in/a", f"{type_line}\n{TABLE}")
    assert import_csv() == ROWS
    assert import_csv("file") == [{"rows": ROWS}]


@pytest.mark.parametrize("title", TITLES)
def test_title_is_reported_and_rows_are_parsed(title):
    write_file("in/a", title + TABLE)
    title_record, *rows = import_csv(expect_stderr=True)
    assert "a title before the header row" in title_record["_error"]
    assert rows == ROWS
    assert import_csv("file", expect_stderr=True)[0]["rows"] == ROWS


@pytest.mark.parametrize("title", ["Exported Jan 5, 2027", "Account;12"])
def test_title_with_separator_is_not_the_header(title):
    write_file("in/a", f"{title}\na;b;c\n1;2;3\n4;5;6\n")
    assert import_csv(expect_stderr=True)[1:] == [
        {"a": 1, "b": 2, "c": 3},
        {"a": 4, "b": 5, "c": 6},
    ]


def test_title_and_header_may_be_written_separately():
    write_file("in/a", "")
    for text, expect_stderr in ("Scores\n", False), ("name,score\n", True), ("Ada,1\nBo,2\n", True):
        append_to_file("in/a", text)
        import_csv(expect_stderr=expect_stderr)
    title_record, *rows = map(get_fields, dump_collection())
    assert "title" in title_record["_error"]
    assert rows == ROWS


def test_from_end_finds_header_below_title():
    write_file("in/a", f"Scores\n{TABLE}")
    import_csv("line", "--from-end")
    append_to_file("in/a", "Cy,3\n")
    assert import_csv("line", "--from-end") == [{"name": "Cy", "score": 3}]


def test_single_column_header_may_be_written_before_its_rows():
    write_file("in/a", "name\n")
    assert import_csv() == []
    append_to_file("in/a", "Ada\n")
    assert import_csv() == [{"name": "Ada"}]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a,b\nx;y;z,1\nu;v;w,2\n", [{"a": "x;y;z", "b": 1}, {"a": "u;v;w", "b": 2}]),
        ("a,b,c\nx,y\nu,v\n", [{"a": "x", "b": "y"}, {"a": "u", "b": "v"}]),
        ("a\nx\ny; z\nw\n", [{"a": "x"}, {"a": "y; z"}, {"a": "w"}]),
        ('a,b\n1,say;"hi\n2,x|"y\n', [{"a": 1, "b": 'say;"hi'}, {"a": 2, "b": 'x|"y'}]),
    ],
)
def test_first_row_is_header_and_only_its_separator_counts(text, expected):
    write_file("in/a", text)
    assert import_csv() == expected
    assert import_csv("file") == [{"rows": expected}]


def test_separator_of_earlier_run_decides_where_quotes_open():
    write_file("in/a", "a,b\n")
    import_csv()
    append_to_file("in/a", '1,say;"hi\n2,x"\n')
    assert import_csv() == [{"a": 1, "b": 'say;"hi'}, {"a": 2, "b": 'x"'}]


@pytest.mark.parametrize(
    "later_text", ["Ada,1\nBo,2\n", "Ada,1\nBo,2", 'Ada,1\n"Bo",2\n', '"Ada","1"\n"Bo","2"\n']
)
def test_unclosed_quote_costs_one_row(later_text):
    write_file("in/a", f'name,score\nCy,"3\n{later_text}')
    invalid_row, *rows = import_csv(expect_stderr=True)
    assert "expected a closing quote" in invalid_row["_error"]
    assert [{name: row[name] for name in ("name", "score")} for row in rows] == ROWS
    assert import_csv("file", expect_stderr=True)[0]["rows"] == ROWS


def test_unclosed_quote_in_large_file_costs_one_row():
    write_file("in/a", 'a,b\n1,"x\n' + "2,y\n" * 25_000)
    assert import_csv(expect_stderr=True)[1:] == [{"a": 2, "b": "y"}] * 25_000


def test_quoted_field_may_be_completed_by_later_write():
    write_file("in/a", 'a,b\n1,"first\nsecond\n')
    import_csv(expect_stderr=True)
    append_to_file("in/a", 'third"\n')
    import_csv()
    assert list(map(get_fields, dump_collection())) == [{"a": 1, "b": "first\nsecond\nthird"}]
