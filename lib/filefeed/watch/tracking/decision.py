"""What the matchers decide about a file without a position. They change no state themselves."""

from enum import Enum, auto
from typing import NamedTuple

from filefeed.watch.position import Position
from filefeed.watch.tracking.file_table import TrackedFile


class Action(Enum):
    """What to do with the file. `position` and `origin` are the members of its decision."""

    IMPORT = auto()  # read it from its start
    CONTINUE = auto()  # move `position` to it, from the file that has that position, if any
    FORK = auto()  # attach a copy of `position`, whose file may still be written
    SKIP_CONTENT = auto()  # attach a position at its end: `position` accounts for its content
    SKIP_BINARY = auto()  # attach a position that records that it is not text
    IGNORE = auto()  # match it again when it changes
    DEFER = auto()  # match it again when it or its active log changes
    RETRY = auto()  # match it again shortly, after `origin`, if any, was read to its end
    # `position` does not describe the content of its inode any more. Orphan it, and match again.
    INVALIDATE = auto()


class Decision(NamedTuple):
    """An action and its parameters."""

    action: Action
    position: Position | None = None
    origin: TrackedFile | None = None
    # Where reading continues: for IMPORT at the first byte that is not NUL, for SKIP_CONTENT after
    # the copied content, and otherwise after the last stored line if an edit has moved it.
    offset: int | None = None
    warning: str = ""  # why the action may store lines twice


RETRY = Decision(Action.RETRY)


def import_in_doubt(cause: str) -> Decision:
    """Return the decision for a file that may be new or known, which `cause` explains."""
    return Decision(Action.IMPORT, warning=f"{cause}; importing all of it, which may repeat lines")
