"""The channel between an xdist worker and the controller. It needs no shared disk.

A worker sends `[number, method, arguments]`, with a number only if it wants an answer.
The controller sends `[kind, number, value]`.
"""

import asyncio
import contextlib
import inspect
import itertools
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from pytest_agenteval.engine.coordinator import Coordinator
from pytest_agenteval.engine.loop import BackgroundLoop
from pytest_agenteval.model.errors import EvalError
from pytest_agenteval.plugin.announcement import Announcement
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.targets import describe

if TYPE_CHECKING:
    from pytest_agenteval.plugin.host import Host


class _Sender:
    def __init__(self, channel: Any) -> None:
        self._channel = channel
        # xdist sends on this gateway from the main thread, and we from the loop's. execnet has no lock of
        # its own, and on a socket two long messages would be interleaved.
        gateway, lock = channel.gateway, threading.RLock()
        send = gateway._send

        def send_in_turn(*args: Any, **kwargs: Any) -> None:
            with lock:
                send(*args, **kwargs)

        gateway._send = send_in_turn

    def send(self, *message: Any) -> None:
        with contextlib.suppress(OSError):  # the other side is gone, which its end marker tells
            self._channel.send(jsondata.encode(message))


class RemoteHost:
    """A worker's end: it stands in for the host and its coordinator."""

    def __init__(
        self, channel: Any, loop: BackgroundLoop, on_share: Callable[[list[int]], None], on_stop: Callable[[], None]
    ) -> None:
        self.send = _Sender(channel).send
        self.coordinator = cast(Coordinator, _RemoteCoordinator(self))
        self._loop, self._on_share, self._on_stop = loop, on_share, on_stop
        self._numbers = itertools.count(1)
        self._answers: dict[int, asyncio.Future[Any]] = {}
        channel.setcallback(self._receive, endmarker=None)

    def announce(self, announcement: Announcement) -> None:
        # Nested as text, so that the controller need parse only the first worker's.
        self.send(None, "announce", [jsondata.encode(jsondata.dump(announcement)).decode()])

    def to_resume(self, *arguments: str) -> dict[str, Any]:
        return dict(self._loop.run(self.ask("to_resume", *arguments)))

    async def ask(self, method: str, *arguments: Any) -> Any:
        number = next(self._numbers)
        self._answers[number] = answer = asyncio.get_running_loop().create_future()
        self.send(number, method, arguments)
        try:
            return await answer
        except asyncio.CancelledError:
            self.send(number, "cancel", [])
            raise
        finally:
            del self._answers[number]

    def _receive(self, message: bytes | None) -> None:
        kind, number, value = jsondata.parse(message or b'["stop", null, null]')
        if kind == "share":
            # At once: xdist's own message, which starts these items, comes next on this thread.
            self._on_share(value)
        elif kind == "stop":
            self._loop.soon(self._on_stop)
        else:
            self._loop.soon(self._answer, kind, number, value)

    def _answer(self, kind: str, number: int, value: Any) -> None:
        if (answer := self._answers.get(number)) and not answer.done():
            if kind == "error":
                answer.set_exception(EvalError(value))
            else:
                answer.set_result(value)


class _RemoteCoordinator:
    def __init__(self, host: RemoteHost) -> None:
        self._host = host

    def __getattr__(self, method: str) -> Callable[..., Any]:
        if inspect.iscoroutinefunction(getattr(Coordinator, method)):
            return lambda *arguments: self._host.ask(method, *arguments)
        return lambda *arguments: self._host.send(None, method, arguments)


class WorkerLink:
    """The controller's end."""

    def __init__(self, name: str, channel: Any, host: "Host", loop: BackgroundLoop) -> None:
        self._name, self._host, self._loop = name, host, loop
        self._send = _Sender(channel).send
        self._serving: dict[int, asyncio.Task[None]] = {}

    def receive(self, message: bytes) -> None:
        number, method, arguments = jsondata.parse(message)
        if method != "announce":
            self._loop.soon(self._dispatch, number, method, arguments)
        elif not self._host.has_announcement:
            # At once: xdist's message that collection has finished comes next on this thread.
            self._host.announce(jsondata.load(Announcement, jsondata.parse(arguments[0])))

    def share(self, positions: list[int]) -> None:
        self._send("share", None, positions)

    def stop(self) -> None:
        self._send("stop", None, None)

    def crashed(self) -> None:
        """Called on the loop's thread, so after all that the worker had sent."""
        for task in self._serving.values():
            task.cancel()
        self._host.coordinator.worker_died(self._name)

    def _dispatch(self, number: int | None, method: str, arguments: list[Any]) -> None:
        if number is None:
            getattr(self._host.coordinator, method)(*arguments)
        elif method != "cancel":
            self._serving[number] = task = asyncio.create_task(self._serve(number, method, arguments))
            task.add_done_callback(lambda _: self._serving.pop(number))
        elif number in self._serving:
            self._serving[number].cancel()

    async def _serve(self, number: int, method: str, arguments: list[Any]) -> None:
        try:
            if method == "to_resume":
                self._send("answer", number, self._host.to_resume(*arguments))
            else:
                self._send("answer", number, await getattr(self._host.coordinator, method)(*arguments))
        except Exception as error:
            self._send("error", number, describe(error))
