"""Works through one suite's trials in this process, `concurrency` at a time."""

import asyncio
import functools
import inspect
from collections import deque
from collections.abc import Iterable
from typing import Any

from pytest_agenteval.engine.hooks import run_hook
from pytest_agenteval.engine.job import Job, Services, fingerprint
from pytest_agenteval.engine.loop import pass_on_cancellation
from pytest_agenteval.engine.trial import run_trial
from pytest_agenteval.engine.usercode import TrialThread
from pytest_agenteval.model.trial import Trial
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.targets import describe


class Runner:
    """Each lane takes the next trial, waits for the coordinator to admit it, and runs it.

    Its methods are called on the loop's thread.
    """

    def __init__(self, services: Services) -> None:
        self.services = services
        self._coordinator = services.coordinator
        self._waiting: deque[tuple[Job, int]] = deque()
        self._lanes: dict[asyncio.Task[None], Job | None] = {}

    @property
    def has_backlog(self) -> bool:
        return bool(self._waiting)

    def submit(self, jobs: Iterable[Job]) -> None:
        self._waiting.extend((job, index) for job in jobs for index in range(job.assignment.task.trials_per_task))
        self._open_lanes()

    def cancel(self, job: Job) -> None:
        job.cancelled = True
        for lane, current in self._lanes.items():
            if current is job:
                lane.cancel()

    def abort(self) -> None:
        self._waiting.clear()
        for lane in self._lanes:
            # A second cancellation would cut a teardown short.
            if not lane.cancelling():
                lane.cancel()

    async def cancel_all(self) -> None:
        """Returns once the trials in flight have been torn down."""
        self.abort()
        if self._lanes:
            await asyncio.wait(self._lanes)

    def _open_lanes(self) -> None:
        for _ in range(min(len(self._waiting), self.services.settings.execution.concurrency - len(self._lanes))):
            lane = asyncio.create_task(self._lane())
            self._lanes[lane] = None
            lane.add_done_callback(self._lane_closed)

    def _lane_closed(self, lane: asyncio.Task[None]) -> None:
        del self._lanes[lane]
        self._open_lanes()

    async def _lane(self) -> None:
        lane, thread = asyncio.current_task(), TrialThread()
        assert lane is not None
        try:
            while self._waiting and not lane.cancelling():
                job, index = self._waiting.popleft()
                if job.cancelled:
                    continue
                self._lanes[lane] = job
                try:
                    # A task of its own, so that a user's context variables and cancellations end with the trial.
                    await asyncio.create_task(
                        self._settle(job, index, TrialThread(job.inbox) if job.own_turn else thread)
                    )
                except BaseException as error:
                    pass_on_cancellation(error)
                    # Not the trial's fault. The item that waits for it shows the error, instead of hanging.
                    job.cancelled = True
                    job.inbox.put(functools.partial(_raise, error))
                self._lanes[lane] = None
        finally:
            thread.close()

    async def _settle(self, job: Job, index: int, thread: TrialThread) -> None:
        services, task = self.services, job.assignment.task
        job.fingerprint = job.fingerprint or fingerprint(job.assignment, services)
        place = services.worker, job.assignment.run_key, task.id, index
        trial = record = None
        try:
            ticket = await self._coordinator.admit(*place, job.fingerprint if job.counted else None)
            if ticket["verdict"] == "go":
                await self._before(job, index)
                trial, record = self._redacted(await run_trial(job, index, services, thread))
                if trial.stopped_run:
                    self._coordinator.stop(job.assignment.run_key, trial.error)
        finally:
            self._coordinator.finish(*place, job.fingerprint, record if job.counted else None)
        if trial:
            job.trials.append(trial)
            await self._hook(
                job, "after_trial", trial_index=index, status=trial.status, score=trial.score, **{"pass": trial.passed}
            )
        elif ticket["verdict"] == "saved":
            job.trials.append(jsondata.load(Trial, ticket["record"]))
        else:
            job.refusal = ticket["verdict"]
        job.settled += 1
        if job.settled == task.trials_per_task:
            await self._after(job)

    def _redacted(self, trial: Trial) -> tuple[Trial, dict[str, Any]]:
        record = jsondata.dump(trial)
        if self.services.redactor.finds(record):
            record = self.services.redactor.data(record) | {"task_id": trial.task_id}
            trial = jsondata.load(Trial, record)
        return trial, record

    async def _before(self, job: Job, index: int) -> None:
        hooks = self.services.settings.hooks
        if hooks.before_task or hooks.after_task:
            job.started = job.started or asyncio.create_task(self._hook(job, "before_task"))
            await job.started
        await self._hook(job, "before_trial", trial_index=index)

    async def _after(self, job: Job) -> None:
        trials = sorted(job.trials, key=lambda trial: trial.index)
        job.trials = trials
        job.on_done(job)
        if job.started and trials:
            statuses: list[str] = [trial.status for trial in trials]
            names = {"pass_count": "passed", "fail_count": "failed", "error_count": "error"}
            extra = {name: statuses.count(status) for name, status in names.items()}
            await self._hook(job, "after_task", score=sum(trial.score for trial in trials) / len(trials), extra=extra)
        job.trials = []  # replies can be long, and the job may wait a while for its item
        job.inbox.put(None)

    async def _hook(self, job: Job, event: str, **fields: Any) -> None:
        hooks, task = self.services.settings.hooks, job.assignment.task
        if getattr(hooks, event):
            note = functools.partial(self._note, job)
            await run_hook(
                hooks, event, {"task_id": task.id, "task_name": task.name, **fields}, self.services.base_dir, note
            )

    def _note(self, job: Job, text: str) -> None:
        # Masked here as well, since only this process knows the secrets that its fixtures gave.
        self._coordinator.note(job.assignment.run_key, self.services.redactor.text(text))


async def close_all(objects: Iterable[Any]) -> list[str]:
    """Call each `close` that there is. Returns what went wrong."""
    failures, thread = [], TrialThread()
    for each in objects:
        try:
            if callable(close := getattr(each, "close", None)):
                result = close() if inspect.iscoroutinefunction(close) else await thread.call(close)
                if inspect.isawaitable(result):
                    await result
        except BaseException as error:
            pass_on_cancellation(error)
            failures.append(f"warning: closing {type(each).__name__} failed: {describe(error)}")
    thread.close()
    return failures


def _raise(error: BaseException) -> None:
    raise error
