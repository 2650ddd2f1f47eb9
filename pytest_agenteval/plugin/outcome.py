"""What an item keeps of its trials until pytest comes to report it."""

from dataclasses import dataclass, field

from pytest_agenteval.analysis.summary import agent_usage
from pytest_agenteval.engine.job import Job
from pytest_agenteval.model.results import task_passes
from pytest_agenteval.reports.failure import failure_text
from pytest_agenteval.reports.safe import one_line, printable
from pytest_agenteval.reports.wording import why
from pytest_agenteval.support.text import clip


@dataclass(slots=True, kw_only=True)
class Outcome:
    failure: str = ""
    headline: str = ""
    not_run: str = ""  # "run stopped" or "session stopped", if that left the task undecided
    properties: list[tuple[str, object]] = field(default_factory=list)
    captured: dict[str, str] = field(default_factory=dict)


def outcome_of(job: Job, *, in_full: bool) -> Outcome:
    task, trials = job.assignment.task, job.trials
    planned, passes = task.trials_per_task, sum(trial.passed for trial in trials)
    errors = sum(trial.status == "error" for trial in trials)
    usage = agent_usage(trials)
    outcome = Outcome(
        properties=[
            ("score", round(sum(trial.score for trial in trials) / planned, 4)),
            ("trials", len(trials)),
            ("passed_trials", passes),
            ("tokens", usage.total_tokens if usage.calls > usage.calls_without_usage else "unknown"),
            ("cost_usd", "unknown" if usage.estimated_cost_usd is None else usage.estimated_cost_usd),
        ]
    )
    for trial in trials:
        for stream, text in trial.captured.items():
            title = f"--- trial {trial.index + 1} ---\n" if planned > 1 else ""
            shown = printable(text if in_full else clip(text, 10_000)).removesuffix("\n")
            outcome.captured[stream] = f"{outcome.captured.get(stream, '')}{title}{shown}\n"
    if not task_passes(passes + planned - len(trials), errors, planned, task.min_pass_rate):
        outcome.failure = failure_text(job.assignment.record, trials, in_full=in_full)
        outcome.headline = f"{passes}/{planned} passed: {one_line(clip(why(trials), 300))}"
    else:
        outcome.not_run = job.refusal
    return outcome
