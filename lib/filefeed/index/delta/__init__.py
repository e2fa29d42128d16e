"""Previous index files, used as a cache by --delta, --update and --verify."""
