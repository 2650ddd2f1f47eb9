"""Where a reply differs from the expected text."""

import difflib
import re
from typing import Any

from pytest_agenteval.records.trial import Trial

# Diffing is quadratic.
MOST_CHARACTERS = 4000
PIECE = re.compile(r"[A-Za-z0-9_]+|\s+|.", re.DOTALL)


def expected_and_actual(task: dict[str, Any], trial: Trial) -> tuple[str, str] | None:
    expected = (task.get("expected") or {}).get("text")
    if (
        not isinstance(expected, str)
        or trial.agent_output is None
        or trial.status != "failed"
        or expected == trial.agent_output.text
    ):
        return None
    return expected, trial.agent_output.text


def by_words(expected: str, actual: str) -> list[tuple[str, str]]:
    """Runs of text, each `=` (in both), `-` (only expected) or `+` (only in the reply)."""
    old, new = (PIECE.findall(text[:MOST_CHARACTERS]) for text in (expected, actual))
    runs = []
    for change, old_start, old_end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        gone, come = "".join(old[old_start:old_end]), "".join(new[new_start:new_end])
        runs += [("=", come)] if change == "equal" else [("-", gone), ("+", come)]
    return [(sign, text) for sign, text in runs if text]


def by_lines(expected: str, actual: str) -> list[str]:
    """In the style of pytest's own diffs."""
    old, new = (text[:MOST_CHARACTERS].split("\n")[:60] for text in (expected, actual))
    return [line.rstrip("\n") for line in difflib.ndiff(old, new)]
