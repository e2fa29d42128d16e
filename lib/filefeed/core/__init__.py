"""The library that the index, watch and ingest packages share."""
