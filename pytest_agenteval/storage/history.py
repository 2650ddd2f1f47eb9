"""Finds earlier runs, in our store or in AgentEval's database."""

import contextlib
import sqlite3
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from pytest_agenteval.analysis.gate import soundness
from pytest_agenteval.analysis.summary import summarize
from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.records.results import Gate, RunResult, TaskResult
from pytest_agenteval.records.trial import Trial, TrialFigures
from pytest_agenteval.storage.reportfile import from_report
from pytest_agenteval.storage.store import Store, StoredRun, unusable
from pytest_agenteval.support import jsondata

JSON_COLUMNS = ("agent_config", "task_results", "summary")


def find(runs: Sequence[StoredRun], reference: str, suite: str | None) -> StoredRun:
    """The run with this id or prefix. `last` is the newest, of `suite` if one is given.

    `previous` is the run before that, of the same suite and agent.
    """
    if is_relative := reference in ("last", "previous"):
        matches = [run for run in runs if suite in (None, run.header.suite_name)]
        names = [(run.header.suite_name, run.header.agent_name) for run in matches]
        alike = [run for run, name in zip(matches, names, strict=True) if name == names[0]]
        matches = alike[:1] if reference == "last" else alike[1:2]
    else:
        matches = [run for run in runs if reference and run.header.id.startswith(reference)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        problem = f"{reference!r} is the start of several run ids"
    else:
        problem = f"there is no run {reference!r}" + (f" of the suite {suite!r}" if suite and is_relative else "")
    lines = [
        f"\n  {run.header.id}  {run.header.suite_name}  {run.header.started_at[:19]}  {run.status}"
        for run in (matches or runs)[:20]
    ]
    raise EvalError(f"{problem}. Choose from:{''.join(lines)}" if lines else f"{problem}: no run has been stored yet")


def ran_with(named: StoredRun, runs: Sequence[StoredRun]) -> list[StoredRun]:
    """The runs of all the suite's agents in that session, its own among them."""
    return [run for run in runs if (run.batch, run.suite) == (named.batch, named.suite)]


def take_over(store: Store, reference: str, suite: str) -> list[StoredRun]:
    """The run to resume, and those of the other agents that ran beside it. No other process can then resume them."""
    runs = store.runs()
    wanted = find(runs, reference, suite)
    if reference == "last" and not any(_has_work_left(run) for run in runs if run.batch == wanted.batch):
        unfinished = (run for run in runs if run.status in ("interrupted", "incomplete"))
        wanted = next((run for run in unfinished if run.header.suite_name == suite), wanted)
    if wanted.header.suite_name != suite:
        raise EvalError(f"the run {wanted.header.id[:8]} is of the suite {wanted.header.suite_name!r}")
    together = ran_with(wanted, runs)
    try:
        for run in together:
            if not store.lock(run.header.id):
                raise EvalError(f"the run {run.header.id[:8]} is still going on in another process")
    except OSError as error:
        raise unusable(store.path, error) from None
    return together


def _has_work_left(run: StoredRun) -> bool:
    return run.summary is None or run.status != "complete" or run.summary.error_trials > 0


def load(store: Store, run: StoredRun) -> RunResult:
    records = store.tasks(run.header.id)
    planned = {task["id"]: task["trials_per_task"] for task in records}
    figures, extra = defaultdict(list), defaultdict(list)
    for record in store.trials(run.header.id):
        if record["index"] < planned.get(record["task_id"], 0):
            figures[record["task_id"]].append(jsondata.load(TrialFigures, record))
        elif record.get("is_extra"):
            extra[record["task_id"]].append(jsondata.load(Trial, record))
    tasks = [TaskResult(task, figures[task["id"]], [*extra[task["id"]]]) for task in records]
    if (summary := run.summary) is None:
        reason = "it is still running" if run.status == "running" else "it was interrupted"
        summary = summarize(run.header.id, tasks, suite_tasks=run.selection.suite_tasks, cut_short=reason)
        summary.gate = Gate(passed=False, checks=list(soundness(summary)))
    elif len(tasks) > summary.total_tasks:
        # The rest were skipped. Some runs do not name them, and in those they are the ones with no trials.
        skipped = set(summary.skipped_tasks or (task.id for task in tasks if not task.trials))
        tasks = [task for task in tasks if task.id not in skipped]

    def trials_of(task_id: str) -> list[Trial]:
        return [jsondata.load(Trial, each) for each in store.trials(run.header.id, task_id)][: planned[task_id]]

    return RunResult(run.header, summary, tasks, trials_of, extra.__getitem__, store.picture)


def read_agenteval_database(path: Path) -> list[RunResult] | None:
    """Its runs, or None if the file is not one."""
    # Unless a log has to be read too, SQLite is told to create nothing beside the file.
    mode = "mode=ro" if Path(f"{path}-wal").exists() else "immutable=1"
    try:
        with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?{mode}", uri=True)) as connection:
            if not connection.execute("SELECT 1 FROM sqlite_master WHERE name = 'eval_runs'").fetchone():
                return None
            connection.row_factory = sqlite3.Row
            rows = [dict(row) for row in connection.execute("SELECT * FROM eval_runs ORDER BY started_at DESC")]
        return [from_report(row | {key: jsondata.parse(row[key] or "null") for key in JSON_COLUMNS}) for row in rows]
    except (sqlite3.Error, ValueError, LookupError, TypeError) as error:
        raise unusable(path, error) from None
