"""rtv-ingest: sources -> parser -> repository -> routing -> results, driven by service."""
