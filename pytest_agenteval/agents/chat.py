"""The `openai` and `anthropic` agents: a model, and the loop that runs its tools."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, ClassVar

from pydantic import Field

from pytest_agenteval.agents.tools import Tool, Toolbox
from pytest_agenteval.providers.model import Api, Model, ModelSettings
from pytest_agenteval.providers.wire import CallResult, ModelCall, ModelReply
from pytest_agenteval.records.context import TrialContext
from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.records.fields import Name
from pytest_agenteval.records.output import AgentOutput, ToolCall
from pytest_agenteval.records.task import Task, TaskInput
from pytest_agenteval.suite.textfile import read_text
from pytest_agenteval.support.files import absolute
from pytest_agenteval.support.jsondata import as_text
from pytest_agenteval.support.text import suggest


@dataclass(kw_only=True, repr=False, eq=False)
class ChatAgent(ModelSettings):
    base_dir: Path
    system_file: Name | None = None
    tools: list[Tool] = field(default_factory=list)
    max_steps: Annotated[int, Field(ge=1)] = 10

    own_requests: ClassVar = True
    ignores: ClassVar = ("params",)

    def _connect(self, model: Model) -> None:
        self._model = model
        if self.system_file and self.system:
            raise EvalError("set `system` or `system_file`, not both")
        if self.system_file:
            self.system = read_text(absolute(self.base_dir, self.system_file)).replace("\r\n", "\n")
            if not self.system.strip():
                raise EvalError(f"the system_file {self.system_file} is empty")
        self._toolbox = Toolbox(self.tools, self.base_dir)
        self.missing_credential = model.missing_credential
        self.fixture_names = [name for tool in self._toolbox.functions.values() for name in tool.fixture_names]

    @property
    def priced(self) -> bool:
        return self._model.priced

    def fingerprint(self) -> list[Any]:
        from_file = [self.system] if self.system_file else []
        return [self._model.implied_url, *from_file, *(tool.fingerprint() for tool in self._toolbox.functions.values())]

    def cannot_run(self, task: Task) -> str | None:
        for name in task.tool_results.keys() - self._toolbox.tools.keys():
            return f"`tool_results` names {name!r}, which is not one of its tools. {suggest(name, self._toolbox.tools)}"
        return None

    async def execute(self, input: TaskInput, context: TrialContext) -> AgentOutput:
        # In a conversation the API's own history is kept, with its reasoning and tool calls, and only added to.
        history = context.memory.setdefault("history", [])
        history += input.conversation[-1:] if history else input.conversation
        start = len(history)
        system = input.system or self.system
        calls: list[ToolCall] = []
        for _ in range(self.max_steps):
            reply = await self._model.ask(context, system, history, _usable, self._toolbox.specs)
            history += reply.turn
            if reply.reasoning:
                context.record("reasoning", "assistant", reply.reasoning)
            calls += [_record(call, context) for call in reply.server_calls]
            if not reply.paused and not (reply.calls and self.tools):
                # With no tools of ours (they may be in `extra_body`), the calls themselves are the answer.
                calls += [_record(call, context) for call in reply.calls]
                total = context.usage
                summed = {"input_tokens": total.total_input_tokens, "output_tokens": total.total_output_tokens}
                metadata = {
                    "model": self.model,
                    "finish_reason": reply.stop_reason,
                    "refused": reply.refused,
                    "usage": reply.usage if total.calls == 1 else summed,
                }
                return AgentOutput(reply.text, history[start:], calls, metadata)
            if reply.text:
                context.record("output", "assistant", reply.text)
            results = [await self._run_tool(call, calls, context) for call in reply.calls]
            history += self._model.wire.results(results) if results else []
        raise EvalError(f"the model was still calling tools after {self.max_steps} steps (max_steps)")

    async def _run_tool(self, call: ModelCall, calls: list[ToolCall], context: TrialContext) -> CallResult:
        calls.append(made := _record(call, context))
        made.result, is_error = await self._toolbox.run(call, context)
        context.record("tool_result", "tool", as_text(made.result))
        return CallResult(call.id, as_text(made.result), is_error)


@dataclass(kw_only=True, repr=False, eq=False)
class OpenAIAgent(ChatAgent):
    api: Api = "chat"

    def __post_init__(self) -> None:
        self._connect(Model(self, "openai", self.api))


@dataclass(kw_only=True, repr=False, eq=False)
class AnthropicAgent(ChatAgent):
    def __post_init__(self) -> None:
        self._connect(Model(self, "anthropic"))


def _usable(reply: ModelReply) -> ModelReply:
    # Reasoning can use up the whole cap. Graded as an empty answer, that would pass every "must not" check.
    if reply.cut_off and (reply.calls or not reply.text.strip()):
        raise EvalError(f"the reply was cut off before it held an answer ({reply.stop_reason}); check max_tokens")
    if reply.reasoning and not (reply.text.strip() or reply.calls or reply.refused or reply.paused):
        raise EvalError("the reply holds reasoning, and no answer")
    return reply


def _record(call: ModelCall, context: TrialContext) -> ToolCall:
    made = ToolCall(call.name, call.arguments)
    context.record("tool_call", "assistant", str(made))
    return made
