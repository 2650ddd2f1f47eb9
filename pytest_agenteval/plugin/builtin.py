"""The built-in agent and grader types, and the catalog of these and everyone else's."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pytest

from pytest_agenteval.agents.chat import AnthropicAgent, OpenAIAgent
from pytest_agenteval.agents.command import CommandAgent
from pytest_agenteval.agents.http import HttpAgent
from pytest_agenteval.agents.python import PythonAgent
from pytest_agenteval.graders.command import Command
from pytest_agenteval.graders.constraint import Constraint
from pytest_agenteval.graders.contains import Contains
from pytest_agenteval.graders.exact_match import ExactMatch
from pytest_agenteval.graders.file import File
from pytest_agenteval.graders.json_match import JsonMatch
from pytest_agenteval.graders.json_schema import JsonSchema
from pytest_agenteval.graders.limits import Limits
from pytest_agenteval.graders.llm import Llm
from pytest_agenteval.graders.numeric import Numeric
from pytest_agenteval.graders.pairwise import Pairwise
from pytest_agenteval.graders.python import Python
from pytest_agenteval.graders.regex import Regex
from pytest_agenteval.graders.tool_calls import ToolCalls
from pytest_agenteval.suite.catalog import Catalog, Factory


# Last, so that a plugin's type of the same name wins.
@pytest.hookimpl(trylast=True)
def pytest_agenteval_agents() -> dict[str, Factory]:
    return {
        "anthropic": AnthropicAgent,
        "command": CommandAgent,
        "http": HttpAgent,
        "openai": OpenAIAgent,
        "python": PythonAgent,
    }


@pytest.hookimpl(trylast=True)
def pytest_agenteval_graders() -> dict[str, Factory]:
    return {
        "command": Command,
        "constraint": Constraint,
        "contains": Contains,
        "exact_match": ExactMatch,
        "file": File,
        "json_match": JsonMatch,
        "json_schema": JsonSchema,
        "limits": Limits,
        "llm": Llm,
        "numeric": Numeric,
        "pairwise": Pairwise,
        "python": Python,
        "regex": Regex,
        "tool_calls": ToolCalls,
    }


def catalog_for(session: pytest.Session, suite_path: Path) -> Catalog:
    """Every type in the session. Where names clash, the conftest.py files over the suite win."""

    def types(hook: str) -> dict[str, Factory]:
        merged: dict[str, Any] = {}
        for relay in (session.config.hook, session.gethookproxy(suite_path)):
            for found in reversed(getattr(relay, hook)()):
                if not isinstance(found, Mapping) or not all(map(callable, found.values())):
                    raise pytest.UsageError(f"{hook} should return a dict of names to classes, not {found!r}")
                merged.update(found)
        return merged

    return Catalog(types("pytest_agenteval_agents"), types("pytest_agenteval_graders"))
