from pytest_agenteval.graders.common import verdict
from pytest_agenteval.records.output import AgentOutput, Grade
from pytest_agenteval.records.task import Task
from pytest_agenteval.support.patterns import Pattern, Syntax


class Regex:
    """Pass when the pattern is found anywhere in the reply."""

    def __init__(self, pattern: str, syntax: Syntax = "re2") -> None:
        self._pattern = Pattern(pattern, syntax)

    async def grade(self, task: Task, output: AgentOutput) -> Grade:
        found = self._pattern.search(output.text) is not None
        return verdict(found, f"the reply {'matches' if found else 'does not match'} /{self._pattern.source}/")
