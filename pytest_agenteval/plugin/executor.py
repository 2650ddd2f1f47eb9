"""Runs items' trials in this process: an item starts those of the tasks after it, and waits for its own."""

import concurrent.futures
import contextlib
import functools
import itertools
import warnings
from collections.abc import Generator, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from pytest_agenteval.engine.capture import Router
from pytest_agenteval.engine.coordinator import Coordinator
from pytest_agenteval.engine.job import Job, Services
from pytest_agenteval.engine.runner import Runner, close_all
from pytest_agenteval.engine.usercode import serve
from pytest_agenteval.model.errors import EvalError
from pytest_agenteval.plugin import fixtures, selection
from pytest_agenteval.plugin.announcement import Announcement
from pytest_agenteval.plugin.items import TaskFailed, TaskItem
from pytest_agenteval.plugin.outcome import Outcome, outcome_of
from pytest_agenteval.plugin.overhead import gc_eased
from pytest_agenteval.plugin.preparation import Preparation
from pytest_agenteval.plugin.state import CHANNEL, State
from pytest_agenteval.plugin.suitefiles import SuiteFiles
from pytest_agenteval.reports.safe import printable
from pytest_agenteval.support.redact import Redactor, secrets_in

if TYPE_CHECKING:
    from pytest_agenteval.plugin.channel import RemoteHost
    from pytest_agenteval.plugin.host import Host

TEARDOWN_SECONDS = 20


