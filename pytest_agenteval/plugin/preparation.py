"""Gets a suite's selected tasks ready to run, or finds out why they cannot, before any call is paid for."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import pytest

from pytest_agenteval.engine.assembly import Assembly
from pytest_agenteval.engine.assignment import Assignment
from pytest_agenteval.engine.job import may_be_stale, watched
from pytest_agenteval.engine.plan import RunPlan, ShardPlan, SuitePlan
from pytest_agenteval.model.errors import EvalError
from pytest_agenteval.model.source import Place
from pytest_agenteval.plugin import fixtures
from pytest_agenteval.plugin.builtin import catalog_for
from pytest_agenteval.plugin.items import TaskItem
from pytest_agenteval.plugin.selection import will_be_skipped
from pytest_agenteval.plugin.state import State
from pytest_agenteval.plugin.suitefiles import SuiteFiles
from pytest_agenteval.suite.catalog import Blueprint
from pytest_agenteval.suite.load import Entry, Suite
from pytest_agenteval.suite.settings import AgentSpec
from pytest_agenteval.support.files import relative
from pytest_agenteval.support.redact import Redactor, public
from pytest_agenteval.support.text import suggest

WITHOUT_KEYS = "Set it, or use --agenteval-mode=auto to skip the suite in jobs that have no keys."


class Preparation:
    def __init__(self, files: SuiteFiles, suite: Suite, state: State) -> None:
        self.files, self.suite, self.problems, self._state = files, suite, files.problems, state
        self.assembly = Assembly(suite, catalog_for(state.session, files.path), files.problems, state.config.rootpath)
        self.skipped = ""
        self.run_keys: list[str] = []
        self._needs: dict[object, fixtures.Needs] = {}

    @functools.cached_property
    def redactor(self) -> Redactor:
        return self.assembly.redactor()

    def validate(self, entries: Sequence[Entry]) -> None:
        self.assembly.validate(entries)
        settings = self.suite.settings
        for index, pattern in enumerate(settings.cache.watch if settings.cache.enabled else ()):
            if not watched([pattern], self.suite.base_dir):
                message = f"{pattern!r} matches no file to watch. Paths start from the suite file's folder."
                self.problems.add(self.suite.place_of("cache", "watch", index), message)
        if self.problems:
            # Some mistakes, such as an invalid pattern, show only in building. They are told with the rest.
            for blueprint in dict.fromkeys(each for entry in entries for each in self.assembly.helpers(entry.task)):
                if not blueprint.missing:
                    self.assembly.build(blueprint, "speak" if blueprint.type == "user" else "grade")

    def prepare(self, items: Sequence[TaskItem]) -> None:
        """Give each item its assignment, or else skip them all, or else add to the problems."""
        live = [item for item in items if not will_be_skipped(item)]
        if self._state.options.mode == "skip":
            self.skipped = "the mode is 'skip'"
        elif items and not live:
            self.skipped = "every task is marked to be skipped"
        elif not self._lacks(list(self._unset_variables(live))):
            self._assign(live)
            if not self.problems and not self._lacks(list(self._missing_credentials(live))):
                self._check_budget(live)
        for item in items if self.skipped else ():
            item.assignment = None
            item.add_marker(pytest.mark.skip(reason=f"{self.suite.settings.name}: {self.skipped}"))

    def plan(
        self, items: Sequence[TaskItem], absent: dict[str, list[Entry]], shard: ShardPlan | None, trials: int | None
    ) -> SuitePlan:
        """`absent` has, for each agent that is to run, the tasks that belong to the run but were not collected."""
        settings, rootdir = self.suite.settings, self._state.config.rootpath
        order = {task_id: position for position, task_id in enumerate(self.suite.entries)}
        runs = []
        for agent in (each for each in self.suite.agents if each.name in absent):
            mine = [item.assignment for item in items if item.agent is agent and item.assignment]
            records = [each.record for each in mine] + [self.assembly.record(entry) for entry in absent[agent.name]]
            runs.append(
                RunPlan(
                    key=self.files.run_key(agent),
                    agent_name=agent.name if settings.agents else "",
                    agent_type=agent.type,
                    agent_config=self.redactor.data(public(agent.config)),
                    tasks=self._redacted(sorted(records, key=lambda record: order[record["id"]])),
                    notices=[*self._unknown_tags(), *self._staleness(mine[0])] if mine else [],
                )
            )
        self.run_keys = [run.key for run in runs]
        selected = {task["id"] for run in runs for task in run.tasks}
        return SuitePlan(
            path=self.files.key,
            base_dir=relative(self.suite.base_dir, rootdir),
            name=settings.name,
            description=self.redactor.text(settings.description),
            execution=settings.execution,
            cache=settings.cache,
            hooks=settings.hooks,
            gate=settings.gate,
            output=settings.output,
            secrets=self.redactor.secrets,
            runs=runs,
            suite_tasks=len(order),
            unselected=[task_id for task_id in order if task_id not in selected],
            trials=trials,
            shard=shard,
            skipped=self.skipped,
        )

    def needs_of(self, item: TaskItem, assignment: Assignment) -> fixtures.Needs:
        named = assignment.fixture_names
        in_settings = tuple(name for component in assignment.components for name in component.blueprint.fixture_names)
        if (key := (item.parent, named, in_settings)) not in self._needs:
            self._needs[key] = fixtures.needs(item, item.autouse, named, in_settings)
        needs = self._needs[key]
        if needs.per_test and item.entry.task.trials_per_task > 1:
            raise EvalError(
                f"the fixture {needs.per_test!r} lasts for one test, so this task's trials would share it."
                " Use `setup` for state of each trial's own, or give the fixture session scope."
            )
        return needs

    def check_agent_names(self) -> None:
        names = [agent.name for agent in self.suite.agents if agent.name]
        for name in set(self._state.options.agents).difference(names):
            self.problems.add(self.suite.place_of("agents"), f"there is no agent {name!r}. {suggest(name, names)}")

    def _redacted(self, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
        # The gate goes by tags, and a password such as `postgres` may well be one. pytest shows these anyway.
        return [
            self.redactor.data(each) | {key: each[key] for key in ("id", "tags", "file") if key in each}
            if self.redactor.finds(each)
            else each
            for each in records
        ]

    def _callers(self, items: Sequence[TaskItem]) -> dict[Blueprint, bool]:
        """The blueprints that these items use, each with whether it will be making calls."""
        options, checking = self._state.options, self._state.checker is not None
        found: dict[Blueprint, bool] = {}
        for agent in {id(item.agent): item.agent for item in items}.values():
            if blueprint := self.assembly.agent(agent):
                found[blueprint] = not (options.replay or checking)
        for item in items:
            for helper in self.assembly.helpers(item.entry.task):
                idle = options.replay or (checking and (not item.entry.task.examples or helper.type == "user"))
                found[helper] = found.get(helper, False) or not (
                    idle and getattr(helper.factory, "own_requests", False)
                )
        return found

    def _unset_variables(self, items: Sequence[TaskItem]) -> Iterator[tuple[Place, str, str, bool]]:
        for blueprint, calls in self._callers(items).items():
            for place, name, credential in blueprint.missing:
                if calls or not (credential or self._state.checker):
                    yield place, blueprint.subject, name, credential

    def _missing_credentials(self, items: Sequence[TaskItem]) -> Iterator[tuple[Place, str, str, bool]]:
        calls = self._callers(items)
        for component in dict.fromkeys(
            each for item in items if item.assignment for each in item.assignment.components
        ):
            if component.missing_credential and calls.get(component.blueprint):
                yield component.blueprint.place, component.blueprint.subject, component.missing_credential, True

    def _lacks(self, missing: list[tuple[Place, str, str, bool]]) -> bool:
        keys = sorted({name for _, _, name, credential in missing if credential})
        if keys and self._state.options.mode == "auto":
            self.skipped = f"{', '.join(keys)} {'is' if len(keys) == 1 else 'are'} not set"
            return True
        for place, subject, name, credential in missing:
            fix = (
                WITHOUT_KEYS
                if credential
                else f"Set it, give a default with ${{{name}:-value}}, or write $${{ for a literal ${{."
            )
            self.problems.add(
                place, f"the variable {name} is {'empty or ' if credential else ''}not set. {fix}", subject
            )
        return bool(missing)

    def _assign(self, items: Sequence[TaskItem]) -> None:
        checker = self._state.checker
        for item in items:
            if (agent := self._agent(item.agent)) is None:
                continue
            try:
                assignment = self.assembly.assign(item.run_key, item.agent, agent, item.entry)
                item.assignment = assignment = checker.adapt(assignment, self.suite) if checker else assignment
                item.needs = self.needs_of(item, assignment)
                item.fixturenames += assignment.fixture_names
            except EvalError as error:
                self.problems.add(item.entry.place, str(error), f"task {item.entry.task.id!r}")

    def _agent(self, spec: AgentSpec) -> Any:
        blueprint, checker = self.assembly.agent(spec), self._state.checker
        if blueprint and checker and any(not credential for _, _, credential in blueprint.missing):
            return checker.stand_in(blueprint.place, self.suite.base_dir)
        return blueprint and self.assembly.build(blueprint, "execute")

    def _check_budget(self, items: Sequence[TaskItem]) -> None:
        unpriced = {}
        for assignment in (item.assignment for item in items if item.assignment):
            for component in assignment.components:
                is_agent = component is assignment.agent
                pays = not assignment.agent_spec.has_prices if is_agent else component.own_requests
                # Asking also loads the price table, which would otherwise hold up the first trials.
                if pays and component not in unpriced:
                    unpriced[component] = not component.priced
        if self.suite.settings.execution.max_cost_usd is None or self._state.options.replay:
            return
        for blueprint in (component.blueprint for component, unknown in unpriced.items() if unknown):
            message = f"max_cost_usd cannot be kept, because the {blueprint.subject} has no known price."
            self.problems.add(blueprint.place, f"{message} Give it cost_per_input_token and cost_per_output_token.")

    def _unknown_tags(self) -> Iterator[str]:
        options, tags = self._state.options, {tag for each in self.suite.entries.values() for tag in each.task.tags}
        for tag in (each for each in (*options.tags, *options.exclude_tags) if each not in tags):
            yield f"warning: no task of this suite has the tag {tag!r}. {suggest(tag, tags)}"

    def _staleness(self, assignment: Assignment) -> Iterator[str]:
        settings = self.suite.settings
        if not may_be_stale(assignment, settings):
            return
        unset = getattr((self.suite.raw.get("cache") or {}).get("version"), "unset", ())
        fix = f"Set {unset[0]}, which cache.version needs" if unset else "Set cache.watch or cache.version"
        why = f"this agent's code can change unseen. {fix}"
        if settings.cache.enabled and settings.gate.baseline:
            yield f"warning: the baseline gate refuses cached replies that may be stale: {why}"
        elif settings.cache.enabled:
            yield f"warning: cached replies may be stale: {why}"
        if self._state.options.resume:
            yield f"warning: the trials that were already done are kept, though {why}"
