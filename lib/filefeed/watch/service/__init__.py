"""Run, register, list and stop watches."""
