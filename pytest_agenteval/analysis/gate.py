"""The one place where a run is judged. Exit status and reports only show what is decided here."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from pytest_agenteval.analysis.comparison import Tally, compare, explain, extras, tallies
from pytest_agenteval.analysis.figures import metric_checks
from pytest_agenteval.records.results import Check, Comparison, Gate, RunResult, Summary, TaskResult
from pytest_agenteval.suite.settings import GateRules
from pytest_agenteval.support.text import percent, plural, some


class KnownBaseline(NamedTuple):
    tallies: Mapping[str, Tally]
    remark: str = ""  # if it is another agent's


Baseline = KnownBaseline | str | None  # or why it could not be read


def decide(
    summary: Summary,
    tasks: Sequence[TaskResult],
    rules: GateRules,
    baseline: Baseline,
    unselected: Collection[str],
    *,
    replay: bool = False,
) -> None:
    """Set the summary's `gate`, and its `comparison` if there is a baseline."""
    checks = list(soundness(summary))
    if summary.shard:
        message = f"this is shard {summary.shard.index} of {summary.shard.count}; `agent-eval merge` decides the gate"
        checks.append(Check(name="shard", passed=None, message=message))
    elif summary.status == "skipped":
        if rules.is_set and summary.skipped_tasks:
            checks.append(Check(name="skipped", passed=False, message="the gate is not met: no task was graded"))
    else:
        checks += [*_rates(summary, tasks, rules), *metric_checks(summary, rules.metrics)]
        if isinstance(baseline, str):
            checks.append(Check(name="baseline", passed=False, message=baseline))
        elif baseline is not None:
            unseen = [name for name in baseline.tallies if name.partition("::")[0] in summary.unseen_files]
            summary.comparison = compare(
                baseline.tallies,
                tallies(tasks),
                [*unselected, *unseen],
                picked_for_failing=summary.picked_for_failing,
                extra=extras(tasks) if rules.confirm else None,
            )
            checks += baseline_checks(summary.comparison, rules.max_broken_tasks)
            checks += _unpaired_failures(summary.comparison, tasks, rules.new_tasks)
            checks += [Check(name="agent", passed=None, message=baseline.remark)] if baseline.remark else []
        else:
            idle = (name for name in ("max_broken_tasks", "new_tasks") if getattr(rules, name) is not None)
            checks += [Check(name=n, passed=None, message=f"{n} is not checked: there is no baseline") for n in idle]
        checks += [] if rules.trusts_cache(replay=replay) else freshness(tasks)
    verdicts = [check.passed for check in checks if check.passed is not None]
    summary.gate = Gate(passed=all(verdicts) if verdicts else None, checks=checks)


def judge_beside(run: RunResult, baseline: KnownBaseline, earlier: Summary | None) -> tuple[Comparison, Gate]:
    """What a baseline gate would have said of a finished run. `earlier` is that of the baseline, if it is a run."""
    summary = run.summary
    comparison = compare(
        baseline.tallies,
        tallies(run.tasks),
        baseline.tallies if summary.partial else (),  # a partial run does not say which other tasks are still there
        extra=extras(run.tasks) if summary.comparison and summary.comparison.confirming else None,
        picked_for_failing=summary.picked_for_failing,
    )
    checks = [*soundness(summary), *baseline_checks(comparison, None), *freshness(run.tasks)]
    checks += [Check(name="agent", passed=None, message=baseline.remark)] if baseline.remark else []
    if earlier and earlier.status != "complete":
        checks[:0] = [replace(check, message=f"A: {check.message}") for check in soundness(earlier)]
    # Where the comparison could not have failed, the tasks' own results decide, as they do in a run.
    excused = comparison.can_fail or all(task.passed for task in run.tasks)
    return comparison, Gate(passed=excused and all(check.passed is not False for check in checks), checks=checks)


def is_green(summary: Summary, rules: GateRules, failed: Iterable[TaskResult], *, lenient: bool) -> bool:
    """Whether a run with these failed tasks exits with 0. `lenient` is AgentEval's way: without a gate, it does."""
    if summary.gate.passed is False:
        return False
    if summary.shard is not None or (lenient and not rules.is_set):
        return True
    # A baseline that could not have failed the run excuses nothing.
    passed = {check.name for check in summary.gate.checks if check.passed}
    rules = rules if passed & {"baseline", "max_broken_tasks"} else replace(rules, baseline="")
    return all(rules.covers(task.tags) for task in failed)


