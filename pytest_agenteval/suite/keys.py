"""Digests that tell whether a stored reply or trial is still good. A change to one makes users pay again."""

from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pytest_agenteval.suite.component import Component
from pytest_agenteval.suite.job import Job
from pytest_agenteval.suite.load import Suite, watched_files
from pytest_agenteval.suite.settings import Settings
from pytest_agenteval.support.files import absolute, file_digest, relative
from pytest_agenteval.support.folders import folder_digest
from pytest_agenteval.support.jsondata import digest
from pytest_agenteval.support.redact import public
from pytest_agenteval.support.targets import is_ours

# Changing these changes no trial's outcome, so a resumed run keeps the trials.
LABELS = ("name", "tags", "trials_per_task", "min_pass_rate", "file", "line")


def may_be_stale(job: Job, settings: Settings) -> bool:
    """Whether the agent could change without our seeing it."""
    return not (job.agent.own_requests or settings.cache.watch or settings.cache.version)


class Keys:
    """Files are read when they are first needed, which is after `before_run` has had its chance to build them."""

    def __init__(self, suite: Suite, rootdir: Path) -> None:
        self._settings, self._base_dir = suite.settings, suite.base_dir
        self._folder_digest = cache(lambda folder: folder_digest(absolute(suite.base_dir, folder)))
        # This tells suites apart within one cache. A `cache.dir` may be committed, and used under another rootdir.
        self._home = suite.settings.name if suite.settings.cache.dir else relative(suite.base_dir, rootdir)
        # These agents differ at most in a secret, which may well be what selects the application.
        alike = {spec.name: (spec.type, public(spec.config)) for spec in suite.settings.agents}
        self._twins = {name for name, settings in alike.items() if list(alike.values()).count(settings) > 1}

    def of_trials(self, job: Job) -> str:
        """Of all that decides the outcome of a job's trials."""
        space = job.task.workspace
        return digest(
            {key: value for key, value in job.record.items() if key not in LABELS},
            [component.fingerprint for component in job.components],
            job.setup and job.setup.fingerprint(),
            [self._folder_digest(folder) for folder in ((space.copy, space.overlay) if space else ()) if folder],
            self._code_version,
        )

    def of_call(self, job: Job, index: int, caller: Component, question: Any) -> str:
        return digest(caller.fingerprint, self._scope(job) if caller is job.agent else None, question, index)

    def _scope(self, job: Job) -> list[Any]:
        """What can change the agent's reply, besides its settings and its input."""
        agent, spec, record = job.agent, job.agent_spec, job.record
        # Through its context, or a fixture from the task's folder, an agent can tell two tasks with one prompt apart.
        sees_task = not agent.own_requests and (agent.fixture_names or not is_ours(agent.factory))
        return [
            self._code_version,
            None if agent.own_requests or spec.type == "http" else self._home,  # `make run` differs by folder
            record.get("tool_results"),
            [record["id"], record.get("metadata")] if sees_task else None,
            spec.name if spec.name in self._twins else None,
        ]

    @cached_property
    def _code_version(self) -> str:
        files = watched_files(self._settings.cache.watch, self._base_dir)
        return digest(self._settings.cache.version, {relative(f, self._base_dir): file_digest(f) for f in files})
