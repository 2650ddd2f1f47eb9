"""What a session means to run. Under xdist, this is all that the controller knows of a suite."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pytest_agenteval.suite.settings import Cache, Execution, GateRules, Hooks, Output


@dataclass(frozen=True, kw_only=True, repr=False)
class RunPlan:
    key: str
    agent_name: str
    agent_type: str
    agent_config: dict[str, Any]
    tasks: list[dict[str, Any]]
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ShardPlan:
    index: int
    count: int
    selection: str


@dataclass(frozen=True, kw_only=True, repr=False)
class SuitePlan:
    # Paths start from pytest's rootdir, which is another folder on another machine.
    path: str
    base_dir: str
    name: str
    description: str
    execution: Execution
    cache: Cache
    hooks: Hooks
    gate: GateRules
    output: Output
    secrets: list[str]
    runs: list[RunPlan]
    suite_tasks: int
    unselected: list[str]
    trials: int | None = None
    shard: ShardPlan | None = None
    skipped: str = ""


@dataclass(frozen=True, kw_only=True)
class SessionOptions:
    """What the command line and this machine add to the plans."""

    rootdir: Path
    state_dir: Path | None  # in pytest's cache, if it has one
    db: Path | None = None
    baseline: Path | None = None
    resume: str = ""
    maxfail: int = 0
    lenient: bool = False
    keep_history: bool = True
