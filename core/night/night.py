"""One night in progress: its parts, its state, and when it must stop. Only the flow changes it."""

import random
import uuid
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from datetime import date
from itertools import takewhile
from pathlib import Path
from statistics import fmean
from typing import Any

from nightforge.environment import scrub, scrub_all
from nightforge.errors import BadInput
from nightforge.files import digest
from nightforge.gate.proof import MOST_PAIRS, risk_tonight, runs_to_keep
from nightforge.money.meter import Meter
from nightforge.night.budget import BudgetSplit
from nightforge.night.case_changes import CaseChanges
from nightforge.night.decision import Attempt, Candidate, Decision, Revision
from nightforge.night.edit_source import EditSource
from nightforge.night.records import attempt_fields, evidence_fields
from nightforge.night.resuming import UnfinishedNight, same_judge
from nightforge.night.specs import SpecBuilder
from nightforge.results import Iteration, Point, now
from nightforge.scoring.agent import LoadedAgent
from nightforge.scoring.harness import CaseRun, Harness
from nightforge.search.layout import Check
from nightforge.search.pace import LAST_SHARE, Pace
from nightforge.search.record import FIRST, Edits, Observation, Pick
from nightforge.search.search import EditTerms, Search
from nightforge.settings import NightSettings
from nightforge.spec.apply import apply_edit
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.stores.history import NightRecord, Spend
from nightforge.stores.keys import signing_key
from nightforge.stores.night_state import NightState
from nightforge.stores.project import locate
from nightforge.stores.publisher import Publisher
from nightforge.stores.recovery import recover

LEAST_RUNS = 3
"""A proposal is not worth asking for with fewer runs left than this."""
BASELINE, ENDING = 0, None
"""What the history has in place of an iteration's number, before the first and after the last."""
PROGRESS = 0.5
"""Points by which the best spec must gain for the search not to be on a plateau."""
CALLS_PER_ITERATION = 20
"""A guess, for the time that a half-price night keeps back."""
LOCAL_BATCH, RUNS_REMEMBERED = 8, 3


def load_agent(folder: Path, settings: NightSettings) -> tuple[LoadedAgent, Publisher]:
    """An agent that is fit for a night, and its publisher. The caller holds the agent's lock."""
    _, project, agent_id = locate(folder)
    history = recover(project, agent_id)
    agent = LoadedAgent(folder, settings)
    publisher = Publisher(history, agent.spec, settings.review)
    agent.check_night(settings)
    unfinished_night(agent, publisher, settings)
    signing_key(project)
    return agent, publisher


