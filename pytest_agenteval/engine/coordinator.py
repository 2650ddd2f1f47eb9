"""The limits and the records that a whole session shares.

There is one coordinator however many workers there are. Workers call its public methods over a channel,
so these take and return JSON data, and only the async ones return anything. All run on the loop's thread.
"""

import asyncio
import math
from collections import Counter, defaultdict
from typing import Any, Literal, NotRequired, TypedDict

from pytest_agenteval.engine.run import Run
from pytest_agenteval.engine.throttle import Pacer, Throttle
from pytest_agenteval.storage.cache import ReplyCache
from pytest_agenteval.suite.settings import Execution
from pytest_agenteval.support.text import dollars, plural

HOPELESS_AFTER = 10


class Ticket(TypedDict):
    verdict: Literal["go", "saved", "run stopped", "session stopped"]
    record: NotRequired[dict[str, Any]]


class SuiteLimits:
    """What the agents of one suite share."""

    def __init__(self, execution: Execution, cache: ReplyCache | None) -> None:
        self.execution, self.cache = execution, cache
        self.slots = asyncio.Semaphore(execution.concurrency)
        self.pacer = Pacer(execution.rate_limit_rps or math.inf)
        self.throttles: dict[str, Throttle] = defaultdict(Throttle)
        self.suspicions: Counter[str] = Counter()
        self.spent = 0.0
        self.cost_is_known = True

    def spend(self, cost: float | None) -> None:
        self.spent = round(self.spent + (cost or 0.0), 12)
        self.cost_is_known &= cost is not None

    def over_budget(self) -> str:
        if (cap := self.execution.max_cost_usd) is None:
            return ""
        if not self.cost_is_known:
            return "a reply's cost is unknown, so max_cost_usd cannot be kept"
        return f"{dollars(self.spent)} is spent, and max_cost_usd is {cap:g}" if self.spent >= cap else ""


