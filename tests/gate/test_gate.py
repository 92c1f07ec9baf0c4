"""What the gate promises, on agents whose true pass rates are known."""

import random

import pytest
from gate.simulated import Bench, rates, settled, suite

from nightforge.gate.evidence import Check
from nightforge.gate.gate import Gate
from nightforge.gate.policy import MARGIN


def true_score(spec):
    return 100 * sum(spec.values()) / len(spec)


@pytest.mark.parametrize("pooled", [True, False])
@pytest.mark.parametrize("kind", ["noisy", "deterministic"])
def test_few_nights_commit_when_no_edit_helps(kind, pooled):
    cases = suite(16, pooled=pooled)
    chances, fooled = rates(cases, 0.3, 0.5, 0.9), 0
    for seed in range(20):
        rng = random.Random(-seed)

        def draw(rng=rng):
            return chances if kind == "noisy" else settled(chances, rng)

        bench = Bench(cases, draw(), seed, left=200)
        fooled += any(bench.attempt(draw()).accepted for _ in range(8))
    assert fooled <= 2


def test_a_fix_on_a_noisy_agent_is_accepted_in_few_runs():
    cases = suite(30)
    results = [
        Bench(cases, rates(cases, 0.2, 0.9, 0.9), seed, left=400).attempt(rates(cases, 0.95, 0.9, 0.9))
        for seed in range(12)
    ]
    assert sum(result.accepted for result in results) >= 11
    assert sorted(result.runs for result in results)[6] <= 15
    assert all(result.odds >= result.needed and result.gain > 0 for result in results if result.accepted)


@pytest.mark.parametrize("targets", [[], ["c0.2", "no such check"]])
def test_a_gain_is_found_without_good_targets(targets):
    cases = suite(30, pooled=False)
    benches = [Bench(cases, rates(cases, 0.3, 0.4, 0.5), seed) for seed in range(8)]
    assert sum(bench.attempt(rates(cases, 0.55, 0.65, 0.75), targets).accepted for bench in benches) >= 7


def test_a_fix_that_breaks_more_than_it_mends_is_rejected():
    cases = suite(30)
    benches = [Bench(cases, rates(cases, 0.3, 0.95, 0.95), seed) for seed in range(10)]
    assert not any(bench.attempt(rates(cases, 0.95, 0.4, 0.4)).accepted for bench in benches)


@pytest.mark.parametrize(("left", "missed"), [(400, 2), (2000, 0)])
def test_damage_on_cases_that_the_edit_does_not_aim_at_is_found(left, missed):
    cases = {f"c{n}": [Check(f"c{n}.0", f"label {n % 6}", "", 1.0)] for n in range(60)}
    before = {f"c{n}.0": 0.95 if n % 6 else 0.1 for n in range(60)}
    after = {f"c{n}.0": 0.55 if n % 6 else 0.95 for n in range(60)}
    assert sum(Bench(cases, before, seed, left).attempt(after).accepted for seed in range(12)) <= missed


