"""One trial: set up, talk to the agent, grade, tear down."""

import asyncio
import contextlib
import copy
import inspect
import time
from collections.abc import AsyncGenerator, AsyncIterator, Generator
from dataclasses import replace
from typing import Any

from pytest_agenteval.agents import reported
from pytest_agenteval.engine import capture, workspace
from pytest_agenteval.engine.assignment import SETUP_PARAMETERS
from pytest_agenteval.engine.clock import Clock
from pytest_agenteval.engine.context import Context
from pytest_agenteval.engine.grading import grade, weighted_score
from pytest_agenteval.engine.job import Job, Services, may_be_stale
from pytest_agenteval.engine.loop import pass_on_cancellation
from pytest_agenteval.engine.requests import BrokenConversation
from pytest_agenteval.engine.usercode import TrialThread
from pytest_agenteval.model.context import Request
from pytest_agenteval.model.errors import EvalError, FatalError
from pytest_agenteval.model.output import AgentOutput, Message
from pytest_agenteval.model.task import TaskInput
from pytest_agenteval.model.trial import Transcript, Trial, now
from pytest_agenteval.model.usage import Usage
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.files import absolute
from pytest_agenteval.support.targets import describe

EXHAUSTED = object()
Steps = Generator[Any, Any, Any] | AsyncGenerator[Any, Any]


async def run_trial(job: Job, index: int, services: Services, thread: TrialThread) -> Trial:
    """Whatever goes wrong ends up in the record. Only cancellation is raised."""
    captured = capture.Captured(services.redactor)
    token = capture.current.set(captured)
    thread.next_trial()
    try:
        try:
            trial = await _Attempt(job, Context(job, index, services, thread, fresh=False), services).run()
        except BrokenConversation:
            trial = await _Attempt(job, Context(job, index, services, thread, fresh=True), services).run()
    finally:
        capture.current.reset(token)
    trial.captured = captured.texts()
    return trial


