"""Errors whose message is all that the user needs, so they are shown without a traceback."""


class EvalError(Exception):
    """An agent, a grader or a command could not do its job.

    `suspect` marks what usually means a wrong URL or a stopped server: a few in a row, with no success, end the run.
    """

    def __init__(self, message: str, *, suspect: bool = False) -> None:
        super().__init__(message)
        self.suspect = suspect


class TransientError(EvalError):
    """The same request may work later. `throttled` also slows down the other requests to that endpoint."""

    def __init__(
        self, message: str, *, retry_after: float | None = None, throttled: bool = False, suspect: bool = False
    ) -> None:
        super().__init__(message, suspect=suspect)
        self.retry_after = retry_after
        self.throttled = throttled


class FatalError(EvalError):
    """No later trial can fare better (a wrong key, a spent quota), so the run stops."""


class CommandFailed(EvalError):
    """An agent's program ended with a status other than 0."""
