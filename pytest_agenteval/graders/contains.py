from dataclasses import dataclass, field

from pytest_agenteval.graders.common import share_of
from pytest_agenteval.records.fields import Words
from pytest_agenteval.records.output import AgentOutput, Grade
from pytest_agenteval.records.task import Task


@dataclass(frozen=True, kw_only=True)
class Contains:
    """Pass when the reply holds `expected.text` and every keyword."""

    keywords: Words = field(default_factory=list)
    ignore_case: bool = False

    def cannot_grade(self, task: Task) -> str | None:
        return None if self._wanted(task) else "it has nothing to look for; give it keywords or expected.text"

    async def grade(self, task: Task, output: AgentOutput) -> Grade:
        fold = str.casefold if self.ignore_case else str
        wanted, reply = self._wanted(task), fold(output.text)
        absent = [f"the reply lacks {text!r}" for text in wanted if fold(text) not in reply]
        return share_of(len(wanted), absent, f"the reply holds {', '.join(map(repr, wanted))}")

    def _wanted(self, task: Task) -> list[str]:
        return [text for text in (task.expected.text, *self.keywords) if text]
