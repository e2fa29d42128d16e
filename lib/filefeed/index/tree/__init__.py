"""Selection, filtering and traversal of the directory tree to index."""
