"""The programmes of one input file, and the outcome of storing them."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from filefeed.ingest.model.delivery import Delivery
from filefeed.ingest.model.input_file import InputFile
from filefeed.ingest.model.programme import Identifier, PbcoreCollection, Programme

type Status = Literal["ingested", "updated", "repaired", "superseded", "unchanged"]

# How the stored object relates to a programme. "same_in_other_collection" means that the programme
# is the same, but was stored from a file without the attributes of this collection. "repaired"
# means that the programme has been used to restore files. "unpublished" occurs only in DOMS.
type Comparison = Literal[
    "absent",
    "withdrawn",
    "same",
    "same_in_other_collection",
    "different",
    "repaired",
    "unpublished",
]


@dataclass(slots=True)
class Change:
    """The effect of one programme on the repository."""

    programme: Programme
    pid: str | None  # for a new object, None until the repository assigns it
    comparison: Comparison
    status: Status

    @property
    def replaces_content(self) -> bool:
        """Whether the programme becomes the current content of its object."""
        return self.status in ("ingested", "updated")


@dataclass(slots=True)
class Submission:
    """One input file. After storing, it has either one change per programme, or an `error`."""

    file: InputFile
    programmes: list[Programme] = field(default_factory=list)
    collection: PbcoreCollection | None = None
    delivery: Delivery | None = None  # None for an operand, and until the router sets it
    is_resumed: bool = False  # an interrupted run may already have stored this file
    changes: list[Change] = field(default_factory=list)
    collection_pid: str | None = None  # of the object that has the file of `collection`, if any
    collection_status: Status = "unchanged"  # of that object
    error: str | None = None  # one line per cause


def collect_identifiers(submissions: Iterable[Submission]) -> set[Identifier]:
    """Return the identifiers of all programmes in `submissions`."""
    return {
        identifier
        for submission in submissions
        for programme in submission.programmes
        for identifier in programme.identifiers
    }
