"""The settings of a scan, parsed from the arguments of sys-file-indexer."""

from typing import NamedTuple

from filefeed.core.arguments import Arguments, parse_integer
from filefeed.core.process_pool import MAX_WORKERS, get_cpu_count
from filefeed.index.format.record import INT32_MAX

DEFAULT_STORAGE = 1
DEFAULT_PROCESSING_PATH = b"/_processed_/"

_MAX_SHARDS = 1_000_000


class Settings(NamedTuple):
    """The options that determine which files are indexed, and how."""

    base_prefixes: list[bytes]  # see BaseDirectory.prefixes
    storage: int  # the uid of the TYPO3 storage
    use_md5: bool
    lowercase: bool
    trust_mtime: bool
    verify: bool
    typo3: bool
    # The directories of TYPO3's generated images, relative to the base, with a slash at both ends.
    processing_paths: list[bytes]
    exclude_patterns: list[bytes]
    shard_index: int  # counted from 0
    shard_count: int
    worker_count: int


def parse_storage(arguments: Arguments) -> int | None:
    """Return the value of --storage, or None if it is not given."""
    if arguments["--storage"] is None:
        return None
    return parse_integer("--storage", arguments["--storage"], 0, INT32_MAX)


def parse_settings(arguments: Arguments, base_prefixes: list[bytes]) -> Settings:
    """Validate `arguments`, and return them as Settings together with `base_prefixes`."""
    shard_count = parse_integer("--wg", arguments["--wg"], 1, _MAX_SHARDS)
    storage = parse_storage(arguments)
    shard_number = parse_integer("--w", arguments["--w"], 1, shard_count)
    workers_per_cpu = parse_integer("--multi", arguments["--multi"], 1, MAX_WORKERS)
    return Settings(
        base_prefixes=base_prefixes,
        storage=DEFAULT_STORAGE if storage is None else storage,
        use_md5=arguments["--md5"],
        lowercase=arguments["--lowercase"],
        trust_mtime=arguments["--trust-mtime"],
        verify=arguments["--verify"] is not None,
        typo3=arguments["--typo3"],
        processing_paths=[DEFAULT_PROCESSING_PATH] if arguments["--typo3"] else [],
        exclude_patterns=arguments["--exclude"],
        shard_index=shard_number - 1,
        shard_count=shard_count,
        worker_count=workers_per_cpu * get_cpu_count(),
    )