@pytest.mark.parametrize("checks", [1, 4])
def test_a_deterministic_gain_of_twenty_points_takes_one_pass(checks):
    cases = suite(48 if checks == 1 else 24, checks, pooled=False)
    for seed in range(5):
        rng = random.Random(seed)
        before = settled(rates(cases, *[0.45] * checks), rng)
        mended = rng.sample([id_ for id_, rate in before.items() if not rate], len(before) // 5 + 1)
        after = before | dict.fromkeys(mended, 1.0)
        bench = Bench(cases, before, seed, left=300, deterministic=True, width=8).refresh()
        assert bench.gate.score() == pytest.approx(true_score(before))
        evidence = bench.attempt(after, mended[:4])
        assert evidence.accepted
        assert evidence.gain == pytest.approx(true_score(after) - true_score(before))
        assert bench.gate.score() == pytest.approx(true_score(after))
        assert sorted(bench.asked) == sorted([*cases, *cases])
        assert set(bench.gate.pass_rates()) == {id_ for id_, rate in after.items() if not rate}


@pytest.mark.parametrize("known", [True, False])
def test_a_tiny_deterministic_suite_offers_good_edits_as_unproven(known):
    cases = suite(4)
    bench = Bench(cases, rates(cases, 0, 0, 1), deterministic=known)
    good, mixed = bench.attempt(rates(cases, 1, 1, 1)), bench.attempt(rates(cases, 1, 1, 0))
    assert (good.accepted, good.promising) == (False, True)
    assert (mixed.accepted, mixed.promising) == (False, False)
    assert bench.gate.too_small() > 4


def test_a_tiny_noisy_suite_proves_edits_by_repeats():
    cases = suite(4)
    bench = Bench(cases, rates(cases, 0.2, 0.5, 0.9))
    assert bench.attempt(rates(cases, 0.95, 0.9, 0.9)).accepted
    assert bench.gate.too_small() is None


@pytest.mark.parametrize("deterministic", [True, False])
def test_an_edit_that_breaks_one_guard_is_never_accepted(deterministic):
    cases = suite(40, guards=["c7.2"])
    before = rates(cases, 0, 1, 1) if deterministic else rates(cases, 0.1, 0.6, 0.98)
    after = before | {f"c{n}.0": 1.0 for n in range(40)} | {"c7.2": 0.0}
    for seed in range(6):
        evidence = Bench(cases, before, seed, deterministic=deterministic).attempt(after)
        assert (evidence.accepted, evidence.reason) == (False, "guard c7.2 got worse")


def test_guards_that_all_slip_a_little_block_an_edit_and_flaky_ones_do_not():
    cases = suite(30, guards=[f"c{n}.2" for n in range(30)])

    def accepted(guard_rate):
        benches = [Bench(cases, rates(cases, 0.1, 0.6, 0.95), seed) for seed in range(8)]
        return sum(bench.attempt(rates(cases, 0.95, 0.6, guard_rate)).accepted for bench in benches)

    assert accepted(0.65) == 0
    assert accepted(0.95) >= 7


@pytest.mark.parametrize("broken", [range(20), range(0, 20, 2), [3]])
def test_a_candidate_that_keeps_erroring_is_rejected(broken):
    cases = suite(20)
    after = rates(cases, 1, 1, 1)
    bench = Bench(cases, rates(cases, 0.1, 0.5, 0.9), erroring=lambda s, c: s is after and int(c[1:]) in broken)
    evidence = bench.attempt(after)
    assert not evidence.accepted
    assert "erroring" in evidence.reason


def test_an_outage_is_not_a_score_of_zero():
    cases = suite(6)
    spec = rates(cases, 0.9, 0.9, 0.9)
    bench = Bench(cases, spec, erroring=lambda spec, case: True).refresh()
    assert len(bench.asked) < 40
    assert not bench.gate.pass_rates()
    assert not bench.gate.perfect()
    bench.erroring = lambda spec, case: False
    assert not bench.attempt(dict(spec)).accepted
    assert bench.refresh().gate.score() > 70


def test_a_case_that_no_spec_can_run_blocks_nothing():
    cases = suite(20, guards=["c3.0"])
    bench = Bench(cases, rates(cases, 0, 1, 1), deterministic=True, erroring=lambda spec, case: case == "c3")
    assert bench.refresh().gate.score() == pytest.approx(200 / 3)
    assert bench.attempt(rates(cases, 1, 1, 1)).accepted


def test_a_cheaper_edit_passes_if_the_score_holds():
    cases = suite(30)
    spec = rates(cases, 0.1, 0.95, 0.95)

    def accepted(candidate, cheaper):
        return sum(Bench(cases, spec, seed, 4000).attempt(candidate, [], cheaper).accepted for seed in range(8))

    assert accepted(spec, cheaper=True) >= 6
    assert accepted(spec, cheaper=False) <= 1
    assert accepted(rates(cases, 0.1, 0.95, 0.65), cheaper=True) == 0
    assert accepted(rates(cases, 0.9, 0.95, 0.95), cheaper=True) == 8


def test_small_losses_do_not_pile_up():
    cases = suite(60)
    start = rates(cases, 0, 1, 1)
    bench = Bench(cases, start, left=5000, deterministic=True)
    kept = [bench.attempt(bench.spec | {f"c{n}.1": 0.0}, [], cheaper=True).accepted for n in range(20)]
    assert kept[0]
    assert true_score(start) - true_score(bench.spec) <= MARGIN


def test_perfect_needs_every_case_and_more_than_luck():
    cases = suite(300, 1)
    flawless = rates(cases, 1)
    assert Bench(cases, flawless).refresh().gate.perfect()
    flawed = Bench(cases, flawless | {"c123.0": 0.0}).refresh().gate
    assert not flawed.perfect()
    assert list(flawed.pass_rates()) == ["c123.0"]
    few = suite(3, 1)
    assert not any(Bench(few, rates(few, 0.8), seed).refresh().gate.perfect() for seed in range(20))


def test_the_score_is_not_inflated_by_selection():
    cases, errors = suite(30), []
    for seed in range(10):
        bench = Bench(cases, rates(cases, 0.3, 0.4, 0.9), seed, left=400)
        for candidate in (rates(cases, 0.3, 0.4, 0.9), rates(cases, 0.7, 0.4, 0.9), rates(cases, 0.7, 0.8, 0.9)):
            bench.attempt(candidate)
        errors.append(bench.gate.score() - true_score(bench.spec))
    assert abs(sum(errors) / len(errors)) < 4


@pytest.mark.parametrize("left", [0, 1, 7, 22, 25])
def test_it_stays_within_the_runs_left(left):
    cases = suite(30)
    bench = Bench(cases, rates(cases, 0.1, 0.9, 0.9), left=left)
    assert not bench.attempt(rates(cases, 1, 0.9, 0.9)).accepted


def test_concluding_early_rejects():
    cases = suite(30)
    bench = Bench(cases, rates(cases, 0.1, 0.9, 0.9)).refresh()
    trial = bench.gate.trial(list(bench.gate.pass_rates()))
    trial.observe([], bench.run(rates(cases, 1, 1, 1), trial.next_round(bench.left).candidate))
    assert not bench.gate.conclude(trial).accepted


def test_a_huge_suite_and_budget_are_used_frugally():
    cases = suite(10_000)
    bench = Bench(cases, rates(cases, 0.3, 0.9, 0.9), left=10**9)
    assert bench.attempt(rates(cases, 0.9, 0.9, 0.9)).accepted
    assert len(bench.asked) < 200


@pytest.mark.parametrize("deterministic", [True, False])
def test_a_restored_gate_behaves_identically(deterministic):
    cases, rng = suite(20, guards=["c1.2"]), random.Random(1)
    specs = [rates(cases, a, b, 1) for a, b in ((0.1, 0.2), (0.1, 0.2), (0.9, 0.2), (0.9, 0.1), (0.9, 0.9), (0.9, 0.9))]
    start, *edits = [settled(spec, rng) for spec in specs] if deterministic else specs
    steady, killed = (Bench(cases, start, 5, deterministic=deterministic) for _ in range(2))
    for number, edit in enumerate(edits):
        fresh = Gate(cases, 5, deterministic)
        fresh.restore(killed.gate.snapshot())
        killed.gate = fresh
        assert killed.attempt(edit, cheaper=number == 4) == steady.attempt(edit, cheaper=number == 4)
    assert killed.spec is not start
    assert killed.asked == steady.asked
    assert killed.gate.snapshot() == steady.gate.snapshot()


def test_a_hint_that_does_not_carry_over_gets_a_short_trial():
    cases = suite(60)
    before, longest = rates(cases, 0.5, 0.9, 0.9), 0
    for seed in range(10):
        bench = Bench(cases, before, seed, left=5000).refresh()
        trial = bench.gate.trial([f"{case}.0" for case in cases], vouched=True)
        while runs := trial.next_round(bench.left):
            trial.observe(bench.run(before, runs.current), bench.run(rates(cases, 0.58, 0.9, 0.9), runs.candidate))
        evidence = bench.gate.conclude(trial)
        longest = max(longest, 0 if evidence.accepted else evidence.runs)
    assert 0 < longest < 80
