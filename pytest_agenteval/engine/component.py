"""An agent or grader that is ready to call, whether it is built in or a plugin's."""

import inspect
import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_agenteval.model.errors import EvalError
from pytest_agenteval.model.task import Task
from pytest_agenteval.suite.catalog import Blueprint
from pytest_agenteval.suite.problems import SuiteError
from pytest_agenteval.support.jsondata import digest, plain
from pytest_agenteval.support.redact import public
from pytest_agenteval.support.targets import describe, is_ours, source_digests

# Settings that cannot change a reply.
INCIDENTAL = ("api_key", "timeout", "cost_per_input_token", "cost_per_output_token")
LOCAL_PORT = re.compile(r"(localhost|127\.0\.0\.1|\[::1\]):\d+")


class Component:
    """If its settings name fixtures, it has no instance until `with_fixtures` supplies their values."""

    def __init__(
        self, blueprint: Blueprint, method: str, base_dir: Path, fixtures: Mapping[str, Any] | None = None
    ) -> None:
        self.blueprint, self._method_name, self._base_dir = blueprint, method, base_dir
        self._fixture_values = {name: fixtures[name] for name in blueprint.fixture_names} if fixtures else {}
        self._variants: dict[str, Component] = {}
        self.instance: Any = None
        self.timeout: float | None = None
        self.own_requests = bool(getattr(blueprint.factory, "own_requests", False))
        self.runs_user_code = "target" in blueprint.config or not is_ours(blueprint.factory)
        if blueprint.fixture_names and fixtures is None:
            return
        self.instance, self.timeout = blueprint.build(base_dir, fixtures)
        self.own_requests = bool(getattr(self.instance, "own_requests", False))
        if not callable(found := getattr(self.instance, method, None)):
            raise SuiteError.at(blueprint.place, f"{blueprint.subject}: its class has no {method}() method.")
        self.method = found
        self.takes_context = "context" in inspect.signature(found).parameters

    def with_fixtures(self, fixtures: Mapping[str, Any]) -> "Component":
        if self.instance is not None:
            return self
        key = repr([fixtures[name] for name in self.blueprint.fixture_names])
        if key not in self._variants:
            self._variants[key] = Component(self.blueprint, self._method_name, self._base_dir, fixtures)
        return self._variants[key]

    @property
    def instances(self) -> list[Any]:
        """One for each set of fixture values that it has been given."""
        return [each.instance for each in (self, *self._variants.values()) if each.instance is not None]

    @property
    def fixture_names(self) -> list[str]:
        return [*self.blueprint.fixture_names, *getattr(self.instance, "fixture_names", ())]

    @property
    def missing_credential(self) -> str:
        return str(getattr(self.instance, "missing_credential", ""))

    @property
    def priced(self) -> bool:
        """Unknown until there is an instance. A call of unknown cost then stops a run that has a cap."""
        return self.instance is None or bool(getattr(self.instance, "priced", False))

    def objection(self, method: str, task: Task) -> str | None:
        """What its optional `cannot_grade` or `cannot_run` says of a task."""
        try:
            return getattr(self.instance, method)(task) if hasattr(self.instance, method) else None
        except Exception as error:
            raise EvalError(f"{self.blueprint.subject}: {method} failed: {describe(error)}") from None

    @cached_property
    def fingerprint(self) -> str:
        """Of its settings and code. It is first asked for after `before_run`, which may build that code."""
        settings = {key: value for key, value in self.blueprint.public_config.items() if key not in INCIDENTAL}
        own = self.instance.fingerprint() if hasattr(self.instance, "fingerprint") else None
        seen = repr([public(plain(own)), public(plain(self._fixture_values))])
        # A test server is the same server on whichever port it was given today.
        seen = LOCAL_PORT.sub(r"\1", seen) if self._fixture_values else seen
        return digest(self.blueprint.type, settings, seen, source_digests(self.blueprint.factory))
