import re
import unicodedata
from decimal import Decimal

from pytest_agenteval.graders.common import verdict
from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.records.fields import Amount
from pytest_agenteval.records.output import AgentOutput, Grade
from pytest_agenteval.records.task import Task
from pytest_agenteval.support.patterns import Pattern

NUMBER = re.compile(
    r"""
    (?P<minus> (?<![0-9A-Za-z)]) [-\u2013\u2212] \\? [$€£¥]? )? # not the dash of 3-5 or of a name
    (?P<digits> (?: [0-9]{1,3} (?: ,[0-9]{3} )+ (?![0-9]) | [0-9]+ ) (?: \.[0-9]+ )? | (?<![0-9A-Za-z.]) \.[0-9]+ )
    (?P<exponent> [eE][-+]?[0-9]{1,3} (?![0-9]) )?
    """,
    re.VERBOSE,
)
FULL_WIDTH = {code: unicodedata.normalize("NFKC", chr(code)) for code in (*range(0xFF10, 0xFF1A), 0xFF0D, 0xFF0E)}


class Numeric:
    """Pass when the reply's last number, or the one that `pattern` captures, equals `expected.text`."""

    def __init__(self, pattern: str | None = None, tolerance: Amount = 0, relative_tolerance: Amount = 0) -> None:
        self._pattern = None if pattern is None else Pattern(pattern)
        if self._pattern and self._pattern.groups != 1:
            raise EvalError("the pattern needs exactly one group, around the number")
        # Decimals, so that a difference of exactly the tolerance passes.
        self._tolerance, self._relative = Decimal(str(tolerance)), Decimal(str(relative_tolerance))

    def cannot_grade(self, task: Task) -> str | None:
        return None if len(numbers(task.expected.text or "")) == 1 else "it needs one number as expected.text"

    async def grade(self, task: Task, output: AgentOutput) -> Grade:
        [expected] = numbers(task.expected.text or "")
        text = output.text
        if self._pattern:
            match = self._pattern.search(text)
            text = (match and match[1]) or ""
        if not (found := numbers(text)):
            where = f"at /{self._pattern.source}/" if self._pattern else "in the reply"
            return verdict(False, f"expected {expected}, but there is no number {where}")
        allowed = max(self._tolerance, self._relative * abs(expected))
        close = abs(found[-1] - expected) <= allowed
        return verdict(close, f"got {found[-1]}, expected {expected}" + (f" within {allowed}" if allowed else ""))


def numbers(text: str) -> list[Decimal]:
    return [
        Decimal(("-" if match["minus"] else "") + match["digits"].replace(",", "") + (match["exponent"] or ""))
        for match in NUMBER.finditer(text.translate(FULL_WIDTH))
    ]
