"""The record of one agent's run of one suite. Item reports are only a view of it."""

import contextlib
import sqlite3
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from pytest_agenteval.analysis.gate import Baseline, decide
from pytest_agenteval.analysis.summary import summarize
from pytest_agenteval.engine.plan import RunPlan, SuitePlan
from pytest_agenteval.model.results import RunHeader, RunResult, Shard, TaskResult
from pytest_agenteval.model.trial import Trial, TrialFigures, now
from pytest_agenteval.model.usage import NO_USAGE, Usage
from pytest_agenteval.storage.lock import RunLock
from pytest_agenteval.storage.store import Selection, Store, StoredRun
from pytest_agenteval.suite.settings import GateRules
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.redact import Redactor
from pytest_agenteval.support.text import clip

MOST_NOTES = 2000


class Run:
    def __init__(
        self, suite: SuitePlan, plan: RunPlan, store: Store, redactor: Redactor, earlier: StoredRun | None
    ) -> None:
        self.suite, self.plan, self.store, self._redactor = suite, plan, store, redactor
        self.resumed = earlier is not None
        self.header = RunHeader(
            id=earlier.header.id if earlier else str(uuid.uuid4()),
            suite_name=suite.name,
            description=suite.description,
            agent_name=plan.agent_name,
            agent_type=plan.agent_type,
            agent_config=plan.agent_config,
            started_at=earlier.header.started_at if earlier else now(),
            duration_ms=earlier.header.duration_ms if earlier else 0,
        )
        self.tasks = {task["id"]: TaskResult(task, []) for task in plan.tasks}
        self.notes: Counter[str] = Counter(plan.notices)
        self.planned = sum(task.planned for task in self.tasks.values())
        self.done = self.passed = self.reused = 0
        self.halted = ""  # why no more trials start
        self.cut_short = ""  # why it is incomplete even if every trial has a record
        self.stored = self.closed = False
        self._recorded: set[tuple[str, int]] = set()
        self._unsaved: dict[tuple[str, int], dict[str, Any]] = {}
        self._held_calls: list[tuple[str, int, str, dict[str, Any]]] = []
        self._with_calls: set[tuple[str, int]] = set()
        self._spent_on_skipped = NO_USAGE
        self._lock: RunLock | None = None
        self._began = time.monotonic()

    def begin(self, batch: str, lock: RunLock | None) -> None:
        """List the run in the store."""
        self._began, self._lock = time.monotonic(), lock
        shard = jsondata.dump(self.suite.shard) if self.suite.shard else None
        selection = Selection(suite_tasks=self.suite.suite_tasks, trials=self.suite.trials, shard=shard)
        row = StoredRun(
            header=self.header, status="running", summary=None, batch=batch, suite=self.suite.path, selection=selection
        )
        with self.saving():
            if self.store.path and not lock:
                self._lock = self.store.lock(self.header.id)
                self._lock.acquire()
            self.store.begin(row, self.plan.tasks)
            self.stored = self.store.path is not None

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Around each use of the store: a full disk costs the history, and never a result."""
        try:
            yield
        except (sqlite3.Error, ValueError) as error:
            self.warn(f"the run store failed ({error}), so resuming this run may repeat calls. The results are whole")

    def note(self, text: str) -> None:
        text = clip(self._redactor.text(text), 4000)
        if text in self.notes or len(self.notes) < MOST_NOTES or text.startswith("warning"):
            self.notes[text] += 1

    def warn(self, text: str) -> None:
        self.note(f"warning: {text}")

    def halt(self, reason: str) -> None:
        """Start no more trials, and end as incomplete even if none was left."""
        self.halted, self.cut_short = self.halted or reason, self.cut_short or reason

    def saved(self, task_id: str, index: int, fingerprint: str | None) -> dict[str, Any] | None:
        """A trial that need not run: one from this session, or a graded one of the same task and agent from before."""
        if (task_id, index) in self._unsaved:
            return self._unsaved[task_id, index]
        known = (task_id, index) in self._recorded
        key = self.header.id, task_id, index
        with self.saving():
            if (known or self.resumed) and (found := self.store.trial(key)):
                stored_fingerprint, record = found
                if known:
                    return record
                refused = record["status"] == "error" or (record["may_be_stale"] and self.suite.gate.baseline)
                if not refused and fingerprint in (None, stored_fingerprint):
                    self._count(record)
                    self.reused += 1
                    return record
                self.store.forget_trial(key)
        return None

    def record(self, record: dict[str, Any], fingerprint: str) -> None:
        key = record["task_id"], record["index"]
        if self.closed or key in self._recorded:
            return
        if key[0] not in self.tasks:
            self._spent_on_skipped += jsondata.load(Usage, record["spent"])
            return
        self._count(record)
        self._unsaved[key] = record
        with self.saving():
            self.store.save_trial((self.header.id, *key), fingerprint, record)
            del self._unsaved[key]
            # A trial that erred will be run again, and can use the calls that went well.
            if record["status"] != "error":
                self._held_calls = [call for call in self._held_calls if call[:2] != key]
                if self.resumed or key in self._with_calls:
                    self.store.forget_calls((self.header.id, *key))

    def hold_call(self, task_id: str, index: int, key: str, reply: dict[str, Any]) -> None:
        self._held_calls.append((task_id, index, key, reply))

    def save_calls(self) -> None:
        while self._held_calls:
            task_id, index, key, reply = self._held_calls.pop()
            self._with_calls.add((task_id, index))
            with self.saving():
                self.store.save_call((self.header.id, task_id, index), key, reply)

    def lose(self, task_id: str, reason: str, index: int | None = None) -> None:
        """Record as errors the trials of a task, or the one, that will now never end."""
        if self.closed or task_id not in self.tasks:
            return
        reason = self._redactor.text(reason)
        for each in range(self.tasks[task_id].planned) if index is None else [index]:
            if self.saved(task_id, each, None) is None:
                trial = Trial(id=str(uuid.uuid4()), task_id=task_id, index=each, status="error", error=reason)
                self.record(jsondata.dump(replace(trial, started_at=now(), finished_at=now())), "")
                self.cut_short = self.cut_short or f"the task {task_id!r} was lost: {reason}"

    def skip(self, task_id: str) -> None:
        """A skipped task counts for nothing, apart from what its trials cost if they had started."""
        if task := self.tasks.pop(task_id, None):
            self.planned -= task.planned
            self.done -= len(task.trials)
            self.passed -= task.passes
            self._spent_on_skipped += sum((trial.spent for trial in task.trials), NO_USAGE)

    def conclude(self, rules: GateRules, baseline: Baseline, *, interrupted: bool, lenient: bool) -> RunResult:
        self.closed = True
        suite, header, tasks = self.suite, self.header, list(self.tasks.values())
        header.finished_at = now()
        header.duration_ms += round((time.monotonic() - self._began) * 1000)
        reason = self.cut_short or (self.halted if self.done < self.planned else "")
        summary = summarize(header.id, tasks, suite_tasks=suite.suite_tasks, cut_short=reason)
        summary.spent += self._spent_on_skipped
        unselected = [*suite.unselected, *(task["id"] for task in self.plan.tasks if task["id"] not in self.tasks)]
        if suite.skipped or (self.plan.tasks and not tasks):
            summary.status, summary.reason = "skipped", suite.skipped or "every task was skipped"
        if suite.shard:
            agents = [plan.agent_name for plan in suite.runs]
            rest = {"rules": jsondata.dump(rules), "lenient": lenient, "unselected": unselected, "agents": agents}
            summary.shard = jsondata.load(Shard, jsondata.dump(suite.shard) | rest)
        decide(summary, tasks, rules, baseline, unselected)
        with self.saving():
            self.store.finish(header, summary, "interrupted" if interrupted and reason else summary.status)
        if self._lock:
            self._lock.release()
        return RunResult(header, summary, tasks, self._trials_of)

    def _count(self, record: dict[str, Any]) -> None:
        self._recorded.add((record["task_id"], record["index"]))
        self.tasks[record["task_id"]].trials.append(jsondata.load(TrialFigures, record))
        self.done += 1
        self.passed += record["status"] == "passed"

    def _trials_of(self, task_id: str) -> list[Trial]:
        records = {}
        with self.saving():
            records = {record["index"]: record for record in self.store.trials(self.header.id, task_id)}
        indexes = sorted(trial.index for trial in self.tasks[task_id].trials)
        found = (self._unsaved.get((task_id, index)) or records.get(index) for index in indexes)
        return [jsondata.load(Trial, record) for record in found if record]