def unfinished_night(agent: LoadedAgent, publisher: Publisher, settings: NightSettings) -> UnfinishedNight | None:
    """The night that was cut short, if any. Refuses caps that would resume it only to close it unaudited."""
    found = UnfinishedNight.find(publisher, agent.suite.digest, scrub_all(asdict(settings)))
    if found and not found.obstacle and (problem := found.shortfall(settings.budget, settings.max_calls)):
        raise BadInput(f"{problem} Raise the cap to resume it, or add --fresh to start a new night.")
    return found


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
        self.unfinished = unfinished_night(self.agent, self.publisher, settings)
        self.state, self.record = self._open(saved)
        self.resumed = bool(self.unfinished and not self.unfinished.obstacle)
        self.reuses_work = self.resumed
        """Whether the step that was cut short is still to be finished, with its runs and proposal from the history."""
        self.abandoned = None if self.resumed else saved
        """An earlier night that was cut short, and cannot be resumed."""

        self._paid = self.history.spend(self.state.night_id, "iteration") if self.resumed else {}
        for spend in self._paid.values():
            meter.carry(spend.known_cost, spend.calls, spend.unpriced)
        self._step_start = Spend()
        self.agent.recall.freeze(self.state.night_id)
        self.harness = Harness(self.agent, meter, self.state.night_id)
        deadline = meter.parent.deadline if meter.parent else settings.deadline(self.record.started_at.timestamp())
        self.budget = BudgetSplit(self.harness, deadline)
        self.harness.tiers.spare.begin_phase(CALLS_PER_ITERATION * settings.max_iterations, deadline)
        self.source = EditSource(self.harness, settings, self.state.seed, [*self.earlier, self.record][0].spec_size)

        self.first = self.publisher.spec(self.state.first)
        self.specs = SpecBuilder(self.publisher.spec(self.state.start), self.state.edits, self.source.rules.max_size)
        self.cases = {case.key: case for case in self.agent.suite.weighted}
        local, self.deterministic = self.agent.is_local, self.agent.is_deterministic
        checks = {
            key: [Check(a.id, a.wording, a.check, a.weight, a.guard) for a in case.assertions]
            for key, case in self.cases.items()
        }
        self.search = Search(checks, self.state.seed, self.specs.fits, self.deterministic, LOCAL_BATCH if local else 1)
        if self.state.search:
            self.search.restore(self.state.search)
        self.search.final = self.state.settled
        self.pace = Pace(self.search, self.runs_left, self.least_round)
        self.case_changes = CaseChanges(self.search, self.agent.suite.training)
        self._runs: dict[str, list[tuple[Edits, CaseRun]]] = {}
        self._costs: dict[Edits, list[tuple[float | None, float]]] = defaultdict(list)

    @property
    def spec(self) -> Spec:
        """The best spec so far: the starting one, with the edits that the search keeps."""
        return self.specs[self.search.kept]

    def _open(self, saved: NightState | None) -> tuple[NightState, NightRecord]:
        """The state and record of the unfinished night, if that is resumed, or else new ones."""
        (spec, base), options = self.publisher.starting_point(), scrub_all(asdict(self.settings))
        texts, suite = spec.texts, self.agent.suite.digest
        if (found := self.unfinished) and not found.obstacle:
            resumed = {"status": "running", "settings": options, "error": None, "ended_at": None}
            return found.state, found.record.model_copy(update=resumed)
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
        if (last := saved or self.publisher.store.carried()) and self._can_go_on_from(last, state, options):
            carried = {name: getattr(last, name) for name in ("search", "edits", "decided", "margin")}
            state = state.model_copy(update=carried | {"supersedes": last.landing and last.landing.tip})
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

    def _can_go_on_from(self, last: NightState, new: NightState, options: dict[str, Any]) -> bool:
        """Whether an earlier night's unproven edits and their runs still hold, so that tonight adds to them."""
        record = next((night for night in self.earlier if night.id == last.night_id), None)
        harmless = not last.audit or last.audit.passed
        same = (last.suite, last.start) == (new.suite, new.start) and last.current != last.start
        return bool(record and record.status == "finished" and same and harmless and same_judge(record, options))

    async def collect_batches(self) -> None:
        """Read the batches that were open when a night was cut short. Their calls stood at their worst case."""
        if await self.harness.tiers.start(self.settings, self.history.working) and self.resumed:
            self._paid = self.history.spend(self.state.night_id, "iteration")

    def start_step(self, iteration: int | None) -> None:
        """Book the calls and runs that follow to an iteration, to BASELINE, or to the ENDING."""
        self.harness.start_step(iteration, reuse=self.reuses_work)
        paid = self._paid.get(iteration, Spend())
        self._step_start = Spend(self.meter.calls - paid.calls, self.meter.spent - paid.known_cost)

    def start_group(self) -> list[int]:
        """The numbers of the next iterations, which overlap. Their calls are booked to the first."""
        state = self.state
        unfinished = [number for number in state.group if number > state.last_number and self.reuses_work]
        size = self.pace.edits_at_once(self.settings.max_iterations - state.iterations)
        state.group = unfinished or [state.last_number + 1 + place for place in range(1 if self.reuses_work else size)]
        if len(state.group) > 1:
            self.save()
        self.start_step(state.group[0])
        return state.group

    def open_audit(self) -> int:
        """The runs that the caps leave for the audit."""
        return self.budget.open_audit(self._paid.get(ENDING, Spend()).calls)

    def least_round(self) -> int:
        """The runs that a round should have, since fewer would take as long. A local model gains nothing by it."""
        usual = self.settings.concurrency if self.budget.calls_are_slow else 1
        waiting = self.harness.tiers.least_round(self.runs_left(), self.settings.max_iterations - self.state.iterations)
        return max(usual, waiting) if self.search.width == 1 else 1

    def first_rounds(self, numbers: Sequence[int]) -> Iterator[list[Pick]]:
        """The rounds for the edits that these iterations have just proposed."""
        paid, proposals_left = self._step_spend(len(numbers)), self.settings.max_iterations - self.state.iterations
        affordable = self.meter.money_left / paid.known_cost if paid.known_cost else proposals_left
        return self.pace.rounds(
            [number for number in numbers if number in self.search.terms],
            self.budget.in_runs(paid.calls, paid.known_cost),
            int(max(0, min(proposals_left - len(numbers), affordable))),
        )

    def is_worth_holding(self, candidate: Candidate) -> bool:
        """Whether to test that a cheaper edit holds the score. One that can only be offered gets no scarce runs."""
        only_offered = candidate.removes_owners_text and not self.settings.review
        return candidate.cheaper and (not only_offered or self.runs_left() > 2 * MOST_PAIRS)

    def _step_spend(self, sharers: int) -> Spend:
        """An equal share of what this step has spent, and no iteration has yet been charged."""
        spent = round((self.meter.spent - self._step_start.known_cost) / sharers, 10)
        return Spend((self.meter.calls - self._step_start.calls) // sharers, spent, self.meter.unpriced)

    def why_stop(self) -> str | None:
        """Why no further edit is proposed, if there is a reason."""
        state, left = self.state, self.budget.runs_left()
        if not self.search.terms.keys().isdisjoint(state.group):
            return None  # cut short while their decisions were being recorded
        if self.search.is_perfect() and not self.source.saving(self.spec):
            return "perfect_score"
        if state.iterations >= self.settings.max_iterations:
            return "max_iterations"
        if self.pace.is_on_a_plateau(state.rejections, self.settings.plateau):
            return "plateau"
        spent = left < max(LEAST_RUNS, LAST_SHARE * len(self.search.record.runs)) and not self.reuses_work
        return state.cut_off_by or self.meter.stop_reason or (self.budget.binding_cap() if spent else None)

    def runs_left(self) -> int:
        return 0 if self.state.cut_off_by else self.budget.runs_left()

    def observe(self, picks: Sequence[Pick], runs: Sequence[CaseRun]) -> list[Observation]:
        """Give the search these runs of these picks. A run that a cap cut off is none, and ends the search."""
        seen = []
        for (edits, key), one in zip(picks, runs, strict=True):
            self.state.cut_off_by = self.state.cut_off_by or one.stopped
            if not one.stopped:
                seen.append(Observation(edits, key, one.run.scores, digest(one.run.output, one.run.scores)[:8]))
                self.case_changes.remember(seen[-1], one.run)
            if one.run.scores is not None:
                self._runs[key] = [(edits, one), *self._runs.pop(key, [])[: RUNS_REMEMBERED - 1]]
                self._costs[edits].append((one.run.cost_usd, one.run.seconds))
        self.search.observe(seen)
        return seen

    def latest(self) -> dict[str, CaseRun]:
        """For each case, the newest run that shows what the best spec does on it. The newest case comes first."""
        stands = self.search.stands_for_best()
        found = {key: [one for edits, one in runs if stands(edits, key)] for key, runs in reversed(self._runs.items())}
        return {key: runs[0] for key, runs in found.items() if runs}

    def study(self, number: int, edit: Edit, candidate: Candidate) -> None:
        """Hand the search a new edit. One that rewrites a section needs the kept edits there, and rivals the rest."""
        kept, overwritten = self.search.kept, self.specs.overwritten_by(edit)
        self.specs.edits[number] = edit
        terms = EditTerms(
            targets=list(edit.targets),
            vouched=self.source.history.is_vouched_for(edit),
            removes_owners_text=candidate.removes_owners_text and not self.settings.review,
            requires=sorted(overwritten & kept),
            excludes=sorted(overwritten - kept),
            quotes=sorted(self.source.quoted_cases(candidate.spec) - self.source.quoted_cases(self.spec)),
        )
        self.search.add_edit(number, terms)

    def conclude(self, number: int, attempt: Attempt, decision: Decision, tested: Spec) -> Iteration:
        """Count a decided iteration, and return its record. `tested` is the spec before its edit."""
        state, search, edit, start = self.state, self.search, attempt.proposal.edit, self._step_start
        spend = self._step_spend(sum(other >= number for other in state.group))
        self._step_start = Spend(start.calls + spend.calls, start.known_cost + spend.known_cost)
        step = Iteration(
            agent_id=self.agent_id,
            iteration=number,
            night_id=state.night_id,
            decision="commit" if decision.action == "keep" else decision.action,
            reason=scrub(decision.reason),
            edit=edit if attempt.candidate else edit and self.source.without_held_out(edit, tested),
            fate="unaudited" if decision.action == "keep" else None,
            score=search.score(),
            interval=search.interval(),
            explored=self.source.explores(state.rejections),
            calls=spend.calls,
            cost_usd=spend.cost_usd,
            tested_on=self.source.history.note_conditions(tested) if decision.fully_tested else None,
            **attempt_fields(attempt, tested, self.agent.project.root),
            **(self._evidence_fields(number) | self.case_changes.of_edit(number) if attempt.evidence else {}),
        )
        if attempt.every_run_failed and decision.action != "keep":
            step.gain = None  # the search's estimate would be no more than its guess
        if attempt.evidence:
            state.decided[step.iteration] = decision.action == "keep"
        if edit and decision.for_the_owner:
            state.unproven.append(edit)
        gain = search.score() - search.score(FIRST)
        rose = (decision.action == "keep" and search.terms[step.iteration].pinned) or gain > state.best_gain + PROGRESS
        state.best_gain, state.rejections = (gain, 0) if rose else (state.best_gain, state.rejections + 1)
        state.iterations, state.last_number = state.iterations + 1, step.iteration
        state.tested += decision.fully_tested
        state.failures = state.failures + 1 if decision.action == "error" else 0
        self.source.history.remember(step)
        self.source.history.revise({n: self._last_word(n) for n in search.model.columns if n < number})
        if number == state.group[-1]:
            search.end_iteration()
        self.budget.keep_for_proof(runs_to_keep(search, len(self.agent.suite.unseen), self.budget.runs_in_all()))
        return step

    def revisions(self) -> Iterator[Revision]:
        """The last word on each edit that is kept, or that stands in the history as kept, oldest first."""
        search, before = self.search, self.specs[FIRST]
        for number in sorted(search.kept | {n for n, kept in self.state.decided.items() if kept}):
            changes, after = self._last_word(number) | {"commit": None}, None
            del changes["runs"]  # like its calls and cost, those of its own iteration
            changes |= {name: value for name, value in self.case_changes.of_edit(number).items() if value}
            if number in search.kept:
                score = changes["score"] = search.score(frozenset(n for n in search.kept if n <= number))
                after = apply_edit(before, self.specs.edits[number]).stamped(score, number, date.today())
            if number > self.state.revised:
                yield Revision(number, changes, before, after)
            before = after or before

    def points(self) -> list[Point]:
        """The score, cost and latency of the first spec, and of each commit's that was run as it is."""
        kept, points = sorted(self.search.kept), []
        for edits in (frozenset(kept[:size]) for size in range(len(kept) + 1)):
            costs = [cost for cost, _ in self._costs[edits] if cost is not None]
            if self._costs[edits] or edits in (FIRST, self.search.kept):
                point = Point(
                    iteration=max(edits, default=0),
                    commit=None,
                    score=self.search.score(edits),
                    cost_per_run=fmean(costs) if costs else None,
                    seconds_per_run=fmean([seconds for _, seconds in self._costs[edits]] or [0]),
                    size=self.specs[edits].size,
                )
                points.append(point)
        return points

    def risk(self) -> float:
        return risk_after(self.earlier, self.state.suite)

    def snapshot(self) -> NightState:
        """The state as a value that can be saved."""
        current = self.state.current if self.state.settled else self.spec.texts
        return self.state.model_copy(
            update={"search": self.search.snapshot(), "edits": self.specs.edits, "current": current}
        )

    def save(self) -> None:
        self.publisher.store.save(self.snapshot())

    def _evidence_fields(self, number: int) -> dict[str, Any]:
        shares = self.first.config.share_edits and not self.search.terms[number].quotes  # its cases stay its own
        return evidence_fields(self.specs.edits[number], self.search.evidence(number), self.source.briefer, shares)

    def _last_word(self, number: int) -> dict[str, Any]:
        found = self.search.evidence(number)
        verdict = {"decision": "commit", "fate": "unaudited"} if found.kept else {"decision": "reject", "fate": None}
        return self._evidence_fields(number) | verdict | {"reason": found.reason}


def risk_after(earlier: Sequence[NightRecord], suite: str) -> float:
    """The risk of a false landing that the next night may take. Each unproven night on this suite has used some."""
    results = [night.result for night in earlier if night.result and night.suite == suite]
    since = takewhile(lambda result: not (result.proof and result.proof.proven), reversed(results))
    return risk_tonight(sum(bool(result.proof) for result in since))
