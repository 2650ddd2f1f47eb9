"""The numbers behind the HTML report's charts."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from pytest_agenteval.records.results import TaskResult

BINS = 16
MOST_POINTS = 12
MOST_GRID_CELLS = 1200
MOST_GRID_TRIALS = 20


class Point(NamedTuple):
    k: str
    x: float  # from 0 to 1
    value: float


def points(curve: dict[str, float]) -> list[Point]:
    ks = list(curve)
    step = math.ceil(len(ks) / MOST_POINTS) or 1
    shown = [*ks[:-1:step], *ks[-1:]]
    return [Point(k, (int(k) - 1) / (len(ks) - 1) if len(ks) > 1 else 0.5, curve[k]) for k in shown]


def histogram(tasks: Sequence[TaskResult]) -> tuple[list[int], int]:
    """How many trials fall in each band of latency, and the width of a band in milliseconds."""
    times = [trial.agent_duration_ms for task in tasks for trial in task.trials if trial.timed]
    rough = max(times, default=0) / (BINS - 1) or 1
    scale = 10 ** max(math.floor(math.log10(rough)), 0)
    width = next(nice * scale for nice in (1, 2, 3, 5, 10) if nice * scale >= rough)
    counts = [0] * BINS
    for time in times:
        counts[time // width] += 1
    return counts, width


def marks(task: TaskResult) -> str:
    """A letter for each trial: passed, failed, error or not run."""
    letters = {trial.index: trial.status[0] for trial in task.trials}
    return "".join(letters.get(index, "n") for index in range(task.planned))


def grid(tasks: Sequence[TaskResult]) -> list[tuple[int, TaskResult, str]]:
    """As many tasks as fit, the worst first, each with its position in the run."""
    height = min(max((task.planned for task in tasks), default=1), MOST_GRID_TRIALS)
    ranked = sorted(enumerate(tasks), key=lambda each: each[1].passes / each[1].planned)
    return [(position, task, marks(task)[:height]) for position, task in ranked[: min(MOST_GRID_CELLS // height, 240)]]
