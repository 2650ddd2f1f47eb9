"""The simulated user."""

from dataclasses import dataclass

from pytest_agenteval.providers.judge import Judge, dialogue, section
from pytest_agenteval.records.context import TrialContext
from pytest_agenteval.records.errors import EvalError

DONE = "[DONE]"
OPENING = "You play the user in a conversation with an AI agent. Follow your instructions, and never act as the agent."
CLOSING = (
    "Write the user's next message and nothing else."
    f" If the user has what they came for, or has nothing more to say, write only {DONE}"
)


@dataclass(kw_only=True, repr=False, eq=False)
class User(Judge):
    async def speak(self, instructions: str, context: TrialContext) -> str | None:
        """The user's next message, or None at the end of the conversation."""
        sections = section("instructions", instructions), section("conversation", dialogue(context.conversation))
        return await self.ask(context, "\n\n".join((OPENING, *sections, CLOSING)), _read)


def _read(reply: str) -> str | None:
    if not reply.strip():
        raise EvalError("the simulated user said nothing")
    return None if DONE in reply else reply.strip()
