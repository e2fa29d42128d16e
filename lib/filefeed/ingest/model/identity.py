"""Decides by their identifiers whether two records describe the same programme.

Records of different kinds never do. Two Radio-TV programs do if they share an identifier. Two
PBCore 2 records do if the identifiers of one include all those of the other. They do not if they
share none, or if each has a value that the other lacks in the same source. Any other pair is
ambiguous.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import msgspec

from filefeed.ingest.errors import InvalidInputError
from filefeed.ingest.model.programme import Identifier, Kind, Programme

# The kind of a record and its number of identifiers per source, as JSON.
type Shape = str

_MAX_NAMED_MATCHES = 5


def get_shape(kind: Kind, identifiers: Collection[Identifier]) -> Shape:
    return _encode_shape(kind, tuple(sorted(identifier.source for identifier in identifiers)))


@lru_cache(maxsize=1024)
def _encode_shape(kind: Kind, sorted_sources: tuple[str, ...]) -> Shape:
    return msgspec.json.encode((kind, dict(Counter(sorted_sources)))).decode()


@lru_cache(maxsize=1024)
def _decode_shape(shape: Shape) -> tuple[str, dict[str, int]]:
    return msgspec.json.decode(shape, type=tuple[str, dict[str, int]])


class Match(NamedTuple):
    """A record that is, or if `is_ambiguous` may be, the same programme."""

    name: str
    is_ambiguous: bool


@dataclass(slots=True)
class _Record:
    shape: Shape
    identifiers: set[Identifier]  # may lack those that `add_identifier` was not called for
    primary_identifier: Identifier | None = None


class IdentityIndex:
    """Records by name, which is a PID or describes a position in the input.

    The records of an identifier are grouped by shape. The shape determines how many identifiers
    a match must share, so a search does not visit every episode that has the same series code.
    """

    def __init__(self) -> None:
        self._records: dict[str, _Record] = {}
        self._names: dict[Identifier, dict[Shape, set[str]]] = {}

    def __contains__(self, name: str) -> bool:
        return name in self._records

    def has_identifier(self, identifier: Identifier) -> bool:
        return identifier in self._names

    def add_identifier(self, name: str, shape: Shape, identifier: Identifier) -> None:
        """Add one identifier of the record `name`. Those that no search uses may be omitted."""
        if name not in self._records:
            self._records[name] = _Record(shape, set())
        self._records[name].identifiers.add(identifier)
        self._names.setdefault(identifier, {}).setdefault(shape, set()).add(name)

    def set_record(self, name: str, kind: Kind, identifiers: list[Identifier]) -> None:
        """Add or replace the record `name`. `identifiers` are distinct, the primary one first."""
        shape = get_shape(kind, identifiers)
        self._records[name] = _Record(shape, set(), next(iter(identifiers), None))
        for identifier in identifiers:
            self.add_identifier(name, shape, identifier)

    def merge_programme(self, name: str, programme: Programme) -> None:
        """Add the identifiers of `programme` to the record `name`, which may be new."""
        previous = self._records[name].identifiers if name in self._records else ()
        identifiers = list(dict.fromkeys([*programme.identifiers, *previous]))
        self.set_record(name, programme.summary.kind, identifiers)

    def iter_matches(self, programme: Programme) -> Iterator[Match]:
        """Yield the records that are not certainly different from `programme`."""
        identity = programme.identity
        names_by_shape = [self._names.get(identifier, {}) for identifier in identity]
        for shape in set().union(*names_by_shape):
            kind, stored_counts = _decode_shape(shape)
            if kind != programme.summary.kind:
                continue
            if kind == "program":
                min_shared_count, is_ambiguous = 1, False
            else:
                counts = Counter(identifier.source for identifier in identity)
                min_shared_count = (counts & Counter(stored_counts)).total()
                is_subset = min_shared_count in (len(identity), sum(stored_counts.values()))
                is_ambiguous = not (is_subset or programme.id_source)
            # A match is in `min_shared_count` of the sets, so the largest ones can be skipped.
            name_sets = sorted((names.get(shape, set()) for names in names_by_shape), key=len)
            for name in set().union(*name_sets[: len(identity) - min_shared_count + 1]):
                record = self._records[name]
                shared_count = len(record.identifiers.intersection(identity))
                if record.shape == shape and shared_count >= min_shared_count:
                    yield Match(name, is_ambiguous)

    def resolve_programme(self, programme: Programme) -> str | None:
        """Return the name of the record that is the same programme, or None if there is none.

        Raise InvalidInputError if the identifiers do not determine that.
        """
        matches = sorted(self.iter_matches(programme))
        if not matches:
            return None
        if len(matches) == 1 and not matches[0].is_ambiguous:
            return matches[0].name
        names = [match.name for match in matches]
        listing = " and ".join(names[:_MAX_NAMED_MATCHES])
        if len(names) > _MAX_NAMED_MATCHES:
            listing += f" and {len(names) - _MAX_NAMED_MATCHES:,} more"
        if programme.summary.kind == "program":
            raise InvalidInputError(f"the identifiers match different objects: {listing}")
        if equal_name := self._find_equal_record(programme, names):
            return equal_name
        raise InvalidInputError(
            f"the identifiers partly match those of {listing}; "
            "set --id-source (IDSOURCE) to the source that identifies a programme"
        )

    def _find_equal_record(self, programme: Programme, names: list[str]) -> str | None:
        """Return the one of `names` that has exactly the identifiers of `programme`, if any.

        A repository from filefeed 0.1 can have several, with different primary identifiers.
        """
        shape = get_shape(programme.summary.kind, programme.identifiers)
        equal_records = {
            name: record
            for name in names
            if (record := self._records[name]).shape == shape
            and record.identifiers.issuperset(programme.identifiers)
        }
        for name, record in equal_records.items():
            if len(equal_records) == 1 or record.primary_identifier == programme.identifiers[0]:
                return name
        return None
