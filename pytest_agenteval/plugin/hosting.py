"""The hooks of the process that owns the results: the only one, or xdist's controller.

It is registered in every session, and does nothing until a suite has been announced.
"""

import contextlib
import functools
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from pytest_agenteval.plugin.overhead import gc_eased
from pytest_agenteval.plugin.state import CHANNEL, State

if TYPE_CHECKING:
    from pytest_agenteval.plugin.channel import WorkerLink


class Hosting:
    def __init__(self, state: State) -> None:
        self._state = state
        self._links: dict[str, WorkerLink] = {}
        self._workers = self._collections = 0
        self._node_ids: Sequence[str] = ()
        self._scheduler: Any = None
        self._until_the_end = contextlib.ExitStack()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and (host := self._state.host_if_any):
            host.note_failure(report)

    def pytest_keyboard_interrupt(self) -> None:
        if host := self._state.host_if_any:
            host.interrupted = True

    # Before xdist ends its workers and JUnit's file is written, and so that later plugins can still fail the run.
    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not (self._state.host_if_any or self._state.options.requires_tasks):
            return
        host = self._state.host
        for link in self._links.values():
            link.stop()
        for position in self._scheduler.orphans if self._scheduler else ():
            host.lose(position, "its worker crashed, and was not replaced")
        with self._until_the_end:
            host.finish(session)

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if host := self._state.host_if_any:
            host.summarize(terminalreporter)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        self._workers = len(specs)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[CHANNEL] = channel = node.gateway.newchannel()
        channel.setcallback(functools.partial(self._receive, node.gateway.id, channel))

    @pytest.hookimpl(optionalhook=True, wrapper=True)
    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> Generator[None, Any, Any]:
        from xdist import scheduler

        from pytest_agenteval.plugin.scheduler import LoadScheduling

        chosen = yield
        if type(chosen) is scheduler.LoadScheduling:
            chosen = self._scheduler = LoadScheduling(config, log, self._deal, self._tell)
        return chosen

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: Sequence[str]) -> None:
        self._collections += 1
        self._node_ids = ids
        # Not sooner: under --cache-clear each worker empties the cache folder as it starts.
        if self._collections >= self._workers and (host := self._state.host_if_any):
            # No test runs in the controller, so none can depend on its collector.
            if self._collections == self._workers and self._state.owns_process:
                self._until_the_end.enter_context(gc_eased())
            host.open(dealt=self._scheduler is not None)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any, error: object) -> None:
        if not (host := self._state.host_if_any):
            return
        output = getattr(node, "workeroutput", {})
        if reason := output.get("shouldfail") or output.get("shouldstop"):
            host.stop(str(reason))
        elif output.get("exitstatus") == pytest.ExitCode.INTERRUPTED:
            host.stop("a worker was interrupted")
        elif error and (link := self._links.get(node.gateway.id)):
            self._state.loop.soon(link.crashed)

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        if (host := self._state.host_if_any) and crashitem in self._node_ids:
            host.lose(self._node_ids.index(crashitem), "its worker crashed")

    def _receive(self, name: str, channel: Any, message: bytes) -> None:
        if name not in self._links:
            from pytest_agenteval.plugin.channel import WorkerLink

            self._links[name] = WorkerLink(name, channel, self._state.host, self._state.loop)
        self._links[name].receive(message)

    def _deal(self, workers: int) -> list[list[int]]:
        return self._state.host_if_any.deal(workers) if self._state.host_if_any else []

    def _tell(self, node: Any, share: list[int]) -> None:
        self._links[node.gateway.id].share(share)
