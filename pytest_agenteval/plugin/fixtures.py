"""Which fixtures a task gets. pytest has no public way to ask about fixtures, so all such use is here."""

import inspect
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.suite.job import Job
from pytest_agenteval.support.imports import is_library


class Autouse(NamedTuple):
    applied: list[str]
    left_out: list[str]  # those that a user would miss: a plugin's underscored ones are its own business


class Needs(NamedTuple):
    # Tasks with equal definitions get the same values, so one can start the trials of the next.
    definitions: tuple[Any, ...]
    per_test: str  # the name of a fixture that lasts for one test only, if there is one


# Both are the same for all the tasks of a file, and are kept with it.
_AUTOUSE = pytest.StashKey[Autouse]()
_NEEDS = pytest.StashKey[dict[object, Needs]]()


def for_siblings(item: pytest.Function) -> dict[str, Any]:
    """Arguments that spare the next item of the same file from working out its fixtures again."""
    return {"fixtureinfo": item._fixtureinfo}


def autouse(item: pytest.Function) -> Autouse:
    """Only those of session scope apply, since a task's trials do not run within its own test."""
    assert item.parent is not None
    if _AUTOUSE not in item.parent.stash:
        info, found = item._fixtureinfo, Autouse([], [])
        for name in info.initialnames:
            for each in info.name2fixturedefs.get(name, ())[-1:]:
                if each.scope == "session" and not _is_parametrized(item, each):
                    found.applied.append(name)
                elif not (name.startswith("_") and is_library(Path(inspect.getfile(inspect.unwrap(each.func))))):
                    found.left_out.append(name)
        item.parent.stash[_AUTOUSE] = found
    return item.parent.stash[_AUTOUSE]


def needs(item: pytest.Function, job: Job) -> Needs:
    """Raises EvalError for a fixture that the task cannot have."""
    assert item.parent is not None
    known = item.parent.stash.setdefault(_NEEDS, {})
    in_settings = tuple(name for component in job.components for name in component.fixtures_in_settings)
    if (key := (job.fixture_names, in_settings)) not in known:
        known[key] = _needs(item, *key)
    if known[key].per_test and job.task.trials_per_task > 1:
        raise EvalError(
            f"the fixture {known[key].per_test!r} lasts for one test, so this task's trials would share it."
            " Use `setup` for state of each trial's own, or give the fixture session scope."
        )
    return known[key]


def value(item: pytest.Function, name: str) -> Any:
    return item._request.getfixturevalue(name)


def _needs(item: pytest.Function, named: tuple[str, ...], in_settings: tuple[str, ...]) -> Needs:
    definitions, per_test = [_definition(item, name) for name in autouse(item).applied], ""
    for name in named:
        definition = None if name == "request" else _usable(item, name)
        if definition is None or definition.scope != "session":
            if name in in_settings:
                raise EvalError(f"{{{{.Fixtures.{name}}}}} needs a fixture with scope='session'.")
            per_test = name
        definitions.append(definition)
    return Needs(tuple(definitions), per_test)


def _definition(item: pytest.Function, name: str) -> Any:
    found = item.session._fixturemanager.getfixturedefs(name, item)
    return found[-1] if found else None


def _usable(item: pytest.Function, name: str) -> Any:
    if (definition := _definition(item, name)) is None:
        raise EvalError(
            f"there is no fixture {name!r}. Define it in a conftest.py. If it is a function's parameter,"
            " check its spelling, or give it a default."
        )
    function = inspect.unwrap(definition.func)
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise EvalError(
            f"the fixture {name!r} is async, so it belongs to another plugin's event loop, which stands still while"
            " trials run. Make it sync, or use an async `setup`."
        )
    if definition.scope == "module":
        raise EvalError(f"the fixture {name!r} has module scope, and a task is in no module. Use session scope.")
    if _is_parametrized(item, definition):
        raise EvalError(f"the fixture {name!r} is parametrized, and a task cannot be. Use several `agents` or tasks.")
    return definition


def _is_parametrized(item: pytest.Function, definition: Any) -> bool:
    uses = (_definition(item, name) for name in definition.argnames if name != definition.argname)
    return bool(definition.params) or any(each and _is_parametrized(item, each) for each in uses)
