"""Reads the environment while other threads change it, as pytest does with every item."""

import os


def snapshot() -> dict[str, str]:
    """`dict(os.environ)` lists the names and then looks each up, so it raises KeyError if one has gone meanwhile."""
    return {name: value for name in os.environ if (value := os.environ.get(name)) is not None}
