"""Reads CSV, TSV and JSON Lines into tasks. Cells stay text, and are never expanded or filled."""

import difflib
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from pytest_agenteval.records import limits
from pytest_agenteval.records.errors import EvalError
from pytest_agenteval.records.fields import keys_of
from pytest_agenteval.records.source import Bare, LinedDict, LinedList, Place, typed
from pytest_agenteval.records.task import Task
from pytest_agenteval.suite.problems import Problems, SuiteError
from pytest_agenteval.suite.settings import TaskSource
from pytest_agenteval.suite.tables import STANDARD, Row, column_name, no_column, read_table
from pytest_agenteval.suite.textfile import read_text
from pytest_agenteval.support import placeholders
from pytest_agenteval.support.jsondata import digest, lookup, plain, without_repeats

TABLES = (".csv", ".tsv")
SUFFIXES = (*TABLES, ".jsonl", ".ndjson")
# Column names that ask for more than metadata, and the key that each stands for.
NEEDS_TEMPLATE = {
    **{key: key for key in keys_of(Task) - {*STANDARD, "metadata", "skip", "xfail"}},
    **{key: f"input.{key}" for key in ("messages", "params")},
    **{f"expected{joint}{key}": f"expected.{key}" for key in ("json", "fields", "tool_calls") for joint in "._"},
    "tool_calls": "expected.tool_calls",
}
# The keys of a task, and of its graders' settings, that take a list or a mapping and never text.
TAKE_DATA = {
    *(
        "input",
        "expected",
        "graders",
        "extra_graders",
        "turns",
        "user",
        "examples",
        "metadata",
        "tool_results",
        "workspace",
        "files",
    ),
    *("messages", "params", "fields", "tool_calls", "arguments", "config", "checks", "when"),
}
# These take text too, so a cell is data only if it reads as such.
MAY_TAKE_DATA = {"tags", "keywords", "forbidden", "contains", "schema", "result"}
COLUMN = re.compile(r"\{\{\s*([^{}.\s][^{}]*?)\s*\}\}")
FIX_ENCODING = (
    'Save it as UTF-8 (in Excel, "CSV UTF-8"), or name its encoding in task_files:'
    " {path: FILE, encoding: cp1252}, or gb18030 for Chinese, or utf-16."
)

_decode = json.JSONDecoder(
    parse_int=Bare, parse_float=Bare, parse_constant=str, object_pairs_hook=without_repeats
).decode


def read_dataset(path: Path, source: TaskSource, problems: Problems) -> Iterator[tuple[Any, Place]]:
    text = read_text(path, source.encoding, FIX_ENCODING)
    needed = (
        ["prompt"] if source.task is None else [n for n in placeholders.names_in(source.task, COLUMN) if n != "_row"]
    )
    rows = (
        read_table(path, text, needed, problems) if path.suffix.lower() in TABLES else _json_lines(path, text, problems)
    )
    return tasks_of(rows, source, problems)


def tasks_of(rows: Iterable[tuple[Row, Place]], source: TaskSource, problems: Problems) -> Iterator[tuple[Any, Place]]:
    return with_ids(_mapped(rows, source, problems))


def _mapped(rows: Iterable[tuple[Row, Place]], source: TaskSource, problems: Problems) -> Iterator[tuple[Any, Place]]:
    columns: set[str] = set()
    for number, (row, place) in enumerate(rows, 1):
        try:
            if source.task is None:
                _check_names(row.keys() - columns, row, place, problems)
                columns.update(row)
                task = _standard_task(row, place)
            else:
                if number == 1:
                    _check_dots(source, row, problems)
                task = _fill(source.task, {**row, "_row": str(number)}, place)
        except LookupError as error:
            problems.add(place, no_column(error.args[0], list(row)))
            continue
        except ValueError as error:
            problems.add(place, str(error))
            continue
        yield task, place


def with_ids(tasks: Iterable[tuple[Any, Place]]) -> Iterator[tuple[Any, Place]]:
    repeats: Counter[str] = Counter()
    for task, place in tasks:
        if task.get("id") is None:
            # From the input, so that adding rows leaves every other task paired with its baseline.
            base = digest(typed(task.get("input")), typed(task.get("turns")))[:12]
            repeats[base] += 1
            task["id"] = base if repeats[base] == 1 else f"{base}-{repeats[base]}"
        yield task, place


def _check_names(names: set[str], row: Row, place: Place, problems: Problems) -> None:
    # Other columns become metadata, so a misspelt `expected` would otherwise go unchecked.
    for name in sorted(names):
        if name in NEEDS_TEMPLATE:
            # They are never honoured unasked: a grader or a setup runs code, and a dataset may be a stranger's.
            problems.add(
                place,
                f"the column {name!r} is named like a key of a task, and would be only metadata. Rename it, or map it"
                f' in a `task` template in task_files, to `metadata` or as {NEEDS_TEMPLATE[name]}: "{{{{{name}}}}}".',
            )
        for meant in difflib.get_close_matches(name, [each for each in STANDARD if each not in row], 1, 0.8):
            problems.add(place, f"unknown column {name!r}. Did you mean {meant!r}?")


