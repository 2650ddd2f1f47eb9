"""Owns a session's runs: opens them, closes them, and sets the exit status."""

import concurrent.futures
import contextlib
import itertools
from collections import defaultdict
from functools import cached_property
from typing import Any

import pytest

from pytest_agenteval.analysis.gate import is_green
from pytest_agenteval.engine.coordinator import Coordinator
from pytest_agenteval.engine.plan import SessionOptions
from pytest_agenteval.engine.registry import RunRegistry
from pytest_agenteval.plugin.announcement import Announcement
from pytest_agenteval.plugin.live import LiveLine
from pytest_agenteval.plugin.publishing import Publisher
from pytest_agenteval.plugin.state import State
from pytest_agenteval.reports.safe import printable
from pytest_agenteval.support.text import some

SETTLE_SECONDS = 5
Status = pytest.ExitCode


class Host:
    def __init__(self, state: State) -> None:
        self._state, self._config, self._loop = state, state.config, state.loop
        self._announced = Announcement()
        self.has_announcement = False
        self.interrupted = False
        self._opened = self._closed = self._registered = False
        self._failed_tasks: list[tuple[str, str]] = []
        self._live: LiveLine | None = None
        self._remarks: list[str] = []

    @cached_property
    def _registry(self) -> RunRegistry:
        config, options = self._config, self._state.options
        state_dir = None
        with contextlib.suppress(AttributeError, OSError):  # -p no:cacheprovider, or a read-only disk
            state_dir = config.cache.mkdir("agenteval")
        # A failure that another plugin will rerun may not count.
        maxfail = (
            1
            if config.getoption("stepwise", False) and not config.getoption("stepwise_skip")
            else config.getoption("maxfail")
        )
        session_options = SessionOptions(
            rootdir=config.rootpath,
            state_dir=state_dir,
            db=options.db,
            baseline=options.baseline,
            resume=options.resume,
            maxfail=0 if config.getoption("reruns", 0) else maxfail or 0,
            lenient=self._state.cli is not None,
            keep_history=self._state.checker is None,
        )
        config.add_cleanup((registry := RunRegistry(session_options)).close)
        return registry

    @cached_property
    def _publisher(self) -> Publisher:
        return Publisher(self._state, self._registry)

    @property
    def coordinator(self) -> Coordinator:
        return self._registry.coordinator

    def announce(self, announcement: Announcement) -> None:
        self._announced, self.has_announcement = announcement, True

    def to_resume(self, suite_name: str, base_dir: str, db: str) -> dict[str, Any]:
        return self._registry.to_resume(suite_name, base_dir, db)

    def deal(self, workers: int) -> list[list[int]]:
        """Each suite's tasks in turn, to no more workers than it has trials in flight."""
        by_suite = defaultdict(list)
        suite_of = {run.key: plan for plan in self._announced.plans for run in plan.runs}
        for position, (run, _) in sorted(self._announced.items.items()):
            if run in suite_of:
                by_suite[suite_of[run].path].append(position)
        shares: list[list[int]] = [[] for _ in range(workers)]
        for plan in self._announced.plans:
            least_busy = sorted(shares, key=len)[: plan.execution.concurrency]
            for share, position in zip(itertools.cycle(least_busy), by_suite[plan.path]):
                share.append(position)
        return shares

    def open(self, *, dealt: bool = True) -> None:
        if self._opened or not self._announced.plans:
            return
        self._opened = True
        self._register()
        runs = list(self.coordinator.runs.values())
        if not dealt:
            runs[0].note(
                "tasks run one at a time on each worker, because only xdist's default `--dist load` can deal them"
            )
        if self._state.checker is None:
            self._publisher.withdraw_summaries()
            self._live = LiveLine.start(self._config, self.coordinator)
        for run in runs:
            self._loop.run(self._registry.start(run))

    def note_failure(self, report: pytest.TestReport) -> None:
        if task := getattr(report, "agenteval_task", None):
            self._failed_tasks.append((task[0], task[1]))
        # The session counts this failure after us.
        maxfail = self._config.getoption("maxfail")
        if self._state.is_controller and maxfail and self._state.session.testsfailed + 1 >= maxfail:
            self.stop("it reached pytest's limit on failures")

    def lose(self, position: int, reason: str) -> None:
        if self._opened and (place := self._announced.items.get(position)):
            self._loop.soon(self.coordinator.lose, *place, reason)

    def stop(self, reason: str) -> None:
        if self._opened:
            self._loop.soon(self.coordinator.stop_session, reason)

    def close(self) -> None:
        if self._closed or not self._announced.plans or self._state.checker:
            return
        self._closed = True
        self._register()
        session = self._state.session
        if session.shouldfail or session.shouldstop:
            self.stop(f"pytest stopped early ({session.shouldfail or session.shouldstop})")
        elif self.interrupted:
            self.stop("it was interrupted")
        with contextlib.suppress(concurrent.futures.TimeoutError, KeyboardInterrupt):
            self._loop.run(self.coordinator.settled(), SETTLE_SECONDS)
        if self._live:
            self._live.stop()
        for run, result in self._publisher.publish(interrupted=self.interrupted):
            with contextlib.suppress(KeyboardInterrupt):
                self._loop.run(self._registry.end(run, result))

    def finish(self, session: pytest.Session) -> None:
        self.close()
        announced, status = self._announced, session.exitstatus
        results = self._publisher.results if self._closed else {}
        if not announced.items and not announced.broken and not results:
            self._remarks += self._nothing_selected()
            named = self._config.getoption("agenteval_config")
            if (self._state.options.requires_tasks and status == Status.OK) or (
                named and status == Status.TESTS_FAILED
            ):
                session.exitstatus = Status.NO_TESTS_COLLECTED
        elif status in (Status.OK, Status.NO_TESTS_COLLECTED) and results:
            # There may have been nothing to run because this shard's share is empty.
            failed = any(result.summary.gate.passed is False for result in results.values())
            session.exitstatus = Status.TESTS_FAILED if failed else Status.OK
        elif status == Status.TESTS_FAILED and self._gates_forgive(session):
            session.exitstatus = Status.OK
            self._remarks.append(self._forgiveness())

    def summarize(self, reporter: pytest.TerminalReporter) -> None:
        if self._closed:
            self._publisher.summarize(reporter)
        if self._remarks and not self._closed:
            reporter.section("agenteval")
        for remark in self._remarks:
            reporter.line(remark)

    def _register(self) -> None:
        if not self._registered:
            self._registered = True
            for plan in self._announced.plans:
                self._registry.add(plan)

    def _gates_forgive(self, session: pytest.Session) -> bool:
        """Only if our tasks account for every failure: pytest-cov, for one, fails a run with no report."""
        results = self._publisher.results if self._closed else {}
        if self.interrupted or session.shouldfail or session.shouldstop or not results:
            return False
        if session.testsfailed != len(self._failed_tasks) or not self._failed_tasks:
            return False
        for key, run in self.coordinator.runs.items():
            failed = (run.tasks[task_id] for run_key, task_id in self._failed_tasks if run_key == key)
            if not is_green(results[key].summary, run.suite.gate, failed, lenient=self._registry.options.lenient):
                return False
        return True

    def _forgiveness(self) -> str:
        gates = [result.summary.gate for result in self._publisher.results.values()]
        if any(gate.passed for gate in gates):
            return "The exit status is 0: the gate allows for the failed tasks."
        if any(result.summary.shard for result in self._publisher.results.values()):
            return "The exit status is 0: failed tasks do not fail a shard."
        return "The exit status is 0, because no gate is set. Set one with --fail-under."

    def _nothing_selected(self) -> list[str]:
        announced, options = self._announced, self._state.options
        if announced.collected and (options.requires_tasks or not self._state.session.testscollected):
            tags = f"The tags are: {some(announced.tags, 60)}" if announced.tags else "No task has a tag."
            return [f"No task was selected. {printable(tags)}"]
        if not options.requires_tasks:
            return []
        if options.config:
            return ["No task was selected: none of the suite's task files is under the given paths."]
        return ["No suite was found. Name one with --agenteval-config, or give the path of a folder with an eval.yaml."]
