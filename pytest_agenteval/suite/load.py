"""Reads a suite file, and then its tasks."""

import dataclasses
import glob
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from pytest_agenteval.records import limits
from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.records.fields import keys_of
from pytest_agenteval.records.source import LinedDict, LinedList, Place
from pytest_agenteval.records.task import Defaults, GraderSpec, Task
from pytest_agenteval.suite import datasets, metrics, variables
from pytest_agenteval.suite.generated import read_generated
from pytest_agenteval.suite.problems import Problems, SuiteError, locate, where
from pytest_agenteval.suite.settings import AgentSpec, Settings, TaskSource
from pytest_agenteval.suite.unfilled import unfilled
from pytest_agenteval.suite.yamlfile import read_documents
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.attachments import media_type
from pytest_agenteval.support.files import absolute
from pytest_agenteval.support.text import some, suggest

INHERITED = ("pass_threshold", "min_pass_rate", "setup", "fixtures")
TESTS = "tests"
# AgentEval's default is 1, and it has no suites without an agent.
TESTS_IN_FLIGHT = 8


@dataclass(frozen=True, slots=True)
class Entry:
    """A task, with the suite's defaults applied, and where it was written."""

    task: Task
    place: Place
    inherits_graders: bool
    code: tuple[Path, ...] = ()  # if it is a test function, the files that define it
    observe: bool = True  # a test function's own choice

    def with_trials(self, trials: int | None) -> "Entry":
        return (
            dataclasses.replace(self, task=dataclasses.replace(self.task, trials_per_task=trials)) if trials else self
        )


@dataclass(repr=False)  # its settings hold keys
class Suite:
    path: Path
    base_dir: Path
    raw: LinedDict
    settings: Settings
    files: dict[Path, list[TaskSource]]  # a workbook may be named once for each sheet
    example_files: list[Path] = field(default_factory=list)
    entries: dict[str, Entry] = field(default_factory=dict)
    # Those of tasks that had other mistakes, so that their settings are checked as well.
    stray_graders: list[GraderSpec] = field(default_factory=list)

    @property
    def agents(self) -> list[AgentSpec]:
        return [self.settings.agent] if self.settings.agent else self.settings.agents

    @cached_property
    def tester(self) -> AgentSpec:
        """Whose run its test functions are part of. They use none of several agents, so there they have their own."""
        return self.settings.agent or AgentSpec(name=TESTS if self.settings.agents else "", type="test")

    @property
    def runners(self) -> list[AgentSpec]:
        """Those that can have a run."""
        return self.agents if self.settings.agent else [*self.agents, self.tester]

    def entries_of(self, runner: AgentSpec) -> dict[str, Entry]:
        if not self.settings.agents:
            return self.entries
        return {name: entry for name, entry in self.entries.items() if bool(entry.code) == (runner is self.tester)}

    def place_of(self, *path: str | int) -> Place:
        return locate(self.raw, path, self.raw.place)


def read_suite(path: Path, problems: Problems, base_dir: Path | None = None) -> Suite:
    """Read the suite file and find its task files. A section with mistakes is left at its defaults."""
    raw = _one_mapping(path, problems)
    data = {key: value for key, value in raw.items() if not key.startswith(("x-", "$schema"))}
    try:
        settings = jsondata.load(Settings, data)
    except ValidationError as error:
        problems.add_invalid(error, raw, raw.place, "", keys_of(Settings))
        broken = {details["loc"][0] for details in error.errors()}
        settings = jsondata.load(Settings, {"name": "?"} | {k: v for k, v in data.items() if k not in broken})
    if not (raw.get("agent") or raw.get("agents")):
        settings = _for_tests(settings, raw)
    elif not settings.name:
        problems.add(raw.place, "'name' is required; add it.")
    suite = Suite(path, base_dir or path.parent, raw, settings, {})
    _check_agents(suite, problems)
    paths = {"output": raw.get("output"), "gate": raw.get("gate"), "task_files": [s.path for s in settings.task_files]}
    for place, name, _ in variables.missing(paths | {"cache": _without(raw.get("cache"), "version")}, raw.place):
        problems.add(place, f"the variable {name} is not set. Set it, or give a default: ${{{name}:-value}}.")
    for key, message in unfilled("suite", "", {key: raw.get(key) for key in ("output", "cache", "gate", "hooks")}):
        problems.add(suite.place_of(key), message)
    for index, pattern in enumerate(settings.example_files):
        suite.example_files += (found := matching_files(path.parent, pattern))
        if not found:
            message = f"{pattern!r} matches no file. Write one with `agent-eval reviews -o`, or take it out."
            problems.add(suite.place_of("example_files", index), message)
    for index, source in enumerate(settings.task_files):
        if source.path is None:
            continue
        found = [file for file in matching_files(path.parent, source.path) if file not in (path, *suite.example_files)]
        if not found:
            message = f"{source.path!r} matches no file. Paths start from the suite file's folder."
            problems.add(suite.place_of("task_files", index), message)
        for file in found:
            earlier = suite.files.setdefault(file, [])
            if all((each.sheet, each.rows) != (source.sheet, source.rows) for each in earlier):
                earlier.append(source)
    return suite


