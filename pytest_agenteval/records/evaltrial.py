"""What a test function's `trial` argument is."""

import copy
import sys
from dataclasses import dataclass, field
from types import TracebackType
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.records.output import AgentOutput, ToolCall
from pytest_agenteval.records.usage import Usage

if TYPE_CHECKING:
    from pytest_agenteval.records.task import Expected


class Expectation(NamedTuple):
    spec: dict[str, Any]  # a grader, as it would be written in YAML
    called_at: TracebackType


class Recorded(NamedTuple):
    output: Any
    prompt: str
    expected: Any
    expectations: list[Expectation]
    calls_before: int  # how many model calls had been observed by then


class Observed(Protocol):
    seen: list[Any]

    @property
    def tool_calls(self) -> list[ToolCall]: ...

    @property
    def usage(self) -> Usage: ...


@dataclass(repr=False)
class EvalTrial:
    """One run of an eval. `index` counts from 0."""

    index: int
    recorded: list[Recorded] = field(default_factory=list, init=False)  # for the plugin
    observer: Observed | None = field(default=None, init=False)  # likewise

    def __repr__(self) -> str:
        return f"<trial {self.index + 1}>"

    @property
    def tool_calls(self) -> list[ToolCall]:
        """Those that the trial's models have made so far, each with its result once a model has been given that."""
        return self._observed.tool_calls

    @property
    def usage(self) -> Usage:
        """Of the trial's model calls so far. If none was seen, `calls_without_usage` is 1 and the cost is None."""
        return self._observed.usage

    @property
    def _observed(self) -> Observed:
        if self.observer is None:  # an empty answer would pass `assert not trial.tool_calls`
            raise EvalError("this trial's calls are not observed. Take observe=False out of its marker")
        return self.observer

    def record(
        self,
        output: object,
        prompt: str | None = None,
        expected: "Expected | str | float | dict[str, Any] | list[Any] | None" = None,
    ) -> None:
        """Put the agent's reply in the reports: text, an `AgentOutput`, or structured data.

        `expected` is for graders. Text or a number is `expected.text`, and other data is `expected.json`.
        """
        # The function may go on to change it.
        kept = copy.deepcopy(output) if isinstance(output, AgentOutput | dict | list) else output
        self.recorded.append(
            Recorded(kept, prompt or "", expected, [], len(self.observer.seen) if self.observer else 0)
        )

    def expect(self, type: str, weight: float = 1, negate: bool = False, *, name: str = "", **settings: Any) -> None:
        """Have the output that was last recorded graded, once the function has ended."""
        __tracebackhide__ = True
        if not self.recorded:
            raise EvalError(f"trial.expect({type!r}) has no output to grade. Call trial.record(output) first")
        caller = sys._getframe(1)
        called_at = TracebackType(None, caller, caller.f_lasti, caller.f_lineno)
        spec = {"type": type, "name": name, "weight": weight, "negate": negate, "config": settings}
        self.recorded[-1].expectations.append(Expectation(spec, called_at))
