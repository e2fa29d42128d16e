"""The parallel scan that turns a directory tree into records or --verify results."""
