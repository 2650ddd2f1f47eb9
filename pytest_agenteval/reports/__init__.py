"""Renders results for the terminal, files and CI."""
