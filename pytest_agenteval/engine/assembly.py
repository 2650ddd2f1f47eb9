"""Checks a suite's agents and graders against their types, and builds those that the selected tasks need."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pytest_agenteval.engine.assignment import SETUP_PARAMETERS, Assignment, Grader
from pytest_agenteval.engine.component import Component
from pytest_agenteval.model.errors import EvalError
from pytest_agenteval.model.source import Place, typed
from pytest_agenteval.model.task import Expected, GraderSpec, Task
from pytest_agenteval.suite.catalog import Blueprint, Catalog, Factory, with_judge
from pytest_agenteval.suite.load import Entry, Suite
from pytest_agenteval.suite.problems import Problems, SuiteError
from pytest_agenteval.suite.settings import AgentSpec
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.files import relative
from pytest_agenteval.support.redact import Redactor, public, secrets_in
from pytest_agenteval.support.targets import Function


class Assembly:
    """Graders with the same settings share one object. Mistakes go to `problems`."""

    def __init__(self, suite: Suite, catalog: Catalog, problems: Problems, rootdir: Path) -> None:
        self.suite, self._catalog, self._problems, self._rootdir = suite, catalog, problems, rootdir
        self._by_spec: dict[int, Blueprint | None] = {}
        self._by_settings: dict[str, Blueprint | None] = {}
        self._components: dict[Blueprint, Component | None] = {}
        self._setups: dict[str, Function | None] = {}
        self._shown: dict[int, dict[str, Any]] = {}
        self._files: dict[Path, str] = {}

    def agent(self, spec: AgentSpec) -> Blueprint | None:
        return self._blueprint("agent", spec)

    def helpers(self, task: Task) -> Iterator[Blueprint]:
        """The graders and the simulated user of a task."""
        found = [self._blueprint("grader", spec) for spec, _ in self._grader_specs(task)]
        return filter(None, [*found, self._user() if task.user else None])

    def validate(self, entries: Iterable[Entry]) -> None:
        """Check settings without running any of the user's code."""
        for agent in self.suite.agents:
            self.agent(agent)
        for spec in (*self.suite.settings.defaults.graders, *self.suite.stray_graders):
            self._blueprint("grader", spec)
        for entry in entries:
            self.helpers(entry.task)
        if (judge := self.suite.settings.judge) and not self._problems:
            # `model` may be left to each grader.
            place = self.suite.place_of("judge")
            Blueprint("judge", _user_type(), with_judge(judge, {"model": "-"}, place), place, "judge").validate(
                self._problems
            )

    def build(self, blueprint: Blueprint, method: str) -> Component | None:
        if blueprint not in self._components:
            try:
                self._components[blueprint] = Component(blueprint, method, self.suite.base_dir)
            except SuiteError as error:
                self._problems.include(error)
                self._components[blueprint] = None
        return self._components[blueprint]

    def assign(self, run_key: str, spec: AgentSpec, agent: Component, entry: Entry) -> Assignment:
        task, graders = entry.task, []
        for grader_spec, turn in self._grader_specs(task):
            if (blueprint := self._blueprint("grader", grader_spec)) and (built := self.build(blueprint, "grade")):
                graders.append(Grader(grader_spec, built, turn))
        if entry.inherits_graders and any(grader.turn for grader in graders) and task.expected == Expected():
            # The turns say what is expected. Default graders that need nothing from the task still apply.
            graders = [each for each in graders if each.turn or not each.component.objection("cannot_grade", task)]
        user = self._user() if task.user else None
        return Assignment(
            run_key=run_key,
            entry=entry,
            record=self.record(entry),
            agent_spec=spec,
            agent=agent,
            graders=graders,
            setup=self._setup(task.setup, entry.place) if task.setup else None,
            user=self.build(user, "speak") if user else None,
        )

    def record(self, entry: Entry) -> dict[str, Any]:
        """A task as reports show it."""
        task, (file, line) = entry.task, entry.place
        record = jsondata.dump(task, exclude_defaults=True, exclude={"graders", "examples"})
        record["graders"] = [self._show(spec) for spec in task.graders]
        for shown, turn in zip(record.get("turns", ()), task.turns, strict=True):
            shown["graders"] = [self._show(spec) for spec in turn.graders]
        if file not in self._files:
            self._files[file] = relative(file, self._rootdir)
        return {"id": task.id, "name": task.name, **record, "file": self._files[file], "line": line}

    def redactor(self) -> Redactor:
        configs = [blueprint.config for blueprint in self._by_settings.values() if blueprint]
        agents = [spec.config for spec in self.suite.agents]
        return Redactor(secrets_in([agents, configs, self.suite.settings.judge, self.suite.raw.get("hooks")]))

    def instances(self) -> list[Any]:
        return [each for component in self._components.values() if component for each in component.instances]

    def _grader_specs(self, task: Task) -> Iterator[tuple[GraderSpec, int | None]]:
        for number, turn in enumerate(task.turns, 1):
            defaults = (self.suite.settings.defaults.graders or task.graders) if turn.expected != Expected() else []
            yield from ((spec, number) for spec in turn.graders or defaults)
        yield from ((spec, None) for spec in task.graders)

    def _blueprint(self, kind: str, spec: AgentSpec | GraderSpec) -> Blueprint | None:
        if id(spec) not in self._by_spec:
            # Each agent is its own object, even beside a twin.
            key = repr([spec.type, spec.config, typed(spec.config), id(spec) if kind == "agent" else None])
            if key not in self._by_settings:
                self._by_settings[key] = self._checked(kind, spec)
            self._by_spec[id(spec)] = self._by_settings[key]
        return self._by_spec[id(spec)]

    def _checked(self, kind: str, spec: AgentSpec | GraderSpec) -> Blueprint | None:
        types = self._catalog.agents if kind == "agent" else self._catalog.graders
        try:
            blueprint = Blueprint.find(kind, spec.type, types, spec.config, spec.place)
        except SuiteError as error:
            self._problems.include(error)
            return None
        if getattr(blueprint.factory, "uses_judge", False):
            blueprint.config = with_judge(spec.config, self.suite.settings.judge, spec.place)
        return blueprint if blueprint.validate(self._problems) else None

    def _user(self) -> Blueprint | None:
        if "user" not in self._by_settings:
            subject = "the simulated user's `judge`"
            blueprint = Blueprint(
                "user", _user_type(), self.suite.settings.judge, self.suite.place_of("judge"), subject
            )
            self._by_settings["user"] = blueprint if blueprint.validate(self._problems) else None
        return self._by_settings["user"]

    def _setup(self, target: str, place: Place) -> Function | None:
        if target not in self._setups:
            try:
                self._setups[target] = Function(target, self.suite.base_dir, SETUP_PARAMETERS)
            except EvalError as error:
                self._problems.add(place, f"setup: {error}")
                self._setups[target] = None
        return self._setups[target]

    def _show(self, spec: GraderSpec) -> dict[str, Any]:
        if id(spec) not in self._shown:
            optional = {"negate": spec.negate, "config": public(spec.config)}
            self._shown[id(spec)] = {"type": spec.type, "weight": spec.weight} | {
                k: v for k, v in optional.items() if v
            }
        return self._shown[id(spec)]


def _user_type() -> Factory:
    from pytest_agenteval.engine.user import User  # it brings httpx, which many suites do without

    return User
