"""From suite files to selected, prepared items, and from those to a plan for the host."""

from collections import defaultdict
from collections.abc import Generator
from pathlib import Path
from typing import Any, Self

import pytest

from pytest_agenteval.engine.plan import ShardPlan, SuitePlan
from pytest_agenteval.model.errors import EvalError
from pytest_agenteval.plugin import builtin, markers, selection
from pytest_agenteval.plugin.announcement import Announcement
from pytest_agenteval.plugin.executor import Executor
from pytest_agenteval.plugin.items import TaskFile, TaskItem
from pytest_agenteval.plugin.overhead import gc_paused
from pytest_agenteval.plugin.preparation import Preparation
from pytest_agenteval.plugin.state import State
from pytest_agenteval.plugin.suitefiles import SuiteFiles
from pytest_agenteval.reports.safe import printable
from pytest_agenteval.suite.load import Entry
from pytest_agenteval.suite.problems import SuiteError
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.files import relative
from pytest_agenteval.support.redact import Redactor

ONLY_LOOKING = ("collectonly", "setuponly", "setupplan", "showfixtures", "show_fixtures_per_test")


class Collection:
    def __init__(self, state: State) -> None:
        self._state = state
        self.executor = Executor(state)
        self._suites: dict[Path, SuiteFiles] = {}
        self._marks: dict[SuiteFiles, dict[str, list[pytest.MarkDecorator]]] = {}
        self._owners: dict[Path, SuiteFiles] = {}
        self._collected: dict[SuiteFiles, list[TaskItem]] = defaultdict(list)

    @classmethod
    def register(cls, state: State) -> Self:
        collection = cls(state)
        for name, plugin in (("builtin", builtin), ("collection", collection), ("executor", collection.executor)):
            state.config.pluginmanager.register(plugin, f"agenteval-{name}")
        return collection

    def read(self, path: Path) -> SuiteFiles:
        if path not in self._suites:
            self._suites[path] = SuiteFiles(path, self._state)
        return self._suites[path]

    def collectors(self, suite: Path, file: Path, parent: pytest.Collector) -> list[pytest.Collector]:
        files = self.read(suite)
        rootdir = self._state.config.rootpath
        # Outside rootdir, pytest's own node id would depend on the arguments, and could be empty.
        return [
            TaskFile.from_parent(parent, path=path, nodeid=relative(path, rootdir), files=files, collection=self)
            for path in files.files_at(file)
        ]

    def marks_of(self, files: SuiteFiles) -> dict[str, list[pytest.MarkDecorator]]:
        if files not in self._marks:
            tags = {tag for entries in files.entries_by_file.values() for entry in entries for tag in entry.task.tags}
            self._marks[files] = markers.register(self._state.config, tags)
        return self._marks[files]

    def suffix_for(self, files: SuiteFiles, path: Path) -> str:
        """Keeps node ids apart when two suites share a task file."""
        return "" if self._owners.setdefault(path, files) is files else f"@{files.key}"

    def problems_of(self, files: SuiteFiles) -> str:
        """All that is wrong with a suite, the first time that it is asked for."""
        if files.reported or not files.problems:
            return ""
        files.reported = True
        redactor = Redactor()
        if files.suite:
            preparation = Preparation(files, files.suite, self._state)
            preparation.validate([entry for entries in files.entries_by_file.values() for entry in entries])
            redactor = preparation.redactor
        try:
            files.problems.raise_any()
        except SuiteError as error:
            return printable(redactor.text(str(error)))
        return ""

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        selection.drop_repeats(items)
        for item in items:
            if isinstance(item, TaskItem):
                self._collected[item.files].append(item)
        if not self._state.options.resume:
            selection.deselect(config, items, lambda item: selection.filtered_out(item, self._state.options))
        return (yield)

    # By now every other plugin has had its say on the items, and xdist has not yet been told of them.
    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        config, options = session.config, self._state.options
        plans: list[SuitePlan] = []
        for files in self._suites.values():
            if files in self._collected:
                try:
                    with gc_paused():
                        plans += filter(None, [self._plan(files, session.items)])
                except EvalError as error:
                    self._report(files, printable(str(error)))
            if files in self._collected or (files.is_named and options.requires_tasks):
                self._report(files, self.problems_of(files))
        session.items[:] = [each for each in session.items if not (isinstance(each, TaskItem) and each.files.reported)]
        if not any(config.getoption(name, False) for name in ("stepwise", "failedfirst", "newfirst")):
            selection.gather(session.items)
        announcement = Announcement(
            plans=plans,
            items={
                position: (item.run_key, item.entry.task.id)
                for position, item in enumerate(session.items)
                if isinstance(item, TaskItem)
            },
            tags=sorted({tag for marks in self._marks.values() for tag in marks}),
            collected=bool(self._collected),
            broken=any(files.reported for files in self._suites.values()),
        )
        if self._collected or announcement.broken:
            self.executor.announce(announcement)

    def _report(self, files: SuiteFiles, message: str) -> None:
        if message:
            files.reported = True
            report = pytest.CollectReport(files.key, "failed", message, [])
            self._state.config.hook.pytest_collectreport(report=report)

    def _plan(self, files: SuiteFiles, items: list[pytest.Item]) -> SuitePlan | None:
        assert files.suite is not None
        config, options, collected = self._state.config, self._state.options, self._collected[files]
        preparation = Preparation(files, files.suite, self._state)
        preparation.validate([item.entry for item in collected])
        if len(self._collected) == 1:
            preparation.check_agent_names()
        if files.problems:
            return None
        mine = [item for item in items if isinstance(item, TaskItem) and item.files is files]
        busy = {item.files for item in items if isinstance(item, TaskItem)}
        if (options.resume or options.baseline) and len(busy) > 1:
            option = "--agenteval-resume" if options.resume else "--agenteval-baseline"
            raise EvalError(
                f"{option} is for one suite, and this session has {len(busy)}. Name one with --agenteval-config."
            )
        shard, trials = None, options.trials
        absent: dict[str, list[Entry]] = {item.agent.name: [] for item in mine}
        if options.resume and (mine or len(self._collected) == 1):
            mine, absent, shard, trials = self._resume(files, items)
        elif options.shard and mine:
            shard, share = selection.shard_of(mine, *options.shard)
            selection.deselect(config, items, lambda item: item.files is files and item.entry.task.id not in share)
            mine = [item for item in mine if item.entry.task.id in share]
        if not absent or any(config.getoption(name, False) for name in ONLY_LOOKING):
            return None
        self.executor.adopt(preparation)
        preparation.prepare(mine)
        return None if files.problems else preparation.plan(mine, absent, shard, trials)

    def _resume(
        self, files: SuiteFiles, items: list[pytest.Item]
    ) -> tuple[list[TaskItem], dict[str, list[Entry]], ShardPlan | None, int | None]:
        """Put the earlier run's selection in place of this session's."""
        suite, config = files.suite, self._state.config
        assert suite is not None
        base_dir = relative(suite.base_dir, config.rootpath)
        earlier: dict[str, Any] = self.executor.to_resume(suite.settings.name, base_dir, suite.settings.output.db)
        if not suite.settings.agents:
            earlier["tasks"] = {name or suite.agents[0].name: ids for name, ids in earlier["tasks"].items()}
        trials = self._state.options.trials or earlier["selection"]["trials"]
        mine = selection.as_before(self._collected[files], earlier, trials)
        chosen = set(mine)
        selection.deselect(config, items, lambda item: item not in chosen)
        present = set(items)
        items += [item for item in mine if item not in present]
        here = {(item.agent.name, item.entry.task.id) for item in mine}
        absent = {
            name: [
                suite.entries[each].with_trials(trials)
                for each in ids
                if each in suite.entries and (name, each) not in here
            ]
            for name, ids in earlier["tasks"].items()
            if any(agent.name == name for agent in suite.agents)
        }
        shard = earlier["selection"]["shard"]
        return mine, absent, shard and jsondata.load(ShardPlan, shard), trials
