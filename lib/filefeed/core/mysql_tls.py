"""Translates the TLS options of the MySQL and MariaDB clients into arguments for PyMySQL."""

import os
import ssl
from collections.abc import Mapping
from typing import Any

from filefeed.core.arguments import parse_boolean, parse_choice
from filefeed.core.errors import FatalError

_AUTHORITY_OPTIONS = "ssl-ca", "ssl-capath"
_REVOCATION_OPTIONS = "ssl-crl", "ssl-crlpath"
_CONNECTION_OPTIONS = "ssl-cert", "ssl-key", "ssl-cipher", "tls-version"
_UNSUPPORTED_OPTIONS = "ssl-fp", "ssl-fplist"
_MODE_OPTIONS = "ssl", "ssl-mode", "ssl-verify-server-cert"
TLS_OPTIONS = *_MODE_OPTIONS, *_AUTHORITY_OPTIONS, *_REVOCATION_OPTIONS, *_CONNECTION_OPTIONS

_MODES = "disabled", "preferred", "required", "verify_ca", "verify_identity"
_VERSIONS = {"tlsv1.2": ssl.TLSVersion.TLSv1_2, "tlsv1.3": ssl.TLSVersion.TLSv1_3}


def build_tls_arguments(options: Mapping[str, str]) -> dict[str, Any]:
    """Return the keyword arguments for pymysql.connect that enforce the client `options`."""
    for name in _UNSUPPORTED_OPTIONS:
        if name in options:
            raise FatalError(f"the client option {name} is not supported; use ssl-ca")
    mode = _get_tls_mode(options)
    if mode == "disabled":
        return {"ssl_disabled": True}
    if mode == "preferred":
        return {}  # PyMySQL's default
    try:
        return {"ssl": _create_context(mode, options)}
    except OSError as error:
        settings = ", ".join(f"{name}={options[name]}" for name in TLS_OPTIONS if name in options)
        raise FatalError(f"cannot set up TLS with {settings}: {error.strerror or error}") from None


def _get_tls_mode(options: Mapping[str, str]) -> str:
    """Return the value of MySQL's ssl-mode that is equivalent to `options`."""

    def is_enabled(name: str, default: str) -> bool:
        return parse_boolean(name, os.fsencode(options.get(name, default)))

    if is_enabled("ssl-verify-server-cert", "0"):
        return "verify_identity"
    if "ssl-mode" in options:
        mode = parse_choice("ssl-mode", os.fsencode(options["ssl-mode"]), _MODES)
    elif not is_enabled("ssl", "1"):
        mode = "disabled"
    else:
        mode = "verify_ca" if options.keys() & _AUTHORITY_OPTIONS else "preferred"
    # PyMySQL can apply these options only to a connection for which TLS is required.
    return "required" if mode == "preferred" and options.keys() & _CONNECTION_OPTIONS else mode


def _create_context(mode: str, options: Mapping[str, str]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify_identity"
    if mode == "required":
        context.verify_mode = ssl.CERT_NONE
    elif options.keys() & _AUTHORITY_OPTIONS:
        context.load_verify_locations(*map(options.get, _AUTHORITY_OPTIONS))
    else:
        context.load_default_certs()
    if options.keys() & _REVOCATION_OPTIONS:
        context.load_verify_locations(*map(options.get, _REVOCATION_OPTIONS))
        context.verify_flags |= ssl.VERIFY_CRL_CHECK_CHAIN
    if "ssl-cert" in options:
        context.load_cert_chain(options["ssl-cert"], options.get("ssl-key"))
    if "ssl-cipher" in options:
        context.set_ciphers(options["ssl-cipher"])
    if version_list := options.get("tls-version"):
        versions = [_VERSIONS[name] for name in _VERSIONS if name in version_list.lower()]
        if not versions:
            raise FatalError(f"tls-version: expected TLSv1.2 or TLSv1.3, found {version_list}")
        context.minimum_version, context.maximum_version = versions[0], versions[-1]
    return context
