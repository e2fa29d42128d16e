"""Parses and validates Radio-TV programs, and PBCore 2 documents and collections."""