class _Attempt:
    def __init__(self, job: Job, context: Context, services: Services) -> None:
        self.assignment, self.task = job.assignment, job.assignment.task
        self.context, self.services = context, services
        self.timeout = services.settings.execution.timeout
        self.outputs: list[AgentOutput] = []
        self.trial = Trial(
            id=context.conversation_id,
            task_id=self.task.id,
            index=context.trial_index,
            status="error",
            started_at=now(),
            transcript=Transcript(context.steps),
        )

    async def run(self) -> Trial:
        began = time.monotonic()
        try:
            if objection := self.assignment.objection():
                raise EvalError(objection)
            async with contextlib.AsyncExitStack() as tidy:
                # The clock is entered last, so that it has stopped by the time of the teardown.
                if self.task.workspace:
                    await tidy.enter_async_context(self._workspace())
                async with self.context.clock.limit(self.timeout, "execution.timeout"):
                    await self._set_up(tidy)
                    await self._converse()
                    await self._grade_the_end()
        except BrokenConversation:
            raise
        except BaseException as error:
            pass_on_cancellation(error)
            self._fail(describe(error))
            self.trial.stopped_run = isinstance(error, FatalError)
        return self._conclude(time.monotonic() - began)

    @contextlib.asynccontextmanager
    async def _workspace(self) -> AsyncIterator[None]:
        assert self.task.workspace is not None
        folder = self.context.workspace = workspace.create(self.task.id)
        try:
            await self._copy_in(self.task.workspace.copy)
            workspace.write_files(self.task.workspace.files, folder)
            yield
        finally:
            if self.services.keep_workspaces:
                self.trial.workspace = str(folder)
            else:
                await asyncio.to_thread(workspace.remove, folder)

    async def _copy_in(self, source: str | None) -> None:
        if source is not None and self.context.workspace:
            with self.context.clock.paused():
                await asyncio.to_thread(
                    workspace.copy_into, absolute(self.context.base_dir, source), self.context.workspace
                )

    async def _set_up(self, tidy: contextlib.AsyncExitStack) -> None:
        if (setup := self.assignment.setup) is None:
            return
        context = self.context
        values = {name: getattr(context, name) for name in SETUP_PARAMETERS}
        context.state = await context.call(setup.bind(values, context.fixtures))
        if inspect.isgenerator(steps := context.state) or inspect.isasyncgen(steps):
            context.state = await self._advance(steps)
            if context.state is EXHAUSTED:
                raise EvalError(f"the setup {setup.target} did not yield")
            tidy.push_async_callback(self._tear_down, steps)

    async def _advance(self, steps: Steps) -> Any:
        if isinstance(steps, AsyncGenerator):
            return await anext(steps, EXHAUSTED)
        return await self.context.call(next, steps, EXHAUSTED)

    async def _tear_down(self, steps: Steps) -> None:
        try:
            async with Clock().limit(self.timeout, "execution.timeout"):
                if await self._advance(steps) is not EXHAUSTED:
                    raise EvalError("the setup yielded twice")
        except BaseException as error:
            pass_on_cancellation(error)
            self._fail(f"in the teardown: {describe(error)}")

    async def _converse(self) -> None:
        task, context = self.task, self.context
        if task.input.system:
            context.record("input", "system", task.input.system)
        for message in task.input.messages if task.turns else task.input.conversation:
            self._say(message)
        if not task.turns:
            await self._ask(task.input)
        for number, turn in enumerate(task.turns, 1):
            output = await self._ask(self._next_input(turn.prompt))
            await self._grade(output, number)
        while task.user and self.assignment.user and len(self.outputs) < task.user.max_turns:
            if (prompt := await context.invoke(self.assignment.user, task.user.instructions)) is None:
                break
            await self._ask(self._next_input(prompt))

    def _say(self, message: dict[str, Any]) -> None:
        self.context.conversation.append(message)
        self.context.record("input", message["role"], Message(message).text)

    def _next_input(self, prompt: str) -> TaskInput:
        self._say(Message(role="user", content=prompt))
        return replace(self.task.input, prompt=prompt, messages=list(self.context.conversation))

    async def _ask(self, input: TaskInput) -> AgentOutput:
        agent, context = self.assignment.agent, self.context

        async def execute() -> dict[str, Any]:
            # Its own copy: an agent that appends to `messages` must not change other trials' input.
            given = copy.deepcopy(input) if input.messages or input.params else input
            return reported.to_json(await context.invoke(agent, given), input)

        began = time.monotonic() + context.requests.latency_offset
        try:
            if agent.own_requests:
                data = await execute()
            else:
                key = [input.prompt, input.system, input.messages, input.params]
                whole = Request(key=key, send=execute, read=dict, usage=_usage_of, timeout=agent.timeout)
                data = await context.requests.make(whole, agent)
        finally:
            context.latency += time.monotonic() + context.requests.latency_offset - began
            context.step_count = context.usage.calls if agent.own_requests else context.step_count
        output = reported.to_output(data)
        if not agent.own_requests:
            context.step_count += reported.step_count(output, input)
            for call in output.tool_calls:
                context.record("tool_call", "assistant", str(call))
                if call.result is not None:
                    context.record("tool_result", "tool", jsondata.as_text(call.result))
        context.record("output", "assistant", output.text)
        context.conversation.append(Message(role="assistant", content=output.text))
        self.outputs.append(output)
        self.trial.agent_output = self._whole_output()
        return output

    def _whole_output(self) -> AgentOutput:
        if len(self.outputs) == 1:
            return self.outputs[0]
        calls = [call for output in self.outputs for call in output.tool_calls]
        return replace(self.outputs[-1], messages=list(self.context.conversation), tool_calls=calls)

    async def _grade_the_end(self) -> None:
        await self._copy_in(self.task.workspace.overlay if self.task.workspace else None)
        await self._grade(self._whole_output(), None)

    async def _grade(self, output: AgentOutput, turn: int | None) -> None:
        for grader in self.assignment.graders_of(turn, self.context.trial_index):
            self.trial.grades.append(await grade(grader, output, self.context))

    def _fail(self, reason: str) -> None:
        self.trial.error = "\n".join(filter(None, (reason, self.trial.error)))

    def _conclude(self, seconds: float) -> Trial:
        trial, requests = self.trial, self.context.requests
        if not trial.error:
            trial.error = "\n".join(f"{each.grader_type}: {each.error}" for each in trial.grades if each.error)
        if not trial.error:
            trial.score = weighted_score(trial.grades)
            trial.passed = all(each.passed for each in trial.grades) and trial.score >= (self.task.pass_threshold or 0)
            trial.status = "passed" if trial.passed else "failed"
        trial.usage, trial.judge_usage, trial.spent = requests.agent_usage, requests.judge_usage, requests.spent
        trial.cached = 0 < requests.agent_calls_cached == requests.agent_usage.calls
        trial.may_be_stale = bool(requests.agent_calls_cached) and may_be_stale(self.assignment, self.services.settings)
        trial.finished_at, trial.duration_ms = now(), round(seconds * 1000)
        trial.agent_duration_ms, trial.step_count = round(self.context.latency * 1000), self.context.step_count
        return trial


def _usage_of(output: dict[str, Any]) -> Usage:
    return Usage.of_call(output["metadata"].get("usage"))
