"""One candidate's way through the gate: prove a gain, look for damage, clear the guards."""

from __future__ import annotations

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nightforge.gate import guards
from nightforge.gate.comparison import CandidateModel
from nightforge.gate.evidence import Evidence, Observation, Round
from nightforge.gate.layout import LONERS, Floats
from nightforge.gate.non_inferiority import NonInferiorityTest
from nightforge.gate.planner import Planner
from nightforge.gate.policy import (
    LOSS_RISK,
    MOST_RUNS,
    MOST_VOUCHED_RUNS,
    WORTH_GOING_ON,
    Effort,
    round_size,
    sign_odds,
)
from nightforge.gate.record import RunRecord
from nightforge.gate.scenarios import scenarios
from nightforge.gate.state import OUTAGE, SHORTLIST, GateState

ROUNDING = 1e-9


@dataclass(frozen=True)
class Ruling:
    """The end of a trial: whether the edit is accepted, and why."""

    accepted: bool
    reason: str


class Trial:
    """Ask `next_round` what to run and pass the results to `observe`, until the round is empty."""

    def __init__(
        self, state: GateState, failing: Mapping[int, float], targets: Sequence[str], cheaper: bool, vouched: bool
    ) -> None:
        layout = state.layout
        self.state, self.cheaper, self._vouched = state, cheaper, vouched
        self.candidate = RunRecord()
        self.runs = self.errors = 0
        self.needed = 1 / state.wealth.stake(vouched)
        self.non_inferiority: NonInferiorityTest | None = None  # set once a cheaper edit has shown no gain

        rows = np.array(sorted({layout.row[id_] for id_ in targets if id_ in layout.row}), dtype=np.intp)
        self.comparison = CandidateModel(
            state.belief, scenarios(state.belief, failing, rows, state.kinds, vouched), rows
        )
        self.posterior = self.comparison.weigh()
        self._rng = random.Random(f"{state.seed} {state.trials}")
        self._aimed = list(dict.fromkeys(layout.case_of[row] for row in rows))
        cases = list(dict.fromkeys(self._aimed[:SHORTLIST] + state.order[:SHORTLIST]))
        self._planner = Planner(self.comparison, cases, state.current, self.candidate, self._rng)
        self._effort = Effort.affordable(0, 0)
        self._whole_pass = False
        self._proven_at = self._runs_left = 0
        self._verdict: Ruling | None = None

    def next_round(self, runs_left: int) -> Round:
        """The runs to make now; none once the trial is decided or nothing more can be afforded."""
        state, self._runs_left = self.state, max(0, runs_left)
        if not self.runs:
            score = float(state.layout.points @ state.belief.estimate().rate)
            self._effort = Effort.affordable(runs_left, score, self._vouched)
            self._whole_pass = state.affords_whole_pass(runs_left)
        step = self._verdict or self._step()
        if isinstance(step, Ruling):
            self._verdict = step
            return Round()
        candidate = step.candidate[: self._runs_left]
        return Round(step.current[: self._runs_left - len(candidate)], candidate)

    def observe(self, current: Sequence[Observation], candidate: Sequence[Observation]) -> None:
        """Take in the results of a round."""
        state, runs = self.state, [*current, *candidate]
        if not runs:
            return
        self.runs += len(runs)
        self.errors += sum(run.passed is None for run in runs)
        state.observe(current)
        for run in candidate:
            worth = self.candidate.add(run, state.repeats)
            if run.passed is not None:
                self.comparison.add(state.layout.rows[run.case], np.array(run.passed, dtype=float), worth)
            elif run.case not in state.current.errors:
                self.comparison.add_ungraded(state.layout.rows[run.case])
        if self.non_inferiority:
            self.non_inferiority.observe(current, candidate)
        self.comparison.update(np.concatenate([state.layout.rows[run.case] for run in runs]))
        self.posterior = self.comparison.weigh()

    def evidence(self) -> Evidence:
        """The decision as it stands: a rejection, unless the evidence is complete."""
        step = self._verdict or self._step()
        verdict = step if isinstance(step, Ruling) else Ruling(False, "stopped before the evidence was complete")
        gain, promising = self.posterior.gain, False
        if self.non_inferiority and self.non_inferiority.pairs:
            gain = self.non_inferiority.change()[0]
        if (exact := self._exact_changes()) is not None:
            gain = float(exact.sum())
            promising = not verdict.accepted and bool(exact.min() >= 0) and (gain > 0 or self.cheaper)
        reason = "looks good, but the suite is too small to prove it" if promising else verdict.reason
        found = Evidence(verdict.accepted, reason, gain, self.runs, self._odds(), self.needed, promising)
        spread = self.posterior.spread if exact is None else 0.0
        return (
            replace(found, mended=self._mended(), spread=spread, only_cheaper=bool(self.non_inferiority))
            if verdict.accepted
            else found
        )

    def _mended(self) -> list[str]:
        """The checks of the pools that gained most. Among checks that resemble no other, only the targets."""
        layout, gains = self.state.layout, (self.posterior.effects * self.comparison.gains).sum(axis=1)
        best = (gains > max(0.0, gains.max() / 2))[layout.pool] & (
            (layout.pool != LONERS) | (self.comparison.named > 0)
        )
        return [layout.checks[row].id for row in np.flatnonzero(best)]

    def _step(self) -> Round | Ruling:
        if refusal := self._refuse_errors():
            return refusal
        step = self._hold(self.non_inferiority) if self.non_inferiority else self._prove()
        if isinstance(step, Ruling) and step.accepted:
            return self._retry_errors() or self._clear_guards() or step
        if isinstance(step, Ruling) and self.cheaper and not self.non_inferiority:
            cases = self._rng.sample(self.state.order, len(self.state.order))
            self.non_inferiority = NonInferiorityTest(
                self.state.layout, cases, self.state.current, self.candidate, self._noisy
            )
            return self._step()
        return step

    def _odds(self) -> float:
        odds = self.posterior.odds
        if self._noisy:
            return odds
        if self._whole_pass:  # half of the stake is on the plain count of cases won and lost
            odds = (odds + (0 if self._rest_of_pass() else sign_odds(*self._won_and_lost()))) / 2
        # A case that cannot be repeated is worth one toss of a coin at most.
        return min(odds, 2.0 ** min(len(self.state.order), 64))

    def _prove(self) -> Round | Ruling:
        if self._odds() >= self.needed:
            return self._look_for_damage()
        if not self._noisy:
            won, lost = self._won_and_lost()
            hopeful = (self.state.too_small and not lost) or (self._whole_pass and won >= 3 + 2 * lost)
            if hopeful and (rest := self._rest_of_pass()):
                return rest
        price = self._effort.price / (2 if self._whole_pass else 1)  # an acceptance costs a whole pass anyway
        outlook = self._planner.outlook(self.posterior, self.needed, price)
        if outlook >= WORTH_GOING_ON or not self.candidate.runs:
            runs = self._planner.for_gain(self.posterior, self._size, self._noisy)
            if runs and self.runs < (MOST_VOUCHED_RUNS if self._vouched else MOST_RUNS):
                return runs
        if self._odds() > 1:
            return Ruling(False, "too little evidence of a gain")
        return Ruling(False, "no gain on its targets" if self._aimed else "no gain")

    def _look_for_damage(self) -> Round | Ruling:
        better, losing = Ruling(True, "better"), Ruling(False, "it may lose as much elsewhere as it gains")
        if (exact := self._exact_changes()) is not None:
            return better if exact.sum() > ROUNDING else losing
        risk, look = self.posterior.risk, self._effort.look
        if risk > 1 - LOSS_RISK:
            return losing
        if self._whole_pass and (rest := self._rest_of_pass()):
            return rest
        self._proven_at = self._proven_at or self.runs
        doubtful = risk > LOSS_RISK / 2 and self.runs < self._proven_at + 2 * look
        unseen = self._planner.unexposed(look)
        size = max(unseen, self._size if doubtful else self.state.width)
        if (doubtful or unseen > 0) and (cases := self._planner.for_damage(size, self._noisy)):
            return Round([], cases)
        return losing if risk > LOSS_RISK else better

    def _hold(self, non_inferiority: NonInferiorityTest) -> Round | Ruling:
        margin, size = self.state.wealth.margin, len(self.state.order)
        most = size if self._whole_pass else self._effort.most_pairs
        while not (missing := non_inferiority.missing()):
            if non_inferiority.holds(margin) and (non_inferiority.pairs >= size or not self._whole_pass):
                return Ruling(True, "cheaper, and the score holds")
            if non_inferiority.hopeless(margin, most) or not non_inferiority.widen(most):
                return Ruling(False, "cheaper, but the score is not shown to hold")
        return missing

    def _refuse_errors(self) -> Ruling | None:
        current, candidate = self.state.current, self.candidate
        if not current.runs:
            return Ruling(False, "the current spec has no graded run to compare with")
        for case in candidate.errors:
            if candidate.broken(case) and case in current.runs and case not in current.errors:
                return Ruling(False, f"its runs of case {case} kept erroring")
        error_prone = candidate.errored >= OUTAGE / 2 and candidate.error_rate > current.error_rate + 0.25
        if error_prone or self.errors >= max(OUTAGE, self.runs / 2):
            return Ruling(False, "its runs kept erroring")
        return None

    def _retry_errors(self) -> Round:
        """A case may be left out only if the current spec cannot run it either."""
        current, failed = self.state.current, self.candidate.errors
        return Round(
            [case for case in failed if self.candidate.broken(case) and not current.broken(case)],
            [case for case in failed if not self.candidate.broken(case)],
        )

    def _clear_guards(self) -> Round | Ruling:
        state = self.state
        found = guards.inspect(state.layout, state.guarded, state.current, self.candidate, self._noisy)
        if isinstance(found, str):
            return Ruling(False, f"guard {found} got worse")
        if len(found.current) + len(found.candidate) > self._runs_left:
            return Ruling(False, "too few runs are left to check its guards")
        return found

    def _rest_of_pass(self) -> Round:
        return Round(self.state.unrun(self.state.current), self.state.unrun(self.candidate)[: 2 * self._size])

    def _changes(self) -> list[Floats]:
        """For each case that both specs have run: the change of each check, in points."""
        layout, current = self.state.layout, self.state.current
        return [
            layout.points[layout.rows[case]] * np.subtract(self.candidate.rates(case), current.rates(case))
            for case in self.candidate.runs
            if case in current.runs
        ]

    def _exact_changes(self) -> Floats | None:
        """Every check's change, once nothing is left to estimate."""
        changes = [] if self._noisy else self._changes()
        return np.concatenate(changes) if len(changes) == len(self.state.order) else None

    def _won_and_lost(self) -> tuple[int, int]:
        moves = [float(change.sum()) for change in self._changes()]
        return sum(move > ROUNDING for move in moves), sum(move < -ROUNDING for move in moves)

    @property
    def _noisy(self) -> bool:
        return not self.state.repeats.deterministic

    @property
    def _size(self) -> int:
        return round_size(self.runs, max(self.state.width, self._effort.least_round))
