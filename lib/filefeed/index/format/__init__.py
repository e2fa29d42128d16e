"""The index stream format of filefeed-index(5): grammar, serialization and parsing."""
