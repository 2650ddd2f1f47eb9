"""Evaluate AI agents with pytest.

pytest imports this package in every session, so the public names load on first use.
PYTEST_DONT_REWRITE: `agent-eval` imports it before pytest starts, which pytest would warn about.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_agenteval.records.context import Request, TrialContext
    from pytest_agenteval.records.errors import EvalError, FatalError, TransientError
    from pytest_agenteval.records.evaltrial import EvalTrial
    from pytest_agenteval.records.notes import (
        AgentEvalWarning,
        BlockedLoopWarning,
        FixtureWarning,
        GradingWarning,
        HookWarning,
        ObserveWarning,
        StaleReplyWarning,
        StorageWarning,
        SuiteWarning,
    )
    from pytest_agenteval.records.output import AgentOutput, Grade, ToolCall
    from pytest_agenteval.records.task import Expected, Task, TaskInput
    from pytest_agenteval.records.usage import Usage

__all__ = [
    "AgentEvalWarning",
    "AgentOutput",
    "BlockedLoopWarning",
    "EvalError",
    "EvalTrial",
    "Expected",
    "FatalError",
    "FixtureWarning",
    "Grade",
    "GradingWarning",
    "HookWarning",
    "ObserveWarning",
    "Request",
    "StaleReplyWarning",
    "StorageWarning",
    "SuiteWarning",
    "Task",
    "TaskInput",
    "ToolCall",
    "TransientError",
    "TrialContext",
    "Usage",
]


def __getattr__(name: str) -> object:
    if name in __all__:
        # The modules that need no dependency come first.
        for home in ("notes", "output", "errors", "evaltrial", "usage", "task", "context"):
            if found := getattr(import_module(f"{__name__}.records.{home}"), name, None):
                return found
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