def _check_dots(source: TaskSource, row: Row, problems: Problems) -> None:
    # An agent's settings have a dot in their placeholders. Here it would send every row the same prompt.
    for name in placeholders.names_in(source.task):
        if column_name(name) in row:
            problems.add(source.place, f"a column is named with no dot: write {{{{{name}}}}}, not {{{{.{name}}}}}.")


def _standard_task(row: Row, place: Place) -> LinedDict:
    cells = {name: value for name, value in row.items() if value not in ("", None)}
    if "prompt" not in row:
        raise LookupError("prompt")
    task = LinedDict(place)
    for name in ("id", "name", "tags"):
        value = cells.pop(name, None)
        task[name] = value.strip() or None if isinstance(value, str) else value
    task["input"] = {"prompt": cells.pop("prompt", None), "system": cells.pop("system", None)}
    if files := cells.pop("input.files", None):
        task["input"]["files"] = _as_wanted(files, ("input", "files"), "input.files", place)
    expected = cells.pop("expected", None)
    task["expected"] = expected if isinstance(expected, dict) else {"text": expected}
    task["metadata"] = cells
    return task


def _fill(template: Any, row: Row, place: Place, keys: tuple[str, ...] = ()) -> Any:
    """`keys` lead from the task to this part of the template."""

    def cell(name: str) -> Any:
        with_dots = name if name == "_row" else column_name(name)
        first, dot, rest = name.partition(".")
        try:
            return row[with_dots] if with_dots in row else lookup(row, column_name(first) + dot + rest)
        except LookupError:
            raise LookupError(name) from None

    if isinstance(template, LinedDict):
        mapping = LinedDict(template.place)
        mapping.lines = template.lines
        mapping.update({key: _fill(value, row, place, (*keys, key)) for key, value in template.items()})
        return mapping
    if isinstance(template, LinedList):
        sequence = LinedList(template.place)
        sequence.lines = template.lines
        sequence.extend(_fill(value, row, place, (*keys, "")) for value in template)
        return sequence
    if not isinstance(template, str):
        return template
    if whole := COLUMN.fullmatch(template):
        # An empty cell sets nothing. An empty expected text would let `contains` pass every reply.
        return None if (value := cell(whole[1])) == "" else lined(_as_wanted(value, keys, whole[1], place), place)
    return placeholders.fill_text(template, lambda name: "" if (v := cell(name)) is None else v, COLUMN)


def _as_wanted(value: Any, keys: tuple[str, ...], column: str, place: Place) -> Any:
    """Where the task wants data and the cell is text, the cell is read as JSON."""
    if type(value) is not str or (keys[0] in ("input", "metadata") and keys[-1] not in TAKE_DATA):
        return value
    is_whole_json = keys[-2:] == ("expected", "json")
    has_brackets = value.lstrip().startswith(("{", "["))
    is_free_form = "params" in keys[:-1] or "metadata" in keys[:-1]
    if keys == ("input", "files") and not has_brackets:
        return value
    must = not is_free_form and (keys[-1] in TAKE_DATA or (is_whole_json and has_brackets))
    may = has_brackets and (keys[-1] in MAY_TAKE_DATA or "json" in keys or "arguments" in keys)
    if must or may or (is_whole_json and place.file.suffix.lower() in TABLES):
        try:
            return parse_json(value)
        except (ValueError, RecursionError, EvalError) as error:
            if must:
                reason = getattr(error, "msg", error)
                raise ValueError(
                    f"{'.'.join(filter(None, keys))} needs JSON, which {column!r} is not: {reason}."
                ) from None
    return value


def lined(value: Any, place: Place) -> Any:
    """As if it had been typed in YAML on the row's line, so that a mistake in it can be placed."""
    if isinstance(value, dict):
        mapping = LinedDict(place)
        mapping.update({key: lined(each, place) for key, each in value.items()})
        return mapping
    return [lined(each, place) for each in value] if isinstance(value, list) else value


def parse_json(text: str) -> Any:
    """Numbers keep their spelling, as they do in YAML."""
    return plain(_decode(text))


def _json_lines(path: Path, text: str, problems: Problems) -> Iterator[tuple[Row, Place]]:
    if text.lstrip().startswith("["):
        raise SuiteError.at(
            Place(path, 1), "this is a JSON list. Remove the brackets, and put each object on one line."
        )
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if not line.strip():
            continue
        place = Place(path, number)
        try:
            row = parse_json(line.removeprefix("\ufeff"))
            if not isinstance(row, dict):
                raise ValueError("it is not an object")
            yield from as_rows([(row, place)], problems)
        except (RecursionError, EvalError):
            problems.add(place, f"this row is nested more than {limits.NESTING} levels deep, the limit.")
        except ValueError as error:
            reason = error.msg if isinstance(error, json.JSONDecodeError) else error
            problems.add(place, f"invalid row: {reason}. JSON Lines has one whole JSON object on each line.")


def as_rows(objects: Iterable[tuple[dict[str, Any], Place]], problems: Problems) -> Iterator[tuple[Row, Place]]:
    for data, place in objects:
        cells = [(column_name(k), Bare(json.dumps(v)) if isinstance(v, bool) else v) for k, v in data.items()]
        try:
            yield without_repeats(cells), place
        except ValueError as error:
            problems.add(place, f"invalid row: {error}.")
