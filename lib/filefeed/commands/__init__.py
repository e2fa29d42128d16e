"""One module per executable: its usage text and its dispatch to a package."""
