"""A minimal WSDL and XML schema for the DOMS operations that rtv-ingest calls."""

from typing import NamedTuple

DOMS_NAMESPACE = "http://central.doms.statsbiblioteket.dk/"


class Signature(NamedTuple):
    """The child elements of an operation's request and response.

    Each is a space-separated list of `name`, `name:type` or either with a trailing `*`, which
    means zero or more occurrences. The default type is string.
    """

    request: str
    response: str = ""


OPERATIONS = {
    "getFileObjectWithURL": Signature("URL:anyURI", "pid"),
    "findObjectFromDCIdentifier": Signature("string", "pids*"),
    "newObject": Signature("pid oldID* comment", "string"),
    "getObjectProfile": Signature("pid", "objectProfile:ObjectProfile"),
    "setObjectLabel": Signature("pid name comment"),
    "getDatastreamContents": Signature("pid datastream", "string"),
    "modifyDatastream": Signature("pid datastream contents comment"),
    "getNamedRelations": Signature("pid predicate", "relation:Relation*"),
    "addRelation": Signature("pid relation:Relation comment"),
    "deleteRelation": Signature("pid relation:Relation comment"),
    "markPublishedObject": Signature("pids* comment"),
    "markInProgressObject": Signature("pids* comment"),
    "deleteObject": Signature("pids* comment"),
}
COMPLEX_TYPES = {
    "Relation": "subject predicate object literal:boolean",
    "Datastream": "id label mimeType formatUri internal:boolean",
    "ObjectProfile": (
        "pid title state createdDate:long modifiedDate:long type datastreams:Datastream*"
    ),
}


def _render_sequence(fields):
    """Return the xs:sequence for `fields`, a list in the notation of `Signature`."""
    elements = []
    for field in fields.split():
        name, _, type_name = field.removesuffix("*").partition(":")
        prefix = "doms" if type_name in COMPLEX_TYPES else "xs"
        occurrences = ' minOccurs="0" maxOccurs="unbounded"' if field.endswith("*") else ""
        elements.append(
            f'<xs:element name="{name}" type="{prefix}:{type_name or "string"}"{occurrences}/>'
        )
    return f"<xs:sequence>{''.join(elements)}</xs:sequence>"


def render_schema():
    """Return the XML schema of the request and response of each of `OPERATIONS`."""
    types = "".join(
        f'<xs:complexType name="{name}">{_render_sequence(fields)}</xs:complexType>'
        for name, fields in COMPLEX_TYPES.items()
    )
    elements = "".join(
        f'<xs:element name="{name}">'
        f"<xs:complexType>{_render_sequence(fields)}</xs:complexType></xs:element>"
        for operation, signature in OPERATIONS.items()
        for name, fields in [
            (operation, signature.request),
            (f"{operation}Response", signature.response),
        ]
    )
    return (
        f'<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema" xmlns:doms="{DOMS_NAMESPACE}" '
        f'targetNamespace="{DOMS_NAMESPACE}">{types}{elements}</xs:schema>'
    )


def render_wsdl():
    """Return a SOAP 1.1 document/literal WSDL that embeds `render_schema()`."""
    messages = "".join(
        f'<message name="{name}"><part name="parameters" element="doms:{name}"/></message>'
        for operation in OPERATIONS
        for name in (operation, f"{operation}Response")
    )
    port_operations = "".join(
        f'<operation name="{operation}"><input message="doms:{operation}"/>'
        f'<output message="doms:{operation}Response"/></operation>'
        for operation in OPERATIONS
    )
    binding_operations = "".join(
        f'<operation name="{operation}"><soap:operation soapAction=""/>'
        '<input><soap:body use="literal"/></input><output><soap:body use="literal"/></output>'
        "</operation>"
        for operation in OPERATIONS
    )
    return f"""\
<definitions xmlns="http://schemas.xmlsoap.org/wsdl/" xmlns:doms="{DOMS_NAMESPACE}"
    xmlns:soap="http://schemas.xmlsoap.org/wsdl/soap/" targetNamespace="{DOMS_NAMESPACE}">
  <types>{render_schema()}</types>
  {messages}
  <portType name="CentralWebservice">{port_operations}</portType>
  <binding name="CentralWebservicePortBinding" type="doms:CentralWebservice">
    <soap:binding transport="http://schemas.xmlsoap.org/soap/http" style="document"/>
    {binding_operations}
  </binding>
</definitions>
"""
