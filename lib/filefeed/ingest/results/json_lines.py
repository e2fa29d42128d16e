"""Serializes the JSON lines that rtv-ingest writes to stdout."""

import json
import os

from filefeed.core.path_text import decode_lossless
from filefeed.ingest.model.submission import Submission

# The status of a file is the first of these that any of its objects has.
_STATUS_PRECEDENCE = "updated", "ingested", "repaired", "superseded", "unchanged"
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def encode_line(record: dict[str, object]) -> bytes:
    r"""Serialize `record`. A lone surrogate from `decode_lossless` becomes a \udcXX escape."""
    return _ENCODER.encode(record).encode(errors="backslashreplace") + b"\n"


def encode_result(submission: Submission, file_name: bytes, target: bytes | None = None) -> bytes:
    """Return the result line of `submission`, with `file_name` as the value of "file".

    `target` is the path that the file is moved to, if it is moved.
    """
    programmes = _describe_programmes(submission)
    statuses = {programme["status"] for programme in programmes}
    if submission.collection_pid:
        statuses.add(submission.collection_status)
    status = next((status for status in _STATUS_PRECEDENCE if status in statuses), "valid")
    record: dict[str, object] = {
        "file": decode_lossless(file_name),
        "status": status,
        "pid": None,
        "title": (submission.collection and submission.collection.title) or None,
        "error": None,
    }
    if len(programmes) == 1:
        record |= programmes[0] | {"status": status}
    if submission.error:
        record |= {"status": "failed", "pid": None, "error": submission.error}
    elif submission.collection:
        record |= {"programmes": programmes, "collection": submission.collection_pid}
    if target and (target_name := os.path.basename(target)) != file_name:
        record["renamed"] = decode_lossless(target_name)
    return encode_line(record)


def _describe_programmes(submission: Submission) -> list[dict[str, str | None]]:
    """Return the status, PID and title of each programme. Without changes, each is "valid"."""
    if submission.changes:
        return [
            {"status": change.status, "pid": change.pid, "title": change.programme.title}
            for change in submission.changes
        ]
    return [
        {"status": "valid", "pid": None, "title": programme.title}
        for programme in submission.programmes
    ]
