"""One night in progress: its parts, its state, and when it must stop. Only the flow changes it."""

from __future__ import annotations

import random
import uuid
from collections.abc import Sequence
from dataclasses import asdict
from datetime import date, timedelta
from pathlib import Path
from statistics import fmean

from nightforge.environment import scrub, scrub_all
from nightforge.files import digest
from nightforge.gate.evidence import Check, Observation
from nightforge.gate.gate import Gate
from nightforge.money.meter import Meter
from nightforge.night.budget import BudgetSplit
from nightforge.night.decision import Attempt, Decision
from nightforge.night.edit_source import EditSource
from nightforge.night.hints import is_worth_sharing
from nightforge.night.records import evidence_fields
from nightforge.results import Iteration, Point, now
from nightforge.scoring.agent import LoadedAgent
from nightforge.scoring.harness import CaseRun, Harness
from nightforge.settings import NightSettings
from nightforge.stores.history import NightRecord, Spend
from nightforge.stores.keys import signing_key
from nightforge.stores.night_state import NightState, recover
from nightforge.stores.project import locate
from nightforge.stores.publisher import Publisher

RESUME_WITHIN = timedelta(hours=12)
"""After this long the provider may have changed, and the next scheduled night deserves a budget of its own."""
LEAST_RUNS = 3
"""A proposal is not worth asking for with fewer runs left than this."""
LOCAL_BATCH, MOST_UNPROVEN = 8, 20


def load_agent(folder: Path, settings: NightSettings) -> tuple[LoadedAgent, Publisher]:
    """An agent that is fit for a night, and its publisher. The caller holds the agent's lock."""
    _, project, agent_id = locate(folder)
    history = recover(project, agent_id)
    agent = LoadedAgent(folder, settings)
    publisher = Publisher(history, agent.spec, settings.review)
    agent.check_night(settings)
    signing_key(project)
    return agent, publisher


