"""Baselines: the passes and trials of each task, a line each, so that a change to one reads well in a diff."""

from pathlib import Path
from typing import Any

from pytest_agenteval.analysis.comparison import Tally, tallies
from pytest_agenteval.analysis.gate import Baseline
from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.records.results import FORMAT_VERSION, RunResult
from pytest_agenteval.storage.reportfile import MALFORMED, read_json, read_report
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.files import relative
from pytest_agenteval.support.placeholders import fill_named


def baseline_text(run: RunResult) -> bytes:
    _require_finished(run)
    if run.summary.partial:
        selected = f"{run.summary.total_tasks} of {run.summary.suite_tasks} tasks"
        raise EvalError(f"the run is partial ({selected}), so it cannot be a baseline. Run the whole suite")
    rows = [
        b"    " + jsondata.encode({name: tally._asdict()})[1:-1] for name, tally in sorted(tallies(run.tasks).items())
    ]
    head = jsondata.encode({"format_version": FORMAT_VERSION, "suite_name": run.header.suite_name}, indent=2)
    return head.removesuffix(b"\n}") + b',\n  "tasks": {\n' + b",\n".join(rows) + b"\n  }\n}\n"


def baseline_at(path: Path, agent_name: str) -> Baseline:
    """An agent's baseline, or why there is none."""
    path = Path(fill_named(str(path), {"Agent": agent_name}))
    try:
        return _read_baseline(path)
    except EvalError as error:
        return f"no usable baseline: {error}. Make one from a good run: agent-eval baseline last > {relative(path)}"


def _read_baseline(path: Path) -> dict[str, Tally]:
    """From a baseline file or a JSON report."""
    data = read_json(path)
    if is_baseline(data):
        return parse_baseline(path, data)
    run = read_report(path, data)
    _require_finished(run)
    return tallies(run.tasks)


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
