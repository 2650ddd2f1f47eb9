"""Opens the stores and caches of a session's suites, and starts or resumes their runs."""

import sqlite3
import uuid
from dataclasses import replace
from pathlib import Path
from typing import Any

from pytest_agenteval.engine.coordinator import Coordinator, SuiteLimits
from pytest_agenteval.engine.hooks import run_hook
from pytest_agenteval.engine.plan import SessionOptions, SuitePlan
from pytest_agenteval.engine.run import Run
from pytest_agenteval.model.errors import EvalError
from pytest_agenteval.model.results import RunResult
from pytest_agenteval.storage import history
from pytest_agenteval.storage.baseline import baseline_at
from pytest_agenteval.storage.cache import ReplyCache
from pytest_agenteval.storage.lock import RunLock
from pytest_agenteval.storage.store import Store, StoredRun, StoreError, unusable
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.files import absolute, relative
from pytest_agenteval.support.redact import Redactor

STORE_NAME = "runs.db"
CACHE_NAME = "replies"


class RunRegistry:
    def __init__(self, options: SessionOptions) -> None:
        self.options = options
        self.coordinator = Coordinator(options.maxfail)
        self._stores: dict[Path | None, Store] = {}
        self._resumed: dict[str, StoredRun] = {}
        self._locks: dict[str, RunLock] = {}
        self._batch = str(uuid.uuid4())
        self._started: list[Run] = []

    def base_dir(self, suite: SuitePlan) -> Path:
        return absolute(self.options.rootdir, suite.base_dir)

    def to_resume(self, suite_name: str, base_dir: str, db: str) -> dict[str, Any]:
        """The selection of the run that the user asked to resume, and of the other agents' runs beside it."""
        if (path := self._store_path(base_dir, db)) is None:
            raise EvalError("there is no run store without pytest's cache. Name one with --agenteval-db")
        if not path.exists():
            raise EvalError(f"there is no run to resume: {relative(path)} does not exist")
        store = self._store(path)
        if not self._resumed:
            runs = store.runs()
            wanted = history.find(runs, self.options.resume, suite_name)
            if wanted.header.suite_name != suite_name:
                raise EvalError(f"the run {wanted.header.id[:8]} is of the suite {wanted.header.suite_name!r}")
            together = [run for run in runs if (run.batch, run.suite) == (wanted.batch, wanted.suite)]
            for run in together:
                self._lock(store, run.header.id)
            self._resumed, self._batch = {run.header.agent_name: run for run in together}, wanted.batch
        return {
            "selection": jsondata.dump(next(iter(self._resumed.values())).selection),
            "tasks": {name: [task["id"] for task in store.tasks(run.header.id)] for name, run in self._resumed.items()},
        }

    def add(self, suite: SuitePlan) -> None:
        options, warning = self.options, ""
        keeps = options.keep_history and not suite.skipped
        try:
            store = self._store(self._store_path(suite.base_dir, suite.output.db) if keeps else None)
        except StoreError as error:
            store, warning = self._store(None), f"{error}. This run is not stored, and cannot be resumed"
        redactor = Redactor(suite.secrets)
        runs = [Run(suite, plan, store, redactor, self._resumed.get(plan.agent_name)) for plan in suite.runs]
        limits = SuiteLimits(suite.execution, self._cache(suite, runs[0]))
        if warning:
            runs[0].warn(warning)
        for run in runs:
            self.coordinator.runs[run.plan.key], self.coordinator.limits[run.plan.key] = run, limits
            with run.saving():
                for record in store.trials(run.header.id) if run.resumed else ():
                    limits.spend(record["spent"]["estimated_cost_usd"] or 0.0)

    async def start(self, run: Run) -> None:
        if run not in self._started and not run.suite.skipped and not run.closed and run.tasks:
            self._started.append(run)
            run.begin(self._batch, self._locks.get(run.header.id))
            await self._hook(run, "before_run")

    def conclude(self, run: Run, *, interrupted: bool) -> RunResult:
        rules, baseline = run.suite.gate, None
        if rules.baseline:
            path = self.options.baseline or absolute(self.base_dir(run.suite), rules.baseline)
            # A shard passes the path on to the merge, which may be on another machine.
            rules, baseline = replace(rules, baseline=relative(path)), baseline_at(path, run.plan.agent_name)
        return run.conclude(rules, baseline, interrupted=interrupted, lenient=self.options.lenient)

    async def end(self, run: Run, result: RunResult) -> None:
        if run in self._started:
            summary = result.summary
            figures = summary.overall_pass_rate, summary.avg_score, summary.total_trials, summary.passed_trials
            extra = dict(zip(("pass_rate", "avg_score", "total", "passed"), figures, strict=True))
            await self._hook(run, "after_run", extra=extra | {"status": summary.status, "gate": summary.gate.passed})

    def close(self) -> None:
        for lock in self._locks.values():
            lock.release()
        for store in self._stores.values():
            store.close()

    async def _hook(self, run: Run, event: str, **fields: Any) -> None:
        fields = {"run_id": run.header.id, "suite_name": run.suite.name, **fields}
        await run_hook(run.suite.hooks, event, fields, self.base_dir(run.suite), run.note)

    def _lock(self, store: Store, run_id: str) -> None:
        lock = self._locks.get(run_id) or store.lock(run_id)
        try:
            if run_id not in self._locks and not lock.acquire():
                raise EvalError(f"the run {run_id[:8]} is still going on in another process")
        except sqlite3.Error as error:
            raise unusable(store.path, error) from None
        self._locks[run_id] = lock

    def _store_path(self, base_dir: str, db: str) -> Path | None:
        if self.options.db or db:
            return self.options.db or absolute(self.options.rootdir / base_dir, db)
        return self.options.state_dir and self.options.state_dir / STORE_NAME

    def _store(self, path: Path | None) -> Store:
        if path not in self._stores:
            self._stores[path] = Store.open(path)
        return self._stores[path]

    def _cache(self, suite: SuitePlan, run: Run) -> ReplyCache | None:
        if not suite.cache.enabled:
            return None
        if suite.cache.dir or self.options.state_dir is None:
            folder = absolute(self.base_dir(suite), suite.cache.dir or ".cache/agent-eval")
        else:
            folder = self.options.state_dir / CACHE_NAME
        return ReplyCache(folder, suite.name, suite.cache.ttl, run.warn)