class Night:
    """A new night, or the one that was cut short. Making it saves nothing."""

    def __init__(
        self, folder: Path, settings: NightSettings, meter: Meter, loaded: tuple[LoadedAgent, Publisher] | None = None
    ) -> None:
        self.settings, self.meter = settings, meter
        self.agent, self.publisher = loaded or load_agent(folder, settings)
        self.agent_id, self.history = self.agent.spec.agent_id, self.publisher.store.history
        self.earlier = self.history.nights(self.agent_id)
        saved = self.publisher.store.load()
        self.state, self.record = self._open(saved)
        self.resumed = self.replaying = self.state is saved
        self.abandoned = None if self.resumed else saved
        """An earlier night that was cut short, and cannot be resumed."""
        self.first, self.spec = map(self.publisher.spec, (self.state.first, self.state.current))
        self.cases = {case.key: case for case in self.agent.suite.weighted}
        self.latest: dict[str, CaseRun] = {}
        """The current spec's newest graded run of each training case, oldest first."""

        local = not self.agent.adapter and self.agent.target().provider == "local"
        self.deterministic = local and not self.first.model_config.temperature and not self.agent.listed_models()
        checks = {
            key: [Check(a.id, a.wording, a.check, a.weight, a.guard) for a in case.assertions]
            for key, case in self.cases.items()
        }
        self.gate = Gate(checks, self.state.seed, self.deterministic, width=LOCAL_BATCH if local else 1)
        if self.state.gate:
            self.gate.restore(self.state.gate)

        self._paid = self.history.spend(self.state.night_id, "iteration") if self.resumed else {}
        for spend in self._paid.values():
            meter.carry(spend.known_cost, spend.calls, spend.unpriced)
        self._step_start = Spend()
        self.agent.recall.freeze(self.state.night_id)
        self.harness = Harness(self.agent, meter, self.state.night_id)
        deadline = meter.parent.deadline if meter.parent else settings.deadline(self.record.started_at.timestamp())
        self.budget = BudgetSplit(self.harness, deadline)
        self.edits = EditSource(self.harness, settings, self.state.seed, [*self.earlier, self.record][0].spec_size)

    def _open(self, saved: NightState | None) -> tuple[NightState, NightRecord]:
        """Evidence holds only under the spec, suite and judge that made it, so a change in those starts a new night."""
        (spec, base), options = self.publisher.starting_point(), scrub_all(asdict(self.settings))
        texts, suite = spec.texts, self.agent.suite.digest
        record = next((night for night in self.earlier if saved and night.id == saved.night_id), None)
        if saved and record and record.status != "finished" and now() - saved.saved_at < RESUME_WITHIN:
            same_judge = all(record.settings.get(name) == value for name, value in options.items() if "judge" in name)
            if self.publisher.store.has_landed(saved) or (same_judge and (saved.suite, saved.start) == (suite, texts)):
                return saved, record.model_copy(update={"status": "running", "settings": options})
        numbers = self.history.last_iteration(self.agent_id), spec.config.loop_iterations
        state = NightState(
            agent_id=self.agent_id,
            night_id=uuid.uuid4().hex[:12],
            seed=random.getrandbits(32) if self.settings.seed is None else self.settings.seed,
            suite=suite,
            base=base,
            start=texts,
            first=texts,
            current=texts,
            last_number=max(*numbers, self.publisher.last_logged(base)),
        )
        return state, NightRecord(
            id=state.night_id,
            agent_id=self.agent_id,
            status="running",
            started_at=now(),
            settings=options,
            suite=suite,
            first_spec=spec.digest,
            last_spec=spec.digest,
            spec_size=spec.size,
        )

    def start_step(self, iteration: int | None) -> None:
        """0 is the baseline and None the audit. The step that was cut short takes its finished work from history."""
        self.harness.start_step(iteration, reuse=self.replaying)
        paid = self._paid.get(iteration, Spend())
        self._step_start = Spend(self.meter.calls - paid.calls, self.meter.spent - paid.known_cost)

    def limit_reached(self) -> str | None:
        """Why no further iteration may start, whatever the runs show."""
        if self.state.iterations >= self.settings.max_iterations:
            return "max_iterations"
        if self.settings.plateau and self.state.rejections >= 4 * self.settings.plateau:
            return "plateau"
        return self.state.stop_reason or self.meter.stop_reason

    def stop_reason(self) -> str | None:
        if self.gate.perfect() and not self.edits.saving(self.spec):
            return "perfect_score"
        spent = self.budget.runs_left() < LEAST_RUNS and not self.replaying
        return self.limit_reached() or (self.budget.binding_cap() if spent else None)

    def runs_left(self) -> int:
        return 0 if self.state.stop_reason else self.budget.runs_left()

    def observations(self, runs: Sequence[CaseRun]) -> list[Observation]:
        """What the gate may learn from these runs. One that a cap cut off ends the search."""
        for one in runs:
            self.state.stop_reason = self.state.stop_reason or one.stopped
            if one.spec is self.spec and one.run.passed is not None:
                self.latest.pop(one.case.key, None)
                self.latest[one.case.key] = one
        made = [one for one in runs if not one.stopped]
        return [Observation(one.case.key, one.run.scores, digest(one.run.output, one.run.scores)) for one in made]

    def conclude(self, attempt: Attempt, decision: Decision, flow_run_id: str | None) -> Iteration:
        """Count a decided iteration, make a kept edit's spec the current one, and return the iteration's record."""
        state, edit, kept = self.state, attempt.proposal.edit, decision.action == "commit"
        spent = round(self.meter.spent - self._step_start.known_cost, 10)
        step = Iteration(
            agent_id=self.agent_id,
            iteration=state.last_number + 1,
            night_id=state.night_id,
            decision=decision.action,
            reason=scrub(decision.reason),
            edit=edit,
            fate="unaudited" if kept else None,
            score=self.gate.score(),
            interval=self.gate.interval(),
            explored=self.edits.explores(state.rejections),
            calls=self.meter.calls - self._step_start.calls,
            cost_usd=None if self.meter.unpriced else spent,
            flow_run_id=flow_run_id,
            tested_on=self.edits.history.note_conditions(self.spec) if decision.fully_tested else None,
            **evidence_fields(attempt, self.spec, self.latest, self.agent.project.root),
        )
        if edit and attempt.evidence:
            step.aims = self.edits.briefer.wording(attempt.evidence.mended or edit.targets)
            shares = kept and bool(step.aims) and self.spec.config.share_edits
            step.offered = shares and is_worth_sharing(edit, attempt.evidence)
        if edit and decision.offer_unproven and len(state.unproven) < MOST_UNPROVEN:
            state.unproven.append(edit)
        state.iterations, state.last_number = state.iterations + 1, step.iteration
        state.tested += decision.fully_tested
        state.rejections = 0 if kept else state.rejections + 1
        state.failures = state.failures + 1 if decision.action == "error" else 0
        self.edits.history.remember(step)
        if kept and attempt.candidate:
            self.spec = attempt.candidate.spec.stamped(self.gate.score(), step.iteration, date.today())
            self.latest = {one.case.key: one for one in attempt.runs if one.run.passed is not None}
            state.current = self.spec.texts
            state.points.append(self.point(step.iteration))
        return step

    def point(self, iteration: int) -> Point:
        """The current spec's score, cost and latency."""
        runs = [one.run for one in self.latest.values()]
        costs = [run.cost_usd for run in runs if run.cost_usd is not None]
        return Point(
            iteration=iteration,
            commit=None,
            score=self.gate.score(),
            cost_per_run=fmean(costs) if costs else None,
            seconds_per_run=fmean(run.seconds for run in runs) if runs else 0.0,
            size=self.spec.size,
        )

    def snapshot(self) -> NightState:
        """The state as a value that can be saved."""
        return self.state.model_copy(update={"gate": self.gate.snapshot()})

    def save(self) -> None:
        self.publisher.store.save(self.snapshot())
