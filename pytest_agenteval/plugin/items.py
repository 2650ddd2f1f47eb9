"""A task file as a collector, and a task as an item."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

from pytest_agenteval.engine.assignment import Assignment
from pytest_agenteval.engine.job import Job
from pytest_agenteval.model.errors import EvalError
from pytest_agenteval.plugin import fixtures
from pytest_agenteval.plugin.outcome import Outcome
from pytest_agenteval.plugin.overhead import gc_paused
from pytest_agenteval.plugin.suitefiles import SuiteFiles
from pytest_agenteval.reports.safe import one_line, printable
from pytest_agenteval.suite.load import Entry
from pytest_agenteval.suite.settings import AgentSpec

if TYPE_CHECKING:
    from pytest_agenteval.plugin.collection import Collection


class TaskFailed(Exception):
    """The trials ran, and too few passed. This is the only failure that a gate may forgive."""


def _task() -> None:
    """pytest gives fixtures only to an item that has a function."""


class TaskFile(pytest.File):
    def __init__(self, *, files: SuiteFiles, collection: "Collection", **options: Any) -> None:
        super().__init__(**options)
        self.files, self.collection = files, collection

    def collect(self) -> list["TaskItem"]:
        with gc_paused():
            return list(self._items())

    def _items(self) -> Iterator["TaskItem"]:
        entries = self.files.entries_by_file[self.path]
        if self.files.problems or self.files.suite is None:
            if message := self.collection.problems_of(self.files):
                raise self.CollectError(message)
            return
        marks = self.collection.marks_of(self.files)
        suffix = self.collection.suffix_for(self.files, self.path)
        names: set[str] = set()
        shared: dict[str, Any] = {}
        autouse: list[str] = []
        for entry in entries:
            for agent in self.files.suite.agents:
                name = _free_name(
                    entry.task.id + (f"@{agent.name}" if self.files.suite.settings.agents else "") + suffix, names
                )
                item = TaskItem.from_parent(self, name=name, callobj=_task, entry=entry, agent=agent, **shared)
                if not shared:
                    shared, autouse = fixtures.sharable(item), ["agenteval_run", *fixtures.session_autouse(item)]
                item.autouse, item.fixturenames = autouse, list(autouse)
                for mark in (pytest.mark.agenteval, *(mark for tag in entry.task.tags for mark in marks[tag])):
                    item.add_marker(mark)
                yield item


def _free_name(wanted: str, taken: set[str]) -> str:
    # pytest reads `[` and `::` in a node id as structure.
    name = base = one_line(wanted.replace("[", "(").replace("]", ")").replace("::", "__"))
    while name in taken:
        name = f"{base}~{len(taken)}" if name == base else f"{name}~"
    taken.add(name)
    return name


class TaskItem(pytest.Function):
    autouse: list[str]
    # Set by the preparation, unless the task is to be skipped.
    assignment: Assignment | None = None
    needs: fixtures.Needs | None = None
    # Set by the executor.
    follower: "TaskItem | None" = None  # the next task that this process will run, with no other test between
    job: Job | None = None  # from the start of its trials, perhaps by an earlier item, until it has waited for them
    outcome: Outcome | None = None  # once those trials have ended
    attempts = 0  # how often pytest has reported it; another plugin may rerun it

    def __init__(self, *, parent: TaskFile, entry: Entry, agent: AgentSpec, **options: Any) -> None:
        super().__init__(parent=parent, **options)
        self.entry, self.agent = entry, agent
        self.files, self._executor = parent.files, parent.collection.executor

    @property
    def run_key(self) -> str:
        return self.files.run_key(self.agent)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, self.entry.place.line - 1, self.name

    def setup(self) -> None:
        if self.job:
            return  # started by an earlier item, which set up the same session fixtures
        super().setup()
        if self.assignment:
            self._executor.resolve(self)

    def runtest(self) -> None:
        outcome = self._executor.run(self)
        self.user_properties[:] = dict([*self.user_properties, *outcome.properties]).items()
        for stream, text in outcome.captured.items():
            self.add_report_section("call", stream, text)
        if outcome.failure:
            raise TaskFailed(outcome.failure)
        if outcome.not_run == "session stopped":
            self.session.shouldstop = self.session.shouldstop or "the evaluation was stopped"
        if outcome.not_run:
            raise pytest.skip.Exception("not run: the evaluation stopped early", _use_item_location=True)

    def repr_failure(self, excinfo: pytest.ExceptionInfo[BaseException]) -> Any:  # type: ignore[override]
        if not isinstance(excinfo.value, TaskFailed):
            # Our frames say nothing to the user, and with --showlocals they could show a key.
            text = str(excinfo.value) if isinstance(excinfo.value, EvalError) else excinfo.exconly()
            text = str(excinfo.getrepr(style="short")) if self.config.getoption("fulltrace") else text
            return printable(self._executor.redactor_of(self).text(text))
        shown = excinfo.getrepr(style="value", chain=False)
        if self.outcome and (crash := shown.reprcrash):
            crash.path, crash.lineno, crash.message = str(self.path), self.entry.place.line, self.outcome.headline
        return shown
