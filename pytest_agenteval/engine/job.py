"""A task's trials as work for the runner, and what they share with the rest of their suite."""

import asyncio
import os
import queue
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_agenteval.engine.assignment import Assignment
from pytest_agenteval.engine.coordinator import Coordinator
from pytest_agenteval.engine.usercode import Inbox
from pytest_agenteval.engine.workspace import folder_digest
from pytest_agenteval.model.trial import Trial
from pytest_agenteval.suite.load import matching_files
from pytest_agenteval.suite.settings import Settings
from pytest_agenteval.support.files import absolute, file_digest, relative
from pytest_agenteval.support.jsondata import digest
from pytest_agenteval.support.redact import Redactor, public
from pytest_agenteval.support.targets import is_ours

# Changing these changes no trial's outcome, so a resumed run keeps the trials.
LABELS = ("name", "tags", "trials_per_task", "min_pass_rate", "file", "line")


@dataclass(kw_only=True, repr=False)
class Services:
    coordinator: Coordinator
    worker: str
    settings: Settings
    base_dir: Path
    rootdir: Path
    redactor: Redactor
    replay: bool = False
    resuming: bool = False
    keep_workspaces: bool = False
    shared: dict[Callable[[], Any], Any] = field(default_factory=dict)
    blocked_seconds: float = 0.0
    _folders: dict[str, str] = field(default_factory=dict)

    @cached_property
    def code_version(self) -> str:
        cache = self.settings.cache
        return digest(
            cache.version, {relative(f, self.base_dir): file_digest(f) for f in watched(cache.watch, self.base_dir)}
        )

    @cached_property
    def home(self) -> str:
        """Tells suites apart within one cache. A `cache.dir` may be committed and used under another rootdir."""
        return self.settings.name if self.settings.cache.dir else relative(self.base_dir, self.rootdir)

    @cached_property
    def twins(self) -> set[str]:
        """The agents whose settings differ at most in a secret, which may well be what selects the application."""
        alike = {spec.name: (spec.type, public(spec.config)) for spec in self.settings.agents}
        return {name for name, settings in alike.items() if list(alike.values()).count(settings) > 1}

    def folder_digest(self, folder: str) -> str:
        if folder not in self._folders:
            self._folders[folder] = folder_digest(absolute(self.base_dir, folder))
        return self._folders[folder]


def watched(patterns: list[str], base_dir: Path) -> list[Path]:
    """The files of `cache.watch`. A folder stands for all that is in it."""
    globs = (f"{each}/**" if os.path.isdir(absolute(base_dir, each)) else each for each in patterns)
    return [file for each in globs for file in matching_files(base_dir, each) if "__pycache__" not in file.parts]


def may_be_stale(assignment: Assignment, settings: Settings) -> bool:
    """Whether the agent could change without our seeing it."""
    return not (assignment.agent.own_requests or settings.cache.watch or settings.cache.version)


@dataclass(kw_only=True, eq=False, slots=True, repr=False)
class Job:
    assignment: Assignment
    fixtures: Mapping[str, Any]
    on_done: Callable[["Job"], None]  # called on the loop's thread
    own_turn: bool = False  # its sync code runs on the thread that waits for it
    counted: bool = True  # false for a rerun, which leaves the run's figures alone
    inbox: Inbox = field(default_factory=queue.SimpleQueue)
    trials: list[Trial] = field(default_factory=list)
    refusal: str = ""  # the verdict that kept some trials from running
    settled: int = 0
    cancelled: bool = False
    started: asyncio.Task[None] | None = None
    fingerprint: str = ""

    @property
    def has_side_effects(self) -> bool:
        """If so, no stored reply can stand in for calling the agent."""
        return self.own_turn or bool(self.assignment.task.workspace or self.assignment.setup)


def reply_scope(assignment: Assignment, services: Services) -> list[Any]:
    """What can change the agent's reply, besides its settings and its input."""
    agent, spec, record = assignment.agent, assignment.agent_spec, assignment.record
    # Through its context, or a fixture from the task's folder, an agent can tell two tasks with one prompt apart.
    sees_task = not agent.own_requests and (agent.fixture_names or not is_ours(agent.blueprint.factory))
    return [
        services.code_version,
        None if agent.own_requests or spec.type == "http" else services.home,  # `make run` differs by folder
        record.get("tool_results"),
        [record["id"], record.get("metadata")] if sees_task else None,
        spec.name if spec.name in services.twins else None,
    ]


def fingerprint(assignment: Assignment, services: Services) -> str:
    """Of all that decides a trial's outcome."""
    space = assignment.task.workspace
    return digest(
        {key: value for key, value in assignment.record.items() if key not in LABELS},
        [component.fingerprint for component in assignment.components],
        assignment.setup and assignment.setup.fingerprint(),
        [services.folder_digest(folder) for folder in ((space.copy, space.overlay) if space else ()) if folder],
        services.code_version,
    )
