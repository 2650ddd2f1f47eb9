from fractions import Fraction
from typing import Literal

from pytest_agenteval.graders.common import verdict
from pytest_agenteval.graders.numbers import numbers_in
from pytest_agenteval.graders.reading import answer_in
from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.records.fields import Amount
from pytest_agenteval.records.output import AgentOutput, Grade
from pytest_agenteval.records.task import Task
from pytest_agenteval.support.patterns import Pattern
from pytest_agenteval.support.text import clip


class Numeric:
    """Pass when the reply's last number, or the one that `pattern` first captures, equals `expected.text`."""

    def __init__(
        self,
        pattern: str | None = None,
        tolerance: Amount = 0,
        relative_tolerance: Amount = 0,
        pick: Literal["first", "last"] | None = None,
    ) -> None:
        self._pattern = None if pattern is None else Pattern(pattern)
        if self._pattern and self._pattern.groups != 1:
            raise EvalError("the pattern needs exactly one group, around the number")
        self._position = 0 if (pick or ("first" if self._pattern else "last")) == "first" else -1
        # Fractions, so that a difference of exactly the tolerance passes.
        self._tolerance, self._relative = Fraction(str(tolerance)), Fraction(str(relative_tolerance))

    def cannot_grade(self, task: Task) -> str | None:
        found = list(numbers_in(task.expected.text or ""))
        return None if len(found) == 1 and found[0].value is not None else "it needs one number as expected.text"

    async def grade(self, task: Task, output: AgentOutput) -> Grade:
        [expected] = numbers_in(task.expected.text or "")
        assert expected.value is not None
        text, position = answer_in(output.text), self._position
        if self._pattern:
            text, position = (self._pattern.captures(text) or [""])[position], -1
        if not (found := list(numbers_in(text))):
            where = f"at /{self._pattern.source}/" if self._pattern else "in the reply"
            return verdict(False, f"expected {expected.text}, but there is no number {where}")
        if (got := found[position]).is_unclear:
            raise EvalError(f"{got.text!r} may be one number with a decimal comma, or two. Ask for a decimal point")
        allowed = max(self._tolerance, self._relative * abs(expected.value))
        close = got.value is not None and abs(got.value - expected.value) <= allowed
        within = f" within {float(allowed):g}" if allowed else ""
        return verdict(close, f"got {clip(got.text, 60)}, expected {expected.text}{within}")
