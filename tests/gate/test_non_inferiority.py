"""A cheaper edit is kept only if the score holds."""

import pytest
from gate.simulated import Bench, suite

from nightforge.gate.audit import MARGIN
from nightforge.gate.non_inferiority import NonInferiorityTest
from nightforge.search.record import FIRST, Pick


def held(effect, seeds=8, **agent):
    benches = (Bench(suite(30), (0.05, 0.97, 0.97), seed, 4000, **agent) for seed in range(seeds))
    return sum(bench.try_cheaper(effect, MARGIN).holds for bench in benches)


def test_an_edit_that_changes_nothing_usually_holds():
    assert held({}) >= 5
    assert held({}, steady=1.0) == 8


@pytest.mark.parametrize("agent", [{}, {"graded": True}, {"steady": 1.0, "shake": 0.3}])
def test_an_edit_that_loses_more_than_the_margin_does_not_hold(agent):
    assert held({2: -3 * 2 * MARGIN / 100}, **agent) == 0


@pytest.mark.parametrize("known", [True, False])
def test_small_losses_do_not_add_up_past_the_margin(known):
    bench, margin = Bench(suite(60), (0, 1, 1), left=20_000, known_deterministic=known), MARGIN
    for case in range(10):
        if (test := bench.try_cheaper({f"c{case}.1": -1}, margin)).holds:
            margin -= test.loss
    assert 0 < bench.true_score(FIRST) - bench.true_score(bench.search.kept) <= MARGIN


@pytest.mark.parametrize("left", [0, 1, 6])
def test_too_few_runs_show_nothing(left):
    bench = Bench(suite(30), (0, 1, 1)).measure()
    bench.left = left
    assert not bench.try_cheaper({}, MARGIN).holds


@pytest.mark.parametrize("errors_so_far", [0, 3])
def test_runs_that_are_not_graded_with_the_edit_count_as_lost(errors_so_far):
    lost = [f"c{case}" for case in range(4)]
    bench = Bench(suite(20), (0, 1, 1), ungraded=lambda pick: bool(pick.edits) and pick.case in lost).measure()
    bench.run([[Pick(FIRST, case) for case in lost]])
    edit = bench.add()
    bench.run([[Pick(frozenset({edit}), case) for case in lost] * errors_so_far])
    test = NonInferiorityTest(bench.search, edit, MARGIN)
    bench.run(test.rounds(bench.runs_left))
    assert not test.holds


def test_an_edit_that_no_longer_fits_the_best_spec_is_neither_run_nor_kept():
    bench = Bench(suite(30), (0, 1, 1), fits=lambda edits: 1 in edits or 2 not in edits)
    bench.measure().add()
    assert not bench.try_cheaper({}, MARGIN).holds
    bench.search.overrule(2, pinned=True)
    assert bench.search.kept == FIRST
