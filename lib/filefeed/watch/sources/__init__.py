"""Fill batches with records: in line mode, in file mode or from standard input."""
