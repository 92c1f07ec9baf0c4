"""What is known about the current spec: a hierarchical model of each check's chance of passing.

A check's log-odds are its own centre, plus its pool's level, plus a normal offset. The level and the
spread of the offsets are unknown, and are integrated over a grid. So one failure among many passes of
like checks is read as bad luck, and a check picked for having failed is expected to recover.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from nightforge.gate.layout import LONERS, Floats, Layout, Rows

LOG_ODDS = np.linspace(-10, 10, 41)
LEVELS = np.linspace(-5.4, 5.4, 37)
SPREADS = np.array([0.35, 0.9, 1.7, 3.0])  # multiples of a check's own standard deviation
LEVEL, SPREAD = (axis.ravel() for axis in np.meshgrid(LEVELS, SPREADS, indexing="ij"))  # the grid, flattened

FIRST_CENTRE, FIRST_LEVEL_SD, FIRST_OFFSET_SD = 0.2, 3.5, 1.3
FIRST_SPREADS = (0.3, 0.35, 0.2, 0.15)
LATER_SPREADS = (0.1, 0.8, 0.08, 0.02)  # after a commit, when each check's variance holds what was learnt
DRIFT, POOL_DRIFT = 0.03, 0.2  # variance that any accepted edit adds to each check, and to each pool
FIRST_TOGETHER = (0.6, 2.0)  # before any run, checks of a run are taken to correlate by 0.6 / 2.0
TINY = 1e-300


def chance(log_odds: Floats, variance: Floats | float = 0.0) -> Floats:
    """The chance of passing when the log-odds are normal. Nothing is ever certain."""
    return np.asarray(0.003 + 0.994 / (1 + np.exp(-log_odds / np.sqrt(1 + np.pi / 8 * variance))))


def normalised(logs: Floats) -> Floats:
    """Probabilities along the last axis, from their logarithms up to a constant."""
    weights = np.exp(logs - logs.max(axis=-1, keepdims=True))
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def log_likelihood(passes: Floats, fails: Floats, log_odds: Floats) -> Floats:
    """For each check's counts, at each of the log-odds."""
    p = chance(log_odds)
    return np.asarray(np.multiply.outer(passes, np.log(p)) + np.multiply.outer(fails, np.log1p(-p)))


# Normal distributions over LOG_ODDS, by standard deviation and by centre in tenths from -9 to 9.
_SDS = np.geomspace(0.3, 8, 24)
_SD_EDGES = np.sqrt(_SDS[1:] * _SDS[:-1])
_NORMALS = normalised(
    np.maximum(-0.5 * ((LOG_ODDS - np.linspace(-9, 9, 181)[:, None]) / _SDS[:, None, None]) ** 2, -60)
)
_MOMENTS = np.stack([chance(LOG_ODDS), LOG_ODDS, LOG_ODDS**2], axis=1)


@dataclass(frozen=True)
class BeliefEstimate:
    """The posterior: by pool for `grid`, by check for the rest."""

    grid: Floats
    rate: Floats
    log_odds: Floats
    own_variance: Floats
    shared_sd: Floats  # the part of the error in `log_odds` that the whole pool shares


