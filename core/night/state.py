"""One night in progress: the current spec, what is known of it, and when to stop."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from nightforge.errors import Unfinished
from nightforge.files import digest
from nightforge.gate.evidence import Check, Observation
from nightforge.gate.gate import Gate
from nightforge.money.meter import Meter
from nightforge.night.budget import BudgetSplit
from nightforge.night.edit_source import EditSource
from nightforge.night.inputs import NightInputs
from nightforge.results import Iteration, Point
from nightforge.scoring.harness import Harness, Job
from nightforge.settings import NightSettings
from nightforge.spec.document import Spec
from nightforge.stores.checkpoint import Checkpoint, Destination
from nightforge.stores.history import Spend
from nightforge.stores.receipts import Receipt, fingerprint, with_head

LEAST_RUNS = 3
"""A proposal is not worth asking for with fewer runs left than this."""
LOCAL_BATCH = 8
MOST_FAILURES = 3
Record = tuple[str, Mapping[str, Any]]
"""A receipt's kind and facts."""


class Night:
    def __init__(self, opening: NightInputs, settings: NightSettings, meter: Meter) -> None:
        self.opening, self.settings, self.meter = opening, settings, meter
        self.setup, self.state, self.history = opening.setup, opening.state, opening.history
        self.agent_id = self.setup.spec.agent_id
        self.first, self.spec = (Spec(self.setup.spec.path, *texts) for texts in (self.state.first, self.state.current))
        self.cases = {case.key: case for case in self.setup.suite.training}
        self._local = not self.setup.adapter and self.setup.target().provider == "local"
        self.deterministic = self._local and not self.first.model_config.temperature and not self.setup.listed_models()
        self.gate = self._new_gate()
        self.latest: dict[str, Job] = {}
        """The current spec's newest graded run of each training case, oldest first."""
        self.checkpoint = Checkpoint(self.history, self.agent_id)
        self.setup.recall.freeze(self.state.night_id)
        self.harness = Harness(self.setup, meter, self.state.night_id)
        deadline = meter.parent.deadline if meter.parent else settings.deadline(opening.record.started_at.timestamp())
        self.allowance = BudgetSplit(self.harness, deadline)
        self.ideas = EditSource(opening, settings, self.harness)
        self.replaying = opening.resumed
        self._step_start = Spend()

    def begin(self) -> None:
        for night in self.opening.earlier:
            if night.status in ("running", "interrupted") and night.id != self.state.night_id:
                self.history.save(night.model_copy(update={"status": "abandoned"}))
        if self.state.gate:
            self.gate.restore(self.state.gate)
        if spend := self.history.spend(self.state.night_id).get(self.state.night_id):
            self.meter.carry(spend.known_cost, spend.calls, spend.unpriced)
        self.history.save(self.opening.record)
        self.save()

    def start_step(self, iteration: int | None) -> None:
        """0 is the baseline and None the audit. The step that was cut short takes its finished work from history."""
        self.harness.start_step(iteration, reuse=self.replaying)
        paid = (
            self.history.spend(self.state.night_id, "iteration").get(iteration, Spend()) if self.replaying else Spend()
        )
        self._step_start = Spend(self.meter.calls - paid.calls, self.meter.spent - paid.known_cost)

    def step_spend(self) -> Spend:
        start = self._step_start
        return Spend(
            self.meter.calls - start.calls, round(self.meter.spent - start.known_cost, 10), self.meter.unpriced
        )

    def limit_reached(self) -> str | None:
        """Why no further iteration may start, whatever the runs show."""
        if self.state.iterations >= self.settings.max_iterations:
            return "max_iterations"
        if self.settings.plateau and self.state.rejections >= 4 * self.settings.plateau:
            return "plateau"
        return self.state.stop_reason or self.meter.stop_reason

    def stop_reason(self) -> str | None:
        if self.gate.perfect() and not self.ideas.saving(self.spec):
            return "perfect_score"
        spent = self.allowance.runs_left() < LEAST_RUNS and not self.replaying
        return self.limit_reached() or (self.allowance.binding_cap() if spent else None)

    def observations(self, jobs: Sequence[Job]) -> list[Observation]:
        """What the gate may learn from these jobs. A job that a cap cut off ends the search."""
        for job in jobs:
            self.state.stop_reason = self.state.stop_reason or job.stopped
            if job.spec is self.spec and job.run.passed is not None:
                self.latest.pop(job.case.key, None)
                self.latest[job.case.key] = job
        return [
            Observation(job.case.key, job.run.passed, digest(job.run.output, job.run.passed))
            for job in jobs
            if not job.stopped
        ]

    def count_failure(self, problem: str | None) -> None:
        self.state.failures = self.state.failures + 1 if problem else 0

    def give_up_if_failing(self, problem: str) -> None:
        if self.state.failures >= min(MOST_FAILURES, self.settings.max_iterations):
            self.state.failures = 0
            self.save()
            raise Unfinished(f"No edit could be tested: {problem}")

    def point(self, iteration: int, commit: str | None) -> Point:
        runs = [job.run for job in self.latest.values()]
        costs = [run.cost_usd for run in runs if run.cost_usd is not None]
        return Point(
            iteration=iteration,
            commit=commit,
            score=self.gate.score(),
            cost_per_run=fmean(costs) if costs else None,
            seconds_per_run=fmean(run.seconds for run in runs) if runs else 0.0,
            size=self.spec.size,
        )

    def save(self, step: Iteration | None = None, record: Record | None = None) -> None:
        self._prepare(step, None, self._receipt(record, {}) if record else None)
        self.checkpoint.settle(self.harness.journal)

    def commit(self, spec: Spec, message: str, record: Record, step: Iteration | None = None) -> None:
        """Commit a spec and save the state with its receipt as one step: after a crash, all have happened or none."""
        receipt = self._receipt(record, {"committed": self._fingerprints(spec)})

        def before_landing(commit: str, destination: Destination) -> None:
            self.state.destination, self.state.current = destination, (spec.text, spec.source_text)
            if step:
                step.commit = commit
                self.state.commits.append(commit)
                self.state.accepted.append(step.iteration)
                self.state.points.append(self.point(step.iteration, commit).model_copy(update={"size": spec.size}))
            self._prepare(step, commit, receipt)

        publish, signed = self.opening.publisher.publish, with_head(message, receipt)
        if not publish(self.state.destination, self.spec, spec, signed, step, before_landing):
            self._prepare(step, None, receipt)
        self.spec = spec
        self.checkpoint.settle(self.harness.journal)

    def _receipt(self, record: Record, more: Mapping[str, Any]) -> Receipt:
        kind, facts = record
        ground = {"night_id": self.state.night_id, "spec": self._fingerprints(self.spec), "suite": self.state.suite}
        return self.checkpoint.chain.draft((kind, {**facts, **ground, **more}))[0]

    def _fingerprints(self, spec: Spec) -> dict[str, str]:
        return {self.opening.repo.name(path): fingerprint(text) for path, text in spec.files.items()}

    def _prepare(self, step: Iteration | None, landing: str | None, receipt: Receipt | None) -> None:
        moment = {"gate": self.gate.snapshot(), "step": step, "landing": landing, "receipt": receipt}
        self.checkpoint.prepare(self.state.model_copy(update=moment))

    def _new_gate(self) -> Gate:
        checks = {
            key: [Check(a.id, a.wording, a.check, a.weight, a.guard) for a in case.assertions]
            for key, case in self.cases.items()
        }
        return Gate(checks, self.state.seed, self.deterministic, width=LOCAL_BATCH if self._local else 1)
