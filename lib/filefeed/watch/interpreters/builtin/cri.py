"""The CRI logs of containerd and CRI-O: TIME STREAM TAGS MESSAGE."""

import re

from filefeed.watch.interpreters.base import ParseError
from filefeed.watch.interpreters.container_logs import Fragment, create_container_format

# The first of the colon-separated tags is P for a partial line, and F for a full line.
_match_line = re.compile(r"(?s)([!-~]++) (stdout|stderr) ([PF])(?::[^ ]*+)?(?: |\z)(.*)").fullmatch


def _parse_fragment(line: str) -> Fragment:
    if not (match := _match_line(line)):
        raise ParseError("expected a CRI log line: TIME stdout|stderr P|F MESSAGE", found=line)
    time, stream, tag, message = match.groups()
    return Fragment(time, stream, message, tag == "F")


FORMAT = create_container_format(_parse_fragment)
