"""Keeps down what importing and garbage collection cost."""

import contextlib
import gc
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import ModuleSpec, PathFinder

import pytest


class OwnModules:
    """Finds our modules before pytest's import hook does.

    pytest rewrites the asserts of every plugin. We have none to explain, and in a new environment, as each
    CI job has, compiling all our modules again would take over a second.
    """

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, path) if name.startswith("pytest_agenteval.") else None

    def install(self, config: pytest.Config) -> None:
        sys.meta_path.insert(0, self)
        config.add_cleanup(self._remove)

    def _remove(self) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not self]


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """For making many objects that all stay alive: the collector would scan them again and again in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def gc_eased() -> Iterator[None]:
    """For the run. Items and results live to the end, and scanning them would take a tenth of its time."""
    young, *older = gc.get_threshold()
    gc.freeze()
    gc.set_threshold(young and max(young, 20_000), *older)
    try:
        yield
    finally:
        gc.set_threshold(young, *older)
        gc.collect(1)
        gc.freeze()
