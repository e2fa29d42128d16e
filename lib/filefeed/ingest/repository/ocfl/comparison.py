"""Compares a programme with a stored object."""

from filefeed.ingest.model.programme import Programme
from filefeed.ingest.model.submission import Comparison, Submission
from filefeed.ingest.model.xml import is_equivalent_xml
from filefeed.ingest.repository.ocfl.objects import DATASTREAM_FILES, OcflObject, compute_digest


def compare_with_object(
    submission: Submission, programme: Programme, stored: OcflObject
) -> Comparison:
    """Compare `programme` with `stored`. A file that has the expected digest is not read."""
    if not _has_equivalent_content(submission, programme, stored):
        return "different"
    if submission.collection and stored.metadata.format > 1:
        reference = stored.metadata.collection
        if not reference or reference.attributes_hash != submission.collection.attributes_hash:
            return "same_in_other_collection"
    return "same"


def is_earlier_delivery(submission: Submission, programme: Programme, stored: OcflObject) -> bool:
    """Return whether `stored` has, in any version, every byte that `programme` would add."""
    digests = list(map(compute_digest, programme.datastreams.values()))
    if not submission.collection and stored.find_delivered_file():
        digests.append(submission.file.sha512)
    return all(digest in stored.inventory.manifest for digest in digests)


def _has_equivalent_content(
    submission: Submission, programme: Programme, stored: OcflObject
) -> bool:
    # Only a <program> has content outside its datastreams, such as the attributes of a fileUrl.
    if programme.summary.kind == "program" and (original := stored.find_delivered_file()):
        return _is_equivalent_file(submission.file.content, original.sha512, stored)
    stored_urls = [relation.object for relation in stored.metadata.relations]
    return programme.recording_urls == stored_urls and all(
        _is_equivalent_file(
            programme.datastreams.get(name), stored.digests_by_path.get(path), stored
        )
        for name, path in DATASTREAM_FILES.items()
    )


def _is_equivalent_file(data: bytes | None, digest: str | None, stored: OcflObject) -> bool:
    """Compare the XML `data` with the file of `stored` that has `digest`. None means absent."""
    if data is None or digest is None:
        return data is None and digest is None
    return compute_digest(data) == digest or is_equivalent_xml(stored.read_content(digest), data)
