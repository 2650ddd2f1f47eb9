from dataclasses import dataclass

from pytest_agenteval import AgentOutput, Grade, Task


@dataclass
class Fits:
    """Pass when there is a reply, and it has at most this many characters."""

    characters: int

    def grade(self, task: Task, output: AgentOutput) -> Grade:
        fits = 0 < len(output.text) <= self.characters
        return Grade(score=float(fits), passed=fits, reason=f"{len(output.text)} characters")


def pytest_agenteval_graders():
    return {"fits": Fits}