class Coordinator:
    def __init__(self, maxfail: int) -> None:
        self.runs: dict[str, Run] = {}
        self.limits: dict[str, SuiteLimits] = {}
        self.session_stopped = False
        self._maxfail, self._failures = maxfail, 0
        self._in_flight: set[tuple[str, str, str, int]] = set()
        self._claims: dict[tuple[str, str, int], str] = {}

    async def admit(self, worker: str, run_key: str, task_id: str, index: int, fingerprint: str | None) -> Ticket:
        """Wait for a slot. Every call must be followed by `finish`. A rerun has no fingerprint."""
        run, limits = self.runs[run_key], self.limits[run_key]
        # Under `--dist each`, every worker has every task, and only the first to ask pays for a trial.
        while self._claims.setdefault((run_key, task_id, index), worker) != worker:
            await asyncio.sleep(0.01)
        if fingerprint and (saved := run.saved(task_id, index, fingerprint)):
            return {"verdict": "saved", "record": saved}
        await limits.slots.acquire()
        self._in_flight.add((worker, run_key, task_id, index))
        run.halted = run.halted or limits.over_budget()
        return {"verdict": "session stopped" if self.session_stopped else "run stopped" if run.halted else "go"}

    def finish(self, worker: str, run_key: str, task_id: str, index: int, fingerprint: str, record: Any) -> None:
        """The slot is freed only once the trial is saved, which bounds what a kill can lose."""
        if record:
            self.runs[run_key].record(record, fingerprint)
        if self._claims.get((run_key, task_id, index)) == worker:
            del self._claims[run_key, task_id, index]
        if (key := (worker, run_key, task_id, index)) in self._in_flight:
            self._in_flight.remove(key)
            self.limits[run_key].slots.release()

    async def recall(self, run_key: str, task_id: str, index: int, key: str, cacheable: bool) -> dict[str, Any] | None:
        """A reply that this run paid for before it was interrupted, or else one from the cache."""
        run, cache = self.runs[run_key], self.limits[run_key].cache
        with run.saving():
            if run.resumed and (reply := run.store.call((run.header.id, task_id, index), key)):
                return {"reply": reply, "cached": False}
        reply = cache.get(key) if cache and cacheable else None
        return reply and {"reply": reply, "cached": True}

    async def over_budget(self, run_key: str) -> str:
        """Why a trial under way may not ask its agent again, if so."""
        if reason := self.limits[run_key].over_budget():
            self.runs[run_key].halt(reason)
        return reason

    async def pace(self, run_key: str, endpoint: str, by_agent: bool) -> int:
        """Wait for a request's turn. The result is for `refused`."""
        limits = self.limits[run_key]
        throttle = limits.throttles[endpoint]
        self.runs[run_key].save_calls()
        await throttle.wait()
        if by_agent and limits.execution.rate_limit_rps:
            limits.pacer.not_before = throttle.not_before
            await limits.pacer.wait()
        throttle.sent()
        return throttle.slowdowns

    def answered(
        self,
        run_key: str,
        task_id: str,
        index: int,
        endpoint: str,
        cost: float | None,
        key: str,
        reply: Any,
        cacheable: bool,
    ) -> None:
        run, limits = self.runs[run_key], self.limits[run_key]
        limits.throttles[endpoint].succeeded()
        limits.spend(cost)
        if reply and run.stored:
            # Most trials end right after their last call, which then need not be written at all.
            run.hold_call(task_id, index, key, reply)
            asyncio.get_running_loop().call_soon(run.save_calls)
        if reply and cacheable and limits.cache:
            limits.cache.put(key, reply)

    async def refused(self, run_key: str, endpoint: str, slowdowns: int, delay: float) -> int:
        """Slow down after a 429. Returns how many requests the endpoint has answered."""
        limits = self.limits[run_key]
        throttle = limits.throttles[endpoint]
        throttle.refused(slowdowns, delay)
        self.runs[run_key].note("a request was refused with HTTP 429, and the run slowed down")
        return throttle.successes

    async def is_hopeless(self, run_key: str, endpoint: str) -> bool:
        """Count a failure that suggests a wrong URL or a stopped server."""
        limits = self.limits[run_key]
        limits.suspicions[endpoint] += 1
        return limits.suspicions[endpoint] >= HOPELESS_AFTER and not limits.throttles[endpoint].successes

    def note(self, run_key: str, text: str) -> None:
        self.runs[run_key].note(text)

    def skip(self, run_key: str, task_id: str) -> None:
        self.runs[run_key].skip(task_id)

    def lose(self, run_key: str, task_id: str, reason: str) -> None:
        self.runs[run_key].lose(task_id, reason)

    def stop(self, run_key: str, reason: str) -> None:
        """Start no more trials, after an error that cannot heal."""
        if not self.runs[run_key].halted:
            self.runs[run_key].halt(f"it stopped on an error that no retry can mend: {reason}")

    def stop_session(self, reason: str) -> None:
        self.session_stopped = True
        for run in self.runs.values():
            run.halted = run.halted or reason

    def count_failure(self) -> None:
        """For `-x`. A task's report may come long after its trials, and every trial meanwhile is paid for."""
        self._failures += 1
        if self._maxfail and self._failures >= self._maxfail:
            self.stop_session(f"it stopped after {plural(self._failures, 'failure')}")

    async def settled(self) -> None:
        """Wait until no trial is in flight."""
        while self._in_flight:
            await asyncio.sleep(0.01)

    def worker_died(self, worker: str) -> None:
        """Its trials in flight become errors. Run again, the one that killed it would kill its replacement too."""
        for key in [key for key in self._in_flight if key[0] == worker]:
            _, run_key, task_id, index = key
            self.runs[run_key].lose(task_id, f"the worker {worker} crashed", index)
            self.finish(*key, "", None)
        self._claims = {trial: owner for trial, owner in self._claims.items() if owner != worker}
