"""Generates seeded directory trees with the mix of file types that a web site has."""

import io
import random
import shutil
from typing import NamedTuple

from PIL import Image

from support.files import wait_for_next_second

KB, MB = 1000, 1000**2
_RANDOM_POOL_BYTES = 8 * MB
_DIRECTORIES_PER_SECTION = 30
_TEXT_EXTENSIONS = ("txt", "html", "css")
# PDFs have their own tree, because the indexer reads their page size and its peers do not.
_SITE_EXTENSIONS = ("jpg", "jpg", "jpg", "png", "gz", "gz", *_TEXT_EXTENSIONS, "dat")


class SizeRange(NamedTuple):
    """`file_count` files with sizes between `min_bytes` and `max_bytes`."""

    file_count: int
    min_bytes: int
    max_bytes: int
    is_logarithmic: bool = False


class TreeSpec(NamedTuple):
    size_ranges: list[SizeRange]
    files_per_directory: int = 100
    extensions: tuple[str, ...] = _SITE_EXTENSIONS
    omit_extensions: bool = False


_SMALL_FILES = SizeRange(100_000, 200, 16 * KB)
_LARGE_FILES = SizeRange(6, 256 * MB, 256 * MB)
TREE_SPECS = {
    "small": TreeSpec([_SMALL_FILES]),
    "medium": TreeSpec([SizeRange(5000, 10 * KB, 3 * MB, is_logarithmic=True)]),
    "large": TreeSpec([_LARGE_FILES]),
    "flat": TreeSpec([_SMALL_FILES], files_per_directory=100_000, omit_extensions=True),
    "mixed": TreeSpec(
        [_LARGE_FILES._replace(file_count=3), _SMALL_FILES._replace(file_count=30_000)]
    ),
    "ten": TreeSpec([_SMALL_FILES._replace(file_count=10)]),
    "million": TreeSpec([SizeRange(1_000_000, 20, 200)]),
    "pdf": TreeSpec([_SMALL_FILES._replace(file_count=10_000)], extensions=("pdf",)),
}


def get_tree(directory, name, scale_factor=1):
    """Return the path of the tree `name` in `directory`, generating it unless it exists.

    Its file counts are multiplied by `scale_factor`.
    """
    root, marker_path = directory / name, directory / f"{name}.complete"
    description = f"{TREE_SPECS[name]} at scale {scale_factor:g}"
    if not marker_path.exists() or marker_path.read_text() != description:
        for path in directory.glob(f"{name}.*"):  # the marker and the indexes
            path.unlink()
        shutil.rmtree(root, ignore_errors=True)
        _write_tree(root, TREE_SPECS[name], scale_factor)
        wait_for_next_second()
        marker_path.write_text(description)
    return root


def _build_file_headers():
    """Return the first bytes of a file, by extension."""
    headers = {"gz": b"\x1f\x8b\x08\0", "html": b"<!DOCTYPE html>\n<html>"}
    for extension, image_format in ("jpg", "JPEG"), ("png", "PNG"), ("pdf", "PDF"):
        buffer = io.BytesIO()
        Image.new("RGB", (16, 12)).save(buffer, image_format)
        headers[extension] = buffer.getvalue()
    return headers


def _iter_sizes(size_ranges, scale_factor):
    rng = random.Random(2)
    for file_count, min_bytes, max_bytes, is_logarithmic in size_ranges:
        for _ in range(max(round(file_count * scale_factor), 1)):
            if is_logarithmic:
                yield int(min_bytes * (max_bytes / min_bytes) ** rng.random())
            else:
                yield rng.randint(min_bytes, max_bytes)


def _write_tree(root, spec, scale_factor):
    rng, headers = random.Random(1), _build_file_headers()
    random_bytes = rng.randbytes(_RANDOM_POOL_BYTES)
    random_text = random_bytes.translate(b"abcdefghijklmnopqrstuvwxyz   ,.\n" * 8)
    max_chunk_bytes = _RANDOM_POOL_BYTES // 2
    for file_index, size in enumerate(_iter_sizes(spec.size_ranges, scale_factor)):
        directory_index, index_in_directory = divmod(file_index, spec.files_per_directory)
        section_index = directory_index // _DIRECTORIES_PER_SECTION
        directory = root / f"section-{section_index}" / f"folder-{directory_index}"
        if not index_in_directory:
            directory.mkdir(parents=True)
        extension = rng.choice(spec.extensions)
        body = random_text if extension in _TEXT_EXTENSIONS else random_bytes
        # A PDF must end with its trailer, so that is repeated after the padding.
        header = headers.get(extension, b"")
        trailer = header[header.rindex(b"\nstartxref") :] if extension == "pdf" else b""
        suffix = "" if spec.omit_extensions else f".{extension}"
        with open(directory / f"file-{file_index}{suffix}", "wb") as file:
            remaining_bytes = size - file.write(header)
            while remaining_bytes > 0:
                offset = rng.randrange(max_chunk_bytes)
                chunk = body[offset : offset + min(remaining_bytes, max_chunk_bytes)]
                remaining_bytes -= file.write(chunk)
            file.write(trailer)
