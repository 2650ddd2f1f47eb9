"""Baselines: the passes and trials of each task, a line each, so that a change to one reads well in a diff."""

from pathlib import Path
from typing import Any

from pytest_agenteval.analysis.comparison import Tally, tallies
from pytest_agenteval.analysis.gate import Baseline, KnownBaseline
from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.records.results import RunResult
from pytest_agenteval.storage.reportfile import BASELINE_VERSION, MALFORMED, read_json, read_report
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.files import relative
from pytest_agenteval.support.placeholders import fill_named
from pytest_agenteval.support.system import command_line


def baseline_text(run: RunResult) -> bytes:
    _require_finished(run)
    if run.summary.partial:
        selected = f"{run.summary.total_tasks} of {run.summary.suite_tasks} tasks"
        raise EvalError(f"the run is partial ({selected}), so it cannot be a baseline. Run the whole suite")
    rows = [
        b"    " + jsondata.encode({name: tally._asdict()})[1:-1] for name, tally in sorted(tallies(run.tasks).items())
    ]
    names = {"suite_name": run.header.suite_name, "agent_name": run.header.agent_name}
    head = jsondata.encode({"format_version": BASELINE_VERSION, **names}, indent=2)
    return head.removesuffix(b"\n}") + b',\n  "tasks": {\n' + b",\n".join(rows) + b"\n  }\n}\n"


def baseline_at(path: Path, agent_name: str) -> Baseline:
    """An agent's baseline, or why there is none."""
    own = path_for(path, agent_name)
    try:
        found, author = _read_baseline(own)
        is_anothers = bool(author and agent_name and author != agent_name)
        if is_anothers and own != path:
            raise EvalError(f"{relative(own)} is of the agent {author!r}")
    except EvalError as error:
        agent = ["--agent", agent_name] if agent_name else []
        command = command_line(["agent-eval", "baseline", "last", *agent, "-o", relative(own)])
        return f"no usable baseline: {error}. Make one from a good run: {command}"
    # This may be on purpose: one baseline holds every candidate to the standard of the agent that is in use.
    remark = f"this baseline is of the agent {author!r}. Put {{{{.Agent}}}} in its path to give {agent_name!r} its own"
    return KnownBaseline(found, remark if is_anothers else "")


def path_for(path: Path, agent_name: str) -> Path:
    return Path(fill_named(str(path), {"Agent": agent_name}))


def _read_baseline(path: Path) -> tuple[dict[str, Tally], str]:
    """The tallies of a baseline file or a JSON report, and the name of its agent."""
    data = read_json(path)
    if is_baseline(data):
        return parse_baseline(path, data), str(data.get("agent_name", ""))
    run = read_report(path, data)
    _require_finished(run)
    return tallies(run.tasks), run.header.agent_name


def is_baseline(data: dict[str, Any]) -> bool:
    return "tasks" in data


def parse_baseline(path: Path, data: dict[str, Any]) -> dict[str, Tally]:
    try:
        found = jsondata.load(dict[str, Tally], data["tasks"])
    except MALFORMED:
        found = {}
    if not found or not all(0 <= tally.passes <= tally.trials > 0 for tally in found.values()):
        raise EvalError(f"{relative(path)} is damaged: each task needs its passes, trials and content")
    return found


def _require_finished(run: RunResult) -> None:
    summary = run.summary
    if summary.status != "complete":
        raise EvalError(f"the run is {summary.status} ({summary.reason}), so it cannot be a baseline")
    if summary.error_trials == summary.total_trials:
        raise EvalError("every trial of the run ended in an error, so it cannot be a baseline")
