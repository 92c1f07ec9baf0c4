"""Agents with known pass rates, and a night's steps on them without any I/O."""

import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from statistics import NormalDist, fmean

from nightforge.gate.guards import clear_guards
from nightforge.gate.non_inferiority import NonInferiorityTest
from nightforge.gate.proof import Proof, risk_tonight
from nightforge.search.layout import Check
from nightforge.search.pace import Pace
from nightforge.search.record import FIRST, Observation, Pick
from nightforge.search.search import EditTerms, Search

NORMAL = NormalDist()


def suite(cases, checks=3, guards=()):
    """Check `c4.1` is the second of case `c4`, and is worded like the second of every case."""
    return {
        f"c{case}": [Check(f"c{case}.{n}", "abcdef"[n], "", 1.0, f"c{case}.{n}" in guards) for n in range(checks)]
        for case in range(cases)
    }


def everywhere(cases, place):
    """The ids of the checks at one place of each of so many cases."""
    return [f"c{case}.{place}" for case in range(cases)]


@dataclass
class Bench:
    """A search on an agent whose checks pass at `rates`, by their place in the case.

    An edit adds to the rates of some places, or of single checks. The share `steady` of a check's luck is the same in
    every run, and an edit moves that by `shake`, as often up as down. The provider adds `drift(runs made so far)`.
    """

    cases: Mapping[str, list[Check]]
    rates: tuple[float, ...]
    seed: int = 0
    left: int = 2000
    steady: float = 0.0
    shake: float = 0.0
    graded: bool = False
    known_deterministic: bool = False
    drift: Callable[[int], float] = lambda made: 0.0
    ungraded: Callable[[Pick], bool] = lambda pick: False
    fits: Callable[[frozenset[int]], bool] = lambda edits: True
    effects: dict[int, Mapping[int | str, float]] = field(default_factory=dict)
    asked: list[Pick] = field(default_factory=list)

    def __post_init__(self):
        self.search, self._rng = self.new_search(), random.Random(self.seed)
        self.pace = Pace(self.search, self.runs_left)

    def new_search(self):
        return Search(self.cases, self.seed, self.fits, self.known_deterministic)

    @property
    def terse(self):
        """Whether the verdicts decide the output, so that a repeat is identical."""
        return self.steady == 1 or set(self.rates) <= {0, 1}

    def runs_left(self):
        return self.left

    def true_score(self, edits):
        places = (pair for checks in self.cases.values() for pair in enumerate(checks))
        return 100 * fmean(self._rate(edits, place, check.id) for place, check in places)

    def run(self, rounds, also_tell=lambda runs: None):
        for picks in rounds:
            self.left -= len(picks)
            assert self.left >= 0 and all(self.fits(pick.edits) for pick in picks)
            runs = [self._answer(pick) for pick in picks]
            self.search.observe(runs)
            also_tell(runs)

    def measure(self):
        self.run(self.search.measure(self.runs_left))
        return self

    def add(self, effect=None, **terms):
        """Hand the search an edit, and return its number."""
        edit = len(self.effects) + 1
        self.effects[edit] = effect or {}
        self.search.add_edit(edit, EditTerms(**terms))
        return edit

    def attempt(self, effect=None, proposals_left=20, **terms):
        """One iteration."""
        edit = self.measure().add(effect, **terms)
        self.run(self.pace.rounds([edit], 1, proposals_left))
        self.search.end_iteration()
        return edit

    def keep(self, *effects):
        """End the search with these edits kept, whatever they do."""
        self.measure()
        self.search.kept, self.search.final = frozenset(self.add(effect) for effect in effects), True
        return self

    def try_cheaper(self, effect, margin):
        """The finished test of a cheaper edit, which is pinned if the score holds."""
        edit = self.measure().add(effect)
        self.search.final = True
        test = NonInferiorityTest(self.search, edit, margin)
        self.run(test.rounds(self.runs_left))
        self.search.overrule(edit, pinned=test.holds)
        return test

    def clear_guards(self):
        self.run(clear_guards(self.search, self.runs_left))
        return self.search.kept

    def settle(self):
        """The edits that the search ends with."""
        self.run(self.pace.last_rounds())
        self.search.finish()
        return self.clear_guards()

    def lands(self, proof_runs=120):
        """Whether the night ends with edits that are proven."""
        self.left += proof_runs
        if self.settle() == FIRST:
            return False
        proof = Proof(self.search, [], risk_tonight(0))
        self.run(proof.rounds(self.runs_left), proof.observe)
        return proof.holds

    def _rate(self, edits, place, id_, drift=0.0):
        added = sum(self.effects[edit].get(place, 0) + self.effects[edit].get(id_, 0) for edit in edits)
        return min(1.0, max(0.0, self.rates[place] + added + drift))

    def _answer(self, pick):
        self.asked.append(pick)
        scores = tuple(self._score(pick.edits, place, check.id) for place, check in enumerate(self.cases[pick.case]))
        return Observation(
            *pick, None if self.ungraded(pick) else scores, str(scores if self.terse else self._rng.random())
        )

    def _score(self, edits, place, id_):
        def fixed(edit):
            return random.Random(f"{self.seed} {id_} {edit}").gauss()

        rate, own = self._rate(edits, place, id_, self.drift(len(self.asked))), 0.0
        if self.steady:
            own = (fixed(0) + self.shake * sum(map(fixed, sorted(edits)))) / (1 + self.shake**2 * len(edits)) ** 0.5
        luck = self.steady**0.5 * own + (1 - self.steady) ** 0.5 * self._rng.gauss()
        return min(1.0, max(0.0, rate - 0.2 * luck)) if self.graded else float(NORMAL.cdf(luck) < rate)
