"""Puts a streamed reply together, as the body that the same call would have had without streaming."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pytest_agenteval.providers.wire import Json, read_arguments
from pytest_agenteval.support import jsondata

DONE = "[DONE]"
LINE_END = re.compile(r"\r\n|\r|\n")


class Assembled(NamedTuple):
    body: Json
    is_whole: bool


def chat(text: str, *, has_ended: bool) -> Assembled:
    message: Json = {"role": "assistant", "content": ""}
    body: Json = {}
    calls: dict[Any, Json] = {}
    stop, is_done = None, False
    for event in _events(text):
        if is_done := event == DONE:
            break
        body |= {key: value for key, value in event.items() if value}
        for choice in (each for each in event.get("choices") or () if not each.get("index")):
            stop, delta = choice.get("finish_reason") or stop, choice.get("delta") or {}
            for key in ("content", "refusal", "reasoning", "reasoning_content"):
                _extend(message, key, delta.get(key))
            for piece in delta.get("tool_calls") or ():
                call = calls.setdefault(piece.get("index", piece.get("id")), {"function": {"name": ""}})
                call["id"], function = piece.get("id") or call.get("id"), piece.get("function") or {}
                call["function"]["name"] = function.get("name") or call["function"]["name"]
                _extend(call["function"], "arguments", function.get("arguments"))
    choice = {"message": message | {"tool_calls": list(calls.values())}, "finish_reason": stop}
    # Some servers send no [DONE], and end with the usage.
    is_done |= has_ended and "usage" in body
    return Assembled(body | {"choices": [choice]}, is_done and bool(stop))


def responses(text: str, *, has_ended: bool) -> Assembled:
    items = []
    for event in (each for each in _events(text) if each != DONE):
        if event.get("type") == "response.output_item.done":
            items.append(event["item"])
        elif event.get("type") in ("response.completed", "response.incomplete"):
            return Assembled(event["response"] | {"output": event["response"].get("output") or items}, True)
    return Assembled({"output": items, "status": "incomplete"}, False)


def messages(text: str, *, has_ended: bool) -> Assembled:
    body: Json = {}
    blocks: dict[int, Json] = {}
    is_whole = False
    for event in (each for each in _events(text) if each != DONE):
        match event.get("type"):
            case "message_start":
                body = event["message"]
            case "content_block_start":
                blocks[event["index"]] = event["content_block"]
            case "content_block_delta":
                for key in ("text", "thinking", "partial_json"):
                    _extend(blocks[event["index"]], key, event["delta"].get(key))
            case "message_delta":
                counts = {name: count for name, count in (event.get("usage") or {}).items() if count is not None}
                body |= event["delta"] | {"usage": (body.get("usage") or {}) | counts}
            case "message_stop":
                is_whole = True
            case "error":
                body["error"] = event.get("error") or "error"
    for block in blocks.values():
        if arguments := block.pop("partial_json", ""):
            block["input"] = read_arguments(arguments)
    return Assembled(body | {"content": list(blocks.values())}, is_whole)


def _events(text: str) -> Iterator[Any]:
    """The data of each server-sent event. A last line that was cut short is left out."""
    data: list[str] = []
    *lines, rest = LINE_END.split(text.removeprefix("\ufeff"))
    for line in (*lines, *[rest] * rest.endswith(DONE), ""):
        if line.startswith("data:"):
            data.append(line.removeprefix("data:").strip())
        elif not line and any(data):
            yield DONE if data == [DONE] else jsondata.parse("\n".join(data))
            data = []


def _extend(whole: Json, key: str, piece: Any) -> None:
    if isinstance(piece, str):
        whole[key] = (whole.get(key) or "") + piece
