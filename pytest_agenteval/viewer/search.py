"""Finds a run's tasks by what was said in them. It looks at the stored JSON as text, which is what keeps it quick."""

import re
from collections import Counter
from collections.abc import Sequence

from pytest_agenteval.records.results import RunResult
from pytest_agenteval.records.source import texts
from pytest_agenteval.storage.store import Store
from pytest_agenteval.support import jsondata
from pytest_agenteval.support.text import label_form

# The values in a trial's record that the page shows. Its ids, times and keys must not match.
SAID = re.compile(rb'"(?:content|reason|error)":"([^"\\]*(?:\\.[^"\\]*)*)"')
DESCRIBING = ("id", "name", "tags", "input", "expected")
MOST_WORDS = 20


def with_words(store: Store, run: RunResult, beside: Sequence[RunResult], words: list[str]) -> list[int]:
    """The positions of the tasks that have all the words, in any of these runs."""
    lacking, words = {}, [_in_json(word) for word in words[:MOST_WORDS]]
    for task in run.tasks:
        described = _in_json("\n".join(text for _, text in texts([*map(task.task.get, DESCRIBING)]))).lower()
        lacking[task.id] = [word for word in words if word not in described]
    for each in (run, *beside):
        for task_id, record in store.records(each.header.id, {word for wanted in lacking.values() for word in wanted}):
            if wanted := lacking.get(task_id):
                said = b"\n".join(SAID.findall(record)).decode().lower()
                lacking[task_id] = [word for word in wanted if word not in said]
    return [position for position, task in enumerate(run.tasks) if not lacking[task.id]]


def in_cell(store: Store, run: RunResult, grader: str, expected: str, got: str) -> list[int]:
    """The positions of the tasks with a trial in one cell of a confusion matrix."""
    metrics = run.summary.graders[grader].metrics if grader in run.summary.graders else run.summary.metrics
    is_label = got in metrics.get("labels", ())
    if not is_label and "error" in got:
        return _ungraded(store, run, expected)
    data = '"data":' + jsondata.encode({"expected": expected, "predicted": got if is_label else None}).decode()
    named = re.escape(f'"name":"{_in_json(grader)}",') + "[^{}]*" if grader else ""
    pattern = re.compile(named + re.escape(data))
    ids = {task_id for task_id, record in store.records(run.header.id, [data]) if pattern.search(record.decode())}
    return [position for position, task in enumerate(run.tasks) if task.id in ids]


def _ungraded(store: Store, run: RunResult, expected: str) -> list[int]:
    def expects(text: object) -> bool:
        """A test function says what it expects only as it runs."""
        return text is None or any(label_form(each) == label_form(expected) for _, each in texts(text))

    graded = Counter(task_id for task_id, _ in store.records(run.header.id, ['"predicted":']))
    return [
        position
        for position, task in enumerate(run.tasks)
        if max(graded[task.id], task.passes) < task.planned and expects(task.task.get("expected", {}).get("text"))
    ]


def _in_json(text: str) -> str:
    return jsondata.encode(text).decode()[1:-1]
