from dataclasses import dataclass

from pytest_agenteval.graders.common import verdict
from pytest_agenteval.records.output import AgentOutput, Grade
from pytest_agenteval.records.task import Task


@dataclass(frozen=True, kw_only=True)
class ExactMatch:
    """Pass when the reply equals `expected.text`."""

    ignore_case: bool = False
    ignore_whitespace: bool = False

    def cannot_grade(self, task: Task) -> str | None:
        return "it needs expected.text" if task.expected.text is None else None

    async def grade(self, task: Task, output: AgentOutput) -> Grade:
        expected = task.expected.text or ""
        if self._form(output.text) == self._form(expected):
            return verdict(True, "the reply equals the expected text")
        nearly = self._form(output.text).strip() == self._form(expected).strip()
        return verdict(False, f"expected {expected!r}" + ("; only white space at the ends differs" if nearly else ""))

    def _form(self, text: str) -> str:
        text = text.strip() if self.ignore_whitespace else text
        return text.casefold() if self.ignore_case else text
