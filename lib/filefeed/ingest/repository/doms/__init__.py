"""The DOMS backend, which uses the SOAP service of a DOMS server."""
