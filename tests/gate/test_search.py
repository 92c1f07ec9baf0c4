"""What the search keeps and drops, which runs it may ask for, and that it can be saved."""

import pytest
from gate.simulated import Bench, everywhere, suite
from hypothesis import given, settings
from hypothesis import strategies as st

from nightforge.search.layout import Check
from nightforge.search.record import FIRST, Pick

RATES, GAIN = (0.15, 0.5, 0.9), {0: 0.7}


def searched(seed, effects=(GAIN, {}, {2: -0.6}, {1: 0.4})):
    bench = Bench(suite(20), RATES, seed, left=250)
    for effect in effects:
        bench.attempt(effect)
    return bench


@pytest.mark.parametrize(
    "harm", [{2: -0.6}, {0: 0.2, 1: -0.4, 2: -0.6}], ids=["only harms", "harms more than it mends"]
)
def test_a_harmful_edit_is_dropped_and_a_helpful_one_kept(harm):
    for seed in range(4):
        bench = searched(seed, [harm, {0: 0.6}])
        bench.run(bench.pace.last_rounds())
        assert bench.search.kept == {2}


def test_an_edit_that_was_lucky_at_first_is_dropped_by_later_runs():
    dropped = 0
    for seed in range(4):
        bench = Bench(suite(30), RATES, seed, left=400)
        lucky = bench.measure().add({0: 1})
        bench.run([[Pick(frozenset({lucky}), case) for case in bench.search.order[:3]]])
        assert lucky in bench.search.kept
        bench.effects[lucky] = {0: -0.1}
        for effect in ({1: 0.4}, {}, {}, {}):
            bench.attempt(effect)
        dropped += lucky not in bench.settle()
    assert dropped >= 3


def test_the_score_is_near_the_truth():
    for seed in range(3):
        bench = searched(seed)
        kept, (low, high) = bench.settle(), bench.search.interval()
        assert low <= bench.search.score() <= high
        assert bench.search.score() == pytest.approx(bench.true_score(kept), abs=10)


def test_an_edit_gains_nothing_from_the_runs_that_it_keeps_from_being_graded():
    hard = {f"c{case}" for case in range(10)}
    for seed in range(3):
        bench = Bench(suite(20), (0.5, 0.5, 0.5), seed, left=200, ungraded=lambda p: bool(p.edits) and p.case in hard)
        bench.attempt({f"c{case}.{n}": 0.2 for case in range(10, 20) for n in range(3)}, 0)
        assert not bench.lands()


def test_an_outage_is_cut_short_and_is_no_score():
    bench = Bench(suite(6), RATES, ungraded=lambda pick: True).measure()
    assert len(bench.asked) < 100 and not bench.search.pass_rates() and not bench.search.is_perfect()


def test_a_quoted_case_is_never_run_with_the_edit_that_quotes_it():
    quotes = [f"c{case}" for case in range(6)]
    bench = Bench(suite(24, guards=["c0.2", "c9.2"]), (0.1, 0.5, 1), left=500)
    edit = bench.attempt({0: 0.8}, quotes=quotes)
    bench.attempt({1: 0.4})
    bench.try_cheaper({}, 5)
    assert bench.lands() and edit in bench.search.kept
    assert not [pick for pick in bench.asked if edit in pick.edits and pick.case in quotes]


@settings(max_examples=12)
@given(st.lists(st.tuples(st.sampled_from([-0.4, 0, 0.4]), st.booleans()), min_size=3, max_size=5), st.integers(0, 99))
def test_every_spec_that_is_run_or_kept_is_whole_and_fits(edits, seed):
    bench = Bench(suite(10), (0.4, 0.4, 0.4), seed, left=90, fits=lambda edits: not {1, 3} <= edits)
    for number, (change, rewrites) in enumerate(edits, 1):
        earlier, kept = set(range(1, number) if rewrites else ()), bench.search.kept
        bench.attempt({number % 3: change}, requires=sorted(earlier & kept), excludes=sorted(earlier - kept))
    for spec in {bench.settle(), *(pick.edits for pick in bench.asked)}:
        terms = [bench.search.terms[edit] for edit in spec]
        assert bench.fits(spec) and all(spec >= {*t.requires} and spec.isdisjoint(t.excludes) for t in terms)


