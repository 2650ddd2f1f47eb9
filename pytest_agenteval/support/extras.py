"""Features whose libraries are not installed with the rest."""

import contextlib
from collections.abc import Iterator

from pytest_agenteval.records.errors import EvalError


@contextlib.contextmanager
def needing_extra(extra: str, feature: str) -> Iterator[None]:
    """Turns a failed import of such a library into an error that says what to install."""
    try:
        yield
    except ImportError as error:
        fix = f"Install it with: pip install 'pytest-agenteval[{extra}]'"
        raise EvalError(f"{feature} needs a library that is missing or too old ({error}). {fix}") from None
