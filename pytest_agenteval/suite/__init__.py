"""Turns files into a validated suite."""
