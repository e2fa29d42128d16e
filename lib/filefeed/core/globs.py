"""Matching of the --include and --exclude patterns."""

import fnmatch
import re
from collections.abc import Sequence

from filefeed.core.path_text import decode_lossless


class GlobSet:
    """A set of shell `patterns`, matched against paths below a base directory.

    A pattern without a slash matches a name at any depth. One with a slash matches the end of a
    path. A leading slash, `./` or one of `base_prefixes` (each ending in a slash) anchors it at
    the base directory. A trailing slash restricts it to directories.
    """

    def __init__(self, patterns: Sequence[bytes], base_prefixes: Sequence[bytes] = ()) -> None:
        name_regexes, path_regexes = [], []
        for pattern in patterns:
            is_directory_only, pattern = pattern.endswith(b"/"), pattern.rstrip(b"/")
            if b"/" not in pattern and not is_directory_only:
                name_regexes.append(fnmatch.translate(decode_lossless(pattern)))
                continue
            variants = [pattern if pattern.startswith((b"/", b"*")) else b"*/" + pattern]
            variants += [
                pattern[len(prefix) - 1 :]
                for prefix in [b"./", *base_prefixes]
                if pattern.startswith(prefix)
            ]
            end_anchor = r"/\z" if is_directory_only else r"/?\z"
            path_regexes += [
                fnmatch.translate(decode_lossless(variant)).removesuffix(r"\z") + end_anchor
                for variant in variants
            ]
        self._match_name = re.compile("|".join(name_regexes)).match if name_regexes else None
        self._match_path = re.compile("|".join(path_regexes)).match if path_regexes else None

    def filter_unmatched(
        self, parent_path: bytes, names: list[bytes], *, are_directories: bool = False
    ) -> list[bytes]:
        """Return the `names` that match no pattern.

        `parent_path` is their directory relative to the base, with a slash at both ends.
        """
        if self._match_name:
            names = [name for name in names if not self._match_name(decode_lossless(name))]
        if self._match_path:
            suffix = b"/" if are_directories else b""
            names = [
                name
                for name in names
                if not self._match_path(decode_lossless(parent_path + name + suffix))
            ]
        return names
