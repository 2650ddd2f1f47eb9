"""Ctrl-C and SIGTERM. Both interrupt a run, and neither can break the way in which it ends."""

import concurrent.futures
import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import pytest

# For this long after an interruption or a held section, pytest is unwinding or printing its summary. A signal that
# comes later finds it stuck in something else, such as a fixture's teardown, and interrupts that.
QUIET_SECONDS = 2.0
DEFAULTS: dict[int, Any] = {signal.SIGINT: signal.default_int_handler, signal.SIGTERM: signal.SIG_DFL}
if sys.platform == "win32":  # where nothing sends SIGTERM, and CI cancels a job with Ctrl-Break
    DEFAULTS[signal.SIGBREAK] = signal.SIG_DFL
_SIGNALS = pytest.StashKey["Signals"]()


class Signals:
    @classmethod
    def of(cls, config: pytest.Config) -> "Signals":
        """The session's one instance.

        It handles signals from now to the session's end, unless the program has its own handlers.
        """
        if _SIGNALS not in config.stash:
            config.stash[_SIGNALS] = signals = cls()
            for number, default in DEFAULTS.items():
                if threading.current_thread() is threading.main_thread() and signal.getsignal(number) is default:
                    signal.signal(number, signals._receive)
            config.add_cleanup(signals._restore)
        return config.stash[_SIGNALS]

    def __init__(self) -> None:
        self.held_back = 0  # how many have not been raised
        self._holds = 0
        self._quiet_until = 0.0
        self._process = os.getpid()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Hold signals back while a run is ending. A signal then only cuts short the `wait_for` that is under way."""
        self._holds += 1
        try:
            yield
        finally:
            self._quiet_until = time.monotonic() + QUIET_SECONDS
            self._holds -= 1

    def wait_for(self, future: concurrent.futures.Future[Any], seconds: float) -> None:
        """Wait until the work ends, the time is up or a signal comes. Work that has not ended is cancelled."""
        before, deadline = self.held_back, time.monotonic() + seconds
        try:
            while not future.done() and self.held_back == before and time.monotonic() < deadline:
                with contextlib.suppress(TimeoutError, concurrent.futures.CancelledError):
                    future.exception(timeout=0.05)
        finally:
            future.cancel()

    def _receive(self, number: int, frame: object) -> None:
        if os.getpid() != self._process:  # a child that a user's code has forked
            self._restore()
            signal.raise_signal(number)
        elif self._holds or time.monotonic() < self._quiet_until:
            self.held_back += 1
        else:
            self._quiet_until = time.monotonic() + QUIET_SECONDS
            raise KeyboardInterrupt

    def _restore(self) -> None:
        for number, default in DEFAULTS.items():
            if signal.getsignal(number) == self._receive:
                signal.signal(number, default)
