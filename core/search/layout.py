"""The suite as arrays: one row for each check, and pools of checks that tend to move together."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]
MOST_POOLS = 100
"""This bounds the work of a round. Smaller pools beyond it share the last few."""
SPARE_POOLS = 16


@dataclass(frozen=True)
class Check:
    """One assertion of one case."""

    id: str
    wording: str
    """Equal for assertions that are worded alike."""
    test: str
    """Equal for assertions that make the same code check, and empty for judged ones."""
    weight: float
    guard: bool = False


class Layout:
    """Checks share a pool if they make the same code check or, failing that, are worded alike apart from numbers."""

    def __init__(self, cases: Mapping[str, Sequence[Check]]) -> None:
        self.cases = {case: checks for case, checks in cases.items() if checks}
        self.checks = [check for checks in self.cases.values() for check in checks]
        self.row = {check.id: row for row, check in enumerate(self.checks)}
        self.case_of = [case for case, checks in self.cases.items() for _ in checks]
        self.rows = {case: np.array([self.row[c.id] for c in checks]) for case, checks in self.cases.items()}
        weights = np.array([check.weight for check in self.checks], dtype=float)
        self.points: Floats = 100 * weights / (weights.sum() or 1.0)

        tests = Counter(check.test for check in self.checks if check.test)
        keys = [(c.guard, c.test if tests[c.test] > 1 else re.sub(r"\d+", "#", c.wording)) for c in self.checks]
        own = MOST_POOLS - SPARE_POOLS
        ranks = {key: rank for rank, (key, _) in enumerate(Counter(keys).most_common())}
        self.pool: Rows = np.array([min(ranks[key], own + ranks[key] % SPARE_POOLS) for key in keys], dtype=np.intp)
        self.pools = int(self.pool.max(initial=0)) + 1
        self.pool_points: Floats = self.by_pool(self.points)
        self.guard_pools = self.by_pool(np.array([not check.guard for check in self.checks], dtype=float)) == 0

    def by_pool(self, values: Floats) -> Floats:
        """The sum within each pool of a value for each check."""
        return np.asarray(np.bincount(self.pool, values, self.pools), dtype=float)
