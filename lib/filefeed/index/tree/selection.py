"""Convert DIR, --base and --files-from to a base directory and a trie of the paths to index."""

import os
import stat
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from filefeed.core import stdio
from filefeed.core.errors import FatalError, format_os_error
from filefeed.core.path_list import PathListParser
from filefeed.core.path_text import join_path, quote_path
from filefeed.core.reporter import Reporter

# A trie node that maps each selected entry of a directory to the selection below that entry.
# None selects a whole subtree. An entry with an empty dict is a single file.
type PathSelection = dict[bytes, PathSelection] | None

_READ_SIZE_BYTES = 1 << 16


class BaseDirectory(NamedTuple):
    """The directory that identifiers are relative to."""

    path: bytes
    prefixes: list[bytes]  # its absolute path and its path as given, each with a trailing slash


def find_base_directory(directories: list[bytes], base_option: bytes | None) -> BaseDirectory:
    """Return `base_option`, or if that is None, the common ancestor of `directories`."""
    for path in directories if base_option is None else [base_option, *directories]:
        if not stat.S_ISDIR(os.stat(path).st_mode):
            raise FatalError(
                f"{quote_path(path)}: not a directory (use --files-from to index single files)"
            )
    if base_option is not None:
        base_path = base_option
    elif len(directories) == 1:
        base_path = directories[0]
    else:
        base_path = os.path.commonpath(map(_make_absolute, directories))
    distinct_paths = dict.fromkeys((_make_absolute(base_path), os.path.normpath(base_path)))
    return BaseDirectory(base_path, [path.rstrip(b"/") + b"/" for path in distinct_paths])


def select_directories(base_path: bytes, directories: list[bytes]) -> PathSelection:
    """Return the selection of everything in `directories`, which must be below `base_path`."""
    # The extra level lets the base itself be selected as a whole subtree.
    parent_of_base: dict[bytes, PathSelection] = {b"": {}}
    for directory in directories:
        components = _get_relative_components(base_path, directory)
        if components is None:
            raise FatalError(_format_outside_base_error(directory, base_path))
        _insert_path(parent_of_base, (b"", *components), None)
    return parent_of_base[b""]


def select_listed_files(
    base_path: bytes, list_path: bytes, reporter: Reporter, *, is_null_delimited: bool
) -> PathSelection:
    """Return the selection of the files named in `list_path`, and report the invalid entries.

    A listed directory selects nothing, because `find` also lists the files in it.
    """
    selection: dict[bytes, PathSelection] = {}
    get_cached_components = cache(_get_relative_components)
    for path in _read_path_list(list_path, is_null_delimited):
        try:
            if stat.S_ISDIR(os.lstat(path).st_mode):
                continue
            directory, name = os.path.split(path)
            components = get_cached_components(base_path, directory)
        except OSError as error:
            reporter.report_error(format_os_error(error, path))
            continue
        if components is None:
            reporter.report_error(f"{_format_outside_base_error(path, base_path)} (see --base)")
        else:
            _insert_path(selection, (*components, name), {})
    return selection


def _format_outside_base_error(path: bytes, base_path: bytes) -> str:
    return f"{quote_path(path)}: not below the base directory {quote_path(base_path)}"


def _read_path_list(list_path: bytes, is_null_delimited: bool) -> Iterator[bytes]:
    """Yield the paths in the file `list_path`."""
    parser = PathListParser(stdio.format_input_name(list_path), is_null_delimited=is_null_delimited)
    with stdio.open_input(list_path) as file:
        while chunk := file.read(_READ_SIZE_BYTES):
            yield from parser.parse_chunk(chunk)
    yield from parser.parse_chunk(b"")


def _insert_path(
    node: dict[bytes, PathSelection], components: tuple[bytes, ...], leaf: PathSelection
) -> None:
    """Store `leaf` at `components` below `node`, unless that path is already selected."""
    for component in components[:-1]:
        child = node.setdefault(component, {})
        if child is None:
            return
        node = child
    if leaf is None or components[-1] not in node:
        node[components[-1]] = leaf


def _make_absolute(path: bytes) -> bytes:
    """Return `path` as an absolute, normalized path.

    Symlinks are preserved, except before a `..`, which refers to the parent of their target.
    """
    head, parent_reference, tail = (b"/" + path + b"/").rpartition(b"/../")
    if parent_reference:
        path = os.path.join(os.path.realpath((head + parent_reference)[1:]), tail.lstrip(b"/"))
    return b"/" + os.path.abspath(path).lstrip(b"/")


def _get_relative_components(base_path: bytes, directory: bytes) -> tuple[bytes, ...] | None:
    """Return the path components from `base_path` to `directory`, or None if it is outside.

    Either path may contain symlinks.
    """
    base_components = _split_path(_make_absolute(base_path))
    given_components = _split_path(_make_absolute(directory))
    if given_components[: len(base_components)] == base_components:
        return given_components[len(base_components) :]
    base_stat = os.stat(base_path)
    for components in given_components, _split_path(os.path.realpath(directory)):
        for depth in range(len(components) + 1):
            if os.path.samestat(os.stat(b"/" + join_path(*components[:depth])), base_stat):
                return components[depth:]
    return None


def _split_path(path: bytes) -> tuple[bytes, ...]:
    return tuple(filter(None, path.split(b"/")))
