"""The HTML report: one file, which needs no network."""

import base64
import hashlib
from collections.abc import Iterator, Sequence
from importlib.resources import files
from typing import Any

import jinja2

from pytest_agenteval.analysis.summary import agent_usage, latencies
from pytest_agenteval.records.results import RunResult, TaskResult
from pytest_agenteval.records.trial import Trial
from pytest_agenteval.reports import charts, diff, wording
from pytest_agenteval.reports.safe import visible
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.text import clip, dollars, duration, percent, plural

LONGEST_TEXT = 50_000
PAGE = files("pytest_agenteval.reports") / "page"


def html(run: RunResult, peers: Sequence[RunResult] = ()) -> Iterator[bytes]:
    """`peers` are the runs to set side by side, this one among them."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, finalize=_shown, trim_blocks=True, lstrip_blocks=True
    )
    environment.policies["json.dumps_kwargs"] = {"ensure_ascii": False, "separators": (",", ":")}
    environment.filters.update(percent=percent, duration=duration, dollars=dollars, plural=plural, span=wording.span)
    template, script, style = ((PAGE / name).read_text("utf-8") for name in ("report.html", "report.js", "report.css"))
    others = [(peer, {task.id: task for task in peer.tasks}) for peer in peers if peer is not run]
    comparison = run.summary.comparison
    changes = wording.change_rows(comparison) if comparison else []
    change_of = {name: [kind, before] for name, kind, before, _ in changes[1:]}
    chunks = environment.from_string(template).generate(
        run=run,
        summary=run.summary,
        wording=wording,
        charts=charts,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=style,
        changes=changes,
        breakdowns=[("Graders", wording.grader_rows([run])), ("Models", wording.model_rows(run.summary))],
        agents=wording.agent_rows(peers) if others else [],
        pairings=list(wording.against_first(peers)) if others and run.header.agent_name else [],
        other_names=[wording.name_of(peer) for peer, _ in others],
        rows=_cleaned([_row(task, others) | {"change": change_of.get(task.id)} for task in run.tasks]),
        details=(_cleaned(_details(run, task, others)) for task in run.tasks),
    )
    return (chunk.encode() for chunk in chunks)


Others = list[tuple[RunResult, dict[str, TaskResult]]]


def _row(task: TaskResult, others: Others) -> dict[str, Any]:
    return {
        "id": task.id,
        "name": task.task.get("name", ""),
        "prompt": task.task.get("input", {}).get("prompt", "")[:200],
        "tags": task.tags,
        "status": wording.status(task),
        "flaky": task.flaky,
        "passes": task.passes,
        "planned": task.planned,
        "marks": charts.marks(task),
        "score": round(task.score, 3),
        "latency": latencies(task.trials)[0],
        "cost": agent_usage(task.trials).estimated_cost_usd,
        "others": [
            f"{tasks[task.id].passes}/{tasks[task.id].planned}" if task.id in tasks else "" for _, tasks in others
        ],
    }


def _details(run: RunResult, task: TaskResult, others: Others) -> dict[str, Any]:
    trials = run.trials_of(task.id)
    sides = [(run, trials), *((peer, peer.trials_of(task.id)) for peer, tasks in others if task.id in tasks)]
    return {
        "place": f"{task.task['file']}:{task.task['line']}" if "file" in task.task else "",
        "expected": {key: jsondata.as_text(value) for key, value in (task.task.get("expected") or {}).items()},
        "trials": [_trial(task, trial) for trial in trials],
        "sides": [_side(side, found) for side, found in sides if found] if others else [],
    }


def _side(run: RunResult, trials: list[Trial]) -> dict[str, str]:
    shown = min(trials, key=lambda trial: trial.passed)
    reply = shown.agent_output.text if shown.agent_output else shown.error
    return {"name": wording.name_of(run), "status": shown.status, "reply": reply}


def _trial(task: TaskResult, trial: Trial) -> dict[str, Any]:
    texts = diff.expected_and_actual(task.task, trial)
    facts = [f"score {trial.score:.2f}", duration(trial.agent_duration_ms), plural(trial.step_count, "step")]
    if trial.usage.total_tokens:
        facts.append(plural(trial.usage.total_tokens, "token"))
    return {
        "number": trial.index + 1,
        "status": trial.status,
        "facts": " · ".join([*facts, "cached"] if trial.cached else facts),
        "error": trial.error,
        "steps": [[step.type, step.role, step.content] for step in trial.transcript.steps],
        "grades": [
            [
                wording.grader_name(grade),
                wording.grade_status(grade),
                round(grade.score, 2),
                grade.error or grade.reason,
            ]
            for grade in trial.grades
        ],
        "diff": texts and diff.by_words(*texts),
        "captured": trial.captured,
    }


def _cleaned(data: Any) -> Any:
    if isinstance(data, dict):
        return {visible(key): _cleaned(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return [_cleaned(value) for value in data]
    return visible(clip(data, LONGEST_TEXT)) if isinstance(data, str) else data


def _shown(value: Any) -> Any:
    return visible(value) if type(value) is str else value
