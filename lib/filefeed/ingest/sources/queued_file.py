"""The item type of both file queues."""

from typing import NamedTuple


class QueuedFile(NamedTuple):
    """A file that waits for a worker. `size_bytes` is used only to limit the size of a batch."""

    path: bytes
    size_bytes: int
