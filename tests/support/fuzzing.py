"""Random mutation of parser input."""

_FRAGMENTS = [
    b'"', b'","', b"\\", b"\n", b"\r", b"\0", b"%", b"%b", b"-", b"/", b"9" * 25, b"\xff", b"UID",
    b"file:", b"meta:", b"'", b"\xef\xbb\xbf", b"0", b"7", b"\x1f", b"@", b":", b"[", b"?", b"(",
    b"",
]  # fmt: skip


def mutate_bytes(rng, data):
    """Return `data` with up to five insertions, deletions or replacements chosen by `rng`."""
    for _ in range(rng.choice([1, 1, 2, 5])):
        offset = rng.randrange(len(data) + 1)
        fragment, deleted_length = rng.choice(_FRAGMENTS), rng.choice([0, 0, 1, 3, 45])
        data = data[:offset] + fragment + data[offset + deleted_length :]
    return data