def implicit_suite(path: Path) -> Suite:
    """For test functions that have no suite file above them. `path` is where one would be."""
    raw = LinedDict(Place(path, 1))
    return Suite(path, path.parent, raw, _for_tests(Settings(), raw), {})


def _for_tests(settings: Settings, raw: LinedDict) -> Settings:
    execution = settings.execution
    if not (isinstance(given := raw.get("execution"), dict) and "concurrency" in given):
        execution = dataclasses.replace(execution, concurrency=TESTS_IN_FLIGHT)
    return dataclasses.replace(settings, name=settings.name or "evals", execution=execution)


def matching_files(folder: Path, pattern: str) -> list[Path]:
    if os.path.isfile(literal := absolute(folder, pattern)):
        return [literal]
    paths = (absolute(folder, found) for found in glob.glob(pattern, root_dir=folder, recursive=True))
    # While a workbook is open, Excel keeps a lock file beside it.
    return sorted(path for path in paths if path.is_file() and not path.name.startswith("~$"))


def watched_files(patterns: list[str], base_dir: Path) -> list[Path]:
    """The files of `cache.watch`. A folder stands for all that is in it."""
    globs = (f"{each}/**" if os.path.isdir(absolute(base_dir, each)) else each for each in patterns)
    return [file for each in globs for file in matching_files(base_dir, each) if "__pycache__" not in file.parts]


def read_tasks(suite: Suite, problems: Problems, trials: int | None = None) -> None:
    """Fill `suite.entries`. `trials` overrides every task's own number."""
    planned = 0
    if suite.files or suite.raw.get("tasks") or suite.raw.get("task_files"):
        _require_agent(suite, problems)
    for data, place in _task_data(suite, problems):
        entry = _entry(data, place, suite, problems, trials)
        if entry is None:
            continue
        if first := suite.entries.get(entry.task.id):
            used = (
                f"on line {first.place.line}"
                if first.place.file == place.file and not first.place.row
                else f"at {where(first.place)}"
            )
            problems.add(place, f"this id is already used {used}. Give each task its own.", f"task {entry.task.id!r}")
            continue
        suite.entries[entry.task.id] = entry
        planned += entry.task.trials_per_task
        if len(suite.entries) > limits.TASKS or planned > limits.TRIALS:
            limit = f"{limits.TASKS:,} tasks or {limits.TRIALS:,} trials"
            problems.add(place, f"the suite is past the limit of {limit}. Split it.")
            return
    if problems:
        return
    # An export that came out empty must not just make the suite smaller.
    for file in sorted(suite.files.keys() - {entry.place.file for entry in suite.entries.values()}):
        problems.add(Place(file, 1), "the file has no tasks. Add some, or take it out of `task_files`.")


def _require_agent(suite: Suite, problems: Problems) -> None:
    if not suite.raw.get("agent") and not suite.raw.get("agents"):
        problems.add(suite.raw.place, "'agent' is required; add it.")


def check_metrics(suite: Suite, problems: Problems, *, is_whole: bool) -> None:
    """Test functions name their graders only as they run."""
    tasks = [entry.task for entry in suite.entries.values()]
    specs = (spec for task in tasks for part in (task.graders, *(turn.graders for turn in task.turns)) for spec in part)
    is_known = is_whole and not any(entry.code for entry in suite.entries.values())
    known = list({id(spec): spec for spec in (*specs, *suite.settings.defaults.graders)}.values()) if is_known else None
    for name in suite.settings.gate.metrics:
        if mistake := metrics.mistake_in(name, known):
            problems.add(suite.place_of("gate", "metrics", name), mistake)


def check_whole(suite: Suite, problems: Problems) -> None:
    """What can be told only once all its tasks are known, test functions too."""
    if not suite.entries:
        _require_agent(suite, problems)
    if not suite.entries and not problems:
        problems.add(suite.raw.place, "the suite has no tasks. Add `tasks`, or name their files in `task_files`.")
    tags = {tag for entry in suite.entries.values() for tag in entry.task.tags}
    for tag in suite.settings.gate.tags.keys() - tags:
        problems.add(suite.place_of("gate", "tags", tag), f"no task has the gated tag {tag!r}. {suggest(tag, tags)}")


def _without(section: Any, key: str) -> Any:
    return {name: value for name, value in section.items() if name != key} if isinstance(section, dict) else section


