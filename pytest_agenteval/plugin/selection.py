"""Which tasks run, and in what order."""

from collections.abc import Callable, Sequence
from typing import Any

import pytest

from pytest_agenteval.engine.plan import ShardPlan
from pytest_agenteval.plugin.items import TaskItem
from pytest_agenteval.plugin.options import Options
from pytest_agenteval.support.jsondata import digest


def deselect(config: pytest.Config, items: list[pytest.Item], unwanted: Callable[[TaskItem], bool]) -> None:
    kept: list[pytest.Item] = []
    dropped: list[pytest.Item] = []
    for item in items:
        (dropped if isinstance(item, TaskItem) and unwanted(item) else kept).append(item)
    if dropped:
        config.hook.pytest_deselected(items=dropped)
        items[:] = kept


def drop_repeats(items: list[pytest.Item]) -> None:
    """Overlapping arguments can collect a file twice, and a task is paid for once."""
    firsts: dict[object, pytest.Item] = {}
    for item in items:
        firsts.setdefault((item.run_key, item.entry.task.id) if isinstance(item, TaskItem) else id(item), item)
    if any(isinstance(item, TaskItem) for item in items) and len(firsts) < len(items):
        kept = set(map(id, firsts.values()))
        items[:] = [item for item in items if id(item) in kept]


def filtered_out(item: TaskItem, options: Options) -> bool:
    tags = set(item.entry.task.tags)
    return bool(
        (options.tags and tags.isdisjoint(options.tags))
        or not tags.isdisjoint(options.exclude_tags)
        or (options.agents and item.agent.name not in options.agents)
    )


def shard_of(items: Sequence[TaskItem], index: int, count: int) -> tuple[ShardPlan, set[str]]:
    """Dealt in the order of the ids, which no plugin shuffles and no machine sorts differently."""
    tasks = {item.entry.task.id: item.entry.task for item in items}
    ids = sorted(tasks)
    contents = [
        [each, tasks[each].trials_per_task, tasks[each].input.question, tasks[each].expected.text] for each in ids
    ]
    return ShardPlan(index=index, count=count, selection=digest(contents)[:16]), set(ids[index - 1 :: count])


def as_before(items: Sequence[TaskItem], earlier: dict[str, Any], trials: int | None) -> list[TaskItem]:
    """The items of a run that is being resumed."""
    wanted = {name: set(ids) for name, ids in earlier["tasks"].items()}
    chosen = [item for item in items if item.entry.task.id in wanted.get(item.agent.name, ())]
    for item in chosen:
        item.entry = item.entry.with_trials(trials)
    return chosen


def will_be_skipped(item: pytest.Item) -> bool:
    conditions = (
        each for mark in item.iter_markers("skipif") for each in mark.args or [mark.kwargs.get("condition", True)]
    )
    return item.get_closest_marker("skip") is not None or any(each and not isinstance(each, str) for each in conditions)


def may_be_skipped(item: pytest.Item) -> bool:
    """Only pytest can tell, when it comes to the item."""
    return any(
        mark.name == "skip"
        or (mark.name == "skipif" and any(isinstance(each, str) for each in (*mark.args, mark.kwargs.get("condition"))))
        or (mark.name == "xfail" and not mark.kwargs.get("run", True))
        for mark in item.iter_markers()
    )


def group_of(item: pytest.Item) -> object:
    """Equal for tasks whose trials can be in flight together."""
    if isinstance(item, TaskItem) and item.needs and not item.needs.per_test:
        return item.files, item.needs.definitions
    return id(item)


def gather(items: list[pytest.Item]) -> None:
    """Move each task up to the first of its group. Everything else keeps its order."""
    first: dict[object, int] = {}
    places = [first.setdefault(group_of(item), position) for position, item in enumerate(items)]
    items[:] = [items[position] for position in sorted(range(len(items)), key=places.__getitem__)]
