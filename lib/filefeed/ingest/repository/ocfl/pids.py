"""Derives the PIDs of new objects."""

import re
import uuid
from collections.abc import Iterator
from itertools import count

from filefeed.ingest.model.programme import Programme

COLLECTION_PID_PREFIX = "collection:"
PID_PATTERN = re.compile(r"uuid:[0-9a-f-]{36}|collection:[0-9a-f]{40}")

_PID_NAMESPACE = uuid.UUID("6f1c2a0e-8d3b-4c57-a9e1-4b7d52c0f386")


def iter_candidate_pids(programme: Programme) -> Iterator[str]:
    """Yield the endless sequence of possible PIDs for a new object of `programme`.

    The first is derived from the primary identifier, which may be a series code. The others are
    derived from all identifiers and a counter.
    """
    prefix = b"instantiation\0" if programme.summary.kind == "instantiation" else b""
    yield _format_pid(prefix + programme.identity[0].to_key())
    all_keys = b"\0".join(sorted(identifier.to_key() for identifier in programme.identifiers))
    for number in count(1):
        yield _format_pid(b"%b%b\0\0%d" % (prefix, all_keys, number))


def derive_collection_pid(file_digest: str) -> str:
    """Return the PID of the object that stores the collection file with `file_digest`."""
    return COLLECTION_PID_PREFIX + file_digest[:40]


def _format_pid(name: bytes) -> str:
    return f"uuid:{uuid.uuid5(_PID_NAMESPACE, name)}"
