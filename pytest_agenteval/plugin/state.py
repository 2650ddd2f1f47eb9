"""What our plugins share in a session. The costly parts are made on first use."""

import sys
import threading
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pytest

from pytest_agenteval.plugin.options import Options
from pytest_agenteval.plugin.overhead import gc_paused

if TYPE_CHECKING:
    from pytest_agenteval.engine.loop import BackgroundLoop
    from pytest_agenteval.plugin.check import Checker
    from pytest_agenteval.plugin.collection import Collection
    from pytest_agenteval.plugin.host import Host

CHANNEL = "agenteval_channel"


@dataclass(eq=False)
class CliInvocation:
    """The plugin by which `agent-eval` tells the session that it is in charge."""

    command: list[str]  # as the user typed it
    checker: "Checker | None" = None


class State:
    def __init__(self, config: pytest.Config, options: Options) -> None:
        self.config, self.options = config, options
        self.is_worker = hasattr(config, "workerinput")
        self.cli = next(
            (each for each in config.invocation_params.plugins or () if isinstance(each, CliInvocation)), None
        )
        self.checker = self.cli.checker if self.cli else None
        self.session: pytest.Session
        self.host_if_any: Host | None = None
        # Each worker's first message asks for the host, on a thread of its own.
        self._lock = threading.Lock()

    @property
    def is_controller(self) -> bool:
        return self.config.pluginmanager.has_plugin("dsession")

    @property
    def owns_process(self) -> bool:
        """False in a program that embeds pytest, which must get its garbage collector back as it was."""
        is_pytest = Path(sys.argv[0]).stem == "pytest" or Path(sys.argv[0]).parent.name == "pytest"
        return bool(self.cli) or (is_pytest and not self.config.invocation_params.plugins)

    @property
    def host(self) -> "Host":
        with self._lock:
            if self.host_if_any is None:
                from pytest_agenteval.plugin.host import Host

                self.host_if_any = Host(self)
            return self.host_if_any

    @cached_property
    def collection(self) -> "Collection":
        with gc_paused():
            from pytest_agenteval.plugin.collection import Collection

        return Collection.register(self)

    @cached_property
    def loop(self) -> "BackgroundLoop":
        from pytest_agenteval.engine.loop import BackgroundLoop

        loop = BackgroundLoop()
        self.config.add_cleanup(loop.close)
        return loop


STATE = pytest.StashKey[State]()
