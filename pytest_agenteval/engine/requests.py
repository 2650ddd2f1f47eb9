"""One trial's paid calls. Caching, pacing, retries and usage apply to each call and not to the trial:
retrying a whole tool loop would pay again, and repeat its side effects."""

import asyncio
import math
import random
import time
from dataclasses import replace
from typing import Any, TypeVar

from pytest_agenteval.engine.clock import Clock, TimedOut
from pytest_agenteval.engine.component import Component
from pytest_agenteval.engine.job import Job, Services, may_be_stale, reply_scope
from pytest_agenteval.model.context import Request
from pytest_agenteval.model.errors import EvalError, FatalError, TransientError
from pytest_agenteval.model.usage import NO_USAGE, Usage
from pytest_agenteval.storage.cache import Reply
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.targets import describe

T = TypeVar("T")
LONGEST_WAIT_SECONDS = 120
# Its own generator, since a test may seed the global one.
_jitter = random.Random()


class BrokenConversation(Exception):
    """Early turns were recalled and a later one was not. An agent that keeps its own state has missed them."""


class Requests:
    def __init__(self, job: Job, index: int, services: Services, clock: Clock, *, fresh: bool) -> None:
        self._job, self._index, self._services, self._clock, self._fresh = job, index, services, clock, fresh
        self._run_key, self._coordinator = job.assignment.run_key, services.coordinator
        self.agent_usage = self.judge_usage = self.spent = NO_USAGE
        self.agent_calls_cached = 0
        self._agent_calls_recalled = 0
        # To add to the time on the clock for the agent's latency: less waiting, plus what recalled calls once took.
        self.latency_offset = 0.0

    async def make(self, request: Request[T], caller: Component) -> T:
        job, services, began = self._job, self._services, time.monotonic()
        by_agent = caller is job.assignment.agent
        scope = reply_scope(job.assignment, services) if by_agent else None
        key = jsondata.digest(caller.fingerprint, scope, request.key, self._index)
        reusable = job.counted and not job.has_side_effects
        # A stale reply would make a regression look like its baseline.
        distrusted = by_agent and services.settings.gate.baseline and may_be_stale(job.assignment, services.settings)
        cacheable = reusable and services.settings.cache.enabled and not distrusted
        place = self._run_key, job.assignment.task.id, self._index

        known = None
        if (cacheable or (reusable and services.resuming)) and not (by_agent and self._fresh):
            with self._clock.paused():
                known = await self._coordinator.recall(*place, key, cacheable)
        if known:
            reply = jsondata.load(Reply, known["reply"])
            self._count(reply, by_agent, began, cached=known["cached"])
            self._agent_calls_recalled += by_agent
            return request.read(reply.value)
        if services.replay:
            reason = "is not in the cache" if cacheable else "cannot come from the cache"
            raise EvalError(f"the {'agent' if by_agent else 'judge'}'s reply {reason}, and a replay makes no calls")
        if by_agent and self._agent_calls_recalled and not caller.own_requests:
            raise BrokenConversation
        # A long conversation stops at the cap. A finished one is still judged, or it would have been paid for in vain.
        capped = by_agent and self.agent_usage.calls and services.settings.execution.max_cost_usd is not None
        if capped and (reason := await self._coordinator.over_budget(self._run_key)):
            raise EvalError(f"stopped midway: {reason}")

        endpoint = request.endpoint or self._run_key
        reply = await self._send(request, endpoint, by_agent)
        usage = self._count(reply, by_agent, began, cached=False)
        storable = None
        try:
            result = request.read(reply.value)
            storable = self._storable(reply, cacheable) if reusable else None
        finally:
            self._coordinator.answered(*place, endpoint, usage.estimated_cost_usd, key, storable, cacheable)
        return result

    async def _send(self, request: Request[Any], endpoint: str, by_agent: bool) -> Reply:
        execution = self._services.settings.execution
        failures = refusals = 0
        successes_seen = math.inf
        while True:
            with self._clock.paused():
                slowdowns = await self._coordinator.pace(self._run_key, endpoint, by_agent)
            began = time.monotonic()
            try:
                value = await self._clock.with_own_timeout(request.send(), request.timeout)
                return Reply(value=value, latency=time.monotonic() - began, usage=self._usage(request, value, by_agent))
            except (EvalError, ConnectionError, TimeoutError) as raised:
                error = self._classify(raised)
            if not isinstance(error, TransientError) or not execution.retries:
                raise await self._final(error, endpoint)
            delay = error.retry_after
            if delay is None:
                delay = execution.delay(failures + refusals + 1) * _jitter.uniform(1.0, 1.2)
            elif delay > LONGEST_WAIT_SECONDS:
                raise EvalError(f"{error} (not retried: the server asks for a wait of {delay:.0f}s)")
            with self._clock.paused():
                if error.throttled:
                    # While other requests get through, a refusal is only our turn to wait.
                    successes = await self._coordinator.refused(self._run_key, endpoint, slowdowns, delay)
                    refusals = 0 if successes > successes_seen else refusals + 1
                    successes_seen = successes
                else:
                    failures += 1
                if failures + refusals > execution.retries:
                    error = EvalError(f"{error} (after {execution.retries + 1} attempts)", suspect=error.suspect)
                    raise await self._final(error, endpoint)
                await asyncio.sleep(delay)

    def _classify(self, error: Exception) -> EvalError:
        if isinstance(error, EvalError) and not isinstance(error, TimedOut):
            return error
        # An agent that was cut off halfway may have changed what is to be graded.
        return (EvalError if self._job.has_side_effects else TransientError)(describe(error))

    async def _final(self, error: EvalError, endpoint: str) -> EvalError:
        if error.suspect and await self._coordinator.is_hopeless(self._run_key, endpoint):
            return FatalError(f"every request has failed, the last with: {error}")
        return error

    def _usage(self, request: Request[Any], value: Any, by_agent: bool) -> Usage:
        usage = request.usage(value)
        if usage.estimated_cost_usd is None and not (by_agent and self._job.assignment.agent_spec.has_prices):
            return replace(usage, estimated_cost_usd=request.price(value))
        return usage

    def _count(self, reply: Reply, by_agent: bool, began: float, *, cached: bool) -> Usage:
        usage, spec = reply.usage, self._job.assignment.agent_spec
        if by_agent:
            usage = usage.priced(spec.cost_per_input_token, spec.cost_per_output_token)
            self.agent_usage += usage
            self.agent_calls_cached += cached
            self.latency_offset += reply.latency - (time.monotonic() - began)
        else:
            self.judge_usage += usage
        if not cached:
            self.spent += usage
        return usage

    def _storable(self, reply: Reply, cacheable: bool) -> dict[str, Any] | None:
        data = {"value": reply.value, "usage": jsondata.dump(reply.usage), "latency": reply.latency}
        if not self._services.redactor.finds(data):
            return data
        # Stored with the secret masked, it could later pass a grader that looks for leaks.
        if cacheable:
            self._coordinator.note(self._run_key, "warning: a reply that holds a secret was not cached")
        return None
