"""Implements the `Repository` protocol on DOMS: create an object, write it, then publish it."""

from collections.abc import Callable
from contextlib import suppress
from itertools import chain
from typing import Any, Protocol

from lxml import etree

from filefeed.core.path_text import quote_path
from filefeed.ingest.errors import InvalidInputError
from filefeed.ingest.filesystem import ensure_directories, ensure_private_directory
from filefeed.ingest.model.identity import IdentityIndex
from filefeed.ingest.model.input_file import InputFile
from filefeed.ingest.model.programme import HAS_FILE_PREDICATE, Programme
from filefeed.ingest.model.submission import Change, Comparison, Submission
from filefeed.ingest.model.xml import XML_WHITESPACE, Element, create_xml_parser, is_equivalent_xml
from filefeed.ingest.parser.documents import summarize_datastream
from filefeed.ingest.parser.radio_tv import GALLUP_TAG, RITZAU_TAG
from filefeed.ingest.repository.doms.identifiers import (
    derive_surrogate,
    escape_search_term,
    format_dc_identifier,
    list_search_terms,
    parse_dc_identifier,
)
from filefeed.ingest.repository.doms.soap_client import ResourceNotFoundError, SoapClient
from filefeed.ingest.repository.doms.unpublished import UnpublishedObjects
from filefeed.ingest.settings import Settings

_DC_IDENTIFIER_TAG = "{http://purl.org/dc/elements/1.1/}identifier"
_FEDORA_URI_PREFIX = "info:fedora/"

# The Fedora object states: active, inactive and deleted.
_PUBLISHED, _UNPUBLISHED, _DELETED = "A", "I", "D"

# DOMS cannot delete a datastream, so one that a programme lacks is set to an empty element.
_EMPTY_DATASTREAMS = {
    "RITZAU_ORIGINAL": etree.tostring(etree.Element(RITZAU_TAG)),
    "GALLUP_ORIGINAL": etree.tostring(etree.Element(GALLUP_TAG)),
    "GALLUP_LEGACY": etree.tostring(etree.Element(GALLUP_TAG)),
}


class PidList(Protocol):
    """The durable list of the objects that one input file has left unpublished."""

    def add_pid(self, pid: str) -> None: ...

    def remove_pid(self, pid: str) -> None: ...


