"""Reads a model call that someone else is making: which API it is, and what its request and reply say."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from pytest_agenteval.providers import services, streams
from pytest_agenteval.providers.chat import Chat
from pytest_agenteval.providers.events import Piece, is_sse
from pytest_agenteval.providers.messages import Messages
from pytest_agenteval.providers.model import error_within
from pytest_agenteval.providers.responses import Responses
from pytest_agenteval.providers.wire import Json, ModelReply, Wire
from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.records.output import Message
from pytest_agenteval.records.usage import Usage
from pytest_agenteval.support import jsondata

# The end of each API's path, and the keys that tell its requests from those of another service with such a path.
KEYS = {
    "/chat/completions": {"messages"},
    "/responses": {"model", "input"},
    "/embeddings": {"model", "input"},
    "/messages": {"model", "messages"},
}
WIRES: dict[str, Wire] = {"/chat/completions": Chat(), "/responses": Responses(), "/messages": Messages()}


class Answer(NamedTuple):
    body: Json
    reply: ModelReply | None  # None for embeddings, and if it could not be read
    is_whole: bool  # it came to its end with no error, so it may be stored


@dataclass(frozen=True, repr=False)
class Question:
    api: str
    url: str
    content: bytes
    body: Json

    @staticmethod
    def api_at(path: str) -> str | None:
        return next((api for api in KEYS if path.rstrip("/").endswith(api)), None)

    @classmethod
    def of(cls, api: str, url: str, content: bytes) -> "Question | None":
        try:
            body = jsondata.parse(content)
        except ValueError:
            return None
        return cls(api, url, content, body) if isinstance(body, dict) and body.keys() >= KEYS[api] else None

    @property
    def model(self) -> str:
        return str(self.body.get("model") or "unnamed model")

    def tool_results(self) -> dict[str, Any]:
        """The tool results in the request, by the id of the call that each answers."""
        history = self.body.get("messages") or self.body.get("input")
        items = [Message(each) for each in history if isinstance(each, dict)] if isinstance(history, list) else []
        return {str(call_id): _plain(result) for item in items for call_id, result in _results_in(item)}

    def answer(self, text: str, content_type: str, *, has_ended: bool) -> Answer:
        wire = WIRES.get(self.api)
        body: Json = {}
        try:
            if wire and is_sse(content_type, text):
                body, is_whole, _ = streams.ASSEMBLERS[wire.path]([Piece(text.encode("utf-8", "replace"))], has_ended)
            else:
                body, is_whole = dict(jsondata.parse(text)), True
            is_whole = is_whole and not error_within(body) and (wire is not None or "data" in body)
            return Answer(body, wire.read(body).with_reasoning_apart() if wire else None, is_whole)
        except (EvalError, LookupError, TypeError, AttributeError, ValueError):
            return Answer(body, None, False)

    def usage(self, answer: Answer) -> Usage:
        """The call's usage. It is unknown for a stream that was cut, whatever its first event said."""
        usage = Usage.of_call(answer.body.get("usage") if answer.is_whole else None)
        if usage.estimated_cost_usd is not None or usage.calls_without_usage:
            return usage
        provider = "anthropic" if self.api == "/messages" else "openai"
        seller = services.seller(services.known_service(urlsplit(self.url).hostname or "", provider), self.model)
        return replace(usage, estimated_cost_usd=services.price(seller, self.model, answer.body))


def _results_in(item: Message) -> Iterator[tuple[Any, Any]]:
    if item.role == "tool":
        yield item.get("tool_call_id"), item.content
    elif item.get("type") == "function_call_output":
        yield item.get("call_id"), item.get("output")
    for block in item.blocks:
        if block.get("type") == "tool_result":
            yield block.get("tool_use_id"), block.get("content")


def _plain(result: Any) -> Any:
    return Message(content=result).text or result
