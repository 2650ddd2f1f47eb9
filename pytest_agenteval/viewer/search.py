"""Finds a run's tasks by what was said in them. It looks at the stored JSON as text, which is what keeps it quick."""

import re
from collections.abc import Sequence

from pytest_agenteval.records.results import RunResult
from pytest_agenteval.records.source import texts
from pytest_agenteval.storage.store import Store
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.text import label_form

# The values in a trial's record that the page shows. Its ids, times and keys must not match.
SAID = re.compile(r'"(?:content|reason|error)":"([^"\\]*(?:\\.[^"\\]*)*)"')


def with_words(store: Store, run: RunResult, beside: Sequence[RunResult], words: list[str]) -> list[int]:
    """The positions of the tasks that have all the words, in any of these runs."""
    lacking = {}
    for task in run.tasks:
        own = (text for _, text in texts([task.task.get(key) for key in ("id", "name", "tags", "input", "expected")]))
        described = "\n".join(own).lower()
        lacking[task.id] = [_in_json(word) for word in words if word not in described]
    for each in (run, *beside):
        for task_id, record in store.records(each.header.id):
            if (wanted := lacking.get(task_id)) and any(map((text := record.decode().lower()).__contains__, wanted)):
                said = "\n".join(SAID.findall(text))
                lacking[task_id] = [word for word in wanted if word not in said]
    return [position for position, task in enumerate(run.tasks) if not lacking[task.id]]


def in_cell(store: Store, run: RunResult, grader: str, expected: str, got: str) -> list[int]:
    """The positions of the tasks with a trial in one cell of a confusion matrix."""
    metrics = run.summary.graders[grader].metrics if grader in run.summary.graders else run.summary.metrics
    is_label = got in metrics.get("labels", ())
    if not is_label and "error" in got:
        return _ungraded(store, run, expected)
    data = {"expected": expected, "predicted": got if is_label else None}
    start = f'"name":"{_in_json(grader)}",' if grader else ""
    pattern = re.compile(
        re.escape(start).encode() + rb"[^{}]*" * bool(grader) + re.escape(b'"data":' + jsondata.encode(data))
    )
    ids = {task_id for task_id, record in store.records(run.header.id) if pattern.search(record)}
    return [position for position, task in enumerate(run.tasks) if task.id in ids]


def _ungraded(store: Store, run: RunResult, expected: str) -> list[int]:
    def expects(text: object) -> bool:
        """A test function says what it expects only as it runs."""
        return text is None or any(label_form(each) == label_form(expected) for _, each in texts(text))

    graded: dict[str, int] = {}
    for task_id, record in store.records(run.header.id):
        graded[task_id] = graded.get(task_id, 0) + (b'"predicted":' in record)
    return [
        position
        for position, task in enumerate(run.tasks)
        if max(graded.get(task.id, 0), task.passes) < task.planned
        and expects(task.task.get("expected", {}).get("text"))
    ]


def _in_json(text: str) -> str:
    return jsondata.encode(text).decode()[1:-1]
