"""The suite as arrays: one row per check, and pools of checks that tend to move together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from nightforge.gate.evidence import Check

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]
LONERS = 0  # the pool of checks that resemble no other
MOST_POOLS = 200  # bounds the work of a round; checks of smaller pools count as loners


class Layout:
    """Checks share a pool if they make the same code check or, failing that, are worded alike."""

    def __init__(self, cases: Mapping[str, Sequence[Check]]) -> None:
        self.cases = {case: checks for case, checks in cases.items() if checks}
        self.checks = [check for checks in self.cases.values() for check in checks]
        self.row = {check.id: row for row, check in enumerate(self.checks)}
        self.case_of = [case for case, checks in self.cases.items() for _ in checks]
        self.rows = {case: np.array([self.row[c.id] for c in checks]) for case, checks in self.cases.items()}
        self.weights: Floats = np.array([check.weight for check in self.checks], dtype=float)
        self.points: Floats = 100 * self.weights / (self.weights.sum() or 1.0)

        tests = Counter(check.test for check in self.checks if check.test)
        keys = [("test", c.test) if tests[c.test] > 1 else ("wording", c.wording) for c in self.checks]
        shared = [key for key, size in Counter(keys).most_common(MOST_POOLS) if size > 1]
        numbers = {key: number for number, key in enumerate(shared, LONERS + 1)}
        self.pool: Rows = np.array([numbers.get(key, LONERS) for key in keys], dtype=np.intp)
        self.pools = len(shared) + 1

    def by_pool(self, rows: Rows, values: Floats) -> Floats:
        """Sum the values of some rows within each pool."""
        sums = np.zeros((self.pools, *values.shape[1:]))
        if len(rows):
            order = np.argsort(self.pool[rows], kind="stable")
            present, starts = np.unique(self.pool[rows][order], return_index=True)
            sums[present] = np.add.reduceat(values[order], starts)
        return sums

    def mean_by_pool(self, values: Floats) -> Floats:
        """Average a value of every check within each pool."""
        sizes = np.bincount(self.pool, minlength=self.pools)
        return np.asarray(np.bincount(self.pool, values, self.pools) / np.maximum(sizes, 1))
