"""The implementation of sys-file-indexer, idx-split and idx-sql.

Data flow: tree -> delta -> content -> scan -> format -> split | sql.
"""
