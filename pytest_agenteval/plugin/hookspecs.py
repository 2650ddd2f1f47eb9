"""The hooks through which a conftest.py or a plugin adds types. The built-in types use them too."""

from collections.abc import Callable, Mapping
from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("pytest")


@hookspec
def pytest_agenteval_agents() -> Mapping[str, Callable[..., Any]] | None:
    """Return agent classes by type name. A suite's `config` becomes the class's keyword arguments."""


@hookspec
def pytest_agenteval_graders() -> Mapping[str, Callable[..., Any]] | None:
    """Return grader classes by type name. A suite's `config` becomes the class's keyword arguments."""
