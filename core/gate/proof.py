"""The proof: whether a night's best spec beats its first, on fresh runs that take turns.

If the two specs are alike, each pair of runs is as likely to favour one as the other. Betting on the best spec is then
a fair game, and the chance that the winnings ever reach 1 / risk is at most that risk.
"""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, batched, cycle, islice
from statistics import fmean

from nightforge.gate.guards import FIRST_LOOK, guarded_cases
from nightforge.search.layout import Layout
from nightforge.search.record import FIRST, Observation, Pick
from nightforge.search.search import Search

TOTAL_RISK = 0.15
"""Of a false landing, over any number of nights since the last proven one."""
SEARCH_ODDS = 20
"""Training cases count only if the search's own odds reach this: it may have fitted their luck."""
DRIFT_ODDS = 5
BETS = (0.25, 0.5, 1.0, 2.0, 4.0)
"""Stakes, in units of the changes' own size."""
MOST_LAPS, STEADY = 12, 0.3
LEAST_PAIRS = 12
"""Kept for the proof even where the held-out cases should do, since the search overrates its gain."""
MOST_PAIRS, SHARE = 200, 0.12
"""The proof gets at most so many pairs of runs, and the search leaves it at most this share of the caps."""
STANDARD_ERRORS, SPARE_PAIRS = 3.6, 8
"""A gain of this many standard errors is usually proven, given this many pairs more."""


def risk_tonight(unproven_nights: int) -> float:
    """5%, then 2.5%, 1.5% and so on, which add up to TOTAL_RISK."""
    return 2 * TOTAL_RISK / ((unproven_nights + 2) * (unproven_nights + 3))


def odds_of_gain(changes: Sequence[float]) -> float:
    """The winnings from betting that these changes lean upward. Only their sizes set the bet."""
    moves = [change for change in changes if abs(change) > 1e-9]
    squares = accumulate(move**2 for move in moves)  # a stake never depends on a later change
    scaled = [move / math.sqrt(total / n) for n, (move, total) in enumerate(zip(moves, squares, strict=True), 1)]
    logs = (sum(math.log(2) - _softplus(-2 * bet * move) for move in scaled) for bet in BETS)
    return fmean(math.exp(min(log, 50)) for log in logs)


def case_changes(layout: Layout, runs: Sequence[Observation]) -> list[float]:
    """From runs in pairs, the change of each pair, where 1 is an average case going from wrong to right.

    A run that only one side could grade counts against the second.
    """
    changes = []
    for old, new in zip(runs[::2], runs[1::2], strict=False):
        points = layout.points[layout.rows[old.case]] * len(layout.cases) / 100
        if old.case == new.case and (old.scores or new.scores):
            before, after = old.scores or (1.0,) * len(points), new.scores or (0.0,) * len(points)
            changes.append(float(points @ after - points @ before))
    return changes


def smallest_gain(pairs: int, checks_per_case: float, risk: float) -> float | None:
    """The points that so many pairs prove more often than not, for an agent whose answers vary."""
    if odds_of_gain([1.0] * min(pairs, MOST_PAIRS)) < 1 / risk:
        return None
    errors = STANDARD_ERRORS + math.sqrt(2 * math.log(1 / risk)) - math.sqrt(2 * math.log(1 / risk_tonight(0)))
    return min(100.0, 100 * errors * _spread(checks_per_case) / math.sqrt(max(1, pairs - SPARE_PAIRS)))


def runs_to_keep(search: Search, held_out: int, runs_in_all: int) -> int:
    """The runs to leave for checking the guards and proving the gain that the search expects, if that is in reach."""
    gain, most = (search.score() - search.score(FIRST)) / 100, SHARE * runs_in_all
    spread = _spread(len(search.layout.checks) / len(search.order))
    pairs = max(LEAST_PAIRS, (STANDARD_ERRORS * spread / max(gain, 0.01)) ** 2 + SPARE_PAIRS - held_out)
    proof = min(2 * pairs, 2 * MOST_PAIRS, most) if pairs < 2 * most else 0
    guarded = len(guarded_cases(search))
    return int(proof + (min(2 * guarded + 3 * FIRST_LOOK // 2, runs_in_all / 3) if guarded and search.kept else 0))


class Proof:
    """The held-out cases' changes come first. If they do not settle it, fresh runs of training cases follow."""

    def __init__(self, search: Search, held_out: Sequence[float], risk: float) -> None:
        self._search, self._best, self.needed = search, search.kept, 1 / risk
        self._held_out, self._training = list(held_out), list[float]()
        self._trusted = search.odds() >= SEARCH_ODDS
        self._keeps_its_luck = _keeps_its_luck(search)
        self._drift: list[float] = []
        quoted = search.quoted(self._best)
        self._cases = [case for case in search.order if case not in quoted]
        self._first_changes: dict[str, float] = {}
        self.pairs = 0

    @property
    def odds(self) -> float:
        training = self._first_changes.values() if self._keeps_its_luck else self._training
        return odds_of_gain([*self._held_out, *(training if self._trusted else ())])

    @property
    def holds(self) -> bool:
        return self.odds >= self.needed

    def rounds(self, runs_left: Callable[[], int]) -> Iterator[list[Pick]]:
        """Each round's runs must be given to `observe`. An agent that keeps its luck gives each case only once."""
        search = self._search
        cases = list(self._cases)
        random.Random(len(search.record.runs)).shuffle(cases)
        coming = cycle(cases)
        while cases and self._trusted and not self.holds and (self.odds > 0.02 or self.pairs < 24):
            most = min(MOST_PAIRS, len(cases) * (1 if self._keeps_its_luck else MOST_LAPS))
            if (size := min(max(8, self.pairs // 3), most - self.pairs, runs_left() // 2)) <= 0:
                return
            self.pairs += size
            yield [Pick(edits, case) for case in islice(coming, size) for edits in (FIRST, self._best)]

    def observe(self, runs: Sequence[Observation]) -> None:
        """The search's odds assume a provider that does not change. If it has, a steady agent's luck is unchecked."""
        search = self._search
        self._keeps_its_luck |= _keeps_its_luck(search)  # these runs may be the first repeats
        for pair in batched(runs, 2, strict=False):
            for change in case_changes(search.layout, pair):
                self._training.append(change)
                self._first_changes.setdefault(pair[0].case, change)
        for run in runs[::2]:
            if then := next((old for old in search.record.by_case.get(run.case, ()) if old.edits == FIRST), None):
                self._drift += case_changes(search.layout, [then, run])
        drifted = max(odds_of_gain(self._drift), odds_of_gain([-change for change in self._drift])) >= DRIFT_ODDS
        self._trusted &= not (drifted and self._keeps_its_luck)


def _spread(checks_per_case: float) -> float:
    """The standard deviation of a pair's change, if answers vary a good deal."""
    return 0.1 + 0.5 / math.sqrt(checks_per_case)


def _keeps_its_luck(search: Search) -> bool:
    return search.record.deterministic or search.model.noise < STEADY


def _softplus(value: float) -> float:
    return max(value, 0) + math.log1p(math.exp(-abs(value)))
