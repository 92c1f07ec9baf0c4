"""How many runs an edit gets before the next is proposed."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from statistics import fmean

from nightforge.search.record import Pick
from nightforge.search.search import LIKELY, Search

RUNS_PER_EDIT = 3.5
"""Where a proposal costs as much as a run. Later rounds go on testing an edit, so its own can be few."""
LARGEST_ROUND, MOST_RUNS = 16, 64
NEGLIGIBLE = 0.01
"""Points that a run must be worth, however many are left."""
LAST_SHARE = 0.06
"""Of the search's runs: kept for the edits that are still in doubt when the proposals end."""
TELLING_RUNS = 8
LARGE_GAIN, SPOT_CHECKS, EXTRA_ROUNDS = 10.0, 6, 3
ALONE_AT_FIRST, MOST_AT_ONCE = 2, 8
"""The first edits tend to be large, and change what fails, so each waits for the one before."""


class Pace:
    """Weighs another round of runs against another proposal. A round of `least_round` runs takes no longer than one."""

    def __init__(
        self, search: Search, runs_left: Callable[[], int], least_round: Callable[[], int] = lambda: 1
    ) -> None:
        self._search, self._runs_left, self._least_round = search, runs_left, least_round
        self._first_rounds, self._runs_per_edit = list[float](), math.inf

    def is_on_a_plateau(self, fruitless: int, plateau: int) -> bool:
        """Whether so many iterations without a gain end the search. Those with few runs say less, and count less."""
        return 0 < 4 * plateau <= fruitless * min(1.0, self._runs_per_edit / TELLING_RUNS)

    def edits_at_once(self, proposals_left: int) -> int:
        """How many new edits it takes to fill a round. Where proposals are dear, one does."""
        if len(self._first_rounds) < ALONE_AT_FIRST:
            return 1
        fill = min(self._least_round(), self._runs_left() / 3) / self._runs_per_edit
        return max(1, min(int(fill), MOST_AT_ONCE, proposals_left))

    def rounds(self, edits: Sequence[int], proposal_cost: float, proposals_left: int) -> Iterator[list[Pick]]:
        """Rounds for new edits. They go on while a run is worth more than with another edit, proposal included.

        `proposal_cost` is in runs. Where the proposals run out before the runs do, runs are worth that much less.
        """
        search, usual, count = self._search, RUNS_PER_EDIT * math.sqrt(max(1.0, proposal_cost)), len(edits)
        affordable = max(usual, (self._runs_left() - proposal_cost * proposals_left) / (proposals_left + count))
        own = count * round(min(max(usual, affordable / 3), LARGEST_ROUND))
        size, made = max(search.width, own, min(self._least_round(), round(count * affordable))), 0
        self._runs_per_edit, most = affordable, count * min(4 * affordable, MOST_RUNS)
        picks, value = search.next_round(min(size, self._runs_left()), newest=edits)
        self._first_rounds.append(value)
        price = fmean(self._first_rounds[-20:]) * (usual / affordable) ** 2 * usual / (usual + proposal_cost)
        while picks and (not made or (value > max(price, NEGLIGIBLE) and made < most)):
            yield picks
            made += len(picks)
            picks, value = search.next_round(min(size, self._runs_left()))
        for edit in edits:
            yield from self._until_sure(edit, max(search.width, SPOT_CHECKS))
            if picks := self._spot_check(edit)[: self._runs_left()]:
                yield picks

    def _until_sure(self, edit: int, size: int) -> Iterator[list[Pick]]:
        """More runs for a promising edit that removes the owner's text, since that needs more than even odds."""
        search = self._search
        for _ in range(EXTRA_ROUNDS if search.terms[edit].removes_owners_text else 0):
            found = search.evidence(edit)
            if found.kept or found.chance < LIKELY or found.gain < LARGE_GAIN / 2:
                return
            if picks := search.next_round(min(size, self._runs_left()), newest=[edit])[0]:
                yield picks

    def _spot_check(self, edit: int) -> list[Pick]:
        """Runs where a large gain has not been tested. A classifier that gives one label more gives the others less."""
        search, layout = self._search, self._search.layout
        if edit not in search.kept or search.evidence(edit).gain < LARGE_GAIN:
            return []
        pools = {case: set(layout.pool[rows].tolist()) for case, rows in layout.rows.items()}
        tested = {pool for run in search.record.runs if edit in run.edits for pool in pools[run.case]}
        cases = (case for case in search.order if not pools[case] <= tested and search.may_run(search.kept, case))
        return [Pick(search.kept, case) for case in islice(cases, max(search.width, SPOT_CHECKS))]

    def last_rounds(self) -> Iterator[list[Pick]]:
        """The rounds after the last proposal."""
        made = 0
        while made < 2 * MOST_RUNS:
            size = max(self._search.width, self._least_round(), min(LARGEST_ROUND, max(4, self._runs_left() // 4)))
            picks, value = self._search.next_round(min(size, self._runs_left()))
            if not picks or value < NEGLIGIBLE:
                return
            yield picks
            made += len(picks)
