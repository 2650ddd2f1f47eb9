"""Quick looks at a file's text, for sessions that may have no suite and so must not import a YAML parser."""

import difflib
import os
import re
from pathlib import Path

SUITE_NAMES = ("eval.yaml", "eval.yml")
DATA_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl", ".ndjson", ".csv", ".tsv")
FIRST_CONTENT = re.compile(r"(?m)^([ \t]*)(?!---|%)([^\s#])")
TARGET = re.compile(r"""\b(?:target|setup)["']?\s*:\s*["']?([A-Za-z_][\w.]*):\w""")


def peek(path: Path) -> str:
    """Enough of a file to search for ASCII words, even if it is in the wrong encoding: that is reported later."""
    try:
        return path.read_bytes().replace(b"\0", b"").decode("ascii", "ignore").replace("\r", "\n")
    except OSError:
        return ""


def is_suite(path: Path) -> bool:
    """Other tools have an eval.yaml too."""
    if not os.path.isfile(path) or not (first := FIRST_CONTENT.search(text := peek(path))):
        return False
    start = r"[{,]\s*" if first[2] == "{" else rf"^{first[1]}"
    keys = set(re.findall(rf"""(?m){start}["']?([\w-]+)["']?\s*:""", text))
    if keys & {"agent", "agents", "task_files"}:
        return True
    # A suite with a slip in that key must be found too, or its mistake would pass unseen.
    spelt = [re.sub("[_-]", "", key.lower()) for key in keys]
    resembles = bool(difflib.get_close_matches("agent", spelt, cutoff=0.8)) or "taskfiles" in spelt
    return bool({"tasks", "taskfiles"}.intersection(spelt)) and (resembles or "graders:" in text)


def modules_named_in(path: Path) -> list[str]:
    """Those of the file's `module:function` targets."""
    return TARGET.findall(peek(path))