class Belief:
    """A prior carried over from earlier specs, and counts of passes and fails since the last commit."""

    def __init__(self, layout: Layout) -> None:
        size = len(layout.checks)
        self.layout = layout
        self.centre = np.full(size, FIRST_CENTRE)
        self.variance = np.full(size, FIRST_OFFSET_SD**2)
        self.levels = np.tile(normalised(-0.5 * (LEVELS / FIRST_LEVEL_SD) ** 2), (layout.pools, 1))
        self.spreads = np.array(FIRST_SPREADS)
        self.passes, self.fails = np.zeros(size), np.zeros(size)
        self.together = np.array(FIRST_TOGETHER)
        # For counted checks, at each grid point: log-likelihood, then the mean chance, log-odds and square.
        self._fits = np.zeros((size, 4, len(LEVEL)))
        self._estimate: BeliefEstimate | None = None

    @property
    def correlation(self) -> float:
        """How far the checks of one run pass and fail together, from 0 to 1."""
        return float(np.clip(self.together[0] / self.together[1], 0, 1))

    def count(self, rows: Rows, passes: Floats, fails: Floats) -> None:
        """Add outcomes, which may be fractions."""
        np.add.at(self.passes, rows, passes)
        np.add.at(self.fails, rows, fails)
        self._fit(np.unique(rows))

    def learn_correlation(self, runs: list[tuple[Rows, Floats]]) -> None:
        """Learn from whole runs, given as their checks and outcomes."""
        rate = self.estimate().rate
        for rows, passed in runs:
            surprise = passed - rate[rows]
            squares = surprise @ surprise
            self.together += (surprise.sum() ** 2 - squares, (len(rows) - 1) * squares)

    def expect(self, rows: Rows, values: Floats) -> tuple[Floats, Floats]:
        """For each check and grid point: the posterior means of some values, and the likelihood of its counts.

        `values` has a row for each of LOG_ODDS, and may differ by check.
        """
        likelihood = normalised(log_likelihood(self.passes[rows], self.fails[rows], LOG_ODDS))[..., None]
        weighted = np.concatenate([likelihood, likelihood * values], axis=-1)
        centres = np.rint((np.clip(self.centre[rows, None] + LEVEL, -9, 9) + 9) * 10).astype(np.intp)
        sds = np.searchsorted(_SD_EDGES, np.sqrt(self.variance[rows, None]) * SPREAD)
        sums = np.array([_NORMALS[sd, centre] @ w for sd, centre, w in zip(sds, centres, weighted, strict=True)])
        return sums[..., 1:] / sums[..., :1], sums[..., 0]

    def _fit(self, rows: Rows) -> None:
        if len(rows):
            means, likelihood = self.expect(rows, _MOMENTS)
            self._fits[rows, 0], self._fits[rows, 1:] = np.log(likelihood), means.transpose(0, 2, 1)
        self._estimate = None

    def estimate(self) -> BeliefEstimate:
        if self._estimate is None:
            self._estimate = self._summarise()
        return self._estimate

    def _summarise(self) -> BeliefEstimate:
        pool = self.layout.pool
        counted = np.flatnonzero(self.passes + self.fails)
        fits = self._fits[counted]
        grid = self._grid(self.layout.by_pool(counted, fits[:, 0]))
        level = grid @ LEVEL
        level_sd = np.sqrt(np.maximum(grid @ LEVEL**2 - level**2, 1e-3))

        log_odds, shared = self.centre + level[pool], level_sd[pool]
        own = self.variance * (grid @ SPREAD**2)[pool]
        rate = chance(log_odds, own + shared**2)

        weights = grid[pool[counted]]
        rate[counted], mean, square = np.einsum("ck,cvk->vc", weights, fits[:, 1:])
        covariance = (weights * fits[:, 2]) @ LEVEL - mean * level[pool[counted]]
        log_odds[counted], shared[counted] = mean, covariance / shared[counted]
        own[counted] = np.maximum(square - mean**2 - shared[counted] ** 2, 0.01)
        return BeliefEstimate(grid, rate, log_odds, own, shared)

    def _grid(self, likelihood: Floats) -> Floats:
        """Each pool's posterior. What the other pools say about the spread counts for half."""
        logs = likelihood.reshape(-1, len(LEVELS), len(SPREADS)) + np.log(self.levels + TINY)[..., None]
        by_spread = np.logaddexp.reduce(logs, axis=1)
        by_spread[LONERS] = 0
        others = (by_spread.sum(axis=0) - by_spread) / 2
        others[LONERS] = 0
        spreads = 0.9 * normalised(np.log(self.spreads) + others) + 0.1 * self.spreads
        return normalised((logs + np.log(spreads)[:, None, :]).reshape(len(logs), -1))

    def move(self, shifts: Floats, chances: Floats, own_shift: Floats, own_variance: Floats) -> None:
        """Turn the posterior into the prior for an edited spec.

        Each pool moves by one of `shifts[pool]`, with `chances[pool]`; each check moves further by itself.
        """
        now = self.estimate()
        level_variance = self.layout.mean_by_pool(now.shared_sd**2) + POOL_DRIFT
        offsets = LEVELS - shifts[..., None]
        self.levels = np.einsum("pe,pel->pl", chances, normalised(-0.5 * offsets**2 / level_variance[:, None, None]))
        self.centre = np.clip(now.log_odds + own_shift, -7, 7)
        self.variance = np.minimum(now.own_variance + own_variance + DRIFT, 16)
        self.spreads = np.array(LATER_SPREADS)
        self.passes, self.fails = np.zeros_like(self.passes), np.zeros_like(self.fails)
        self._estimate = None

    def dump(self) -> dict[str, Any]:
        names = ("centre", "variance", "levels", "spreads", "passes", "fails", "together")
        return {name: getattr(self, name).tolist() for name in names}

    def load(self, state: dict[str, Any]) -> None:
        for name, values in state.items():
            setattr(self, name, np.array(values, dtype=float))
        self._fit(np.flatnonzero(self.passes + self.fails))
