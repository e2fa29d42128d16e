"""Commit batches to SQLite or MySQL, and write records to standard output."""
