"""The engine's side of `TrialContext`."""

import functools
import inspect
import random
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pytest_agenteval.engine.clock import Clock
from pytest_agenteval.engine.component import Component
from pytest_agenteval.engine.job import Job, Services
from pytest_agenteval.engine.requests import Requests
from pytest_agenteval.engine.usercode import TrialThread, timed_steps
from pytest_agenteval.model.context import Request
from pytest_agenteval.model.trial import Step, now
from pytest_agenteval.model.usage import Usage
from pytest_agenteval.support.targets import is_ours

T = TypeVar("T")
# A step that takes this long is not just computing; this much of them in all is worth a warning.
BLOCKING_STEP_SECONDS = 0.08
BLOCKING_TOTAL_SECONDS = 0.5
# uuid4() asks the system each time, and every system call hands the interpreter to pytest's thread.
_ids = random.Random()


class Context:
    def __init__(self, job: Job, index: int, services: Services, thread: TrialThread, *, fresh: bool) -> None:
        self.task = job.assignment.task
        self.trial_index = index
        self.conversation_id = str(uuid.UUID(int=_ids.getrandbits(128), version=4))
        self.base_dir = services.base_dir
        self.workspace: Path | None = None
        self.state: Any = None
        self.fixtures = job.fixtures
        self.conversation: list[dict[str, Any]] = []
        self.memory: dict[str, Any] = {}
        self.latency = 0.0
        self.step_count = 0
        self.steps: list[Step] = []
        self.clock = Clock()
        self.requests = Requests(job, index, services, self.clock, fresh=fresh)
        self._run_key, self._services, self._thread = job.assignment.run_key, services, thread
        self._caller = job.assignment.agent

    @property
    def usage(self) -> Usage:
        return self.requests.agent_usage

    async def request(self, request: Request[T]) -> T:
        return await self.requests.make(request, self._caller)

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        bound = functools.partial(function, *args, **kwargs)
        result = bound() if inspect.iscoroutinefunction(bound) else await self._thread.call(bound)
        if not inspect.isawaitable(result):
            return result
        return await (result if is_ours(bound.func) else timed_steps(result, self._count_blocking))

    def record(self, kind: str, role: str, content: str) -> None:
        self.steps.append(Step(type=kind, role=role, content=content, timestamp=now()))

    def shared(self, factory: Callable[[], T]) -> T:
        if factory not in self._services.shared:
            self._services.shared[factory] = factory()
        found: T = self._services.shared[factory]
        return found

    async def invoke(self, component: Component, *args: Any) -> Any:
        """Call an agent, a grader or the user. Requests made meanwhile are counted as its own."""
        self._caller = component
        return await self.call(component.method, *args, **({"context": self} if component.takes_context else {}))

    def _count_blocking(self, seconds: float) -> None:
        services = self._services
        if seconds > BLOCKING_STEP_SECONDS and services.settings.execution.concurrency > 1:
            services.blocked_seconds += seconds
            if services.blocked_seconds > BLOCKING_TOTAL_SECONDS:
                services.coordinator.note(
                    self._run_key,
                    "warning: an async function blocked the event loop, which holds up every other trial."
                    " Await its slow calls, or define it with plain `def` to get a thread",
                )
