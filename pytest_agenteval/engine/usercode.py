"""Runs a user's code: sync functions on a thread with no event loop, and coroutines on ours."""

import asyncio
import contextlib
import contextvars
import functools
import queue
import threading
import time
import types
from collections.abc import Awaitable, Callable, Generator
from typing import Any

Work = Callable[[], None]
Inbox = queue.SimpleQueue[Work | None]


def serve(inbox: Inbox) -> None:
    """Do the work that arrives, until None does."""
    while True:
        # The timeout is for Windows, where Ctrl-C cannot interrupt a wait that has none.
        with contextlib.suppress(queue.Empty):
            if (work := inbox.get(timeout=0.5)) is None:
                return
            work()


class TrialThread:
    """Keeps a trial's sync code on one thread, so that a sqlite3 connection made in its setup works in its grader.

    The thread is a daemon, since one that is stuck past its timeout cannot be stopped. Given an `inbox`,
    whoever serves that does the work instead.
    """

    def __init__(self, inbox: Inbox | None = None) -> None:
        self._inbox = inbox
        self._borrowed = inbox is not None
        self._variables: contextvars.Context | None = None

    def next_trial(self) -> None:
        self._variables = None

    async def call(self, function: Callable[[], Any]) -> Any:
        if self._inbox is None:
            self._inbox = queue.SimpleQueue()
            threading.Thread(target=_serve_and_tidy, args=(self._inbox,), name="agenteval-trial", daemon=True).start()
        if self._variables is None:
            self._variables = contextvars.copy_context()
        outcome: asyncio.Future[tuple[Any, BaseException | None]] = asyncio.get_running_loop().create_future()
        self._inbox.put(functools.partial(self._work, self._variables, function, outcome))
        try:
            value, error = await outcome
        except asyncio.CancelledError:
            self.close()  # it may be stuck, so later calls get a new one
            raise
        if error is not None:
            raise error
        return value

    def close(self) -> None:
        self._variables = None
        if self._inbox is not None and not self._borrowed:
            self._inbox.put(None)
            self._inbox = None

    def _work(self, variables: contextvars.Context, function: Callable[[], Any], outcome: asyncio.Future[Any]) -> None:
        result: tuple[Any, BaseException | None]
        try:
            result = variables.run(function), None
        except BaseException as error:
            if self._borrowed and isinstance(error, KeyboardInterrupt):
                raise
            result = None, error
        with contextlib.suppress(RuntimeError):  # the loop is closed
            outcome.get_loop().call_soon_threadsafe(_deliver, outcome, result)


def _deliver(outcome: asyncio.Future[Any], result: object) -> None:
    if not outcome.done():
        outcome.set_result(result)


def _serve_and_tidy(inbox: Inbox) -> None:
    serve(inbox)
    # An SDK's `run_sync` leaves a loop of its own on the thread, which would be reported as never closed.
    with contextlib.suppress(RuntimeError):
        asyncio.get_event_loop().close()


@types.coroutine
def timed_steps(awaitable: Awaitable[Any], on_step: Callable[[float], None]) -> Generator[Any, Any, Any]:
    """Await a user's coroutine, and tell how long each of its steps kept the loop to itself."""
    steps = awaitable.__await__()
    resume: Callable[[], Any] = functools.partial(next, steps)
    while True:
        began = time.monotonic()
        try:
            waiting_for = resume()
        except StopIteration as done:
            return done.value
        finally:
            on_step(time.monotonic() - began)
        try:
            resume = functools.partial(steps.send, (yield waiting_for))
        except BaseException as error:
            resume = functools.partial(steps.throw, error)
