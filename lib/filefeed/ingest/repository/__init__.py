"""The repository protocol and its two backends, OCFL and DOMS."""
