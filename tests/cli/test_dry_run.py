import random

import pytest
from workspace import cases

from nightforge.gate.proof import odds_of_gain, risk_tonight, smallest_gain


def dry_run(project, *options):
    return project.cli("run", "--dry-run", "--json", *options).json


def test_it_needs_no_key_calls_no_model_and_keeps_to_the_caps(project, models, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    ample, small, few = dry_run(project), dry_run(project, "--budget", 0.5), dry_run(project, "--max-calls", 100)
    assert 0 < small["cost_usd"] <= 0.5 < ample["cost_usd"] <= 15 and 50 < few["calls"] <= 100
    assert [one["stop_reason"] for one in (ample, small, few)] == ["plateau", "budget", "max_calls"]
    assert ample["smallest_gain"] < small["smallest_gain"] and ample["seconds"] > small["seconds"] > 0
    assert dry_run(project, "--budget", 0.02)["smallest_gain"] is None
    assert "No model was called" in project.cli("run", "--dry-run").out
    assert models.calls == 0 and not project.git("status", "--porcelain", "--ignored")


def test_a_judge_costs_more_and_an_unknown_price_is_not_free(project):
    plain = dry_run(project, "--max-iterations", 5)
    project.write(cases(assertions=["Is kind"]))
    assert dry_run(project, "--max-iterations", 5)["cost_usd"] > 1.3 * plain["cost_usd"]
    assert dry_run(project, "--judge", "openai:unpriced", "--max-calls", 200)["cost_usd"] is None


@pytest.mark.slow
def test_after_a_night_the_bill_is_foreseen_from_measured_calls(project, models, prefect):
    models.billed_output = 900
    night = project.night(iterations=6).json
    expected = dry_run(project, "--max-iterations", 6)
    assert expected["guessed"] == [] and 0.5 < expected["cost_usd"] / night["cost_usd"] < 2


@pytest.mark.parametrize(("pairs", "checks", "unproven"), [(60, 1, 0), (200, 1, 0), (40, 4, 0), (150, 4, 3)])
def test_the_smallest_gain_is_usually_proven_and_half_of_it_is_not(pairs, checks, unproven):
    rng, risk = random.Random(0), risk_tonight(unproven)

    def proven(points):
        def score(rate):
            return sum(rng.random() < rate for _ in range(checks)) / checks

        nights = ([score(0.6 + points / 100) - score(0.6) for _ in range(pairs)] for _ in range(100))
        return sum(odds_of_gain(changes) >= 1 / risk for changes in nights) / 100

    gain = smallest_gain(pairs, checks, risk)
    assert proven(gain) > 0.55 and proven(gain / 2) < 0.4
