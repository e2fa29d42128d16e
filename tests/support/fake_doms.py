"""A fake DOMS server on the loopback interface.

It enforces the object state rules, and validates each SOAP message against the schema of
`doms_wsdl`. If ../shared is present, it also validates each against the real service's schema.
"""

import base64
import re
import threading
import uuid
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from xml.sax.saxutils import escape

from lxml import etree

from support.doms_wsdl import DOMS_NAMESPACE, render_schema, render_wsdl

REAL_WSDL_DIRECTORY = Path(__file__).parents[3] / "shared/radio-tv/doms"
SOAP_NAMESPACE = "http://schemas.xmlsoap.org/soap/envelope/"
DC_NAMESPACE = "http://purl.org/dc/elements/1.1/"
HAS_FILE = "http://doms.statsbiblioteket.dk/relations/default/0/1/#hasFile"
TEMPLATE_PID = "doms:Template_Program"
USERNAME = "archivist"
PASSWORD = "s3crét word"

IN_PROGRESS = "I"
PUBLISHED = "A"
DELETED = "D"

# An unquoted value in Fedora's field search. A space would start the next condition, an operator
# needs a backslash, and an apostrophe is rejected with or without one.
_CONDITION_VALUE = re.compile(r"(?:[^ =~<>'\\]|\\[^'])*")


class SoapFaultError(Exception):
    """Makes the server send a SOAP fault. The argument is the name of the DOMS exception."""


class RawResponseError(Exception):
    """Makes the server send `status` and `body` instead of a SOAP message, as a proxy may."""

    def __init__(self, status, body):
        super().__init__(status, body)
        self.status = status
        self.body = body


@dataclass
class DomsObject:
    """One stored object. `relations` is a set of (predicate, target PID)."""

    state: str = IN_PROGRESS
    label: str = ""
    datastreams: dict = field(default_factory=dict)
    relations: set = field(default_factory=set)

    def get_identifiers(self):
        """Return the identifiers in the DC datastream."""
        dublin_core = etree.fromstring(self.datastreams.get("DC", "<dc/>"))
        return [element.text for element in dublin_core.iter(f"{{{DC_NAMESPACE}}}identifier")]


def _render_elements(**values):
    return "".join(f"<{name}>{escape(str(value))}</{name}>" for name, value in values.items())


def _parse_relation(request):
    target_pid = request.findtext("relation/object").removeprefix("info:fedora/")
    return request.findtext("relation/predicate"), target_pid


