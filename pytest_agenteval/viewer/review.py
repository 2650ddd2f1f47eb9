"""How a run's graders compare with the marks that people have made."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from pytest_agenteval.analysis.agreement import verdicts_by_grader
from pytest_agenteval.records.results import RunResult
from pytest_agenteval.records.trial import Trial
from pytest_agenteval.storage.marks import Mark, key_of


class Dispute(NamedTuple):
    trial: Trial
    mark: Mark
    graders: list[str]  # those that say otherwise


class Review(NamedTuple):
    marked: int
    verdicts: dict[
        str, list[tuple[bool, bool]]
    ]  # for each grader, and under "" for whole trials: the mark's and its own
    disputes: list[Dispute]


def review_of(run: RunResult, marks: Mapping[str, Mark]) -> Review:
    """A mark counts once, however many trials gave that very reply."""
    ids, found = {mark.task_id for mark in marks.values()}, dict[str, Trial]()
    for task in (task for task in run.tasks if task.id in ids):
        for trial in run.trials_of(task.id):
            if (key := key_of(task.task, trial)) in marks and (key not in found or found[key].status == "error"):
                found[key] = trial
    verdicts, disputes = defaultdict(list), []
    for key, trial in found.items():
        mark, theirs = marks[key], verdicts_by_grader(trial.grades)
        for name, passed in (theirs | ({} if trial.status == "error" else {"": trial.passed})).items():
            verdicts[name].append((mark.is_right, passed))
        if others := [name for name, passed in theirs.items() if passed != mark.is_right]:
            disputes.append(Dispute(trial, mark, others))
    # Where the whole trial came out wrong matters most. One grader may pass a wrong reply that another catches.
    disputes.sort(key=lambda each: each.trial.passed == each.mark.is_right)
    return Review(len(found), dict(verdicts), disputes)
