"""A run's records. Their figures stay in memory, and the rest goes to the store."""

import contextlib
import sqlite3
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from pytest_agenteval.records.notes import Note, StorageWarning
from pytest_agenteval.records.results import TaskResult
from pytest_agenteval.records.trial import Trial, TrialFigures, now
from pytest_agenteval.records.usage import NO_USAGE, Usage
from pytest_agenteval.storage.store import Store
from pytest_agenteval.support import jsondata

Json = dict[str, Any]
Place = tuple[str, int]  # a task's id and a trial's index


class Ledger:
    def __init__(
        self, run_id: str, tasks: list[Json], store: Store, note: Callable[[Note], None], resumed: bool
    ) -> None:
        self._run_id, self._store, self._note, self._resumed = run_id, store, note, resumed
        self.tasks = {task["id"]: TaskResult(task, []) for task in tasks}
        self.planned = sum(task.planned for task in self.tasks.values())
        self.done = self.passed = self.reused = self.reused_calls = 0
        self.spent_on_skipped = NO_USAGE
        self._recorded: set[Place] = set()
        self._unsaved: dict[Place, Json] = {}  # until the next commit, or for good if the store refuses them
        self._new_trials: list[tuple[str, Json]] = []
        self._new_calls: list[tuple[str, int, str, Json]] = []

    @contextlib.contextmanager
    def saving(self) -> Iterator[None]:
        """Wraps each use of the store, so that a full disk loses the run's history but not its results."""
        try:
            yield
        except (sqlite3.Error, OSError, ValueError) as error:
            text = f"the run store failed ({error}), so resuming this run may repeat calls. The results are whole"
            self._note(StorageWarning.note(text))

    def restore(self, place: Place, fingerprints: list[str], trust_cached: bool) -> Json | None:
        """A trial that need not run: one from this session, or a graded one of the same task and agent from before.

        This is the only way in which a trial from before comes to count. One that is out of date is deleted.
        """
        if place in self._recorded:
            return self._unsaved.get(place) or self._stored(place)[1]
        if not self._resumed or place[0] not in self.tasks:
            return None
        stored_fingerprint, stored = self._stored(place)
        if stored is None:
            return None
        record: Json = stored.get("earlier", stored)
        is_stale = record["may_be_stale"] and not trust_cached
        if stored_fingerprint not in fingerprints or record["status"] == "error" or is_stale:
            with self.saving():
                self._store.forget_trial((self._run_id, *place))
            return None
        self._count(record)
        self.reused += 1
        if record is not stored:
            self._hold(record, stored_fingerprint)
        return record

    def record(self, record: Json, fingerprint: str) -> None:
        if record["task_id"] not in self.tasks:
            self.spent_on_skipped += jsondata.load(Usage, record["spent"])
        elif (record["task_id"], record["index"]) not in self._recorded:
            self._count(record)
            self._hold(record, fingerprint)

    def lose(self, place: Place, reason: str) -> bool:
        """Record a trial as an error, unless this session has recorded it. Returns whether it did."""
        task_id, index = place
        if place in self._recorded or task_id not in self.tasks:
            return False
        times: dict[str, Any] = {"started_at": now(), "finished_at": now()}
        lost = Trial(id=str(uuid.uuid4()), task_id=task_id, index=index, status="error", error=reason, **times)
        # A trial from before cannot count, since its agent may have changed. It is kept inside the error's record,
        # as `earlier`, for a resume that can check.
        fingerprint, stored = self._stored(place) if self._resumed else ("", None)
        self.record(jsondata.dump(lost) | ({"earlier": stored.get("earlier", stored)} if stored else {}), fingerprint)
        return True

    def skip(self, task_id: str) -> None:
        if task := self.tasks.pop(task_id, None):
            self.planned -= task.planned
            self.done -= len(task.trials)
            self.passed -= task.passes
            self.spent_on_skipped += sum((trial.spent for trial in task.trials), NO_USAGE)

    def record_call(self, place: Place, key: str, reply: Json) -> None:
        self._new_calls.append((*place, key, reply))

    def commit(self) -> None:
        """Save what has been recorded. A commit costs about as much for many trials as for one."""
        trials, calls, self._new_trials, self._new_calls = self._new_trials, self._new_calls, [], []
        if trials or calls:
            with self.saving():
                self._store.save(self._run_id, trials, calls)
                for _, record in trials:
                    del self._unsaved[record["task_id"], record["index"]]

    def call(self, place: Place, key: str) -> Json | None:
        """A reply that this run paid for before it was resumed."""
        with self.saving():
            reply = self._store.call((self._run_id, *place), key) if self._resumed else None
            self.reused_calls += reply is not None
            return reply
        return None

    def spent_before(self) -> float:
        with self.saving():
            records = (each.get("earlier", each) for each in self._store.trials(self._run_id))
            return float(sum(record["spent"]["estimated_cost_usd"] or 0.0 for record in records))
        return 0.0

    def trials_of(self, task_id: str, *, extra: bool = False) -> list[Trial]:
        records = {}
        with self.saving():
            records = {record["index"]: record for record in self._store.trials(self._run_id, task_id)}
        task = self.tasks[task_id]
        indexes = sorted(trial.index for trial in (task.extra if extra else task.trials))
        found = (self._unsaved.get((task_id, index)) or records.get(index) for index in indexes)
        return [jsondata.load(Trial, record) for record in found if record]

    def picture(self, digest: str) -> bytes | None:
        with self.saving():
            return self._store.picture(digest)
        return None

    def _stored(self, place: Place) -> tuple[str, Json | None]:
        with self.saving():
            return self._store.trial((self._run_id, *place)) or ("", None)
        return "", None

    def _count(self, record: Json) -> None:
        self._recorded.add((record["task_id"], record["index"]))
        task, figures = self.tasks[record["task_id"]], jsondata.load(TrialFigures, record)
        if figures.index >= task.planned:
            task.extra.append(figures)
            return
        task.trials.append(figures)
        self.done += 1
        self.passed += record["status"] == "passed"

    def _hold(self, record: Json, fingerprint: str) -> None:
        self._unsaved[record["task_id"], record["index"]] = record
        self._new_trials.append((fingerprint, record))
