"""Calls the DOMS web service, and classifies its errors as input, transient or fatal errors."""

from typing import Any
from urllib.parse import unquote_to_bytes, urlsplit

import requests
import zeep
from lxml import etree

from filefeed.core.errors import FatalError
from filefeed.ingest.errors import InvalidInputError, TransientError
from filefeed.ingest.model.xml import create_xml_parser

_TEMPLATE_PID = "doms:Template_Program"
_BINDING_NAME = "{http://central.doms.statsbiblioteket.dk/}CentralWebservicePortBinding"
_SOAP_NS = "{http://schemas.xmlsoap.org/soap/envelope/}"
_TIMEOUT_SECONDS = 60
_MAX_MESSAGE_LENGTH = 1000
_TRANSPORT_ERRORS = requests.RequestException, zeep.exceptions.Error, etree.XMLSyntaxError


class ResourceNotFoundError(InvalidInputError):
    """DOMS has no such object or datastream."""


class _MethodFailedError(InvalidInputError):
    """An ambiguous SOAP fault: either DOMS rejected the content, or its own backend is down."""


class SoapClient:
    """A client of the service at `wsdl_url`.

    If `username` or `password` is empty, the one in `wsdl_url` applies. Messages include neither.
    """

    def __init__(self, wsdl_url: str, username: bytes, password: bytes) -> None:
        try:
            url = urlsplit(wsdl_url)
        except ValueError:
            url = urlsplit("")
        if url.scheme not in ("http", "https") or not url.hostname:
            raise FatalError("WSDL: expected a URL that starts with http:// or https://")
        username = username or unquote_to_bytes(url.username or "")
        password = password or unquote_to_bytes(url.password or "")
        url = url._replace(netloc=url.netloc.rpartition("@")[2])
        self._wsdl_url = url.geturl()
        self._endpoint_url = url._replace(query="").geturl()
        self._session = requests.Session()
        self._session.auth = (username, password) if username else None  # type: ignore[assignment]
        self._session.hooks["response"].append(self._check_response)
        self._service_proxy: Any = None

    def load_service(self) -> None:
        """On the first call, read the WSDL and test the credentials.

        The HTTP connection is closed afterwards, so that forked workers do not share it.
        """
        if self._service_proxy is not None:
            return
        transport = zeep.Transport(  # type: ignore[no-untyped-call]
            timeout=_TIMEOUT_SECONDS, operation_timeout=_TIMEOUT_SECONDS, session=self._session
        )
        settings = zeep.Settings(strict=False, xml_huge_tree=True)
        try:
            client = zeep.Client(self._wsdl_url, transport=transport, settings=settings)  # type: ignore[no-untyped-call]
            self._service_proxy = client.create_service(_BINDING_NAME, self._endpoint_url)  # type: ignore[no-untyped-call]
            self._check_health()
        except _TRANSPORT_ERRORS as error:
            raise self._convert_transport_error(error) from None
        except ValueError:
            raise FatalError(f"{self._wsdl_url}: not the WSDL of a DOMS service") from None
        finally:
            self._session.close()

    def call_operation(self, operation: str, **arguments: object) -> Any:
        """Call the idempotent `operation` with `arguments`, and return its result.

        A MethodFailedException is retried once. It counts as an input error only if a health
        check succeeds after both attempts.
        """
        try:
            return self._send_request(operation, arguments)
        except _MethodFailedError:
            self._check_health()
        try:
            return self._send_request(operation, arguments)
        except _MethodFailedError:
            self._check_health()
            raise

    def create_object(self, dc_identifiers: list[str], comment: str) -> str:
        """Create an unpublished object with `dc_identifiers`, and return its PID.

        The request is not retried, because the object may exist even after an error response.
        """
        arguments = {"pid": _TEMPLATE_PID, "oldID": dc_identifiers, "comment": comment}
        try:
            return str(self._send_request("newObject", arguments))
        except InvalidInputError as error:
            raise self._create_transient_error(error) from None

    def _check_health(self) -> None:
        """Raise TransientError unless both the search index and the object store respond."""
        try:
            self._send_request("findObjectFromDCIdentifier", {"string": _TEMPLATE_PID})
            self._send_request("getObjectProfile", {"pid": _TEMPLATE_PID})
        except ResourceNotFoundError:
            pass  # this is a valid response too
        except _MethodFailedError as error:
            raise self._create_transient_error(error) from None

    def _send_request(self, operation: str, arguments: Any) -> Any:
        try:
            return self._service_proxy[operation](**arguments)
        except zeep.exceptions.Fault as fault:
            raise self._convert_soap_fault(operation, fault) from None
        except _TRANSPORT_ERRORS as error:
            raise self._convert_transport_error(error) from None

    def _check_response(self, response: requests.Response, **_: object) -> None:
        """Reject an HTTP response that is not a SOAP response, before zeep parses it.

        DOMS violates its own schema, so zeep runs in non-strict mode, in which it would read any
        HTML page as an empty result.
        """
        if response.status_code in (401, 403):
            raise self._create_credentials_error()
        if response.request.method == "POST" and not _is_soap_response(response):
            raise self._create_transient_error(
                f"expected a SOAP response, found other content with HTTP status "
                f"{response.status_code}"
            )

    def _convert_soap_fault(self, operation: str, fault: zeep.exceptions.Fault) -> Exception:
        details = [] if fault.detail is None else fault.detail.iterchildren("*")
        exception_names = {etree.QName(detail).localname for detail in details}
        fault_text = " ".join(str(fault.message).split())[:_MAX_MESSAGE_LENGTH]
        message = f"DOMS rejected {operation}: {fault_text}"
        if "InvalidCredentialsException" in exception_names:
            return self._create_credentials_error()
        if "InvalidResourceException" in exception_names:
            return ResourceNotFoundError(message)
        if "MethodFailedException" in exception_names:
            return _MethodFailedError(message)
        return self._create_transient_error(message)

    def _convert_transport_error(self, error: BaseException) -> TransientError:
        """Report the underlying OSError of `error`, such as "Connection refused", if it has one."""
        # RequestException is a subclass of OSError, but only wraps the error of interest.
        while error.__context__ and (
            isinstance(error, requests.RequestException) or not isinstance(error, OSError)
        ):
            error = error.__context__
        return self._create_transient_error(getattr(error, "strerror", None) or error)

    def _create_transient_error(self, cause: object) -> TransientError:
        return TransientError(f"{self._endpoint_url}: {cause}")

    def _create_credentials_error(self) -> FatalError:
        return FatalError(f"{self._endpoint_url}: DOMS rejected the user name and password")


def _is_soap_response(response: requests.Response) -> bool:
    """Return whether `response` has a SOAP body, which must be a fault unless the status is 200."""
    try:
        envelope = etree.fromstring(response.content, create_xml_parser())
    except etree.XMLSyntaxError:
        return False
    expected_tag = "*" if response.status_code == 200 else f"{_SOAP_NS}Fault"
    return envelope.find(f"{_SOAP_NS}Body/{expected_tag}") is not None
