"""The names that `gate.metrics` accepts."""

from collections.abc import Collection

from pytest_agenteval.support.text import suggest

OF_THE_RUN = (
    *("latency_p50_ms", "latency_p90_ms", "latency_p99_ms", "cost_usd", "total_tokens"),
    *("first_token_p50_ms", "first_token_p90_ms", "first_token_p99_ms"),
    *("overall_pass_rate", "avg_score", "avg_pass_at_k", "avg_pass_power_k"),
)
OF_A_GRADER = ("pass_rate", "avg_score")


def split_name(name: str) -> tuple[str, str]:
    """The grader's name, if there is one, and the figure's. `graders.` may lead, as it does in the summary."""
    grader, _, figure = name.rpartition(".")
    return grader.removeprefix("graders."), figure


def mistake_in(name: str, graders: Collection[str] | None) -> str:
    """`graders` is None if their names cannot be known before the run."""
    grader, figure = split_name(name)
    is_named = graders is None or grader in graders
    if (figure in OF_A_GRADER and is_named) if grader else figure in OF_THE_RUN:
        return ""
    known = [*OF_THE_RUN, *(f"{each}.{figure}" for each in graders or ["NAME"] for figure in OF_A_GRADER)]
    return f"unknown metric {name!r}. {suggest(name, known)}"
