"""Agent and grader types, and the check of a `config` against the signature of its type."""

import inspect
import typing
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NotRequired

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from pytest_agenteval.model import source
from pytest_agenteval.model.fields import tidy
from pytest_agenteval.model.source import Expanded, Place, typed
from pytest_agenteval.suite import variables
from pytest_agenteval.suite.problems import Problems, SuiteError
from pytest_agenteval.support import placeholders
from pytest_agenteval.support.redact import public
from pytest_agenteval.support.targets import describe
from pytest_agenteval.support.text import suggest

Factory = Callable[..., Any]
FIXTURE = "Fixtures."


@dataclass(frozen=True)
class Catalog:
    agents: Mapping[str, Factory]
    graders: Mapping[str, Factory]


@dataclass(frozen=True)
class Signature:
    """The `config` that a factory takes. A parameter named `base_dir` is filled by us instead."""

    adapter: TypeAdapter[dict[str, Any]]
    keys: frozenset[str]
    takes_any: bool
    takes_base_dir: bool


@cache
def signature_of(factory: Factory) -> Signature:
    try:
        signature = inspect.signature(factory, eval_str=True)
    except NameError:  # an annotation that is imported only for type checkers
        signature = inspect.signature(factory)
    fields: dict[str, Any] = {}
    takes_any = False
    for name, parameter in signature.parameters.items():
        takes_any |= parameter.kind is parameter.VAR_KEYWORD
        if name != "base_dir" and parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL):
            unknown = parameter.annotation is parameter.empty or isinstance(parameter.annotation, str)
            kind: Any = Any if unknown else parameter.annotation
            fields[name] = kind if parameter.default is parameter.empty else NotRequired[kind]
    config = ConfigDict(extra="allow" if takes_any else "forbid", arbitrary_types_allowed=True)
    shape = typing.cast(Any, TypedDict)(getattr(factory, "__name__", "Config"), fields)
    adapter = TypeAdapter(with_config(config)(shape))
    return Signature(adapter, frozenset(fields), takes_any, "base_dir" in signature.parameters)


@dataclass(eq=False, repr=False)
class Blueprint:
    """A type and its settings: all that is needed to make an agent or a grader."""

    type: str
    factory: Factory
    config: dict[str, Any]
    place: Place
    subject: str

    @classmethod
    def find(
        cls, kind: str, name: str, types: Mapping[str, Factory], config: dict[str, Any], place: Place
    ) -> "Blueprint":
        if name not in types:
            raise SuiteError.at(place, f"unknown {kind} {name!r}. {suggest(name, types)}")
        if not callable(types[name]):
            raise SuiteError.at(place, f"the {kind} {name!r} is registered as an object. Register its class.")
        return cls(name, types[name], config, place, f"{kind} {name!r}")

    @cached_property
    def public_config(self) -> dict[str, Any]:
        shown: dict[str, Any] = public(self.config)
        return shown

    @cached_property
    def missing(self) -> list[tuple[Place, str, bool]]:
        return list(variables.missing(self.config, self.place))

    @cached_property
    def fixture_names(self) -> list[str]:
        names = placeholders.names_in(self.config)
        return [name.removeprefix(FIXTURE) for name in names if name.startswith(FIXTURE)]

    def validate(self, problems: Problems) -> bool:
        """Check the settings, apart from values that are not known yet."""
        try:
            self._arguments(self.config)
        except ValidationError as error:
            errors = [details for details in error.errors() if not _pending(details["input"])]
            problems.add_invalid(errors, self.config, self.place, self.subject, ())
            return not errors
        return True

    def filled(self, fixtures: Mapping[str, Any]) -> dict[str, Any]:
        values = {FIXTURE + name: _setting(fixtures[name]) for name in self.fixture_names}
        return dict(placeholders.fill(self.config, lambda name: values.get(name, placeholders.KEEP)))

    def build(self, base_dir: Path, fixtures: Mapping[str, Any] | None = None) -> tuple[Any, float | None]:
        """The object, and its own timeout if its settings give one."""
        try:
            arguments = self._arguments(self.config if fixtures is None else self.filled(fixtures))
        except ValidationError as error:
            problems = Problems()
            problems.add_invalid(error, self.config, self.place, self.subject, ())
            problems.raise_any()
        if signature_of(self.factory).takes_base_dir:
            arguments["base_dir"] = base_dir
        timeout = arguments.get("timeout")
        try:
            return self.factory(**arguments), timeout if isinstance(timeout, int | float) else None
        except Exception as error:
            raise SuiteError.at(self.place, f"{self.subject}: {describe(error)}") from None

    def _arguments(self, config: dict[str, Any]) -> dict[str, Any]:
        signature = signature_of(self.factory)
        known = signature.keys.union(config) if signature.takes_any else signature.keys
        # What no annotation has turned into text by now is read as a number or a boolean, if it looks like one.
        arguments: dict[str, Any] = typed(signature.adapter.validate_python(tidy(config, known)))
        return arguments


def with_judge(config: dict[str, Any], judge: dict[str, Any], place: Place) -> dict[str, Any]:
    """A grader's settings over the suite's `judge`. A grader that names another provider inherits nothing."""
    if config.get("provider") not in (None, judge.get("provider", "openai")):
        return config
    merged = source.LinedDict(place)
    for part in (judge, config):
        merged.update({key: value for key, value in part.items() if value is not None})
        if isinstance(part, source.LinedDict) and part.place.file == place.file:
            merged.lines.update(part.lines)
    return merged


def _pending(value: Any) -> bool:
    return isinstance(value, str) and (FIXTURE in value or (isinstance(value, Expanded) and bool(value.unset)))


def _setting(value: Any) -> Any:
    """A fixture's value, as if it had been typed in the file."""
    if isinstance(value, int | float):
        return source.Bare(str(value).lower())
    return value if isinstance(value, dict | list) else str(value)
