from dataclasses import dataclass

from pytest_agenteval.graders.common import share_of
from pytest_agenteval.records.context import TrialContext
from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.records.fields import Amount, Count, Duration
from pytest_agenteval.records.output import AgentOutput, Grade
from pytest_agenteval.records.task import Task

TO_FIRST_TOKEN = "seconds to the first token"


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Pass when the agent stayed within every limit."""

    max_latency: Duration | None = None
    max_first_token: Duration | None = None
    max_tokens: Count | None = None
    max_cost_usd: Amount | None = None
    max_steps: Count | None = None

    def cannot_grade(self, task: Task) -> str | None:
        return None if self._limits(task) else "it has no limit to check"

    async def grade(self, task: Task, output: AgentOutput, context: TrialContext) -> Grade:
        usage = context.usage
        used = {
            "seconds": context.latency,
            TO_FIRST_TOKEN: context.first_token,
            "tokens": None if usage.calls_without_usage else usage.total_tokens,
            "dollars": usage.estimated_cost_usd,
            "steps": context.step_count,
        }
        limits, over = self._limits(task), []
        for unit, limit in limits.items():
            if (amount := used[unit]) is None:
                cause = "did not stream" if unit == TO_FIRST_TOKEN else "reported no usage, or has no prices"
                raise EvalError(f"the {unit} are unknown: the agent {cause}")
            if amount > limit:
                over.append(f"{amount:g} {unit} is over the limit of {limit:g}")
        return share_of(len(limits), over, "within every limit")

    def _limits(self, task: Task) -> dict[str, float]:
        steps = task.step_limit if self.max_steps is None else self.max_steps
        limits = {"seconds": self.max_latency, "tokens": self.max_tokens, "dollars": self.max_cost_usd, "steps": steps}
        limits[TO_FIRST_TOKEN] = self.max_first_token
        return {unit: limit for unit, limit in limits.items() if limit is not None}