class DomsRepository:
    """The DOMS server at `settings.wsdl_url`. `Repository` documents the public methods.

    `get_pid_list` returns the `PidList` of an input file.
    """

    max_batch_files = 1

    def __init__(self, settings: Settings, get_pid_list: Callable[[InputFile], PidList]) -> None:
        self._directories = settings.directories
        self._get_pid_list = get_pid_list
        self._client = SoapClient(settings.wsdl_url, settings.username, settings.password)
        self._call_operation = self._client.call_operation
        self._unpublished = UnpublishedObjects(self._directories.work)
        self._recording_pids: dict[str, str] = {}  # by URL, for the current batch
        self._term_chains: dict[str, list[str]] = {}  # see `_find_live_object`; by first term

    def prepare_batch(self, on_progress: Callable[[], None] = lambda: None) -> None:
        ensure_private_directory(self._directories.work)
        ensure_directories(self._directories.failed, self._unpublished.directory)
        self._recording_pids.clear()
        self._client.load_service()

    def load_identities(self, programmes: list[Programme]) -> IdentityIndex:
        """Read the identifiers of each object that a search term of `programmes` finds."""
        self._term_chains.clear()
        identities = IdentityIndex()
        for programme in programmes:
            for term in list_search_terms(programme):
                if term not in self._term_chains:
                    pid = self._find_live_object(term)
                    if pid and pid not in identities:
                        self._load_identity(pid, programme, identities)
        return identities

    def _find_live_object(self, term: str) -> str | None:
        """Return the PID of an object that has `term` and is not deleted, if there is one.

        A deleted object hides its successor from the search. The successor therefore has a further
        term, derived from the deleted PID. The terms that were searched go into `_term_chains`.
        """
        terms = self._term_chains[term] = []
        next_term = term
        while next_term not in terms:
            terms.append(next_term)
            query = escape_search_term(next_term)
            pids = self._call_operation("findObjectFromDCIdentifier", string=query) or ()
            for pid in filter(None, pids):
                if self._get_object_state(pid) != _DELETED:
                    return str(pid)
                next_term = derive_surrogate(term, pid)
        return None

    def _load_identity(self, pid: str, programme: Programme, identities: IdentityIndex) -> None:
        """Add to `identities` the object `pid`, which a search term of `programme` has found.

        DC may lack secondary identifiers, and PBCORE is not yet written in a new object.
        """
        dc_identifiers = _get_dc_identifiers(self._read_dublin_core(pid)) - {pid}
        kind = programme.summary.kind
        identifiers = [
            identifier
            for identifier in programme.identifiers
            if format_dc_identifier(identifier) in dc_identifiers
        ]
        if kind != "program":
            dc_identifiers -= set(map(format_dc_identifier, identifiers))
            identifiers += filter(None, map(parse_dc_identifier, sorted(dc_identifiers)))
            with suppress(ResourceNotFoundError, etree.XMLSyntaxError):
                pbcore = etree.tostring(self._read_datastream(pid, "PBCORE"))
                if summary := summarize_datastream(pbcore):
                    kind, identifiers = summary.kind, summary.identifiers + identifiers
        identities.set_record(pid, kind, list(dict.fromkeys(identifiers)))

    def _list_dc_identifiers(self, programme: Programme) -> list[str]:
        """Return the identifiers of `programme`, followed by the surrogates that find it."""
        chains = (self._term_chains[term] for term in list_search_terms(programme))
        dc_identifiers = map(format_dc_identifier, programme.identifiers)
        return list(dict.fromkeys(chain(dc_identifiers, *chains)))

    def compare_programme(
        self, submission: Submission, programme: Programme, pid: str | None
    ) -> Comparison:
        """Also resolve the recordings. An object that an ingest left unpublished is "absent"."""
        self._resolve_recordings(programme)
        if not pid:
            return "absent"
        profile = self._call_operation("getObjectProfile", pid=pid)
        if profile.state != _PUBLISHED:
            is_own = pid in self._unpublished or any(
                identifier in self._unpublished for identifier in programme.identifiers
            )
            return "absent" if is_own else "unpublished"
        self._unpublished.remove_entries(pid, *programme.identifiers)
        expected = _get_expected_datastreams(programme, profile)
        is_same = (
            profile.title == programme.title
            and expected.keys() <= {datastream.id for datastream in profile.datastreams}
            and self._read_related_pids(pid) == self._get_recording_pids(programme)
            and all(self._has_datastream(pid, name, data) for name, data in expected.items())
        )
        return "same" if is_same else "different"

    def get_version_time_ns(self, pid: str) -> int:
        return 0  # the modification time in DOMS is also that of edits by other clients

    def complete_plan(self, submission: Submission, identities: IdentityIndex) -> None:
        """Do nothing: DOMS assigns the PIDs, and a batch has one file."""

    def store_changes(self, submissions: list[Submission]) -> None:
        if not submissions:
            return
        (submission,) = submissions
        pid_list = self._get_pid_list(submission.file)
        comment = f"rtv-ingest: {quote_path(submission.file.name)}"
        for change in submission.changes:
            if change.replaces_content:
                try:
                    self._publish_change(change, pid_list, comment)
                except InvalidInputError as error:
                    line_number = change.programme.line_number
                    raise InvalidInputError(f"line {line_number}: {error}") from None
            if change.status != "superseded":
                pid_list.remove_pid(str(change.pid))

    def delete_unpublished_object(self, pid: str) -> bool:
        """Delete the object `pid` if it is unpublished, and return whether it was deleted.

        Raise InvalidInputError if `pid` is malformed, or rtv-ingest did not create the object.
        """
        if not pid.isprintable() or ":" not in pid:
            raise InvalidInputError(f"expected a PID, found {quote_path(pid.encode())}")
        is_unpublished = self._get_object_state(pid) == _UNPUBLISHED
        if is_unpublished:
            if pid not in self._unpublished:
                raise InvalidInputError(
                    f"{pid} is kept unpublished, because it may predate the failed ingest"
                )
            comment = "rtv-ingest: left by a failed ingest"
            self._call_operation("deleteObject", pids=[pid], comment=comment)
        self._unpublished.remove_entries(pid)
        return is_unpublished

    def _publish_change(self, change: Change, pid_list: PidList, comment: str) -> None:
        """Create or update one object. Its PID is in `pid_list` before it is modified."""
        programme = change.programme
        object_exists = bool(change.pid)
        if not change.pid:
            self._unpublished.add_entry(programme.identifiers[0])
            change.pid = self._client.create_object(self._list_dc_identifiers(programme), comment)
        pid = change.pid
        pid_list.add_pid(pid)
        if change.status == "ingested":
            self._unpublished.add_entry(pid)
            self._unpublished.remove_entries(*programme.identifiers)
        else:
            self._call_operation("markInProgressObject", pids=[pid], comment=comment)
        if object_exists:
            self._add_identifiers(pid, programme, comment)
        self._call_operation("setObjectLabel", pid=pid, name=programme.title, comment=comment)
        profile = self._call_operation("getObjectProfile", pid=pid)
        for name, data in _get_expected_datastreams(programme, profile).items():
            self._write_datastream(pid, name, data.decode(), comment)
        self._update_relations(pid, programme, comment)
        self._call_operation("markPublishedObject", pids=[pid], comment=comment)
        self._unpublished.remove_entries(pid)

    def _add_identifiers(self, pid: str, programme: Programme, comment: str) -> None:
        """Add to the object `pid` the identifiers of `programme` that it lacks."""
        dublin_core = self._read_dublin_core(pid)
        stored = _get_dc_identifiers(dublin_core)
        expected = self._list_dc_identifiers(programme)
        if missing := [dc_identifier for dc_identifier in expected if dc_identifier not in stored]:
            for dc_identifier in missing:
                etree.SubElement(dublin_core, _DC_IDENTIFIER_TAG).text = dc_identifier
            contents = etree.tostring(dublin_core, encoding="unicode")
            self._write_datastream(pid, "DC", contents, comment)

    def _update_relations(self, pid: str, programme: Programme, comment: str) -> None:
        """Make the hasFile relations of the object `pid` equal the recordings of `programme`."""
        expected_pids = self._get_recording_pids(programme)
        for recording_pid in sorted(self._read_related_pids(pid) ^ expected_pids):
            relation = {
                "subject": _FEDORA_URI_PREFIX + pid,
                "predicate": HAS_FILE_PREDICATE,
                "object": _FEDORA_URI_PREFIX + recording_pid,
                "literal": False,
            }
            operation = "addRelation" if recording_pid in expected_pids else "deleteRelation"
            self._call_operation(operation, pid=pid, relation=relation, comment=comment)

    def _resolve_recordings(self, programme: Programme) -> None:
        """Look up the PID of each recording of `programme`, for `_get_recording_pids`."""
        for url in programme.recording_urls:
            recording_pid = self._call_operation("getFileObjectWithURL", URL=url)
            if not recording_pid:
                raise InvalidInputError(
                    f"DOMS has no recording with the URL {quote_path(url.encode())}"
                )
            self._recording_pids[url] = recording_pid

    def _get_recording_pids(self, programme: Programme) -> set[str]:
        return {self._recording_pids[url] for url in programme.recording_urls}

    def _read_related_pids(self, pid: str) -> set[str]:
        """Return the targets of the hasFile relations of the object `pid`."""
        relations = self._call_operation("getNamedRelations", pid=pid, predicate=HAS_FILE_PREDICATE)
        return {
            relation.object.removeprefix(_FEDORA_URI_PREFIX)
            for relation in relations or ()
            if not relation.literal
        }

    def _get_object_state(self, pid: str) -> str:
        """Return the Fedora state of the object `pid`. A missing object counts as deleted."""
        try:
            return str(self._call_operation("getObjectProfile", pid=pid).state)
        except ResourceNotFoundError:
            return _DELETED

    def _has_datastream(self, pid: str, name: str, expected_xml: bytes) -> bool:
        """Return whether the datastream `name` of `pid` is equivalent to `expected_xml`."""
        try:
            return is_equivalent_xml(etree.tostring(self._read_datastream(pid, name)), expected_xml)
        except etree.XMLSyntaxError:
            return False

    def _read_dublin_core(self, pid: str) -> Element:
        try:
            return self._read_datastream(pid, "DC")
        except etree.XMLSyntaxError:
            raise InvalidInputError(f"the DC datastream of {pid} is not XML") from None

    def _read_datastream(self, pid: str, name: str) -> Element:
        text = self._call_operation("getDatastreamContents", pid=pid, datastream=name) or ""
        return etree.fromstring(text.strip().encode(), create_xml_parser(encoding="UTF-8"))

    def _write_datastream(self, pid: str, name: str, contents: str, comment: str) -> None:
        self._call_operation(
            "modifyDatastream", pid=pid, datastream=name, contents=contents, comment=comment
        )


def _get_dc_identifiers(dublin_core: Element) -> set[str]:
    return {
        (element.text or "").strip(XML_WHITESPACE)
        for element in dublin_core.iter(_DC_IDENTIFIER_TAG)
    }


def _get_expected_datastreams(programme: Programme, profile: Any) -> dict[str, bytes]:
    """Return the datastreams that the object with `profile` must have to represent `programme`."""
    empty_datastreams = {
        datastream.id: _EMPTY_DATASTREAMS[datastream.id]
        for datastream in profile.datastreams
        if datastream.id in _EMPTY_DATASTREAMS
    }
    return empty_datastreams | programme.datastreams
