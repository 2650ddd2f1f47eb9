"""Spaces requests out: at a fixed rate that the user set, or at one learned from a server's 429s."""

import asyncio
import math
import time
from collections import deque

WINDOW_SECONDS = 5.0
SLOW_TO = 0.7
# Added to the rate for each success, which makes it grow by about a quarter each second.
RECOVERY = 0.25
SLOWEST = 0.5


class Pacer:
    """Lets requests through in order, at most `rate` a second."""

    def __init__(self, rate: float = math.inf) -> None:
        self.rate = rate
        self.not_before = 0.0
        self._next = 0.0
        self._queue = asyncio.Lock()

    async def wait(self) -> None:
        async with self._queue:
            # Either time may move while we sleep.
            while (delay := (due := max(self._next, self.not_before)) - time.monotonic()) > 0:
                await asyncio.sleep(delay)
            # Timers fire a little late. Counting from when it was due keeps that from lowering the rate.
            self._next = max(due, time.monotonic() - 0.005) + 1 / self.rate


class Throttle(Pacer):
    """One endpoint. When it refuses, every request to it pauses, then all go on more slowly and speed up again."""

    def __init__(self) -> None:
        super().__init__()
        self.successes = 0
        self.slowdowns = 0
        self._sent: deque[float] = deque()
        self._refusals = 0
        self._rate_when_refused = math.inf

    def sent(self) -> None:
        now = time.monotonic()
        self._sent.append(now)
        while self._sent[0] < now - WINDOW_SECONDS:
            self._sent.popleft()

    def succeeded(self) -> None:
        self.successes += 1
        self.rate += RECOVERY
        if self.rate > 4 * self._rate_when_refused:
            self.rate = math.inf

    def refused(self, slowdowns_when_sent: int, delay: float) -> None:
        now = time.monotonic()
        self.not_before = max(self.not_before, now + delay)
        # The requests that were already on their way are one signal, not many.
        if slowdowns_when_sent == self.slowdowns:
            self.slowdowns += 1
            self._refusals = 0
            self._rate_when_refused = min(self.rate, len(self._sent) / max(now - self._sent[0], 1.0))
        self._refusals += 1
        # A lone refusal at full speed says little about the rate, and the pause is enough.
        if self._refusals > 1 or self.rate < math.inf:
            self.rate = min(self.rate, max(self._rate_when_refused * SLOW_TO, SLOWEST))