class FakeDoms(ThreadingHTTPServer):
    """A DOMS that has a recording for each of `recording_urls`, and serves inside a `with` block.

    `before_operation` and `after_operation` are hooks that are called with the name of each
    operation. They may raise `SoapFaultError`, `RawResponseError`, or `ConnectionError` to close
    the connection without a response. `violations` lists the client's protocol errors.
    The methods in camel case implement the SOAP operations of the same names.
    """

    def __init__(self, recording_urls):
        super().__init__(("127.0.0.1", 0), _RequestHandler)
        self.wsdl_url = f"http://127.0.0.1:{self.server_port}/central/?wsdl"
        self.serves_real_wsdl = False
        self.recording_pids = {url: f"uuid:{uuid.uuid4()}" for url in recording_urls}
        self.objects = {}
        self.calls = []
        self.violations = []
        self.clear_hooks()
        self._template = DomsObject(
            PUBLISHED, datastreams={"PBCORE": "<x/>", "RITZAU_ORIGINAL": "<x/>"}
        )
        self._lock = threading.Lock()
        self._schemas = [etree.XMLSchema(etree.fromstring(render_schema()))]
        if REAL_WSDL_DIRECTORY.exists():
            real_schema_path = REAL_WSDL_DIRECTORY / "centralWebservice.xsd"
            self._schemas.append(etree.XMLSchema(file=str(real_schema_path)))

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception_info):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Print no traceback: tests kill clients and drop connections on purpose."""

    def clear_hooks(self):
        self.before_operation = self.after_operation = lambda operation: None

    def get_states(self):
        """Return the sorted states of all objects."""
        return sorted(stored.state for stored in self.objects.values())

    def add_object(self, pid, old_identifiers):
        """Store an unpublished copy of the template as `pid`, with `old_identifiers` in its DC."""
        identifiers = "".join(_render_elements(identifier=text) for text in [pid, *old_identifiers])
        dublin_core = f'<dc xmlns="{DC_NAMESPACE}">{identifiers}</dc>'
        self.objects[pid] = DomsObject(datastreams=self._template.datastreams | {"DC": dublin_core})

    def execute_operation(self, request, authorization):
        """Return the response XML for the element `request`, given the Authorization header."""
        operation = etree.QName(request).localname
        self._validate_message(request)
        credentials = base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
        if authorization != f"Basic {credentials}":
            raise SoapFaultError("InvalidCredentialsException")
        self.before_operation(operation)
        with self._lock:
            self.calls.append(operation)
            body = getattr(self, operation)(request) or ""
        self.after_operation(operation)
        tag = f"c:{operation}Response"
        response = f'<{tag} xmlns:c="{DOMS_NAMESPACE}">{body}</{tag}>'
        if body:  # For an unknown recording, the real server omits an element that is required.
            self._validate_message(etree.fromstring(response))
        return response

    def _validate_message(self, message):
        with self._lock:
            for schema in self._schemas:
                if not schema.validate(message):
                    self.violations.append(str(schema.error_log))

    def _get_object(self, pid):
        if pid != TEMPLATE_PID and pid not in self.objects:
            raise SoapFaultError("InvalidResourceException")
        return self.objects.get(pid, self._template)

    def _get_writable_object(self, request):
        stored = self._get_object(request.findtext("pid"))
        if stored.state != IN_PROGRESS:
            self.violations.append(f"{request.tag} on an object in state {stored.state}")
            raise SoapFaultError("InvalidCredentialsException")
        return stored

    def _set_state(self, request, state):
        for element in request.iterfind("pids"):
            self._get_object(element.text).state = state

    def getFileObjectWithURL(self, request):
        pid = self.recording_pids.get(request.findtext("URL"))
        return pid and _render_elements(pid=pid)

    def findObjectFromDCIdentifier(self, request):
        """Return at most one exact match, the oldest, even if it is deleted."""
        query = request.findtext("string")
        if not _CONDITION_VALUE.fullmatch(query):
            self.violations.append(f"Fedora cannot parse identifier={query} as one condition")
            raise SoapFaultError("MethodFailedException")
        value = re.sub(r"\\(.)", r"\1", query, flags=re.DOTALL)
        pids = (pid for pid, stored in self.objects.items() if value in stored.get_identifiers())
        return (pid := next(pids, None)) and _render_elements(pids=pid)

    def newObject(self, request):
        if request.findtext("pid") != TEMPLATE_PID:
            raise SoapFaultError("InvalidResourceException")
        pid = f"uuid:{uuid.uuid4()}"
        self.add_object(pid, [element.text for element in request.iterfind("oldID")])
        return _render_elements(string=pid)

    def getObjectProfile(self, request):
        pid = request.findtext("pid")
        stored = self._get_object(pid)
        body = _render_elements(
            pid=pid, title=stored.label, state=stored.state, createdDate=0, modifiedDate=0, type="x"
        )
        for name in stored.datastreams:
            profile = _render_elements(
                id=name, label="", mimeType="text/xml", formatUri="", internal="true"
            )
            body += f"<datastreams>{profile}</datastreams>"
        return f"<objectProfile>{body}</objectProfile>"

    def setObjectLabel(self, request):
        self._get_writable_object(request).label = request.findtext("name")

    def modifyDatastream(self, request):
        datastreams = self._get_writable_object(request).datastreams
        datastreams[request.findtext("datastream")] = request.findtext("contents")

    def getDatastreamContents(self, request):
        datastreams = self._get_object(request.findtext("pid")).datastreams
        name = request.findtext("datastream")
        if name not in datastreams:
            raise SoapFaultError("InvalidResourceException")
        return _render_elements(string=datastreams[name])

    def addRelation(self, request):
        self._get_writable_object(request).relations.add(_parse_relation(request))

    def deleteRelation(self, request):
        self._get_writable_object(request).relations.discard(_parse_relation(request))

    def getNamedRelations(self, request):
        pid = request.findtext("pid")
        relations = [
            _render_elements(subject=pid, predicate=predicate, object=target_pid, literal=0)
            for predicate, target_pid in self._get_object(pid).relations
            if predicate == request.findtext("predicate")
        ]
        return "".join(f"<relation>{relation}</relation>" for relation in relations)

    def markPublishedObject(self, request):
        self._set_state(request, PUBLISHED)

    def markInProgressObject(self, request):
        self._set_state(request, IN_PROGRESS)

    def deleteObject(self, request):
        self._set_state(request, DELETED)


class _RequestHandler(BaseHTTPRequestHandler):
    """Serves the WSDL on GET, and passes the SOAP request of a POST to `FakeDoms`."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        """Write no access log."""

    def _send_xml(self, status, body):
        self.send_response(status)
        self.send_header("Content-Type", "text/xml; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        if self.server.serves_real_wsdl:
            extension = "wsdl" if self.path.endswith("?wsdl") else "xsd"
            body = (REAL_WSDL_DIRECTORY / f"centralWebservice.{extension}").read_bytes()
        else:
            body = render_wsdl().encode()
        self._send_xml(200, body)

    def do_POST(self):
        envelope = etree.fromstring(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path != "/central/":
            self.server.violations.append(f"expected a POST to /central/, found {self.path}")
        request = envelope.find(f"{{{SOAP_NAMESPACE}}}Body")[0]
        try:
            body = self.server.execute_operation(request, self.headers["Authorization"])
            status = 200
        except SoapFaultError as fault:
            detail = f'<detail><c:{fault} xmlns:c="{DOMS_NAMESPACE}">no</c:{fault}></detail>'
            summary = _render_elements(faultcode="s:Server", faultstring=f"a {fault}")
            body = f"<s:Fault>{summary}{detail}</s:Fault>"
            status = 500
        except RawResponseError as response:
            self._send_xml(response.status, response.body)
            return
        reply = f'<s:Envelope xmlns:s="{SOAP_NAMESPACE}"><s:Body>{body}</s:Body></s:Envelope>'
        self._send_xml(status, reply.encode())
