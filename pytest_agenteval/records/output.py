"""What agents and graders return."""

import json
from dataclasses import dataclass, field
from typing import Any

FIRST_TOKEN = "first_token_ms"  # the key in an output's metadata


class Message(dict[str, Any]):
    """A chat message. It is a dict, so it can go straight to an SDK."""

    __slots__ = ()

    @property
    def role(self) -> str:
        return str(self.get("role", ""))

    @property
    def content(self) -> Any:
        return self.get("content")

    @property
    def blocks(self) -> list[dict[str, Any]]:
        """The parts of the content, if it is a list of them."""
        return [block for block in self.content if isinstance(block, dict)] if isinstance(self.content, list) else []

    @property
    def text(self) -> str:
        """The content without its reasoning, images and tool calls."""
        if isinstance(self.content, str):
            return self.content
        kinds = ("text", "input_text", "output_text")
        return "".join(block.get("text") or "" for block in self.blocks if block.get("type") in kinds)


@dataclass
class ToolCall:
    """A call that the agent made. `arguments` is text only if the model wrote invalid JSON."""

    name: str
    arguments: Any = field(default_factory=dict)
    result: Any = None

    def __str__(self) -> str:
        arguments = "..." if self.arguments is None else json.dumps(self.arguments, ensure_ascii=False, default=str)
        return f"{self.name}({arguments})"


@dataclass
class AgentOutput:
    """An agent's reply. Token counts go in `metadata["usage"]`."""

    text: str
    messages: list[dict[str, Any]] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    metadata: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Grade:
    """A grader's verdict, with a score from 0 to 1. `data` is a little plain data, for figures about the whole run."""

    score: float
    passed: bool
    reason: str = ""
    data: dict[str, Any] | None = field(default=None, hash=False)
