"""The data that the stages exchange: input files, programmes and submissions."""
