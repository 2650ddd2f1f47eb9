"""`agent-eval check`: tests the suite, with replies whose verdicts are known in place of the agent's.

It runs through pytest and the usual engine, so that it sees a conftest's types, fixtures and setups.
Trial 0 of each task is an empty reply, and the rest are its examples.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_agenteval.analysis.agreement import agreement
from pytest_agenteval.analysis.gate import Baseline
from pytest_agenteval.engine.assignment import Assignment, Grader
from pytest_agenteval.engine.component import Component
from pytest_agenteval.engine.job import Job
from pytest_agenteval.model.context import TrialContext
from pytest_agenteval.model.source import Place
from pytest_agenteval.model.task import TaskInput
from pytest_agenteval.model.trial import Trial
from pytest_agenteval.plugin.outcome import Outcome
from pytest_agenteval.plugin.publishing import write
from pytest_agenteval.reports.safe import one_line, printable
from pytest_agenteval.reports.terminal import Line, Page
from pytest_agenteval.reports.wording import why
from pytest_agenteval.storage.baseline import baseline_at
from pytest_agenteval.suite.catalog import Blueprint
from pytest_agenteval.suite.load import Suite
from pytest_agenteval.support.files import absolute
from pytest_agenteval.support.text import clip, percent, plural


class KnownReplies:
    own_requests = True

    async def execute(self, input: TaskInput, context: TrialContext) -> str:
        return context.task.examples[context.trial_index - 1].output if context.trial_index else ""


@dataclasses.dataclass(frozen=True, kw_only=True, repr=False)
class Rehearsal(Assignment):
    real_objection: str | None

    def graders_of(self, turn: int | None, trial_index: int) -> list[Grader]:
        graders = super().graders_of(turn, trial_index)
        if not trial_index:
            # Checking a suite should not cost a judge's call for every task.
            return [grader for grader in graders if not grader.component.own_requests]
        # An example is a final reply.
        return graders if turn in (None, len(self.task.turns)) else []

    def objection(self) -> str | None:
        return self.real_objection or super().objection()


class Checker:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._verdicts: dict[str, list[tuple[bool, bool]]] = defaultdict(list)
        self._firsts: dict[tuple[Place, str], str] = {}
        self._baselines: dict[str, Baseline] = {}

    def stand_in(self, place: Place, base_dir: Path) -> Component:
        return Component(Blueprint("known replies", KnownReplies, {}, place, "agent"), "execute", base_dir)

    def adapt(self, real: Assignment, suite: Suite) -> Assignment:
        self._count_calls(real)
        if (path := suite.settings.gate.baseline) and real.run_key not in self._baselines:
            self._baselines[real.run_key] = baseline_at(absolute(suite.base_dir, path), real.agent_spec.name)
        # With several agents, the examples are graded once.
        is_first = self._firsts.setdefault((real.entry.place, real.task.id), real.run_key) == real.run_key
        examples = real.task.examples if is_first else []
        task = dataclasses.replace(real.task, trials_per_task=1 + len(examples), examples=examples, user=None)
        changes: dict[str, Any] = {
            "entry": dataclasses.replace(real.entry, task=task),
            "agent": self.stand_in(real.entry.place, suite.base_dir),
            "user": None,
            "real_objection": real.objection(),
        }
        return Rehearsal(**{each.name: getattr(real, each.name) for each in dataclasses.fields(real)} | changes)

    def outcome_of(self, job: Job) -> Outcome:
        findings = list(self._findings(job))
        self._counts["findings"] += len(findings)
        if not findings:
            return Outcome()
        record = job.assignment.record
        lines = [f"{record['file']}:{record['line']}: {record['id']}: {finding}" for finding in findings]
        return Outcome(failure=printable("\n".join(lines)), headline=one_line(findings[0]))

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        if self._firsts:
            terminalreporter.section("agent-eval check")
            page = Page(terminalreporter.config.get_terminal_writer().fullwidth, verbose=True)
            write(terminalreporter, self._summary(page))

    def _count_calls(self, real: Assignment) -> None:
        task, counts = real.task, self._counts
        judges = [grader.component for grader in real.graders if grader.component.own_requests]
        trials = 0 if real.objection() else task.trials_per_task
        counts["trials"] += task.trials_per_task
        counts["agent"] += trials * (len(task.turns) or 1)
        counts["judge"] += trials * sum(getattr(judge.blueprint.factory, "calls_per_grade", 1) for judge in judges)
        counts["open-ended"] += bool(task.user or real.agent.blueprint.config.get("tools"))
        counts["judged"] += bool(judges)

    def _findings(self, job: Job) -> Iterator[str]:
        assignment, trials = job.assignment, {trial.index: trial for trial in job.trials}
        if objection := assignment.objection():
            yield objection
            return
        if len(trials) < assignment.task.trials_per_task:
            yield "not checked in full, because an earlier error stopped the check"
        has_judge = any(grader.component.own_requests for grader in assignment.graders)
        if (empty := trials.get(0)) and empty.passed and not has_judge and assignment.task.expected.text != "":
            yield "an empty reply passes. Add a grader that needs the agent to do something"
        for number, example in enumerate(assignment.task.examples, 1):
            if trial := trials.get(number):
                yield from self._example(number, example.passed, trial)

    def _example(self, number: int, should_pass: bool, trial: Trial) -> Iterator[str]:
        names = Counter[str]()
        for grade in trial.grades:
            names[grade.grader_type] += 1
            repeat = f" #{names[grade.grader_type]}" if names[grade.grader_type] > 1 else ""
            if not grade.error:
                self._verdicts[grade.grader_type + repeat].append((should_pass, grade.passed))
        subject = f"example {number} ({clip(trial.agent_output.text if trial.agent_output else '', 60)!r})"
        if trial.status == "error":
            yield f"{subject} could not be graded: {clip(trial.error, 600)}"
            return
        self._verdicts[""].append((should_pass, trial.passed))
        if trial.passed and not should_pass:
            yield f"{subject} is a false pass: it should fail"
        elif should_pass and not trial.passed:
            yield f"{subject} is a false fail: {clip(why([trial]), 600)}"

    def _summary(self, page: Page) -> Iterator[Line]:
        counts = self._counts
        calls = f"{plural(counts['agent'], 'agent call')} and {plural(counts['judge'], 'judge call')}"
        more = ", and more for tools and simulated users" if counts["open-ended"] else ""
        yield Line(f"{plural(len(self._firsts), 'task')}, {plural(counts['trials'], 'trial')}.")
        yield Line(f"With no cache, a run would make {calls}{more}.")
        if counts["judged"]:
            yield Line(
                'Judges are not asked about an empty reply. To test that, add the example {output: "", pass: false}.'
            )
        for problem in dict.fromkeys(each for each in self._baselines.values() if isinstance(each, str)):
            yield from page.paragraph(f"warning: a run would fail its gate, with {problem}", "yellow")
        rows = [["grader", "examples", "agreement", "false passes", "false fails", "kappa"]]
        for name in sorted(self._verdicts, key=lambda name: (not name, name)):
            each = agreement(self._verdicts[name])
            kappa = "n/a" if each.kappa is None else f"{each.kappa:.2f}"
            rows.append(
                [
                    name or "all together",
                    str(each.examples),
                    percent(each.rate),
                    str(each.false_passes),
                    str(each.false_fails),
                    kappa,
                ]
            )
        yield from page.table(rows, "<>>>>>")
        yield Line()
        findings = counts["findings"]
        yield (
            Line(f"{plural(findings, 'finding')}.", "red", bold=True)
            if findings
            else Line("No findings.", "green", bold=True)
        )
