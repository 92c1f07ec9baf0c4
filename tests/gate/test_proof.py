"""The proof is a fair bet, so few nights land when no edit helps, and it still finds a real gain."""

from itertools import product
from statistics import fmean

import pytest
from gate.simulated import Bench, everywhere, suite
from hypothesis import example, given
from hypothesis import strategies as st

from nightforge.gate.proof import TOTAL_RISK, Proof, case_changes, odds_of_gain, risk_tonight
from nightforge.search.layout import Layout
from nightforge.search.record import FIRST, Observation

SIZES = st.lists(st.just(0.0) | st.floats(1e-6, 50), max_size=7)


def with_every_sign(sizes):
    return product(*((size, -size) for size in sizes))


@given(SIZES)
@example([1.0] * 10)
@example([0.05, 0.1, 0.1, 0.25, 0.3, 0.5, 0.75, 0.0])
@example([40.0, *[0.01] * 8])
def test_the_odds_average_at_most_one_when_each_change_could_go_either_way(sizes):
    assert fmean(map(odds_of_gain, with_every_sign(sizes))) <= 1 + 1e-9


@pytest.mark.parametrize("sizes", [[1.0] * 10, [0.1, 1.0] * 5, [1.5**n for n in range(10)]])
def test_looking_after_every_pair_keeps_the_risk(sizes):
    best = [max(odds_of_gain(changes[:n]) for n in range(3, 11)) for changes in with_every_sign(sizes)]
    for risk in (0.2, 0.05, 0.025):
        assert fmean(odds >= 1 / risk for odds in best) <= risk


@given(SIZES, st.floats(0.01, 100))
def test_the_odds_ignore_the_unit_and_ties(sizes, unit):
    changes = [size * (-1) ** (n % 3 == 0) for n, size in enumerate(sizes)]
    assert odds_of_gain([0.0, *(unit * change for change in changes)]) == pytest.approx(odds_of_gain(changes))


def test_many_changes_one_way_give_finite_odds_that_way():
    assert 1e6 < odds_of_gain([1.0] * 5000) < float("inf")
    assert 0 <= odds_of_gain([-1.0] * 5000) < 1e-6


def test_the_risks_of_all_nights_add_up_to_the_total():
    risks = [risk_tonight(nights) for nights in range(20_000)]
    assert risks[0] <= 0.05 + 1e-12 and risks == sorted(risks, reverse=True)
    assert 0.999 * TOTAL_RISK < sum(risks) <= TOTAL_RISK


@given(*[st.tuples(st.floats(0, 1), st.floats(0, 1))] * 2)
def test_a_run_that_is_not_graded_never_favours_the_edit(before, after):
    def change(old, new):
        runs = [Observation(FIRST, "c0", old, ""), Observation(frozenset({1}), "c0", new, "")]
        return sum(case_changes(Layout(suite(3, 2)), runs))

    assert max(change(None, after), change(before, None)) <= min(0, change(before, after)) + 1e-9
    assert change(None, None) == 0


def rising(made):
    return 0.2 * (made > 30)


NO_EDIT_HELPS = {
    "noise": {},
    "shake": {"steady": 1.0, "shake": 0.7},
    "drift": {"steady": 0.5, "drift": rising},
    "shake and drift": {"steady": 1.0, "shake": 0.7, "drift": rising},
    "graded": {"steady": 0.7, "shake": 0.7, "graded": True},
}


@pytest.mark.parametrize("world", NO_EDIT_HELPS)
def test_few_nights_land_when_no_edit_helps(world):
    landed = 0
    for seed in range(12):
        bench = Bench(suite(24), (0.3, 0.5, 0.7), seed, left=110, **NO_EDIT_HELPS[world])
        for proposals_left in reversed(range(8)):
            bench.attempt(proposals_left=proposals_left)
        landed += bench.lands()
    assert landed <= 2  # at a risk of 5%, three or more land once in fifty sets of twelve


@pytest.mark.parametrize("world", [{}, NO_EDIT_HELPS["shake"] | {"shake": 0.3}, NO_EDIT_HELPS["graded"]])
def test_real_gains_are_found_among_useless_edits_and_proven(world):
    found = 0
    for seed in range(4):
        bench = Bench(suite(30), (0.15, 0.2, 0.8), seed, left=250, **world)
        for place, change in ((0, 0), (0, 0.7), (1, 0), (1, 0.7), (2, 0)):
            bench.attempt({place: change}, 8, targets=everywhere(30, place))
        found += bench.lands() and bench.search.kept >= {2, 4}
    assert found >= 3


def test_held_out_cases_prove_a_gain_without_more_runs():
    bench = Bench(suite(12), (0.3, 0.5, 0.7)).keep({})
    proof = Proof(bench.search, [1.0] * 12, risk_tonight(0))
    assert proof.holds and not list(proof.rounds(bench.runs_left))
    assert not Proof(bench.search, [1.0] * 3, risk_tonight(0)).holds


def test_a_deterministic_agents_cases_count_once_each():
    bench = Bench(suite(4), (0, 0, 0), known_deterministic=True)
    bench.attempt({0: 1, 1: 1, 2: 1})
    assert not bench.lands() and bench.search.kept
