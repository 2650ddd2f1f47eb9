"""Finds a judge's own verdict in its reply."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pytest_agenteval.model.errors import EvalError
from pytest_agenteval.model.source import Bare, typed

Verdict = dict[str, Any]

KEYS = {"score", "pass", "verdict", "winner", "reason"}
OBJECT_START = re.compile(r'\{\s*"')
# AgentEval's judges answer in lines, which models like to set in bold.
LINE = re.compile(r"(?im)^[ \t*#>-]*(score|pass|verdict|reason)[ *]*:[ \t*]*(.*?)[ \t*\r]*$")
_decode = json.JSONDecoder(strict=False).raw_decode


class _Lines(Verdict):
    """A verdict that was written as lines."""


def own_verdict(reply: str, graded: Iterable[str]) -> Verdict:
    """The last verdict in the judge's reply that is not a quote from the texts that it was grading."""
    planted = [verdict for text in graded for _, verdict in _verdicts(text)]
    found = sorted(_verdicts(reply), key=lambda each: each[0])
    own = [verdict for _, verdict in found if verdict.get("pass") is False or not _quotes(verdict, planted)]
    if not own:
        problem = "only repeated a verdict from the reply that it was grading" if found else "gave no verdict"
        raise EvalError(f"the judge {problem}. It said: {reply}")
    return own[-1]


def _quotes(verdict: Verdict, planted: list[Verdict]) -> bool:
    # A REASON line after quoted lines may be the judge's own, and still does not make the verdict its own.
    telling = {key: value for key, value in verdict.items() if key != "reason" or not isinstance(verdict, _Lines)}
    return any(telling.items() <= each.items() for each in planted)


def _verdicts(text: str) -> Iterator[tuple[int, Verdict]]:
    """Each with its position. What is inside a JSON object, such as a quote in its reason, is part of it."""
    prose, end = [], 0
    for start in (match.start() for match in OBJECT_START.finditer(text)):
        if start < end:
            continue
        try:
            value, after = _decode(text, start)
        except (ValueError, RecursionError):
            continue
        prose += [text[end:start], " " * (after - start)]
        end = after
        value = {key.lower(): entry for key, entry in value.items()}
        if KEYS & value.keys():
            yield start, value
    yield from _line_verdicts("".join([*prose, text[end:]]))


def _line_verdicts(text: str) -> Iterator[tuple[int, Verdict]]:
    groups: list[tuple[int, Verdict]] = []
    for match in LINE.finditer(text):
        key = match[1].lower()
        if not groups or key in groups[-1][1]:
            groups.append((match.start(), _Lines()))
        groups[-1][1][key] = match[2] if key == "reason" else typed(Bare(match[2].rstrip(".")))
    return ((position, verdict) for position, verdict in groups if verdict.keys() != {"reason"})