def _one_mapping(path: Path, problems: Problems) -> LinedDict:
    documents = read_documents(path, problems)
    if not documents and not problems:
        return LinedDict(Place(path, 1))  # it may only mark the folder of some test functions
    if not documents or not isinstance(documents[0][0], LinedDict):
        raise SuiteError.at(
            Place(path, 1), "a suite file is a mapping with `name`, `agent` and `tasks` or `task_files`."
        )
    for _, place in documents[1:]:
        problems.add(place, "a suite file holds one document. Remove the '---', or move these tasks to a task file.")
    return documents[0][0]


def _check_agents(suite: Suite, problems: Problems) -> None:
    if suite.raw.get("agent") and suite.raw.get("agents"):
        problems.add(suite.place_of("agents"), "a suite has `agent` or `agents`; keep one.")
    names = [spec.name for spec in suite.settings.agents]
    for spec in suite.settings.agents:
        if not spec.name or names.count(spec.name) > 1:
            problems.add(spec.place, "each of `agents` needs a `name` of its own.")


def _task_data(suite: Suite, problems: Problems) -> Iterator[tuple[Any, Place]]:
    if isinstance(inline := suite.raw.get("tasks"), LinedList):
        yield from flatten([(inline, inline.place)])
    for source in (each for each in suite.settings.task_files if each.target):
        try:
            yield from read_generated(source, suite.base_dir, problems)
        except SuiteError as error:
            problems.include(error)
    for path, source in ((path, source) for path, sources in suite.files.items() for source in sources):
        try:
            if datasets.is_dataset(path, source):
                yield from datasets.read_dataset(path, source, problems)
            elif path.suffix.lower() in (".xls", ".xlsb", ".xlsm", ".ods", ".numbers"):
                problems.add(Place(path, 1), "this kind of workbook cannot be read. Save it as .xlsx, or as CSV.")
            elif source.task is not None or source.file_settings:
                fix = f"If {path.name} is one, rename it to end in {some(list(datasets.FORMATS))}."
                problems.add(source.place, f"`{[*source.file_settings, 'task'][0]}` is for datasets only. {fix}")
            else:
                yield from flatten(read_documents(path, problems))
        except SuiteError as error:
            problems.include(error)


def flatten(documents: Iterable[tuple[Any, Place]]) -> Iterator[tuple[Any, Place]]:
    for document, place in documents:
        if isinstance(document, LinedList):
            yield from ((each, document.place_of(index)) for index, each in enumerate(document))
        else:
            yield document, place


def _entry(data: Any, place: Place, suite: Suite, problems: Problems, trials: int | None) -> Entry | None:
    if not isinstance(data, LinedDict):
        problems.add(place, "a task is a mapping with `id` and `input`; check the indentation.")
        return None
    subject = f"task {str(data['id'])!r}" if isinstance(data.get("id"), str) else "task"
    if data.place != place and (place.row or data.place.file != place.file):
        subject += f" (from {where(place)})"
    try:
        task = jsondata.load(Task, {key: value for key, value in data.items() if not key.startswith("x-")})
    except ValidationError as error:
        problems.add_invalid(error, data, place, subject, keys_of(Task))
        if all(details["loc"][0] != "graders" for details in error.errors()):
            suite.stray_graders += jsondata.load(Defaults, {"graders": data.get("graders")}).graders
        return None
    if task.input.files:
        files = [absolute(suite.base_dir, path) for path in task.input.files]
        task = dataclasses.replace(task, input=dataclasses.replace(task.input, files=files))
    for message in _contradictions(task, data, suite.base_dir):
        problems.add(place, message, subject)
    defaults = suite.settings.defaults
    inherited = {key: getattr(defaults, key) for key in INHERITED if data.get(key) is None}
    # As in AgentEval, no graders and 0 trials both mean "the suite's".
    count = trials or task.trials_per_task or defaults.trials_per_task or 1
    graders = (task.graders or defaults.graders) + task.extra_graders
    whole = dataclasses.replace(task, trials_per_task=count, graders=graders, extra_graders=[], **inherited)
    return Entry(whole, place, inherits_graders=not task.graders)


def _contradictions(task: Task, data: LinedDict, base_dir: Path) -> Iterator[str]:
    given = data.get("input") or {}
    if task.turns and task.input.prompt:
        yield "`turns` takes the place of `input.prompt`. Make the prompt the first turn."
    if not (
        task.turns or task.input.messages or task.input.params or task.input.files or given.get("prompt") is not None
    ):
        yield "there is nothing to ask. Give it a prompt, messages or turns."
    for path in task.input.files:
        try:
            media_type(path)
        except EvalError as error:
            yield f"{error}."
    for folder in (task.workspace.copy, task.workspace.overlay) if task.workspace else ():
        if folder is not None and not os.path.isdir(absolute(base_dir, folder)):
            yield f"the workspace folder {folder!r} does not exist. Paths start from the suite file's folder."