def test_banning_an_edit_drops_those_that_require_it_for_good():
    bench = Bench(suite(20), RATES)
    first = bench.attempt(GAIN)
    second = bench.attempt({1: 0.5}, requires=[first])
    assert bench.search.kept == {first, second}
    bench.search.overrule(first, banned="unsafe")
    bench.attempt()
    assert not bench.settle() & {first, second} and bench.search.evidence(first).reason == "unsafe"


def test_a_seed_decides_every_run():
    one, same, other = searched(1), searched(1), searched(2)
    assert one.asked == same.asked != other.asked and one.search.snapshot() == same.search.snapshot()


@pytest.mark.parametrize("useless", [0, 24], ids=["every edit under study", "some edits retired"])
def test_a_restored_search_keeps_the_same_edits_and_near_the_same_scores(useless):
    bench = searched(0, [GAIN, *[{1: -0.2}] * useless, {1: 0.4}])
    old, new = bench.search, bench.new_search()
    new.restore(old.snapshot())
    assert bool(old.model.retired) == bool(useless)
    assert (new.kept, new.terms, new.record.runs) == (old.kept, old.terms, old.record.runs)
    assert [new.score(), new.score(FIRST)] == pytest.approx([old.score(), old.score(FIRST)], abs=3)
    for edit in old.terms:
        assert new.evidence(edit).runs == old.evidence(edit).runs
        assert new.evidence(edit).gain == pytest.approx(old.evidence(edit).gain, abs=4)
    assert new.next_round(4)[0]


@pytest.mark.parametrize("left", [0, 1, 5, 40])
def test_a_night_stays_within_the_runs_left(left):
    bench = Bench(suite(20), RATES, left=left)
    bench.attempt(GAIN)
    bench.lands(proof_runs=0)
    assert len(bench.asked) <= left


def test_perfect_needs_every_case():
    assert Bench(suite(200, 1), (1,)).measure().search.is_perfect()
    assert not Bench(suite(200, 1), (1,), left=150).measure().search.is_perfect()
    assert not Bench(suite(20, 1), (1,), ungraded=lambda pick: pick.case == "c3").measure().search.is_perfect()
    assert not Bench(suite(200, 1), (1,)).keep({"c77.0": -1}).measure().search.is_perfect()


def test_perfect_needs_more_than_luck():
    assert sum(Bench(suite(3, 1), (0.85,), seed).measure().search.is_perfect() for seed in range(30)) <= 1


def test_an_edit_that_mends_everything_makes_the_score_perfect():
    bench = Bench(suite(12), (0, 1, 1), known_deterministic=True)
    bench.attempt({0: 1}, targets=everywhere(12, 0))
    assert bench.measure().search.is_perfect() and bench.search.score() == 100 > bench.search.score(FIRST)


def test_an_edit_that_swaps_one_label_for_another_is_checked_on_both_before_it_is_believed():
    cases = {f"c{n}": [Check(f"c{n}.0", "yes" if n % 2 else "no", "", 1.0)] for n in range(60)}
    yes, no = (everywhere(60, 0)[start::2] for start in (1, 0))
    claims = []
    for seed in range(6):
        bench = Bench(cases, (0.0,), seed, left=150, steady=1, known_deterministic=True)
        bench._rate = lambda edits, place, id_, drift=0: float((id_ in yes) == bool(edits))
        edit = bench.attempt(dict.fromkeys(no, -1), proposals_left=100, targets=yes)
        claims.append(bench.search.evidence(edit).chance)
    assert max(claims) < 0.9
