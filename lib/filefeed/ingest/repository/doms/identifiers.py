"""Maps identifiers to the Dublin Core identifiers that DOMS stores and searches.

DOMS passes the search text, unescaped, to the field search of Fedora 3, and returns at most one
exact match, which may be a deleted object. An object therefore also gets surrogate identifiers,
which are digests, wherever its own identifiers would not find it.
"""

import re
from hashlib import sha256
from urllib.parse import unquote

from filefeed.ingest.model.programme import Identifier, Programme
from filefeed.ingest.parser.radio_tv import RADIO_TV_IDENTIFIER_SOURCES

# Fedora ends a value at a space and rejects an operator in it, unless a backslash precedes it.
_QUERY_METACHARACTER = re.compile(r"[\\ =~<>]")
_SURROGATE_PATTERN = re.compile(r"sha256:[0-9a-f]{64}")


def format_dc_identifier(identifier: Identifier) -> str:
    """Return `identifier` as a Dublin Core identifier, which has no source field.

    A Radio-TV identifier is its value alone. Any other is SOURCE:VALUE, with SOURCE escaped.
    """
    if identifier.source in RADIO_TV_IDENTIFIER_SOURCES:
        return identifier.value
    return f"{identifier.source.replace('%', '%25').replace(':', '%3A')}:{identifier.value}"


def parse_dc_identifier(dc_identifier: str) -> Identifier | None:
    """Return the SOURCE:VALUE in `dc_identifier`, or None if it is a surrogate or has no source."""
    source, has_source, value = dc_identifier.partition(":")
    if not has_source or _SURROGATE_PATTERN.fullmatch(dc_identifier):
        return None
    return Identifier(unquote(source).strip(), value.strip())


def list_search_terms(programme: Programme) -> list[str]:
    """Return the Dublin Core identifiers by which the object of `programme` is searched.

    Fedora rejects an apostrophe even after a backslash. Each identifier of a PBCore 2 record may
    be shared with other objects, so the set of them is a term too.
    """
    dc_identifiers = list(map(format_dc_identifier, programme.identifiers))
    terms = [derive_surrogate(text) if "'" in text else text for text in dc_identifiers]
    if programme.summary.kind != "program":
        terms.append(derive_surrogate(programme.summary.kind, *sorted(dc_identifiers)))
    return terms


def derive_surrogate(*parts: str) -> str:
    return "sha256:" + sha256("\0".join(parts).encode()).hexdigest()


def escape_search_term(term: str) -> str:
    return _QUERY_METACHARACTER.sub(r"\\\g<0>", term)
