"""What the process that collects tells the host."""

from dataclasses import dataclass, field

from pytest_agenteval.engine.plan import SuitePlan


@dataclass(frozen=True, kw_only=True, repr=False)
class Announcement:
    plans: list[SuitePlan] = field(default_factory=list)
    # The run and task of each selected item, by its position. xdist may change node ids.
    items: dict[int, tuple[str, str]] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)
    collected: bool = False
    broken: bool = False
