"""The test for a cheaper edit: does the score hold? Both specs run the same cases, in a random order."""

import math
import random
from collections.abc import Callable, Iterator
from itertools import cycle, islice

from nightforge.gate.proof import case_changes
from nightforge.search.record import Pick
from nightforge.search.search import Search

Z = 2.2
"""Standard errors: more than the 1.64 of a one-sided 5% test, since the result is read after each round."""
FIRST_PAIRS, MOST_PAIRS = 16, 250


class NonInferiorityTest:
    """Compares the best spec with and without one edit, on fresh pairs of runs."""

    def __init__(self, search: Search, edit: int, margin: float) -> None:
        self._search, self._margin = search, margin
        self._specs = search.kept, search.with_edit(edit)
        self._changes: list[float] = []
        self.holds = False

    @property
    def loss(self) -> float:
        """What the edit takes from the margin: its measured loss, and half a standard error for its luck."""
        change, error = self._change()
        return max(0.0, error / 2 - change)

    def rounds(self, runs_left: Callable[[], int]) -> Iterator[list[Pick]]:
        """An edit that does not fit gets no runs. Cases that keep failing to run stay in: it may be why they do."""
        search = self._search
        quoted = search.quoted(self._specs[0] | self._specs[1])
        cases = [case for case in search.order if case not in quoted and self._specs[0] != self._specs[1]]
        random.Random(len(search.record.runs)).shuffle(cases)
        most = min(
            max(24, min(runs_left() // 12, MOST_PAIRS)), len(cases) if search.record.deterministic else MOST_PAIRS
        )
        coming, asked = cycle(cases), 0
        while cases and (size := min(max(FIRST_PAIRS, asked // 2), most - asked, runs_left() // 2)) > 0:
            first, asked = len(search.record.runs), asked + size
            yield [Pick(edits, case) for case in islice(coming, size) for edits in self._specs]
            self._changes += [100 * change for change in case_changes(search.layout, search.record.runs[first:])]
            (change, error), pairs = self._change(), len(self._changes)
            self.holds = change >= -self._margin / 2 and change - _allowance(error, pairs) >= -self._margin
            hope = min(change + 1.5 * error, max(change, 0)) - _allowance(error * math.sqrt(pairs / most), most)
            if self.holds or not hope >= -self._margin:
                return

    def _change(self) -> tuple[float, float]:
        """In points, with its standard error."""
        if (pairs := len(self._changes)) < 2:
            return 0.0, math.inf
        mean = sum(self._changes) / pairs
        return mean, math.sqrt(sum((change - mean) ** 2 for change in self._changes) / (pairs - 1) / pairs)


def _allowance(error: float, pairs: int) -> float:
    """Equal results on a few runs do not show that all would be equal: allow for one that moves by a third."""
    return Z * (1 + 1 / max(pairs, 1)) * max(error, 100 / 3 / max(pairs, 1))
