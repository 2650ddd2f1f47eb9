"""Evaluate AI agents with pytest.

pytest imports this package in every session, so the public names load on first use.
PYTEST_DONT_REWRITE: `agent-eval` imports it before pytest starts, which pytest would warn about.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_agenteval.model.context import Request, TrialContext
    from pytest_agenteval.model.errors import EvalError, FatalError, TransientError
    from pytest_agenteval.model.output import AgentOutput, Grade, ToolCall
    from pytest_agenteval.model.task import Expected, Task, TaskInput
    from pytest_agenteval.model.usage import Usage

__all__ = [
    "AgentOutput",
    "EvalError",
    "Expected",
    "FatalError",
    "Grade",
    "Request",
    "Task",
    "TaskInput",
    "ToolCall",
    "TransientError",
    "TrialContext",
    "Usage",
]


def __getattr__(name: str) -> object:
    if name in __all__:
        for home in ("output", "errors", "usage", "task", "context"):
            if found := getattr(import_module(f"{__name__}.model.{home}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
