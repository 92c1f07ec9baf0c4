"""The test for a cheaper edit: does the score hold? Both specs run the same cases, in a random order."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from nightforge.gate.evidence import Observation, Round
from nightforge.gate.layout import Layout
from nightforge.gate.record import Repeats, RunRecord

Z = 2.2  # standard errors: stricter than the 1.64 of a single one-sided 5% test, since the result is read repeatedly
FIRST_PAIRS = 16


class NonInferiorityTest:
    """A non-inferiority test on paired runs."""

    def __init__(
        self, layout: Layout, cases: Sequence[str], current: RunRecord, candidate: RunRecord, noisy: bool
    ) -> None:
        self.layout, self.cases, self.noisy = layout, cases, noisy
        # A noisy agent's earlier runs were picked by their outcomes, so only fresh ones count.
        self.current, self.candidate = (RunRecord(), RunRecord()) if noisy else (current, candidate)
        self.pairs = 0  # asked for so far

    def observe(self, current: Sequence[Observation], candidate: Sequence[Observation]) -> None:
        if self.noisy:
            for record, runs in ((self.current, current), (self.candidate, candidate)):
                for run in runs:
                    if run.passed is None and record is self.candidate:  # it may have hidden a failure
                        run = replace(run, passed=(False,) * len(self.layout.cases[run.case]))
                    record.add(run, Repeats(known_deterministic=False))

    def holds(self, margin: float) -> bool:
        """Whether a loss of the margin is ruled out, and the measured loss is half of it at most."""
        change, error = self.change()
        return change >= -margin / 2 and change - self._allowance(error, self.pairs) >= -margin

    def hopeless(self, margin: float, most: int) -> bool:
        """Whether `most` pairs would fall short even if the rest went somewhat better."""
        change, error = self.change()
        if math.isinf(error):
            return self.pairs > 0
        final = self._allowance(error * math.sqrt(self.pairs / most), most)
        return min(change + 1.5 * error, max(change, 0)) - final < -margin

    def _allowance(self, error: float, pairs: int) -> float:
        """Equal results on a few runs do not show that all would be equal: allow for one that moves by a third."""
        return Z * (1 + 1 / min(max(pairs, 1), len(self.cases))) * max(error, 100 / 3 / max(pairs, 1))

    def widen(self, most: int) -> bool:
        """Take in more pairs, if there are any."""
        before = self.pairs
        self.pairs = min(max(FIRST_PAIRS, before * 3 // 2), most if self.noisy else min(most, len(self.cases)))
        return self.pairs > before

    def missing(self) -> Round:
        wanted = Round()
        laps, rest = divmod(self.pairs, len(self.cases))
        for place, case in enumerate(self.cases[: self.pairs]):
            if not (self.current.broken(case) or self.candidate.broken(case)):
                runs = laps + (place < rest)
                wanted.current.extend([case] * (runs - self.current.count(case)))
                wanted.candidate.extend([case] * (runs - self.candidate.count(case)))
        return wanted

    def change(self) -> tuple[float, float]:
        """The change in points, and its standard error."""
        moves, weights = [], []
        for case in self.cases[: self.pairs]:
            if case in self.current.runs and case in self.candidate.runs:
                points = self.layout.points[self.layout.rows[case]]
                moves.append(float(points @ self.candidate.rates(case) - points @ self.current.rates(case)))
                weights.append(float(points.sum()))
        if len(moves) < 2:
            return 100 * sum(moves) / (sum(weights) or 1), math.inf
        total, n = sum(weights), len(moves)
        mean = sum(moves) / total
        squares = sum((move - mean * weight) ** 2 for move, weight in zip(moves, weights, strict=True))
        return 100 * mean, 100 * math.sqrt(squares * n / (n - 1)) / total
