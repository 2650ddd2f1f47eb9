"""A tiny coding agent: it swaps one operator at a time until the file's doctests pass."""

import doctest
import re
import sys
import types
from pathlib import Path

OPERATORS = (" + ", " - ", " * ", " / ", " // ")


def passes(source):
    module = types.ModuleType("candidate")
    exec(source, vars(module))
    runner = doctest.DocTestRunner()
    tests = doctest.DocTestFinder().find(module, module=False, globs=vars(module))
    return not any(runner.run(test, out=len).failed for test in tests)


def candidates(source):
    yield source
    for match in re.finditer("|".join(map(re.escape, OPERATORS)), source):
        for operator in OPERATORS:
            yield source[: match.start()] + operator + source[match.end() :]


path = Path(re.search(r"\w+\.py", sys.stdin.read())[0])
if repaired := next(filter(passes, candidates(path.read_text())), None):
    path.write_text(repaired)
print(f"The examples in {path} pass now." if repaired else "I found no fix.")