class Executor:
    def __init__(self, state: State) -> None:
        self._state, self._config = state, state.config
        self._worker: str = getattr(state.config, "workerinput", {}).get("workerid", "")
        self._preparations: dict[SuiteFiles, Preparation] = {}
        self._runners: dict[SuiteFiles, Runner] = {}
        self._router = Router(echo=state.config.getoption("capture", "no") in ("no", "tee-sys"))
        self._fixture_values: dict[str, Any] = {}
        self._waiting_for: Job | None = None
        self._stopped = False

    @functools.cached_property
    def _host(self) -> "Host | RemoteHost":
        if not self._state.is_worker:
            return self._state.host
        from pytest_agenteval.plugin.channel import RemoteHost

        channel = self._config.workerinput[CHANNEL]  # type: ignore[attr-defined]
        return RemoteHost(channel, self._state.loop, on_share=self._take_share, on_stop=self._stop)

    @property
    def _coordinator(self) -> Coordinator:
        return self._host.coordinator

    def adopt(self, preparation: Preparation) -> None:
        self._preparations[preparation.files] = preparation

    def announce(self, announcement: Announcement) -> None:
        self._host.announce(announcement)

    def to_resume(self, suite_name: str, base_dir: str, db: str) -> dict[str, Any]:
        return self._host.to_resume(suite_name, base_dir, db)

    def redactor_of(self, item: TaskItem) -> Redactor:
        return self._preparations[item.files].redactor

    def resolve(self, item: TaskItem) -> None:
        """Fill in the fixtures that settings name. Only then is it known what else a tool of theirs needs."""
        assert item.assignment is not None
        preparation = self._preparations[item.files]
        values = {name: fixtures.value(item, name) for name in item.assignment.fixture_names}
        settings = [
            each.blueprint.filled(values) for each in item.assignment.components if each.blueprint.fixture_names
        ]
        preparation.redactor.learn(secrets_in([settings, {k: v for k, v in values.items() if isinstance(v, str)}]))
        try:
            item.assignment = item.assignment.with_fixtures(values)
            item.needs = preparation.needs_of(item, item.assignment)
        except EvalError as error:
            raise pytest.fail.Exception(printable(preparation.redactor.text(str(error))), pytrace=False) from None
        self._fixture_values = {name: fixtures.value(item, name) for name in item.assignment.fixture_names}

    def run(self, item: TaskItem) -> Outcome:
        self._attach()
        if item.job is None:  # no earlier item has started it, or this is a rerun
            item.outcome = None
            jobs = [self._job(each) for each in (item, *self._followers(item))]
            self._state.loop.soon(self._runner(item).submit, jobs)
        job = self._waiting_for = item.job
        if job and not self._stopped:
            serve(job.inbox)
        if self._runner(item).has_backlog:
            self._state.loop.give_way()
        item.job = self._waiting_for = None
        item.outcome = item.outcome or Outcome(not_run="session stopped")
        return item.outcome

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        if not self._preparations:
            return (yield)
        self._attach()
        if not self._state.is_worker:
            _link(session.items)
        # An ordinary test might depend on the collector.
        if not (self._state.owns_process and all(isinstance(item, TaskItem) for item in session.items)):
            return (yield)
        with gc_eased():
            return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if (
            isinstance(item, TaskItem)
            and item.assignment
            and (call.when == "call" or (call.when == "setup" and call.excinfo))
        ):
            self._account_for(item, call, report)
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_warning_recorded(self, warning_message: warnings.WarningMessage) -> None:
        for preparation in self._preparations.values():
            if preparation.redactor.finds(text := str(warning_message.message)):
                warning_message.message = preparation.redactor.text(text)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self, nextitem: pytest.Item | None) -> None:
        if nextitem is None:
            self._cancel_all()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._cancel_all()
        for files, preparation in self._preparations.items():
            runner = self._runners.get(files)
            closable = [*preparation.assembly.instances(), *(runner.services.shared.values() if runner else ())]
            with contextlib.suppress(concurrent.futures.TimeoutError, KeyboardInterrupt):
                for failure in self._state.loop.run(close_all(closable), TEARDOWN_SECONDS):
                    for run in preparation.run_keys[:1]:
                        self._state.loop.soon(self._coordinator.note, run, failure)
        self._router.detach()

    def _account_for(self, item: TaskItem, call: pytest.CallInfo[None], report: pytest.TestReport) -> None:
        """Tell the run of an item that ended without its trials: a skip counts for nothing, a failure as errors."""
        place, soon = (item.run_key, item.entry.task.id), self._state.loop.soon
        item.attempts += 1
        if call.excinfo and call.excinfo.errisinstance(TaskFailed):
            report.agenteval_task = place  # type: ignore[attr-defined]
        if call.when == "call" and item.job is None and item.outcome:
            return  # it waited for its trials, which the run has recorded
        if item.job:
            soon(self._runner(item).cancel, item.job)
            item.job = None
        if item.attempts > 1:
            return
        if report.skipped and (call.when == "setup" or not hasattr(report, "wasxfail")):
            soon(self._coordinator.skip, *place)
        else:
            reason = call.excinfo.exconly().partition("\n")[0] if call.excinfo else "its item never ran it"
            soon(self._coordinator.lose, *place, f"in pytest's {call.when}: {reason}")

    def _followers(self, head: TaskItem) -> Iterator[TaskItem]:
        """Never past an ordinary test, whose patches would leak into trials, nor a task with other fixtures."""
        assert head.needs is not None
        if head.needs.per_test or head.attempts or self._runner(head).services.settings.execution.concurrency == 1:
            return
        preparation, item = self._preparations[head.files], head
        while item.follower:
            item = item.follower
            if item.assignment is None or item.job or item.attempts or selection.may_be_skipped(item):
                continue
            if item.files is not head.files or not set(item.assignment.fixture_names) <= self._fixture_values.keys():
                return
            try:
                item.assignment = item.assignment.with_fixtures(self._fixture_values)
                if preparation.needs_of(item, item.assignment) != head.needs:
                    return
            except EvalError:
                return  # its own setup will say why
            yield item

    def _job(self, item: TaskItem) -> Job:
        assert item.assignment is not None and item.needs is not None  # noqa: PT018
        item.job = Job(
            assignment=item.assignment,
            fixtures=self._fixture_values,
            on_done=functools.partial(self._done, item),
            own_turn=bool(item.needs.per_test),
            counted=not item.attempts,
        )
        return item.job

    def _done(self, item: TaskItem, job: Job) -> None:
        if checker := self._state.checker:
            item.outcome = checker.outcome_of(job)
            return
        item.outcome = outcome_of(job, in_full=self._config.getoption("verbose", 0) >= 2)
        if item.outcome.failure and not any(mark.name in ("xfail", "flaky") for mark in item.iter_markers()):
            self._coordinator.count_failure()

    def _runner(self, item: TaskItem) -> Runner:
        if (files := item.files) not in self._runners:
            preparation, options = self._preparations[files], self._state.options
            services = Services(
                coordinator=self._coordinator,
                worker=self._worker,
                settings=preparation.suite.settings,
                base_dir=preparation.suite.base_dir,
                rootdir=self._config.rootpath,
                redactor=preparation.redactor,
                replay=options.replay,
                resuming=bool(options.resume),
                keep_workspaces=options.keep_workspaces,
            )
            self._runners[files] = Runner(services)
        return self._runners[files]

    def _attach(self) -> None:
        # The class behind `caplog` and an item's "Captured log" is not public.
        self._router.attach(is_capture=lambda handler: type(handler).__name__ == "LogCaptureHandler")

    def _cancel_all(self) -> None:
        """Before any fixture is torn down, since trials may be using it. A second Ctrl-C ends the wait."""
        for runner in self._runners.values():
            with contextlib.suppress(concurrent.futures.TimeoutError, KeyboardInterrupt):
                self._state.loop.run(runner.cancel_all(), TEARDOWN_SECONDS)

    def _take_share(self, positions: list[int]) -> None:
        _link([self._state.session.items[position] for position in positions])

    def _stop(self) -> None:
        """The controller was interrupted, or is gone. Called on the loop's thread."""
        self._stopped = True
        for runner in self._runners.values():
            runner.abort()
        if job := self._waiting_for:
            job.inbox.put(None)


def _link(items: Sequence[pytest.Item]) -> None:
    for item, following in itertools.pairwise(items):
        if isinstance(item, TaskItem) and isinstance(following, TaskItem):
            item.follower = following
