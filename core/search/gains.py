"""From the model's effects to points: what each edit adds to the best spec, and which runs would tell most."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from nightforge.search.layout import Floats
from nightforge.search.model import LINK, EffectModel, sigmoid

LEAST_GAIN = 0.3
"""An edit that adds fewer points than this is not worth its words."""


@dataclass(frozen=True)
class Gains:
    """By edit under study, in the order of the model's columns."""

    mean: Floats
    spread: Floats
    chance: Floats
    """That it gains LEAST_GAIN or more."""
    by_pool: Floats
    slopes: Floats
    """By edit and pool: how many points of expected gain a unit of newly found effect is worth."""

    @property
    def worth_knowing(self) -> Floats:
        """The points that knowing an edit's gain exactly would add, by deciding on it better."""
        distance = np.abs(self.mean - LEAST_GAIN) / self.spread
        return np.asarray(self.spread * np.log1p(np.exp(-LINK * distance)) / LINK)


def gains(model: EffectModel, kept: Collection[int]) -> Gains:
    """Each edit's gain on unseen cases, beside the other kept edits."""
    found, columns = model.posterior, list(model.columns.values())
    level, variance = model.level(kept)
    without = level - model.design(kept)[columns, None] * model.mean[:, columns].T

    def points(shift: Floats | float) -> Floats:
        latent = np.moveaxis(without[:, None, :, None] + shift, 2, 3)
        return np.moveaxis(model.expected_score(latent, variance, slice(None)) * model.layout.pool_points, 3, 2)

    step = np.sqrt(found.variances)
    high, low = points(found.means + step), points(found.means - step)
    gained, half = (high + low) / 2 - points(0.0), (high - low) / 2
    pool_gain, pool_effect = ((found.chances * values).sum(axis=3) for values in (gained, found.means))
    kind_mean = pool_gain.sum(axis=2)
    kind_variance = ((found.chances * (gained**2 + half**2)).sum(axis=3) - pool_gain**2).sum(axis=2) + 1e-4
    mean = (found.kinds * kind_mean).sum(axis=1)
    apart = kind_mean - mean[:, None]
    together = (found.chances * (gained * found.means + half * step)).sum(axis=3) - pool_gain * pool_effect
    covariance = np.einsum("ek,ekp->ep", found.kinds, together + apart[..., None] * pool_effect)
    return Gains(
        mean=mean,
        spread=np.sqrt((found.kinds * (kind_variance + apart**2)).sum(axis=1)),
        chance=(found.kinds * sigmoid(LINK * (kind_mean - LEAST_GAIN) / np.sqrt(kind_variance))).sum(axis=1),
        by_pool=found.expect(gained),
        slopes=covariance / (found.expect(found.means**2 + found.variances) - found.expect(found.means) ** 2),
    )


def run_values(
    model: EffectModel, found: Gains, rows: Sequence[int], subsets: Sequence[frozenset[int]]
) -> tuple[Floats, Floats]:
    """By check and subset: the points that one outcome is worth, and the share of its pool's doubt that it removes."""
    mean, variance, cross = model.predict(rows, subsets)
    pools, columns = model.layout.pool[list(rows)], list(model.columns.values())
    chance = sigmoid(LINK * mean / np.sqrt(variance))
    information = np.where(model.graded[pools, None], 1, LINK**2 * chance * (1 - chance)) / variance
    weights = (found.slopes**2 * (found.worth_knowing / found.spread**2)[:, None]).T
    value = information * (cross[:, :, columns] ** 2 * weights[pools, None]).sum(axis=2)
    at_stake = (weights * model.covariance[:, columns, columns]).sum(axis=1)
    return value, value / (at_stake[pools, None] + 1e-12)
