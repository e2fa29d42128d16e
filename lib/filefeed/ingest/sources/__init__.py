"""Queues of input files: the hot directory, or paths from operands and stdin."""
