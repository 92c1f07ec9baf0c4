"""The intervals hold the truth about as often as they say, and stay sensible at the edges."""

import random
import subprocess
import sys
from math import comb
from statistics import stdev

import pytest

from nightforge.gate.intervals import cases_needed, gain_interval, score_interval


def share(rng, rate, checks=4):
    return sum(rng.random() < rate for _ in range(checks)) / checks


@pytest.mark.parametrize("size", [3, 10, 100])
@pytest.mark.parametrize("rate", [0.5, 0.95])
def test_the_score_interval_holds_the_true_score(size, rate):
    rng = random.Random(0)
    intervals = [score_interval([(share(rng, rate), 1) for _ in range(size)]) for _ in range(300)]
    assert sum(low <= 100 * rate <= high for low, high in intervals) >= 0.92 * 300


@pytest.mark.parametrize("size", [3, 10, 50])
@pytest.mark.parametrize(("a", "b"), [(0.3, 0.3), (5, 5), (4, 0.3)])
def test_both_intervals_hold_on_graded_scores(size, a, b):
    rng, mean, scores, gains = random.Random(0), 100 * a / (a + b), 0, 0
    for _ in range(300):
        cases = [(0.9 * rng.betavariate(a, b), rng.betavariate(a, b), 1) for _ in range(size)]
        low, high = score_interval([(after, 1) for _, after, _ in cases])
        scores += low <= mean <= high
        low, high = gain_interval(cases)
        gains += low <= mean / 10 <= high
    assert min(scores, gains) >= 0.92 * 300


def test_the_score_interval_at_the_edges():
    assert score_interval([]) == score_interval([(0, 0)]) == (0, 100)
    assert score_interval([(2, 2)] * 10) == pytest.approx((72.2, 100), abs=0.1)
    assert score_interval([(0, 2)] * 10) == pytest.approx((0, 27.8), abs=0.1)
    low, high = score_interval([(1, 2)])
    assert low < 20 and high > 80


@pytest.mark.parametrize(("size", "t"), [(2, 12.706), (5, 2.776), (10, 2.262), (30, 2.045)])
@pytest.mark.parametrize("checks", [1, 5])
def test_the_gain_interval_holds_the_true_gain_and_is_near_a_t_interval(size, t, checks):
    rng, held, width, t_width = random.Random(0), 0, 0.0, 0.0
    for _ in range(400):
        cases = [(share(rng, 0.5, 3 * checks), share(rng, 0.7, 3 * checks), 1) for _ in range(size)]
        low, high = gain_interval(cases)
        held += low <= 20 <= high
        width += high - low
        t_width += 200 * t * stdev(after - before for before, after, _ in cases) / size**0.5
    assert held >= 0.92 * 400
    assert width <= 1.3 * t_width


@pytest.mark.parametrize("size", range(2, 11))
def test_the_gain_interval_holds_for_a_few_cases_that_are_won_or_lost_whole(size):
    for won, lost in [(w / 10, x / 10) for w in range(11) for x in range(11 - w)]:
        held = 0.0
        for wins, losses in [(w, x) for w in range(size + 1) for x in range(size + 1 - w)]:
            ties = size - wins - losses
            low, high = gain_interval([(0, 1, 1)] * wins + [(1, 0, 1)] * losses + [(1, 1, 1)] * ties)
            chance = comb(size, wins) * comb(size - wins, losses) * won**wins * lost**losses * (1 - won - lost) ** ties
            held += chance * (low - 1e-9 <= 100 * (won - lost) <= high + 1e-9)
        assert held >= 0.92, (won, lost)


def test_equal_differences_do_not_give_a_point():
    low, high = gain_interval([(0.5, 0.5, 1)] * 4)
    assert low < -5 and high > 5
    assert gain_interval([(1, 0, 1)]) == gain_interval([]) == (-100, 100)
    assert gain_interval([(1, 0, 1)] * 2)[1] > 0
    assert gain_interval([(1, 0, 1)] * 10)[1] < 0


def test_heavier_cases_count_for_more():
    low, high = gain_interval([(0, 0.5, 3), (0.5, 0, 1)] * 50)
    assert (low + high) / 2 == pytest.approx(25)


def test_cases_needed_would_tell_the_gain_from_zero():
    cases = [(0.5, 1.0, 1), (0.5, 0.25, 1), (0.5, 0.5, 1), (0.5, 0.75, 1)]
    assert gain_interval(cases)[0] < 0
    assert gain_interval(cases * (cases_needed(cases) // 4))[0] > 0
    assert cases_needed([(0.5, 0.5, 1)] * 4) is None
    assert cases_needed([]) is None


def test_intervals_load_without_numpy():
    code = "import sys, nightforge.gate.intervals; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
