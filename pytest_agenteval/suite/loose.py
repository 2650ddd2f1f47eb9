"""Finds the files that belong to a suite without being named in it."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

from pytest_agenteval.suite.load import flatten
from pytest_agenteval.suite.peek import SUITE_NAMES, is_suite, peek
from pytest_agenteval.suite.problems import Problems, SuiteError
from pytest_agenteval.suite.yamlfile import read_documents

USUAL_TASK = re.compile(r"(?m)^(?:- +)?(?:id|input) *:")
# The marker may come from another module, but its `trial` argument then gives an eval away.
EVAL = re.compile(r"agenteval\s*\(\s*[\w*]|def test\w*\([^)]*\btrial\b")
KEY_IN_A_LIST = re.compile(r"""(?s)\A(?:\s*(?:#[^\n]*|---)\n)*\s*[-\[].*\b(?:id|input)["']? *:""")


def loose_files(root: Path, suite: Path, is_passed_over: Callable[[str], bool]) -> Iterator[Path]:
    """The YAML files at or under `root` that hold tasks, and are not another suite's."""
    return (file for file in _files_under(root, suite, is_passed_over) if file != suite and holds_tasks(file))


def files_with_evals(suite: Path, patterns: list[str], is_passed_over: Callable[[str], bool]) -> list[Path]:
    """The test files under the suite's folder that seem to have evals. None is imported."""
    files = (file for file in _files_under(suite.parent, suite, is_passed_over) if file.suffix == ".py")
    return [file for file in files if any(map(file.match, patterns)) and EVAL.search(peek(file))]


def _files_under(root: Path, suite: Path, is_passed_over: Callable[[str], bool]) -> list[Path]:
    def may_hold_some(folder: Path) -> bool:
        if folder.name.startswith(".") or is_passed_over(folder.name) or (folder / "pyvenv.cfg").exists():
            return False
        return not any(is_suite(folder / name) and folder / name != suite for name in SUITE_NAMES)

    candidates = [root] if root.is_file() else []
    for folder, names, files in os.walk(root):
        names[:] = sorted(name for name in names if may_hold_some(Path(folder, name)))
        candidates += [Path(folder, name) for name in sorted(files) if not name.startswith(".")]
    return candidates


def holds_tasks(file: Path) -> bool:
    if file.suffix not in (".yaml", ".yml"):
        return False
    if USUAL_TASK.search(text := peek(file)):
        return True  # without parsing a large file twice
    try:
        entries = flatten(read_documents(file, Problems()))
    except SuiteError:
        return KEY_IN_A_LIST.match(text) is not None  # so that its mistake is reported
    return any(isinstance(entry, dict) and entry.keys() & {"id", "input"} for entry, _ in entries)
