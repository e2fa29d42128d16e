"""Generates the XML input of rtv-ingest: Radio-TV programmes and PBCore 2 documents."""

import re

from support.files import FIXTURES_DIRECTORY

EXAMPLE_XML = (FIXTURES_DIRECTORY / "programme.xml").read_text()
EXAMPLE_TITLE = "Fyret på øen"
PBCORE_NAMESPACE = "http://www.pbcore.org/PBCore/PBCoreNamespace.html"
OMIT = object()


def find_recording_urls(xml):
    return re.findall("<fileUrl>(.*?)</fileUrl>", xml)


EXAMPLE_URLS = find_recording_urls(EXAMPLE_XML)


def make_programme(number=1, title=EXAMPLE_TITLE, *, guide=None, meter=None):
    """Return the example programme with `title`, and with `number` in both identifiers.

    `guide` overrides the number in the identifier whose source is id, and `meter` the number in
    the one whose source is tvmeter. The value OMIT removes that identifier.
    """
    xml = EXAMPLE_XML.replace(EXAMPLE_TITLE, title)
    for prefix, override in ("guide", guide), ("meter", meter):
        identifier_number = number if override in (None, OMIT) else override
        if override is OMIT:
            pattern = rf"<pb:pbcoreIdentifier>\s*<pb:identifier>{prefix}.*?Identifier>"
            xml = remove_match(xml, pattern)
        xml = xml.replace(f"{prefix}-0001", f"{prefix}-{identifier_number:04}")
    return xml


def make_programmes(count):
    """Return `count` distinct programmes by file name, starting with 1.xml."""
    return {f"{number}.xml": make_programme(number) for number in range(1, count + 1)}


def number_files(contents):
    """Return the items of `contents` by file name, starting with 0.xml."""
    return {f"{index}.xml": content for index, content in enumerate(contents)}


def change_namespace_prefix(xml):
    """Return `xml` with the namespace prefix x instead of pb."""
    return re.sub(r"\bpb\b", "x", xml)


def remove_match(xml, pattern):
    """Return `xml` without the first match of the regex `pattern`, which must match."""
    result, match_count = re.subn(pattern, "", xml, count=1, flags=re.DOTALL)
    assert match_count == 1
    return result


def make_document(identifier, title="Harbour", source="archive"):
    """Return a PBCore 2 description document of five lines."""
    return (
        f'<pbcoreDescriptionDocument xmlns="{PBCORE_NAMESPACE}">\n'
        f'<pbcoreIdentifier source="{source}">{identifier}</pbcoreIdentifier>\n'
        f"<pbcoreTitle>{title}</pbcoreTitle>\n<pbcoreDescription/>\n</pbcoreDescriptionDocument>\n"
    )


def make_collection(*documents):
    """Return a PBCore 2 collection of `documents`, with the title Coast."""
    start_tag = f'<pbcoreCollection xmlns="{PBCORE_NAMESPACE}" collectionTitle="Coast">\n'
    return f"{start_tag}{''.join(documents)}</pbcoreCollection>"


def make_record(*identifiers, title="Harbour"):
    """Return a PBCore 2 description document with `identifiers`, each written as SOURCE:VALUE."""
    pairs = (identifier.split(":", 1) for identifier in identifiers)
    elements = "".join(
        f'<pbcoreIdentifier source="{source}">{value}</pbcoreIdentifier>' for source, value in pairs
    )
    return re.sub("<pbcoreIdentifier.*Identifier>", lambda _: elements, make_document("", title))


def make_instantiation(identifier, source="File Name"):
    """Return a PBCore 2 instantiation document like those of MediaInfo."""
    return (
        f'<pbcoreInstantiationDocument xmlns="{PBCORE_NAMESPACE}">\n'
        f'<instantiationIdentifier source="{source}">{identifier}</instantiationIdentifier>\n'
        f"<instantiationLocation>/media/{identifier}</instantiationLocation>\n"
        "</pbcoreInstantiationDocument>\n"
    )
