"""95% intervals for a suite's score and for a night's gain on held-out cases."""

import math
import random
from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean, pvariance

Z = NormalDist().inv_cdf(0.975)
JACKKNIFE_GROUPS = 100


def score_interval(cases: Sequence[tuple[float, float]]) -> tuple[float, float]:
    """The interval of a score, 0 to 100, from each case's (passed weight, graded weight)."""
    graded = [(passed / weight, weight) for passed, weight in cases if weight > 0]
    if not graded:
        return 0.0, 100.0
    score, variance, n = _moments(graded)
    # Wilson's interval, on as many coin flips as would vary like these cases. Two imagined
    # all-or-nothing cases keep a few equal scores from passing for certainty.
    widest = score * (1 - score)
    flips = n * (n + 2) / (n * variance / widest + 2) if widest > 1e-12 else n
    centre = (score + Z**2 / (2 * flips)) / (1 + Z**2 / flips)
    half = Z * math.sqrt(max(0.0, widest) / flips + Z**2 / (4 * flips**2)) / (1 + Z**2 / flips)
    return 100 * max(0.0, min(score, centre - half)), 100 * min(1.0, max(score, centre + half))


def gain_interval(cases: Sequence[tuple[float, float, float]]) -> tuple[float, float]:
    """The interval of a gain in points, from each case's (share passed before, share after, weight).

    It is a paired t interval, widened where a few cases agree by luck: as large a share of cases as n draws can
    miss may move the other way, by as much as the cases that were seen to move.
    """
    changes = _changes(cases)
    if len(changes) < 2:
        return -100.0, 100.0
    gain, variance, n = _moments(changes)
    moves = [abs(change) for change, _ in changes if abs(change) > 1e-9]
    step = fmean(moves) if moves else 1.0 if all(before in (0, 1) for before, _, _ in cases) else 0.5
    unseen = (1 - 0.025 ** (1 / n)) * (abs(gain) + step)
    half = max(t_quantile(len(changes) - 1) * math.sqrt(_floored(variance, n) / n), unseen)
    if gain**2 * n < Z**2 * (variance * (n - 1) / n + gain**2):  # a score test cannot tell these signs from coin flips
        half = max(half, abs(gain))
    return 100 * max(-1.0, gain - half), 100 * min(1.0, gain + half)


def cases_needed(cases: Sequence[tuple[float, float, float]]) -> int | None:
    """About how many held-out cases would tell a gain of the seen size from zero; None if none was seen."""
    changes = _changes(cases)
    if not changes:
        return None
    gain, variance, n = _moments(changes)
    if abs(gain) < 1e-9:
        return None
    z = Z + NormalDist().inv_cdf(0.8)  # four times in five
    return max(math.ceil(z**2 * _floored(variance, n) / gain**2 + Z**2 / 2), len(changes) + 2, 6)


def jackknife_margin(statistic: Callable[[Sequence[str]], float], cases: Sequence[str]) -> float:
    """Half the interval of any statistic of the cases, from how it moves as each group of them is left out."""
    if (groups := min(len(cases), JACKKNIFE_GROUPS)) < 2:
        return math.inf
    order = random.Random(0).sample(cases, len(cases))
    values = [statistic([case for n, case in enumerate(order) if n % groups != out]) for out in range(groups)]
    return t_quantile(groups - 1) * math.sqrt((groups - 1) * pvariance(values))


def widened(value: float, margin: float, of_mean: tuple[float, float], least: float) -> tuple[float, float]:
    """An interval around a value, no narrower than the mean's on the same cases, since a few may agree by luck."""
    width = of_mean[1] - of_mean[0]
    margin = max(margin, width / 2)
    return max(least, min(value - margin, 100 - width)), min(100.0, max(value + margin, least + width))


def _changes(cases: Sequence[tuple[float, float, float]]) -> list[tuple[float, float]]:
    return [(after - before, weight) for before, after, weight in cases if weight > 0]


def _moments(values: Sequence[tuple[float, float]]) -> tuple[float, float, float]:
    """The weighted mean of (value, weight) pairs, their variance, and their effective number."""
    total = sum(weight for _, weight in values)
    mean = sum(value * weight for value, weight in values) / total
    squares = sum(weight**2 for _, weight in values)
    spread = sum((weight * (value - mean)) ** 2 for value, weight in values) / squares
    return mean, spread * len(values) / max(1, len(values) - 1), total**2 / squares


def _floored(variance: float, n: float) -> float:
    """Equal differences do not show that all are equal: allow for one case in n that moves by a third."""
    return max(variance, 1 / 9 / n)


def t_quantile(freedom: int) -> float:
    """Student's 97.5% quantile: exact for 1 and 2 degrees of freedom, then Fisher's expansion."""
    if freedom == 1:
        return math.tan(math.pi * 0.475)
    if freedom == 2:
        return 0.95 / math.sqrt(2 * 0.975 * 0.025)
    terms = (
        Z,
        (Z**3 + Z) / 4,
        (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
        (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
        (79 * Z**9 + 776 * Z**7 + 1482 * Z**5 - 1920 * Z**3 - 945 * Z) / 92160,
    )
    return sum(term / freedom**power for power, term in enumerate(terms))
