"""Keeps suites' modules apart. Python has one table of modules, yet two suites may each have a `helpers.py`.

Only one suite's code runs at a time in a process, so the table and `sys.path` are arranged for the suite at work.
"""

import contextlib
import importlib
import inspect
import os
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

PACKAGE = Path(__file__).parent.parent
LIBRARIES = (PACKAGE, Path(sys.prefix, "lib"), Path(sys.base_prefix, "lib"))


@dataclass
class _Imported:
    """What one suite's code has brought into the process from under its folder."""

    paths: list[str] = field(default_factory=list)
    modules: dict[str, ModuleType] = field(default_factory=dict)


_by_folder: dict[Path, _Imported] = {}


def is_library(file: Path) -> bool:
    return "site-packages" in file.parts or any(file.is_relative_to(library) for library in LIBRARIES)


@contextlib.contextmanager
def importing_from(folder: Path, wanted: str = "") -> Iterator[None]:
    """Let imports give what they would if this suite were alone. `wanted` is the suite's even if a library has it."""
    own = _by_folder.setdefault(folder, _Imported())
    # A suite in a folder above is the project that this one is part of.
    others = [imported for other, imported in _by_folder.items() if not folder.is_relative_to(other)]
    path_before = list(sys.path)
    hidden_paths = [entry for other in others for entry in other.paths if entry in sys.path and entry not in own.paths]
    first = list(dict.fromkeys([*own.paths, str(folder)]))
    sys.path[:] = [*first, *(entry for entry in sys.path if entry not in (*first, *hidden_paths))]
    importlib.invalidate_caches()

    foreign = [name for other in others for name, module in other.modules.items() if sys.modules.get(name) is module]
    hidden = {name: sys.modules.pop(name) for name in {*foreign, *_namesakes(folder, wanted)}}
    hidden |= {name: sys.modules[name] for name in own.modules if name in sys.modules}
    sys.modules.update(own.modules)
    known = set(sys.modules)
    try:
        yield
    finally:
        own.paths = [each for each in sys.path if each in own.paths or _is_new_under(folder, each, path_before)]
        for name in sys.modules.keys() - known:
            if (file := _file_of(sys.modules.get(name))) and file.is_relative_to(folder) and not is_library(file):
                own.modules[name] = sys.modules[name]
        # Ordinary tests keep the modules that they had, and can import the suite's too.
        sys.modules.update(hidden)
        sys.path[:] = dict.fromkeys([*(each for each in path_before if each in (*sys.path, *hidden_paths)), *sys.path])


def forget_suites() -> None:
    """At the end of a session, so that the next one in this process reads the files anew."""
    for imported in _by_folder.values():
        sys.path[:] = [entry for entry in sys.path if entry not in imported.paths]
        for name, module in imported.modules.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
                # Or `from package import module` would still find it.
                package, _, attribute = name.rpartition(".")
                getattr(sys.modules.get(package), "__dict__", {}).pop(attribute, None)
    _by_folder.clear()


def _is_new_under(folder: Path, entry: str, path_before: list[str]) -> bool:
    return entry not in path_before and Path(os.path.abspath(entry)).is_relative_to(folder)


def _namesakes(folder: Path, wanted: str) -> Iterator[str]:
    """The modules from elsewhere that are loaded under a name which the folder has too, with their submodules."""
    here = {entry.partition(".")[0] for entry in os.listdir(folder)} - {"__main__"}
    loaded = {name: module for name, module in list(sys.modules.items()) if name.partition(".")[0] in here}
    taken = set()
    for name, module in loaded.items():
        if "." not in name and (file := _file_of(module)) and (name == wanted or not is_library(file)):
            spec = PathFinder.find_spec(name, [str(folder)])
            if spec and spec.origin and Path(spec.origin).resolve() != file.resolve():
                taken.add(name)
    return (name for name in loaded if name.partition(".")[0] in taken)


def _file_of(module: object) -> Path | None:
    """Its file, or the folder of a package that has no __init__.py. A lazy module is not woken."""
    if isinstance(file := inspect.getattr_static(module, "__file__", None), str):
        return Path(file)
    folders = inspect.getattr_static(module, "__path__", ())
    return next(map(Path, folders), None) if isinstance(module, ModuleType) else None
