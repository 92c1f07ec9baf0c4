"""An edit that makes a guard worse is never kept, and luck alone rarely bans one."""

import pytest
from gate.simulated import Bench, everywhere, suite

from nightforge.gate.guards import OutOfRuns, clear_guards

GAIN = {0: 0.8}


@pytest.mark.parametrize("guards", [["c7.2"], everywhere(30, 2)], ids=["one guard", "a guard in every case"])
@pytest.mark.parametrize("agent", [{"rates": (0, 1, 1), "known_deterministic": True}, {"rates": (0.1, 0.6, 0.98)}])
def test_an_edit_that_breaks_one_guard_is_never_kept_whatever_it_gains(agent, guards):
    for seed in range(3):
        bench = Bench(suite(30, guards=guards), seed=seed, left=600, **agent)
        edit = bench.attempt(GAIN | {"c7.2": -1}, 100)
        assert not bench.settle() and "guard" in bench.search.evidence(edit).reason


@pytest.mark.parametrize("effects", [[{}, {"c7.2": -1}, {}], [{"c7.2": -1}, {"c7.2": -1}, {}, {}]])
def test_only_the_edits_behind_a_broken_guard_are_banned(effects):
    bench = Bench(suite(12, guards=["c7.2"]), (0.2, 0.6, 1)).keep(*effects)
    assert bench.clear_guards() == {edit for edit, effect in enumerate(effects, 1) if not effect}


def test_two_edits_that_break_a_guard_only_together_lose_one():
    bench = Bench(suite(12, guards=["c7.2"]), (0.2, 0.6, 2)).keep({"c7.2": -1}, {"c7.2": -1}, {})
    assert bench.clear_guards() in ({1, 3}, {2, 3})


def bans(guarded, rate, effect, seeds):
    cases = suite(max(12, guarded), 2, everywhere(guarded, 1))
    return sum(not Bench(cases, (0.5, rate), seed).keep(effect).clear_guards() for seed in range(seeds))


@pytest.mark.parametrize(("guarded", "rate"), [(1, 0.5), (6, 0.7), (30, 0.8), (30, 0.95)])
def test_a_noisy_guard_that_has_not_changed_rarely_bans(guarded, rate):
    assert bans(guarded, rate, {}, seeds=20) <= 3


@pytest.mark.parametrize("guarded", [1, 30])
def test_a_noisy_guard_that_never_passes_any_more_bans(guarded):
    assert bans(guarded, 0.9, {"c0.1": -1}, seeds=10) >= 9


def test_guards_that_all_slip_a_little_ban():
    assert bans(30, 0.95, {1: -0.3}, seeds=10) >= 8


def test_a_guard_that_failed_from_the_start_bans_nothing():
    assert bans(3, 0, {}, seeds=1) == 0


@pytest.mark.parametrize("errors_so_far", [0, 3])
def test_an_edit_under_which_a_guard_cannot_be_graded_is_banned(errors_so_far):
    bench = Bench(suite(8, guards=["c3.2"]), (0.2, 0.6, 1), ungraded=lambda pick: 1 in pick.edits and pick.case == "c3")
    bench.keep(GAIN, {}).run([[bench.asked[0]._replace(edits=bench.search.kept, case="c3")] * errors_so_far])
    assert bench.clear_guards() == {2}


def test_a_guarded_case_that_no_spec_can_run_bans_nothing():
    bench = Bench(suite(8, guards=["c3.2"]), (0.2, 0.6, 1), ungraded=lambda pick: pick.case == "c3")
    assert bench.keep(GAIN).clear_guards() == {1}


def test_a_round_that_is_cut_off_bans_nothing():
    bench = Bench(suite(30, guards=everywhere(30, 2)), (0.2, 0.6, 1)).keep(GAIN)
    with pytest.raises(OutOfRuns):
        bench.run(picks[:-1] for picks in clear_guards(bench.search, bench.runs_left))
    assert bench.search.kept == {1}


def test_guards_that_the_caps_leave_unchecked_are_not_passed():
    bench = Bench(suite(30, guards=everywhere(30, 2)), (0.2, 0.6, 1)).keep(GAIN)
    bench.left = 29
    with pytest.raises(OutOfRuns):
        bench.clear_guards()