def soundness(summary: Summary) -> Iterator[Check]:
    """What fails a run whatever its gate says."""
    if summary.status == "incomplete":
        yield Check(name="complete", passed=False, message=f"the run is incomplete: {summary.reason}")
    elif summary.total_trials and summary.error_trials == summary.total_trials:
        yield Check(name="errors", passed=False, message="every trial ended in an error")


def freshness(tasks: Sequence[TaskResult]) -> Iterator[Check]:
    """Fails a run that used replies which may be stale, since a broken agent would pass on them.

    A run that has its gate from the start uses none.
    """
    if count := sum(trial.may_be_stale for task in tasks for trial in task.trials):
        message = f"the gate refuses cached replies that may be stale ({plural(count, 'trial')})"
        yield Check(name="fresh", passed=False, message=f"{message}. Set cache.watch or cache.version, and run again")


def baseline_checks(comparison: Comparison, max_broken_tasks: int | None) -> Iterator[Check]:
    selected = comparison.paired + len(comparison.added) + len(comparison.changed)
    if not comparison.paired or comparison.paired * 2 < selected:
        message = (
            f"only {comparison.paired:,} of {plural(selected, 'task')} pair up with the baseline, so it is of another"
            " suite or out of date. Make a new one with `agent-eval baseline`"
        )
        yield Check(name="baseline", passed=False, message=message)
        return
    message, passed = f"against the baseline: {explain(comparison)}", comparison.verdict != "regressed"
    if not comparison.can_fail:
        message += ". With so few trials this gate cannot fail, so it excuses no failed task"
    yield Check(name="baseline", passed=passed if comparison.can_fail else None, message=message)
    if max_broken_tasks is not None:
        broken = comparison.broken
        names = f" ({some(broken)})" if broken else ""
        message = f"{plural(len(broken), 'task')} broke since the baseline{names}; {max_broken_tasks} allowed"
        yield Check(
            name="max_broken_tasks",
            passed=len(broken) <= max_broken_tasks if comparison.breakable > max_broken_tasks else None,
            message=message,
        )


def _unpaired_failures(comparison: Comparison, tasks: Sequence[TaskResult], least: float | None) -> Iterator[Check]:
    unpaired = {*comparison.added, *comparison.changed}
    new = [task for task in tasks if task.id in unpaired]
    failed = [task.id for task in new if not task.passed]
    if new and least is not None:
        counts = sum(task.passes for task in new), sum(task.planned for task in new)
        check = _rate("new_tasks", "new or changed tasks: pass rate", *counts, least)
        check.message += "" if check.passed else f": {some([task.id for task in new if task.passes < task.planned])}"
        yield check
    elif failed:
        message = f"the baseline says nothing of {plural(len(failed), 'new or changed task')} that failed"
        yield Check(name="unpaired", passed=None, message=f"{message}: {some(failed)}")


def _rates(summary: Summary, tasks: Sequence[TaskResult], rules: GateRules) -> Iterator[Check]:
    if rules.fail_under is not None:
        planned = summary.total_trials + summary.missing_trials
        yield _rate("fail_under", "pass rate", summary.passed_trials, planned, rules.fail_under)
    for tag, least in rules.tags.items():
        if (figures := summary.tags.get(tag)) is None:
            if tag in summary.skipped_tags:
                yield Check(name=f"tag:{tag}", passed=False, message=f"tag {tag!r}: its tasks all skipped themselves")
            else:
                message = f"tag {tag!r} is not checked: its tasks were all deselected or skipped"
                yield Check(name=f"tag:{tag}", passed=None, message=message)
            continue
        check = _rate(f"tag:{tag}", f"tag {tag!r}: pass rate", figures.passed_trials, figures.trials, least)
        if not check.passed:
            check.message += f": {some([t.id for t in tasks if tag in t.tags and t.passes < t.planned])}"
        yield check


def _rate(name: str, subject: str, passes: int, trials: int, least: float) -> Check:
    rate = passes / (trials or 1)
    relation = "meets" if rate >= least else "is below"
    shown = f"{percent(rate, (least, 0, 1))} ({passes}/{trials}) {relation} the gate of {percent(least, (rate,))}"
    return Check(name=name, passed=rate >= least, message=f"{subject} {shown}")
