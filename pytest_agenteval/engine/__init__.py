"""Runs trials, and keeps the record of a run."""
