"""Runs the stages: the dispatcher, its workers and the maintenance modes."""
