"""One model of all the night's runs, whichever edits each was made with.

A check passes when its latent value is above zero; a graded check's score is that value, rescaled. The value is the sum
of its pool's level, each applied edit's effect on that pool, the check's own deviation from each of those, and noise.
The deviations let one lucky case count as one case, however often it is run. Expectation propagation fits the model:
each outcome, and each effect's prior, is stood in for by a normal factor, which is refined in turn.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nightforge.search import effects
from nightforge.search.layout import Floats, Layout, Rows

LINK = 1.702
"""With this slope, the logistic curve is within 0.01 of the normal distribution."""
LEVEL_SD = 0.9
SHAKE, UNEVEN = 0.17, 0.35
"""The standard deviation of a check's own response to any edit, and what aiming at its pool adds to that."""
PASSES, DAMPING, SPARE_COLUMNS = 3, 0.7, 6


def sigmoid(value: Floats) -> Floats:
    return np.asarray(0.5 + 0.5 * np.tanh(value / 2))


class EffectModel:
    """Column 0 is the level, and each edit under study has a column. A retired edit's effect counts as known."""

    def __init__(self, layout: Layout) -> None:
        self.layout, pools = layout, layout.pools
        self.columns: dict[int, int] = {}
        """By edit."""
        self.aims, self.vouched = np.zeros((1, pools)), np.zeros(1)
        self.retired: dict[int, tuple[Floats, Floats]] = {}
        """By edit: the mean and variance of its effect on each pool."""
        self.tally = np.zeros(effects.TALLY_SIZE)
        self.noise, self.graded, self.scale = 0.6, np.zeros(pools, dtype=bool), 0.3
        """The share of a check's variance that is drawn anew in each run; the graded pools, and their scores' scale."""
        self._outcomes: dict[int, list[int]] = defaultdict(list)
        self._applied: list[frozenset[int]] = [frozenset()]
        self._design, self._pool_of = np.zeros((1, 1)), np.zeros(1, dtype=np.intp)
        self._score, self._offset, self._doubt, self._tau, self._eta = (np.zeros(1) for _ in range(5))
        self._pairs = np.zeros(2)
        self._fitted_size, self._stale = 0, set[int]()
        self._resize(SPARE_COLUMNS)

    def add_edit(self, edit: int, aims: Floats, vouched: bool) -> None:
        if len(self.columns) + 1 == len(self.aims):
            self._resize(len(self.aims) + SPARE_COLUMNS)
        column = self.columns[edit] = min(set(range(1, len(self.aims))) - set(self.columns.values()))
        self.aims[column], self.vouched[column] = aims, vouched
        self._prior[:, :, column] = [[4.0], [0.0]]
        for _ in range(2):
            self._solve()
            self._refit_priors(1.0)
        self._solve()

    def retire(self, edit: int) -> None:
        """Stop studying an edit. Its runs still count, with its effect as it is now known."""
        self.tally += self.posterior.counts[list(self.columns).index(edit)]
        column = self.columns.pop(edit)
        mean, variance = (
            self.mean[:, column].copy(),
            self.covariance[:, column, column] + self._own_variances()[:, column],
        )
        self.retired[edit] = mean, variance
        used = np.flatnonzero(self._design[:, column])
        self._offset[used] += mean[self._pool_of[used]]
        self._doubt[used] += variance[self._pool_of[used]]
        self._eta[used] -= self._tau[used] * mean[self._pool_of[used]]
        self._design[:, column] = 0
        self._summarise([row for row, outcomes in self._outcomes.items() if self._blocks[row][1][column, column]])
        self._solve()
        self._refit_priors(DAMPING)

    def observe(self, runs: Iterable[tuple[frozenset[int], Rows, Sequence[float]]]) -> None:
        """Take in runs, each as its edits, its checks and their scores, and fit the model again."""
        new = [
            (edits, row, score)
            for edits, rows, scores in runs
            for row, score in zip(rows.tolist(), scores, strict=True)
        ]
        if not new:
            return
        applied, rows, scores = zip(*new, strict=True)
        pools, first = self.layout.pool[list(rows)], len(self._score)
        design = {edits: self.design(edits) for edits in set(applied)}
        known = {edits: self.known_effects(edits) for edits in design}
        self._design = np.vstack([self._design, [design[edits] for edits in applied]])
        self._pool_of, self._score = np.append(self._pool_of, pools), np.append(self._score, scores)
        offsets = np.array([known[edits][:, pool] for edits, pool in zip(applied, pools, strict=True)])
        self._offset, self._doubt = np.append(self._offset, offsets[:, 0]), np.append(self._doubt, offsets[:, 1])
        self._tau, self._eta = (np.append(sites, np.zeros(len(new))) for sites in (self._tau, self._eta))
        self._applied += applied
        self.graded[pools[[0 < score < 1 for score in scores]]] = True
        for number, row in enumerate(rows, first):
            self._outcomes[row].append(number)
        everything = len(self._score) > 1.25 * self._fitted_size
        if everything:
            self._fitted_size = len(self._score)
            self._learn_noise()
        self._fit(list(self._outcomes) if everything else list(set(rows)), PASSES + 2 * (len(new) > first))

    def design(self, edits: Collection[int]) -> Floats:
        vector = np.zeros(len(self.aims))
        vector[[0, *(self.columns[edit] for edit in edits if edit in self.columns)]] = 1
        return vector

    def known_effects(self, edits: Collection[int]) -> Floats:
        """By pool: the summed means, then variances, of those of these edits that are retired."""
        return sum((np.array(self.retired[e]) for e in edits if e in self.retired), np.zeros((2, self.layout.pools)))

    def expected_score(self, latent: Floats, variance: Floats | float, pools: Rows | slice) -> Floats:
        """From latent values whose last axis runs over these pools."""
        passing = sigmoid(LINK * latent / np.sqrt(variance))
        if not self.graded.any():
            return passing
        return np.where(self.graded[pools], np.clip(0.5 + self.scale * latent, 0, 1), passing)

    def level(self, edits: Collection[int]) -> tuple[Floats, Floats]:
        """By pool: the mean and variance of the latent value of a check that was never run, with these edits."""
        x, known = self.design(edits), self.known_effects(edits)
        return self.mean @ x + known[0], self.covariance @ x @ x + self._own_variances() @ x + self.noise + known[1]

    def predict(self, rows: Sequence[int], subsets: Sequence[frozenset[int]]) -> tuple[Floats, Floats, Floats]:
        """By check and subset: a run's latent mean and variance, and its covariance with each of the pool's effects."""
        pools, x = self.layout.pool[list(rows)], np.array([self.design(edits) for edits in subsets])
        own, size = self._own_variances(), len(self.aims)
        unseen = {pool: (np.eye(size), np.diag(own[pool]), np.zeros(size)) for pool in set(pools.tolist())}
        blocks = [
            self._blocks[row][2:] if row in self._blocks else unseen[pool]
            for row, pool in zip(rows, pools, strict=True)
        ]
        transfer, spread, deviation = (np.array(part) for part in zip(*blocks, strict=True))
        mean, variance, cross = self._latents(x, pools, transfer, spread, deviation)
        known = np.array([self.known_effects(edits)[0] for edits in subsets]).T[pools]
        return mean + known, variance + self.noise, cross

    def _latents(
        self, x: Floats, pools: Rows, transfer: Floats, spread: Floats, own: Floats
    ) -> tuple[Floats, Floats, Floats]:
        through = x @ transfer
        cross = through @ self.covariance[pools]
        mean = (through * self.mean[pools, None]).sum(axis=2) + (x * own[:, None]).sum(axis=2)
        return mean, (cross * through).sum(axis=2) + ((x @ spread) * x).sum(axis=2), cross

    def _own_variances(self) -> Floats:
        """By pool and column: the variance of a check's own deviation."""
        variances = (SHAKE + UNEVEN * self.aims.T) ** 2
        variances[:, 0] = max(0.05, 1 - self.noise)
        return np.asarray(variances)

    def _resize(self, size: int) -> None:
        more, pools = size - len(self.aims), self.layout.pools
        self.aims, self.vouched = np.pad(self.aims, ((0, more), (0, 0))), np.pad(self.vouched, (0, more))
        self._design = np.pad(self._design, ((0, 0), (0, more)))
        old = getattr(self, "_prior", np.array([[[1 / LEVEL_SD**2]] * pools, [[0.0]] * pools]))
        self._prior: Floats = np.concatenate([old, np.broadcast_to([[[4.0]], [[0.0]]], (2, pools, more))], axis=2)
        self._precision, self._shift = np.zeros((pools, size, size)), np.zeros((pools, size))
        self._blocks: dict[int, tuple[Floats, ...]] = {}
        self._summarise(list(self._outcomes))
        self._solve()

    def _padded(self, rows: Sequence[int]) -> Rows:
        """By check: its outcomes' numbers. Number 0 fills the rest, and counts for nothing."""
        numbers = np.zeros((len(rows), max(len(self._outcomes[row]) for row in rows)), dtype=np.intp)
        for line, row in zip(numbers, rows, strict=True):
            line[: len(self._outcomes[row])] = self._outcomes[row]
        return numbers

    def _summarise(self, rows: Sequence[int]) -> tuple[NDArray[Any], ...]:
        """Integrate out each check's own deviations, and hand what its outcomes then say to its pool."""
        if not rows:
            return ()
        numbers, pools, identity = self._padded(rows), self.layout.pool[list(rows)], np.eye(len(self.aims))
        x = self._design[numbers]
        gram, pull = (x * self._tau[numbers, None]).transpose(0, 2, 1) @ x, (x * self._eta[numbers, None]).sum(axis=1)
        spread = np.linalg.inv(gram + identity / self._own_variances()[pools, None])
        transfer = identity - spread @ gram
        precision, shift, own = gram @ transfer, (pull[:, None] @ transfer)[:, 0], (spread @ pull[..., None])[..., 0]
        for place, (row, pool) in enumerate(zip(rows, pools.tolist(), strict=True)):
            old = self._blocks.get(row, (0, 0))
            self._shift[pool] += shift[place] - old[0]
            self._precision[pool] += precision[place] - old[1]
            self._blocks[row] = tuple(part[place].copy() for part in (shift, precision, transfer, spread, own))
        return numbers, x, transfer, spread, own

    def _solve(self) -> None:
        self.covariance = np.linalg.inv(self._precision + self._prior[0][:, None] * np.eye(len(self.aims)))
        self.mean = (self.covariance @ (self._shift + self._prior[1])[..., None])[..., 0]

    def _fit(self, rows: Sequence[int], passes: int) -> None:
        pools = self.layout.pool[list(rows)]
        numbers, x, *parts = self._summarise(rows)
        for _ in range(passes):
            self._solve()
            mean, variance, _ = self._latents(x, pools, *parts)
            real = numbers > 0
            self._refit_outcomes(numbers[real].astype(np.intp), mean[real], variance[real])
            numbers, x, *parts = self._summarise(rows)
            self._solve()
            self._refit_priors(DAMPING)
        self._solve()

    def _refit_outcomes(self, numbers: Rows, mean: Floats, variance: Floats) -> None:
        """Each factor is set so that the fit has the moments that it would have with the real outcome in its place."""
        tau, eta, score = self._tau[numbers], self._eta[numbers], self._score[numbers]
        without = 1 / np.maximum(1 / variance - tau, 1e-2)
        centre, noise, offset = (
            without * (mean / variance - eta),
            self.noise + self._doubt[numbers],
            self._offset[numbers],
        )
        slope = LINK / np.sqrt(without + noise)
        chance = sigmoid(slope * (centre + offset))
        pull, bend = slope * (score - chance), slope**2 * chance * (1 - chance)
        new_tau = bend / (1 - bend * without)
        new_eta = new_tau * centre + pull * (1 + new_tau * without)
        graded = self.graded[self._pool_of[numbers]]
        new_tau, new_eta = (
            np.where(graded, 1 / noise, new_tau),
            np.where(graded, ((score - 0.5) / self.scale - offset) / noise, new_eta),
        )
        step = np.where(graded | (tau == 0), 1.0, DAMPING)
        self._tau[numbers], self._eta[numbers] = tau + step * (new_tau - tau), eta + step * (new_eta - eta)

    def _refit_priors(self, step: float) -> None:
        levels = self.mean[:, 0]
        self._prior[1, :, 0] = levels.sum() / (len(levels) + 1) * self._prior[0, :, 0]
        columns = list(self.columns.values())
        variance, (tau, eta) = self.covariance[:, columns, columns], self._prior[:, :, columns]
        precision, shift = np.maximum(1 / variance - tau, 1e-9).T, (self.mean[:, columns] / variance - eta).T
        last = getattr(self, "posterior", None)
        tally = self.tally + (last.counts.sum(axis=0) if last else 0)
        found = self.posterior = effects.weigh(precision, shift, self.aims[columns], self.vouched[columns], tally)
        mean = found.expect(found.means)
        new_tau = np.maximum(1 / (found.expect(found.means**2 + found.variances) - mean**2) - precision, 0.5)
        new_eta = mean * (new_tau + precision) - shift
        self._prior[:, :, columns] += step * (np.array([new_tau.T, new_eta.T]) - (tau, eta))

    def _learn_noise(self) -> None:
        """Compare how often a check's consecutive outcomes differ with how often different checks' of its pool do."""
        pairs = np.array(
            [pair for numbers in self._outcomes.values() for pair in pairwise(numbers)],
            dtype=np.intp,
        ).reshape(-1, 2)
        graded = self.graded[self._pool_of[1:]]
        if graded.any():
            means = np.bincount(self._pool_of[1:], self._score[1:]) / np.maximum(np.bincount(self._pool_of[1:]), 1)
            self.scale = max(0.05, float((self._score[1:] - means[self._pool_of[1:]])[graded].std()))
        pools = self._pool_of[pairs[:, 0]]
        before, after = self._design[pairs[:, 0]], self._design[pairs[:, 1]]
        moved = (np.abs(before - after) * (self.mean[pools] ** 2 + self.covariance[pools].diagonal(0, 1, 2))).sum(
            axis=1
        )
        calm = moved + self._doubt[pairs].sum(axis=1) + np.diff(self._offset[pairs], axis=1)[:, 0] ** 2 < 0.15
        rate = sigmoid(LINK * ((before * self.mean[pools]).sum(axis=1) + self._offset[pairs[:, 0]]))
        expected = 2 * np.where(self.graded[pools], self.scale**2, rate * (1 - rate))[calm].sum()
        differed = (np.diff(self._score[pairs], axis=1)[calm] ** 2).sum()
        ratio = min(1.0, (differed + 1.2) / (expected + 2))
        self.noise = float(np.clip(ratio if graded.mean() > 0.5 else 1 - np.cos(np.pi * ratio / 2), 0.06, 0.9))
