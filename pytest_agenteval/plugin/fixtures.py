"""Which fixtures a task gets. pytest has no public way to ask about fixtures, so all such use is here."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import pytest

from pytest_agenteval.model.errors import EvalError


class Needs(NamedTuple):
    # Tasks with equal definitions get the same values, so one can start the trials of the next.
    definitions: tuple[Any, ...]
    per_test: str  # the name of a fixture that lasts for one test only, if there is one


def sharable(item: pytest.Function) -> dict[str, Any]:
    """Arguments that spare the next item of the same file from working out its fixtures again."""
    return {"fixtureinfo": item._fixtureinfo}


def session_autouse(item: pytest.Function) -> list[str]:
    """Per-test autouse fixtures are for ordinary tests: a task's trials do not run within its own test."""
    info = item._fixtureinfo
    found = {name: info.name2fixturedefs[name][-1] for name in info.initialnames if name in info.name2fixturedefs}
    return [name for name, each in found.items() if each.scope == "session" and not _is_parametrized(item, each)]


def needs(item: pytest.Function, autouse: Sequence[str], named: Sequence[str], in_settings: Sequence[str]) -> Needs:
    """Raises EvalError for a fixture that a task cannot have."""
    definitions, per_test = [_definition(item, name) for name in autouse], ""
    for name in named:
        definition = None if name == "request" else _usable(item, name)
        if definition is None or definition.scope != "session":
            if name in in_settings:
                raise EvalError(f"{{{{.Fixtures.{name}}}}} needs a fixture with scope='session'.")
            per_test = name
        definitions.append(definition)
    return Needs(tuple(definitions), per_test)


def value(item: pytest.Function, name: str) -> Any:
    return item._request.getfixturevalue(name)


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
