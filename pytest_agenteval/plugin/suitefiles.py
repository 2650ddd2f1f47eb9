"""One suite's files, as pytest's collection meets them."""

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import pytest

from pytest_agenteval.plugin.discovery import DATA_SUFFIXES, SUITE_NAMES, TARGET, is_suite, peek, rewrite_asserts
from pytest_agenteval.plugin.state import State
from pytest_agenteval.suite.load import Entry, Suite, flatten, read_suite, read_tasks
from pytest_agenteval.suite.problems import Problems, SuiteError
from pytest_agenteval.suite.settings import AgentSpec, Hooks, Settings, TaskSource
from pytest_agenteval.suite.yamlfile import read_documents
from pytest_agenteval.support.files import absolute, relative

USUAL_TASK = re.compile(r"(?m)^(?:- +)?(?:id|input) *:")
KEY_IN_A_LIST = re.compile(r"""(?s)\A(?:\s*(?:#[^\n]*|---)\n)*\s*[-\[].*\b(?:id|input)["']? *:""")


class SuiteFiles:
    """The suite file is read at once. Its tasks, which may be many, are read only if they are collected."""

    def __init__(self, path: Path, state: State) -> None:
        self.path, self._state = path, state
        self.key = relative(path, state.config.rootpath)
        self.problems = Problems()
        self.suite: Suite | None = None
        self.reported = False
        self.is_named = path == state.options.config
        try:
            self.suite = read_suite(path, self.problems, state.options.base_dir)
        except SuiteError as error:
            self.problems.include(error)
            return
        self.suite.settings = _with_options(self.suite.settings, state)
        if not self.suite.raw.get("task_files") and not self.suite.raw.get("tasks"):
            self.suite.files = {file: TaskSource(path=str(file)) for file in self._loose_files()}
        rewrite_asserts(module for text in self._yaml_texts() for module in TARGET.findall(text))

    @property
    def task_files(self) -> list[Path]:
        return list(self.suite.files) if self.suite else []

    @property
    def all_files(self) -> list[Path]:
        return [self.path, *self.task_files]

    def files_at(self, file: Path) -> list[Path]:
        """The files to collect when pytest comes to this one. The suite file brings those that pytest never will."""
        if file == self.path:
            strays = (each for each in self.task_files if self._is_hidden(each) or self._is_outside(each))
            return [file, *strays]
        if self.suite and self.suite.files:
            return [file] if file in self.suite.files else []
        # There is no telling which files a broken suite meant, and its error must not go unseen.
        return [file] if self.problems and _holds_tasks(file) else []

    def run_key(self, agent: AgentSpec) -> str:
        return f"{self.key}@{agent.name}"

    def is_workspace(self, folder: Path) -> bool:
        return folder in self._workspace_folders

    @cached_property
    def entries_by_file(self) -> dict[Path, list[Entry]]:
        found = defaultdict(list)
        if self.suite:
            read_tasks(self.suite, self.problems, self._state.options.trials)
            for entry in self.suite.entries.values():
                found[entry.place.file].append(entry)
        return found

    @cached_property
    def _workspace_folders(self) -> set[Path]:
        if not self.suite or not any("workspace" in text for text in self._yaml_texts()):
            return set()
        spaces = {
            (space.copy, space.overlay)
            for entries in self.entries_by_file.values()
            for entry in entries
            if (space := entry.task.workspace)
        }
        folders = {absolute(self.suite.base_dir, folder) for pair in spaces for folder in pair if folder is not None}
        return {folder for folder in folders if not any(file.is_relative_to(folder) for file in self.all_files)}

    def _yaml_texts(self) -> Iterator[str]:
        return (peek(file) for file in self.all_files if file.suffix in (".yaml", ".yml"))

    def _is_outside(self, file: Path) -> bool:
        # A named suite is known before collection starts, so pytest's walk finds its files anywhere.
        return not self.is_named and not file.is_relative_to(self.path.parent)

    def _is_hidden(self, file: Path) -> bool:
        folders = Path(relative(file, self.path.parent)).parts[:-1]
        return file.suffix.lower() not in DATA_SUFFIXES or any(
            self._is_passed_over(name) for name in folders if name != ".."
        )

    def _is_passed_over(self, name: str) -> bool:
        return any(fnmatch.fnmatch(name, pattern) for pattern in self._state.config.getini("norecursedirs"))

    def _loose_files(self) -> Iterator[Path]:
        """The YAML files that hold tasks, for a suite that names none."""
        config = self._state.config
        roots = [self.path.parent]
        if self.is_named and config.args_source is pytest.Config.ArgsSource.ARGS:
            given = (absolute(config.invocation_params.dir, arg.partition("::")[0]) for arg in config.args)
            roots = [self.path.parent if path == self.path else path for path in given]
        for root in roots:
            candidates = [root] if root.is_file() else []
            for folder, names, files in os.walk(root):
                names[:] = sorted(name for name in names if self._may_hold_loose_files(Path(folder, name)))
                candidates += [Path(folder, name) for name in sorted(files) if not name.startswith(".")]
            yield from (file for file in candidates if file != self.path and _holds_tasks(file))

    def _may_hold_loose_files(self, folder: Path) -> bool:
        if folder.name.startswith(".") or self._is_passed_over(folder.name) or (folder / "pyvenv.cfg").exists():
            return False
        return not any(is_suite(folder / name) and folder / name != self.path for name in SUITE_NAMES)


def _holds_tasks(file: Path) -> bool:
    if file.suffix not in (".yaml", ".yml"):
        return False
    if USUAL_TASK.search(text := peek(file)):
        return True  # without parsing a large file twice
    try:
        entries = flatten(read_documents(file, Problems()))
    except SuiteError:
        return KEY_IN_A_LIST.match(text) is not None  # so that its mistake is reported
    return any(isinstance(entry, dict) and entry.keys() & {"id", "input"} for entry, _ in entries)


def _with_options(settings: Settings, state: State) -> Settings:
    options, cache, gate = state.options, settings.cache, settings.gate
    if options.no_cache:
        cache = replace(cache, enabled=False)
    if options.replay:
        cache = replace(cache, enabled=True, ttl=0.0)
    if options.fail_under is not None:
        gate = replace(gate, fail_under=options.fail_under)
    if options.baseline:
        gate = replace(gate, baseline=str(options.baseline))
    execution = replace(settings.execution, concurrency=options.concurrency or settings.execution.concurrency)
    if state.checker:
        return replace(settings, cache=cache, execution=replace(execution, max_cost_usd=None), hooks=Hooks())
    return replace(settings, cache=cache, gate=gate, execution=execution)
