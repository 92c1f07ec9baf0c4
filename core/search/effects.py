"""What an edit may do to each pool of checks, and how common each such effect is tonight.

An effect is a shift of a pool's latent level, in standard deviations of its checks. An edit is of one kind: inert, one
that mends what it aims at, or one that moves every pool. Besides, each pool may draw a shift of its own. How often each
kind and shift occurs is learnt from the night's edits; the weights here count for only a few edits.
"""

from dataclasses import dataclass

import numpy as np

from nightforge.search.layout import Floats

SHIFTS = np.array([-2.0, -1.0, -0.4, 0.0, 0.4, 1.0, 2.0])
SHIFT_VARIANCES = (0.35 * np.abs(SHIFTS) + 0.04) ** 2
EVERYWHERE = np.array([0.0, 0.0, 0.35, 1.0, -0.35, -1.0])
"""By kind: the shift of every pool. The first kind is inert, and the second mends what it aims at."""
HELPFUL = np.array([False, True, True, True, False, False])
KINDS = np.array([0.45, 0.35, 0.07, 0.04, 0.07, 0.02])
AIMED = np.array([0.005, 0.015, 0.03, 0.1, 0.25, 0.35, 0.25])
ELSEWHERE = np.array([0.004, 0.008, 0.014, 0.964, 0.004, 0.003, 0.003])
PRIOR_EDITS = 5.0
"""The weights above count for this many edits."""


@dataclass(frozen=True)
class EffectPosterior:
    """For some edits: the chance of each kind, and within it each pool's chance, mean and variance of each shift."""

    kinds: Floats
    """By edit and kind."""
    chances: Floats
    """By edit, kind, pool and shift, like `means`."""
    means: Floats
    variances: Floats
    counts: Floats
    """By edit: what it adds to the tallies of kinds, aimed shifts and other shifts, end to end."""
    odds: Floats
    """By edit: the Bayes factor of the helpful kinds against an edit that raises no pool."""

    def expect(self, values: Floats) -> Floats:
        """By edit and pool: the mean of a value that is given like `means`."""
        return np.asarray(np.einsum("ek,ekp->ep", self.kinds, (self.chances * values).sum(axis=3)))


TALLY_SIZE = len(KINDS) + 2 * len(SHIFTS)


def weigh(precision: Floats, shift: Floats, aims: Floats, vouched: Floats, tally: Floats) -> EffectPosterior:
    """Combine the night's tally with what the runs alone say of each edit's effect on each pool.

    The runs' likelihood is normal, given as its precision, and that times its mean. `aims` is the chance that an
    edit aims at a pool, and `vouched` is 1 for an edit that has helped another agent.
    """
    pools = aims.shape[1]
    seen_kinds, seen_aimed, seen_elsewhere = np.split(tally, [len(KINDS), len(KINDS) + len(SHIFTS)])
    kinds = _shares(_shares(PRIOR_EDITS * KINDS + seen_kinds) * (1 + 4 * np.outer(vouched, HELPFUL)))
    aimed = _shares(PRIOR_EDITS * AIMED + seen_aimed)
    rare = ELSEWHERE * np.where(SHIFTS == 0, 1, min(1, 12 / pools))
    elsewhere = _shares(PRIOR_EDITS * pools * rare + seen_elsewhere)

    on_aim = aims[:, None, :, None] * np.array([0, 1, 0.4, 0.4, 0, 0])[:, None, None]
    from_aim, from_elsewhere = on_aim * aimed, (1 - on_aim) * elsewhere
    centre, tau, eta = (EVERYWHERE[:, None] + SHIFTS)[:, None, :], precision[:, None, :, None], shift[:, None, :, None]
    widths = SHIFT_VARIANCES + (0.3 * EVERYWHERE[:, None, None]) ** 2
    variances = 1 / (1 / widths + tau)
    means = variances * (centre / widths + eta)
    logs = 0.5 * (means**2 / variances - centre**2 / widths + np.log(variances / widths))
    top = logs.max(axis=3, keepdims=True)
    likelihood = np.exp(logs - top)
    joint = (from_aim + from_elsewhere) * likelihood
    totals = joint.sum(axis=3, keepdims=True)
    by_kind = (np.log(totals) + top).sum(axis=(2, 3))
    evidence = np.exp(np.maximum(by_kind - by_kind.max(axis=1, keepdims=True), -40))
    posterior = _shares(kinds * evidence)

    weights = posterior[:, :, None, None] * likelihood / totals
    counts = [posterior, (weights * from_aim).sum(axis=(1, 2)), (weights * from_elsewhere).sum(axis=(1, 2))]
    no_gain = np.log((likelihood * _shares(elsewhere * (SHIFTS <= 0))).sum(axis=3, keepdims=True) + 1e-300) + top
    useless = np.exp(np.clip(no_gain.sum(axis=(2, 3)) - by_kind.max(axis=1, keepdims=True), -40, 40))
    helps, fails = evidence[:, HELPFUL] @ _shares(KINDS[HELPFUL]), useless[:, ~HELPFUL] @ _shares(KINDS[~HELPFUL])
    odds = helps / np.maximum(fails, useless[:, 0])
    return EffectPosterior(posterior, joint / totals, means, variances, np.concatenate(counts, axis=1), odds)


def _shares(weights: Floats) -> Floats:
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))
