"""The tools that a chat agent offers its model, and what calling one returns."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_agenteval.providers.wire import ModelCall, ToolSpec
from pytest_agenteval.records.context import TrialContext
from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.records.fields import Data, Name, Section, Target
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.schemas import Schema
from pytest_agenteval.support.targets import Function

FROM_THE_TRIAL = ("state", "workspace", "trial_index", "conversation_id")


@dataclass(frozen=True, slots=True, kw_only=True)
class Tool(Section):
    """A tool, with a fixed `result` or a Python `target`. A task's `tool_results` come before both."""

    name: Name
    description: str = ""
    parameters: dict[str, Data] = field(default_factory=lambda: {"type": "object", "properties": {}})
    result: Data = None
    target: Target | None = None


class Toolbox:
    def __init__(self, tools: list[Tool], base_dir: Path) -> None:
        self.specs = [ToolSpec(tool.name, tool.description, tool.parameters) for tool in tools]
        self.tools = {tool.name: tool for tool in tools}
        if len(self.tools) < len(tools):
            raise EvalError("two tools have the same name")
        self._schemas = {tool.name: Schema(tool.parameters) for tool in tools}
        self.functions: dict[str, Function] = {}
        for tool in tools:
            if tool.target and tool.result is not None:
                raise EvalError(f"the tool {tool.name!r} has both `result` and `target`; keep one")
            if tool.target:
                known = (*tool.parameters.get("properties", ()), *FROM_THE_TRIAL)
                self.functions[tool.name] = Function(tool.target, base_dir, known)

    async def run(self, call: ModelCall, context: TrialContext) -> tuple[Any, bool]:
        """The result, and whether it is an error. The model's mistakes go back to it, so that it can recover."""
        if (tool := self.tools.get(call.name)) is None:
            return f"Error: unknown tool {call.name!r}. The tools are: {', '.join(self.tools)}.", True
        if not isinstance(call.arguments, dict):
            return "Error: invalid arguments: they are not a JSON object.", True
        if violations := self._schemas[tool.name].violations(call.arguments):
            return f"Error: invalid arguments: {'; '.join(violations)}", True
        for given in context.task.tool_results.get(tool.name, ()):
            if jsondata.matches(given.when, call.arguments, subset=True):
                return given.result, False
        if tool.target:
            return await self._run_function(tool, call.arguments, context)
        if tool.result is None:
            raise EvalError(
                f"the tool {tool.name!r} has no result for {jsondata.as_text(call.arguments)}."
                " Give it a `result` or a `target`, or add to the task's `tool_results`"
            )
        return tool.result, False

    async def _run_function(self, tool: Tool, arguments: dict[str, Any], context: TrialContext) -> tuple[Any, bool]:
        # The model cannot set `state` and the like, unless the tool's schema has an argument of that name.
        declared = tool.parameters.get("properties", ())
        values = arguments | {name: getattr(context, name) for name in FROM_THE_TRIAL if name not in declared}
        try:
            call = self.functions[tool.name].bind(values, context.fixtures, rest=arguments)
            return jsondata.plain(await context.call(call)), False
        except EvalError:
            raise
        except Exception as error:
            return f"Error: {type(error).__name__}: {error}", True
