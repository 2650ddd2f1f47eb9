"""A person's verdicts on replies. They change no result, and are what graders are measured against."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pytest_agenteval.records.task import Example
from pytest_agenteval.records.trial import Trial, now
from pytest_agenteval.storage.store import Store
from pytest_agenteval.support import jsondata

Json = dict[str, Any]
# With these, a trial's outcome is in files or objects that its reply does not show.
UNSEEN_STATE = ("workspace", "setup")


@dataclass(frozen=True, kw_only=True)
class Mark:
    """A person's verdict on one reply. It holds the reply itself, since the run that it came from may be pruned."""

    task_id: str
    question: str  # a digest
    is_right: bool
    note: str
    reply: Json
    is_example: bool  # whether this one reply is all that its graders need
    marked_at: str

    @classmethod
    def of(cls, task: Json, trial: Trial, *, is_right: bool, note: str) -> "Mark":
        output = jsondata.plain(trial.agent_output)
        return cls(
            task_id=task["id"],
            question=question_digest(task),
            is_right=is_right,
            note=note,
            reply={"output": output["text"]} | {key: output[key] for key in ("tool_calls", "metadata") if output[key]},
            is_example=not any(map(task.get, ("is_test", "turns", "user", *UNSEEN_STATE))),
            marked_at=now(),
        )

    @property
    def example(self) -> Example:
        return jsondata.load(Example, self.reply | {"pass": self.is_right, "note": self.note})


def question_digest(task: Json) -> str:
    """A digest of what a task asks. It leaves out the graders and `expected`, which a review may well correct."""
    asked = {key: value for key, value in (task.get("input") or {}).items() if value}
    return jsondata.digest(asked, [turn["prompt"] for turn in task.get("turns", ())])[:16]


def key_of(task: Json, trial: Trial) -> str:
    """A mark's key. The same conversation has the same key in any run, such as one that regrades it."""
    said = [[step.type, step.content] for step in trial.transcript.steps]
    return jsondata.digest(
        task["id"], question_digest(task), said, trial.id if any(map(task.get, UNSEEN_STATE)) else ""
    )


def marks_of(store: Store, suite: str) -> dict[str, Mark]:
    return {key: jsondata.load(Mark, record) for key, record in store.marks(suite).items()}


def examples_for(task: Json, marks: Mapping[str, Mark]) -> Iterator[Example]:
    """The marks of this task as examples, the oldest first. Those made for an earlier question are left out."""
    own = sorted((mark for mark in marks.values() if mark.task_id == task["id"]), key=lambda mark: mark.marked_at)
    return (mark.example for mark in own if mark.is_example and mark.question == question_digest(task))
