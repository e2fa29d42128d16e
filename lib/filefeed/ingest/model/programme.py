"""A broadcast programme: the content of one repository object."""

from typing import Literal, NamedTuple

# The predicate of the relation from a programme to each of its recordings.
HAS_FILE_PREDICATE = "http://doms.statsbiblioteket.dk/relations/default/0/1/#hasFile"

DATASTREAM_NAMES = (
    "PBCORE",
    "RITZAU_ORIGINAL",
    "GALLUP_ORIGINAL",
    "GALLUP_LEGACY",
    "PROGRAM_BROADCAST",
)

# A Radio-TV <program>, a PBCore 2 description document, or a PBCore 2 instantiation document.
type Kind = Literal["program", "description", "instantiation"]


class Identifier(NamedTuple):
    """An identifier of a programme, in the system that `source` names."""

    source: str
    value: str

    def to_key(self) -> bytes:
        """Return a unique byte string. The separator is NUL, which XML text cannot contain."""
        return f"{self.source}\0{self.value}".encode()


class Summary(NamedTuple):
    """The fields by which a programme is found and listed."""

    kind: Kind
    identifiers: list[Identifier]  # distinct, with the primary identifier first
    date: str | None
    channel: str | None


class Programme(NamedTuple):
    """One programme, as parsed from an input file."""

    summary: Summary
    title: str
    datastreams: dict[str, bytes]  # XML documents in UTF-8, by datastream name
    recording_urls: list[str]
    line_number: int  # of its description element in the input file
    id_source: str = ""  # if not empty, only the identifiers with this source identify it

    @property
    def identifiers(self) -> list[Identifier]:
        return self.summary.identifiers

    @property
    def identity(self) -> list[Identifier]:
        """The identifiers that decide which object the programme belongs to."""
        if not self.id_source:
            return self.identifiers
        return [other for other in self.identifiers if other.source == self.id_source]


class PbcoreCollection(NamedTuple):
    """What a pbcoreCollection has apart from its programmes."""

    title: str  # may be empty
    attributes_hash: str  # of all attributes of the root element
