"""The figures that `gate.metrics` can name."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pytest_agenteval.analysis.scores import Metrics
from pytest_agenteval.records.results import Check, GraderFigures, Summary, TaskResult
from pytest_agenteval.suite.metrics import OF_A_LABEL, TYPE_OF, split_name
from pytest_agenteval.suite.settings import Bounds


def grader_figures(tasks: Sequence[TaskResult], metrics: Mapping[str, Metrics]) -> dict[str, GraderFigures]:
    """The figures of each named grader. A trial that erred before it was graded counts against it."""
    found: dict[str, list[tuple[bool, float]]] = defaultdict(list)
    for task in tasks:
        declared = (spec for part in (task.task, *task.task.get("turns", ())) for spec in part.get("graders") or ())
        given = (grade.name for trial in task.trials for grade in trial.grades)
        for name in filter(None, {*(spec.get("name") for spec in declared), *given}):
            for trial in task.trials:
                grades = [(grade.passed, grade.score) for grade in trial.grades if grade.name == name]
                found[name] += grades or [(False, 0.0)] * (trial.status != "passed")
    return {
        name: GraderFigures(
            grades=len(grades),
            pass_rate=sum(passed for passed, _ in grades) / len(grades),
            avg_score=round(math.fsum(score for _, score in grades) / len(grades), 12),
            metrics=metrics.get(name, {}),
        )
        for name, grades in sorted(found.items())
        if grades
    }


def metric_checks(summary: Summary, metrics: Mapping[str, Bounds]) -> Iterator[Check]:
    for name, bounds in metrics.items():
        limits = " and ".join(
            f"at {word} {value:g}" for word, value in (("least", bounds.min), ("most", bounds.max)) if value is not None
        )
        if (value := _figure(summary, name)) is None:
            yield Check(name=f"metric:{name}", passed=False, message=f"{name} is unknown, and must be {limits}")
            continue
        holds = (bounds.min is None or value >= bounds.min) and (bounds.max is None or value <= bounds.max)
        relation = "which is" if holds else "and must be"
        # Few digits, unless they would make it look equal to a bound.
        shown = value if abs(value) < 0.1 or round(value, 4) in (bounds.min, bounds.max) else round(value, 4)
        yield Check(name=f"metric:{name}", passed=holds, message=f"{name} is {shown:.10g}, {relation} {limits}")


def _figure(summary: Summary, name: str) -> float | None:
    grader, figure = split_name(name)
    usage, value = summary.usage, None
    named = summary.graders.get(grader)
    metrics = named.metrics if named else {} if grader else summary.metrics
    if of_a_label := OF_A_LABEL.fullmatch(figure):
        value = metrics.get("labels", {}).get(of_a_label[1], {}).get(of_a_label[2])
    elif figure in TYPE_OF:
        value = metrics.get(figure)
    elif grader:
        value = getattr(named, figure, None)
    elif figure == "cost_usd":
        value = usage.estimated_cost_usd
    elif figure == "total_tokens":
        value = usage.total_tokens if usage.calls and not usage.calls_without_usage else None
    elif summary.total_trials > summary.error_trials:
        value = getattr(summary, figure)
    return None if value is None else round(value, 12)
