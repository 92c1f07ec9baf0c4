"""Picks the runs that should tell most about a candidate."""

from __future__ import annotations

import random
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from nightforge.gate.belief import chance
from nightforge.gate.comparison import CandidateModel, Posterior
from nightforge.gate.evidence import Round
from nightforge.gate.layout import Floats
from nightforge.gate.record import RunRecord
from nightforge.gate.scenarios import DRAWS, SHIFTS

DOUBT = 0.5  # the current spec is run once the doubt about it passes this share of the candidate's noise
BEST_CASES = 5  # cases by which the speed of a proof is judged
STALENESS = 0.35  # how fast a case loses its appeal with each repeat
LEAST_PROFIT = 0.05  # share of its prize that a gain is worth, however slow its proof


class Planner:
    """Chooses among a shortlist of cases."""

    def __init__(
        self,
        comparison: CandidateModel,
        cases: Sequence[str],
        current: RunRecord,
        candidate: RunRecord,
        rng: random.Random,
    ) -> None:
        self.comparison, self.cases, self.current, self.candidate = comparison, cases, current, candidate
        rows = [comparison.layout.rows[case] for case in cases]
        self._rows = np.concatenate(rows)
        self._owner = np.repeat(np.arange(len(cases)), [len(r) for r in rows])
        self._luck = np.array([rng.uniform(0.9, 1.1) for _ in cases])  # breaks ties
        self._prizes, self._speeds = self._prospects()

    def _prospects(self) -> tuple[Floats, Floats]:
        """For each helpful scenario: the points it would gain, and the log-odds that one good run would add."""
        comparison, rows = self.comparison, self._rows
        effects = comparison.bets.effects[: len(comparison.bets.kinds)]
        rates = self._rates()
        by_effect = (DRAWS[comparison.named[rows]] @ rates[..., None])[..., 0]
        hoped = (effects[:, comparison.layout.pool[rows]] * by_effect).sum(axis=2)
        by_case = [np.bincount(self._owner, row) for row in _divergence(hoped, rates[:, SHIFTS == 0].T)]
        return (effects * comparison.gains).sum(axis=(1, 2)), np.sort(by_case)[:, -BEST_CASES:].mean(axis=1) + 1e-9

    def outlook(self, posterior: Posterior, needed: float, price: float) -> float:
        """What going on is expected to win, over what it costs to find out that there is nothing to win.

        `price` is what a run is worth, in points, if it goes to other edits instead.
        """
        prior = self.comparison.bets.prior
        helpful = len(self._prizes)
        chances = prior[:helpful] / prior[helpful:].sum() * np.exp(np.minimum(posterior.factors, 30))
        to_go = np.maximum(np.log(needed / self.comparison.bets.shares) - posterior.factors, 0) / self._speeds
        profit = np.maximum(self._prizes / price - to_go, self._prizes / price * LEAST_PROFIT)
        # Ruling a scenario out takes about 1 / speed runs, and never less than a round.
        return float(chances @ (profit * np.minimum(self._speeds, 1 / 3)))

    def _rates(self) -> Floats:
        """By shortlisted check: its pass rate after each shift."""
        now, rows = self.comparison.belief.estimate(), self._rows
        return chance(now.log_odds[rows, None] + SHIFTS, (now.own_variance + now.shared_sd**2)[rows, None])

    def for_gain(self, posterior: Posterior, size: int, repeat: bool) -> Round:
        """Runs where a helpful edit would differ most from the current spec."""
        comparison, rows = self.comparison, self._rows
        now = comparison.belief.estimate()
        rates = self._rates()
        rate, shifts = rates[:, SHIFTS == 0], comparison.shifts(posterior, rows)
        value = (shifts * _divergence(rates, rate)).sum(axis=1)

        # When the comparison is limited by what is known of the current spec, run that instead.
        noise = (rate * (1 - rate)).ravel()
        runs = (comparison.passes + comparison.fails)[rows]
        bet = shifts @ np.minimum(SHIFTS, 3)
        own = (bet * runs * noise) ** 2 * now.own_variance[rows]
        shared = comparison.layout.by_pool(rows, bet * runs * noise * now.shared_sd[rows])
        doubt = (own.sum() + (shared**2).sum()) / ((bet**2 * runs * noise).sum() + 1e-9)
        share = float(np.clip(1 - DOUBT / max(doubt, 1e-9), 0, 0.75)) if posterior.odds > 1 else 0.0
        relief = own + bet * noise * now.shared_sd[rows] * shared[comparison.layout.pool[rows]]
        current = self._best(self._by_case(relief), self.current, round(size * share), repeat)

        tried = np.array([self.candidate.count(case) for case in self.cases])
        appeal = self._by_case(value) / (1 + STALENESS * tried)
        candidate = self._best(appeal, self.candidate, size - len(current), repeat)
        if not candidate and posterior.odds > 1:
            current = self._best(self._by_case(relief), self.current, size, repeat)
        return Round(current, candidate)

    def unexposed(self, look: int) -> int:
        """How many more cases with something to lose the candidate must run, to have run `look` of them."""
        tried = np.array([case in self.candidate.runs or self.candidate.broken(case) for case in self.cases])
        exposed = self._exposed()
        return min(look, int(exposed.sum())) - int((exposed & tried).sum())

    def for_damage(self, size: int, repeat: bool) -> list[str]:
        """Cases with something to lose, spread over the suite, those that the candidate has not run first."""
        at_stake = (self.comparison.belief.estimate().rate * self.comparison.layout.points)[self._rows]
        tried = np.array([self.candidate.count(case) for case in self.cases])
        value = self._by_case(at_stake) * self._luck**8
        first = (tried == 0) & self._exposed()
        return self._best(value / value.max() / (1 + 3 * tried) + first, self.candidate, size, repeat)

    def _exposed(self) -> NDArray[np.bool_]:
        """By case: whether it has a check that the current spec is likelier to pass than to fail."""
        return self._by_case(1.0 * (self.comparison.belief.estimate().rate[self._rows] > 0.5)) > 0

    def _by_case(self, values: Floats) -> Floats:
        return np.asarray(np.bincount(self._owner, values) * self._luck)

    def _best(self, value: Floats, record: RunRecord, size: int, repeat: bool) -> list[str]:
        value = np.where([record.broken(c) or (not repeat and c in record.runs) for c in self.cases], 0, value)
        chosen: list[str] = []
        while len(chosen) < size and value.max() > 0:
            best = int(value.argmax())
            chosen.append(self.cases[best])
            value[best] *= 0.5 if repeat else 0
        return chosen


def _divergence(p: Floats, q: Floats) -> Floats:
    """The evidence that one outcome gives on average, for a true pass rate p against a supposed one q."""
    return np.asarray(p * np.log(p / q) + (1 - p) * np.log((1 - p) / (1 - q)))
