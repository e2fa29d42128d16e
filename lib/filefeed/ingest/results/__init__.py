"""The JSON line of each file: serialization, journal and output."""
