"""Weighs a candidate's runs against what is known of the current spec."""

from __future__ import annotations

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from nightforge.gate.belief import LEVEL, LOG_ODDS, TINY, Belief, chance, log_likelihood, normalised
from nightforge.gate.layout import Floats, Rows
from nightforge.gate.scenarios import DRAWS, EFFECTS, SAME, SHIFTS, Scenarios, side_effects


@dataclass(frozen=True)
class Posterior:
    """What the runs so far say."""

    odds: float  # the Bayes factor of "it helps" against "it changes nothing"
    gain: float  # expected points
    spread: float  # the gain's standard deviation
    risk: float  # the chance that the edit loses points on the whole
    factors: Floats  # by helpful scenario: the log of its own Bayes factor
    kinds: dict[str, float]  # the chance that it is each kind of helpful edit
    effects: Floats  # by pool: the chance of each effect
    hopes: Floats  # the same, if the edit helps
    likelihood: Floats  # by pool: of its runs, under each effect


class CandidateModel:
    """The candidate's counts, and their likelihood under every scenario."""

    def __init__(self, belief: Belief, bets: Scenarios, targets: Rows) -> None:
        self.belief, self.layout, self.bets = belief, belief.layout, bets
        size = len(self.layout.checks)
        self.named = np.zeros(size, dtype=np.intp)
        self.named[targets] = 1
        self.passes, self.fails = np.zeros(size), np.zeros(size)
        self._ungraded = np.zeros(size)
        self.runs: list[tuple[Rows, Floats]] = []
        self._by_check: dict[int, Floats] = {}  # log-likelihood at each grid point and effect
        self._by_pool: dict[int, Floats] = {}  # the same, summed
        self._by_shift = np.ones((size, len(SHIFTS)))  # by check: likelihood of each shift
        # By scenario, summed over runs: the square of what it stakes on a run, and its squared stakes by check.
        self._overlap = np.zeros((2, len(bets.prior)))
        self._stakes = np.abs(bets.effects @ (DRAWS @ SHIFTS).T)  # by scenario, pool, and target or not
        self.gains = self._gain_by_effect()

    def add(self, rows: Rows, passed: Floats, worth: float) -> None:
        """Count one run of the candidate. `update` brings it into the weighing."""
        self.passes[rows] += worth * passed
        self.fails[rows] += worth * (1 - passed)
        self.runs.append((rows, passed))
        stakes = self._stakes[:, self.layout.pool[rows], self.named[rows]]
        self._overlap += worth * np.array([stakes.sum(axis=1) ** 2, (stakes**2).sum(axis=1)])

    def add_ungraded(self, rows: Rows) -> None:
        """Count a run that could not be graded as failed, for this comparison only: it may have hidden a failure."""
        self.fails[rows] += 1
        self._ungraded[rows] += 1

    def update(self, rows: Rows) -> None:
        """Recompute checks whose counts have changed, for either spec."""
        rows = np.unique(rows[(self.passes + self.fails)[rows] > 0])
        if not len(rows):
            return
        pools = self.layout.pool[rows]
        logs = log_likelihood(self.passes[rows], self.fails[rows], LOG_ODDS[:, None] + SHIFTS)
        by_shift, _ = self.belief.expect(rows, np.exp(logs - logs.max(axis=(1, 2), keepdims=True)))
        by_effect = np.log(by_shift @ DRAWS[self.named[rows]].transpose(0, 2, 1) + TINY)
        for row, pool, new in zip(rows.tolist(), pools.tolist(), by_effect, strict=True):
            self._by_pool[pool] = self._by_pool.get(pool, 0) + new - self._by_check.get(row, 0)
            self._by_check[row] = new
        self._by_shift[rows] = (self.belief.estimate().grid[pools, None] @ by_shift)[:, 0] + TINY

    def weigh(self) -> Posterior:
        bets, helpful = self.bets, len(self.bets.kinds)
        likelihood = self._likelihood()
        # Checks of one run fail together, so a scenario that counts several of them is discounted.
        counted = np.maximum(self._overlap[0] / (self._overlap[1] + TINY), 1)
        discount = 1 + self.belief.correlation * (counted - 1)
        plain = np.log((bets.effects * likelihood).sum(axis=2) + TINY).sum(axis=1)
        factors = (plain - np.log(likelihood[:, SAME] + TINY).sum()) / discount
        up = np.log(bets.prior[:helpful] / bets.prior[:helpful].sum()) + factors[:helpful]
        hopes = np.einsum("s,spe->pe", normalised(up), _shares(bets.effects[:helpful] * likelihood))

        chances, tables = side_effects(self.layout.pools)
        joint = (bets.effects[None] @ tables[:, None]) * likelihood  # by side effect, scenario, pool, effect
        extra = (np.log(joint.sum(axis=3) + TINY).sum(axis=2) - plain) / np.array([[1], [discount.max()]])
        logs = np.log(np.outer(chances, bets.prior)) + factors + extra
        posterior = normalised(logs.ravel())
        effects = _shares(joint).reshape(len(posterior), *likelihood.shape)

        by_pool = (effects * self.gains).sum(axis=2)
        means = by_pool.sum(axis=1)
        sds = np.sqrt(((effects * self.gains**2).sum(axis=2) - by_pool**2).sum(axis=1) + 0.01)
        kinds = dict.fromkeys(bets.kinds, 0.0)
        for kind, share in zip(bets.kinds, posterior.reshape(logs.shape).sum(axis=0), strict=False):
            kinds[kind] += float(share)
        return Posterior(
            odds=float(np.exp(min(np.logaddexp.reduce(np.log(bets.shares) + factors[:helpful]), 50))),
            gain=float(posterior @ means),
            spread=float(np.sqrt(posterior @ (sds**2 + (means - posterior @ means) ** 2))),
            risk=float(posterior @ [NormalDist().cdf(z) for z in -means / sds]),
            factors=factors[:helpful],
            kinds=kinds,
            effects=np.einsum("s,spe->pe", posterior, effects),
            hopes=hopes,
            likelihood=likelihood,
        )

    def shifts(self, posterior: Posterior, rows: Rows) -> Floats:
        """For some checks: the chance of each shift, if the edit helps."""
        given = _shares(DRAWS[self.named[rows]] * self._by_shift[rows, None, :])
        return np.asarray(np.einsum("ce,ces->cs", posterior.hopes[self.layout.pool[rows]], given))

    def adopt(self, posterior: Posterior) -> None:
        """Make the belief one about the candidate."""
        pool = self.layout.pool
        means, squares = DRAWS @ SHIFTS, DRAWS @ SHIFTS**2
        effects = posterior.effects
        shift = effects @ means[0]
        own_shift = (effects @ means.T)[pool, self.named]
        own_variance = (effects @ (squares - means**2).T)[pool, self.named]
        # The candidate's runs are counted below, so each pool's own are taken out of its chances here.
        before = _shares(effects / (posterior.likelihood + 1e-12))
        self.belief.move(means[0] - shift[:, None], before, own_shift, own_variance)
        self._hand_over(np.ones(len(pool)))

    def discard(self, posterior: Posterior) -> None:
        """Count the runs of a rejected candidate for the current spec, as far as it seems to have changed nothing."""
        self._hand_over(posterior.effects[self.layout.pool, SAME])

    def _hand_over(self, trust: Floats) -> None:
        rows = np.flatnonzero(self.passes + self.fails)
        self.belief.count(rows, (trust * self.passes)[rows], (trust * (self.fails - self._ungraded))[rows])
        self.belief.learn_correlation(self.runs)

    def _likelihood(self) -> Floats:
        """By pool: the likelihood of the candidate's counts under each effect, up to a factor."""
        likelihood = np.ones((self.layout.pools, len(EFFECTS)))
        if pools := list(self._by_pool):
            grid = np.log(self.belief.estimate().grid[pools] + TINY)
            logs = np.array(list(self._by_pool.values())) + grid[..., None]
            likelihood[pools] = normalised(logs.reshape(len(pools), -1)).reshape(len(pools), len(LEVEL), -1).sum(axis=1)
        return likelihood

    def _gain_by_effect(self) -> Floats:
        """By pool: the points that each effect would gain."""
        now = self.belief.estimate()
        rates = chance(now.log_odds[:, None] + SHIFTS, (now.own_variance + now.shared_sd**2)[:, None])
        points = self.layout.points[:, None] * (rates - rates[:, SHIFTS == 0])
        gains = np.where(self.named[:, None], points @ DRAWS[1].T, points @ DRAWS[0].T)
        return self.layout.by_pool(np.arange(len(points)), gains)


def _shares(weights: Floats) -> Floats:
    return np.asarray(weights / (weights.sum(axis=-1, keepdims=True) + TINY))
