"""A timeout that counts work and not waiting."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Iterator
from typing import TypeVar

from pytest_agenteval.model.errors import EvalError

T = TypeVar("T")


class TimedOut(EvalError):
    pass


class Clock:
    def __init__(self) -> None:
        self._pauses = 0
        self._paused_at = 0.0
        self._time_paused = 0.0

    def now(self) -> float:
        """Seconds that stand still during a pause."""
        return (self._paused_at if self._pauses else time.monotonic()) - self._time_paused

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        if not self._pauses:
            self._paused_at = time.monotonic()
        self._pauses += 1
        try:
            yield
        finally:
            self._pauses -= 1
            if not self._pauses:
                self._time_paused += time.monotonic() - self._paused_at

    async def with_own_timeout(self, work: Awaitable[T], seconds: float | None) -> T:
        """Await an agent's or a grader's work. If it has a timeout of its own, that applies and ours does not."""
        if seconds is None:
            return await work
        with self.paused():
            async with Clock().limit(seconds, "its own timeout"):
                return await work

    @contextlib.asynccontextmanager
    async def limit(self, seconds: float, setting: str) -> AsyncIterator[None]:
        loop, deadline = asyncio.get_running_loop(), self.now() + seconds
        timeout = asyncio.timeout(None)
        timer: asyncio.TimerHandle

        # Checking when the timer fires is cheaper than moving it at every pause.
        def check() -> None:
            nonlocal timer
            if (left := deadline - self.now()) > 0:
                timer = loop.call_later(max(left, 0.01), check)
            else:
                timeout.reschedule(loop.time())

        timer = loop.call_later(seconds, check)
        try:
            async with timeout:
                yield
        # After a user's TaskGroup has failed, Python 3.11 and 3.12 take our own cancellation for someone else's.
        except (Exception, asyncio.CancelledError):
            if not timeout.expired():
                raise
        finally:
            timer.cancel()
        # Also when the code swallowed its cancellation and returned.
        if timeout.expired():
            raise TimedOut(f"timed out after {seconds:g}s ({setting})")
