"""Conversion of an index stream to one dataset: CSV, JSON Lines or a checksum manifest."""
