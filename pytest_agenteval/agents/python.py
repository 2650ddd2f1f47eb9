"""An agent that is a Python function."""

from pathlib import Path
from typing import Any

from pytest_agenteval.records.context import TrialContext
from pytest_agenteval.records.fields import Target, Timeout
from pytest_agenteval.records.task import TaskInput
from pytest_agenteval.support.targets import Function

PARAMETERS = ("prompt", "system", "messages", "params", "trial_index", "conversation_id", "workspace", "state")


class PythonAgent:
    def __init__(self, base_dir: Path, target: Target, timeout: Timeout | None = None) -> None:
        self._function = Function(target, base_dir, PARAMETERS, first="prompt")
        self.fixture_names = self._function.fixture_names
        self.ignores = [name for name in ("tool_results", "system", "params") if not self._function.takes(name)]
        self.fingerprint = self._function.fingerprint

    async def execute(self, input: TaskInput, context: TrialContext) -> Any:
        values = {
            "prompt": input.question,
            "system": input.system,
            "messages": input.conversation,
            "params": input.params,
            "trial_index": context.trial_index,
            "conversation_id": context.conversation_id,
            "workspace": context.workspace,
            "state": context.state,
        }
        return await context.call(self._function.bind(values, context.fixtures))
