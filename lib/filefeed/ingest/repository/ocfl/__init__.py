"""The default backend: an OCFL 1.1 storage root. See filefeed-repository(5)."""
