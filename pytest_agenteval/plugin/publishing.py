"""Shows concluded runs: in files, in pytest's summary, in JUnit's properties and to GitHub."""

import contextlib
import shlex
import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import pytest

from pytest_agenteval.engine.registry import RunRegistry
from pytest_agenteval.engine.run import Run
from pytest_agenteval.model.results import RunResult
from pytest_agenteval.plugin.state import State
from pytest_agenteval.reports import github
from pytest_agenteval.reports.files import SUMMARY_NAME, slug, write_reports
from pytest_agenteval.reports.safe import one_line
from pytest_agenteval.reports.terminal import Line, Page
from pytest_agenteval.support.files import absolute, relative
from pytest_agenteval.support.redact import Redactor

# With these, the same command would select other tasks, or delete the run.
NOT_FOR_RESUMING = ("--cache-clear", "--lf", "--last-failed", "--sw", "--stepwise", "--sw-skip", "--stepwise-skip")


class Publisher:
    def __init__(self, state: State, registry: RunRegistry) -> None:
        self._state, self._registry = state, registry
        self._runs = registry.coordinator.runs
        self.results: dict[str, RunResult] = {}
        self._written: dict[str, list[str]] = {}

    def withdraw_summaries(self) -> None:
        """If this run is killed, the last one's summary must not pass for its own."""
        for run in self._runs.values():
            with contextlib.suppress(OSError):
                (self._folder(run) / SUMMARY_NAME).unlink()

    def publish(self, *, interrupted: bool) -> list[tuple[Run, RunResult]]:
        self.results = {key: self._registry.conclude(run, interrupted=interrupted) for key, run in self._runs.items()}
        for position, (key, run) in enumerate(self._runs.items()):
            result, peers = self.results[key], self._peers(run)
            formats = run.suite.output.format if result.tasks else ()
            self._written[key] = write_reports(result, peers, formats, self._folder(run))
            self._written[key] += github.append_step_summary(result, peers, len(self._runs) - position)
            self._add_junit_properties(result)
        return [(run, self.results[key]) for key, run in self._runs.items()]

    def summarize(self, reporter: pytest.TerminalReporter) -> None:
        config = self._state.config
        page = Page(config.get_terminal_writer().fullwidth, verbose=config.get_verbosity() > 0)
        for key, result in self.results.items():
            run, peers = self._runs[key], self._peers(self._runs[key])
            reporter.section(f"agenteval: {one_line(result.title)}")
            write(reporter, page.run(result, self._notes(run, result)))
            if result.summary.status == "incomplete" and run.stored and result is self._first_incomplete(peers):
                write(reporter, page.paragraph(f"To finish this run: {self._resume_command(run)}", "yellow"))
            if len(peers) > 1 and result is peers[-1] and result.tasks:
                reporter.section(f"agenteval: {one_line(run.suite.name)}, side by side")
                write(reporter, page.agents(peers))
            for annotation in github.annotations(result, config.rootpath):
                reporter.line(annotation)

    def _notes(self, run: Run, result: RunResult) -> Counter[str]:
        # Ours first, since a long list of what hooks printed is cut short.
        notes = Counter(self._written[run.plan.key])
        if run.resumed:
            notes[f"resumed: {run.reused:,} of {run.planned:,} trials were already done"] = 1
        if self._state.options.keep_workspaces:
            trials = (trial for task in result.tasks for trial in result.trials_of(task.id) if trial.workspace)
            notes.update(
                f"workspace of {trial.task_id}, trial {trial.index + 1}: {trial.workspace}" for trial in trials
            )
        return notes + run.notes

    def _peers(self, run: Run) -> list[RunResult]:
        return [self.results[plan.key] for plan in run.suite.runs]

    def _first_incomplete(self, peers: list[RunResult]) -> RunResult:
        return next(peer for peer in peers if peer.summary.status == "incomplete")

    def _folder(self, run: Run) -> Path:
        def wanted(each: Run) -> Path:
            return self._state.options.output_dir or absolute(
                self._registry.base_dir(each.suite), each.suite.output.dir
            )

        folder = wanted(run)
        # Suites that share a folder would overwrite each other's summary.json.
        sharing = {each.suite.path: each.suite.name for each in self._runs.values() if wanted(each) == folder}
        if len(sharing) > 1:
            folder /= slug(run.suite.name if len(set(sharing.values())) == len(sharing) else run.suite.path)
        return folder / run.plan.agent_name

    def _add_junit_properties(self, result: RunResult) -> None:
        summary = result.summary
        prefix = "agenteval" if len(self._runs) == 1 else f"agenteval.{result.title}"
        properties = {
            "run_id": summary.run_id,
            "status": summary.status,
            "pass_rate": summary.overall_pass_rate,
            "gate": {True: "passed", False: "failed", None: "not checked"}[summary.gate.passed],
            **{f"gate.{check.name}": check.message for check in summary.gate.checks},
        }
        # What the `record_testsuite_property` fixture calls, which itself does nothing under xdist.
        # The plugin's class is not public, and it is registered with no name.
        for plugin in self._state.config.pluginmanager.get_plugins():
            if type(plugin).__name__ == "LogXML":
                for name, value in properties.items():
                    plugin.add_global_property(one_line(f"{prefix}.{name}"), value)

    def _resume_command(self, run: Run) -> str:
        config, cli = self._state.config, self._state.cli
        option = "--resume" if cli else "--agenteval-resume"
        as_module = Path(sys.argv[0]).name == "__main__.py"
        typed = (
            cli.command
            if cli
            else [*([sys.executable, "-m"] if as_module else []), "pytest", *config.invocation_params.args]
        )
        words = [
            word
            for before, word in zip(["", *typed], typed, strict=False)
            if word not in NOT_FOR_RESUMING and before != option and word.partition("=")[0] != option
        ]
        added = [f"{option}={run.header.id[:8]}"]
        if len({each.suite.path for each in self._runs.values()}) > 1:
            added.append(f"--agenteval-config={relative(config.rootpath / run.suite.path)}")
        end = words.index("--") if "--" in words else len(words)
        return Redactor(run.suite.secrets).text(shlex.join([*words[:end], *added, *words[end:]]))


def write(reporter: pytest.TerminalReporter, lines: Iterable[Line]) -> None:
    for line in lines:
        reporter.line(line.text, bold=line.bold, **({line.colour: True} if line.colour else {}))
