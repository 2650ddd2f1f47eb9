"""How well a grader agrees with known verdicts."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from pytest_agenteval.records.trial import GradeRecord


@dataclass(frozen=True)
class Agreement:
    examples: int
    false_passes: int
    false_fails: int
    rate: float
    kappa: float | None  # undefined when both sides always say the same one thing


def agreement(verdicts: Iterable[tuple[bool, bool]]) -> Agreement:
    """From pairs of the known verdict and the grader's."""
    seen = Counter(verdicts)
    total = seen.total()
    observed = (seen[True, True] + seen[False, False]) / total
    known, graded = ((seen[True, True] + seen[pair]) / total for pair in ((True, False), (False, True)))
    by_chance = known * graded + (1 - known) * (1 - graded)
    kappa = None if by_chance == 1 else (observed - by_chance) / (1 - by_chance)
    return Agreement(total, seen[False, True], seen[True, False], observed, kappa)


def verdicts_by_grader(grades: Iterable[GradeRecord]) -> dict[str, bool]:
    """Those of one trial. A grader goes by its name, or else by its type, with a number if that is repeated."""
    found, seen = {}, Counter[str]()
    for grade in grades:
        seen[name := grade.name or grade.grader_type] += 1
        if not grade.error:
            found[name + (f" #{seen[name]}" if seen[name] > 1 else "")] = grade.passed
    return found
