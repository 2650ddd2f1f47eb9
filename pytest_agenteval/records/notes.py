"""What a run's summary says besides its figures. Each kind of warning has a class that `filterwarnings` can name."""

from typing import NamedTuple


class Note(NamedTuple):
    """Plain data, so that it can be counted, and sent from a worker."""

    text: str
    warning: str = ""  # the name of its class, if it is a warning

    def __str__(self) -> str:
        return f"warning: {self.text}" if self.warning else self.text


class AgentEvalWarning(UserWarning):
    """The base of all our warnings."""

    @classmethod
    def note(cls, text: str) -> Note:
        return Note(text, cls.__name__)


class BlockedLoopWarning(AgentEvalWarning):
    """An async function held up every other trial."""


class FixtureWarning(AgentEvalWarning):
    """A fixture does not apply to tasks in the way that it does to tests."""


class ObserveWarning(AgentEvalWarning):
    """Some of an observed agent's calls could not be seen, or given to a trial."""


class GradingWarning(AgentEvalWarning):
    """A grader's passes may mean less than they seem to."""


class HookWarning(AgentEvalWarning):
    """A shell hook, or the `close` of an agent or grader, failed."""


class StaleReplyWarning(AgentEvalWarning):
    """Stored replies are used, though the agent may have changed since."""


class StorageWarning(AgentEvalWarning):
    """The cache, the run store or a report could not be read or written."""


class SuiteWarning(AgentEvalWarning):
    """The suite or the command line probably does not do what was meant."""
