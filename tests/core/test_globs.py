"""The patterns of --include and --exclude."""

import pytest

from filefeed.core.globs import GlobSet


@pytest.mark.parametrize(
    ("pattern", "path", "is_match_expected"),
    [
        ("*.log", "/a/b/x.log", True),
        ("*.log", "/a.log/x", False),
        ("b/x", "/a/b/x", True),
        ("b/x", "/ab/x", False),
        ("/b/x", "/a/b/x", False),
        ("./a/x", "/a/x", True),
        ("/base/a/x", "/a/x", True),
        ("cache/", "/a/cache", False),
        ("cache/", "/a/cache/", True),
    ],
)
def test_pattern_matches_name_or_path(pattern, path, is_match_expected):
    parent, _, name = path.rstrip("/").encode().rpartition(b"/")
    globs = GlobSet([pattern.encode()], [b"/base/"])
    unmatched = globs.filter_unmatched(parent + b"/", [name], are_directories=path.endswith("/"))
    assert unmatched == ([] if is_match_expected else [name])
