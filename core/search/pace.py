"""How many runs an edit gets before the next is proposed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from statistics import fmean

from nightforge.search.record import Pick
from nightforge.search.search import Search

RUNS_PER_EDIT = 3.5
"""Where a proposal costs as much as a run. Later rounds go on testing an edit, so its own can be few."""
LARGEST_ROUND, MOST_RUNS = 16, 64
NEGLIGIBLE = 0.01
"""Points that a run must be worth, however many are left."""
LAST_SHARE = 0.06
"""Of the search's runs: kept for the edits that are still in doubt when the proposals end."""


class Pace:
    """Weighs another round of runs against another proposal."""

    def __init__(self, search: Search, runs_left: Callable[[], int]) -> None:
        self._search, self._runs_left, self._first_rounds = search, runs_left, list[float]()

    def rounds(self, edit: int, proposal_cost: float, proposals_left: int) -> Iterator[list[Pick]]:
        """An edit's rounds. They go on while a run is worth more than it would be with a new edit, proposal included.

        `proposal_cost` is in runs. Where the proposals run out before the runs do, runs are worth that much less.
        """
        search, usual = self._search, RUNS_PER_EDIT * math.sqrt(max(1.0, proposal_cost))
        affordable = max(usual, (self._runs_left() - proposal_cost * proposals_left) / (proposals_left + 1))
        size, made = max(search.width, round(min(max(usual, affordable / 3), LARGEST_ROUND))), 0
        picks, value = search.next_round(min(size, self._runs_left()), newest=edit)
        self._first_rounds.append(value)
        price = fmean(self._first_rounds[-20:]) * (usual / affordable) ** 2 * usual / (usual + proposal_cost)
        while picks and (not made or (value > max(price, NEGLIGIBLE) and made < min(4 * affordable, MOST_RUNS))):
            yield picks
            made += len(picks)
            picks, value = search.next_round(min(size, self._runs_left()))

    def last_rounds(self) -> Iterator[list[Pick]]:
        """The rounds after the last proposal."""
        made = 0
        while made < 2 * MOST_RUNS:
            size = max(self._search.width, min(LARGEST_ROUND, max(4, self._runs_left() // 4)))
            picks, value = self._search.next_round(min(size, self._runs_left()))
            if not picks or value < NEGLIGIBLE:
                return
            yield picks
            made += len(picks)
