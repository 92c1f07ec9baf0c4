import random
from datetime import UTC, datetime

import misbehaving as bad
import pytest
from loopback import rule
from workspace import cases, says


@pytest.mark.parametrize("framework", ["openai-sdk", "langchain", "autogen"])
def test_the_cap_holds_when_the_limit_does_not_cover_reasoning(project, models, agent, framework):
    settings = {"front": "price: {input: 3, output: 15}", "config": "max_tokens: 16", "framework": framework}
    agent("chat", bad.counts_reasoning_apart(900), evals=cases(40, 0), **settings)
    models.price, models.latency = (3, 15), 0.02
    project.cli("eval", "--budget", 0.1)
    assert 0.05 < models.bill <= 0.1
    assert project.sql("SELECT sum(cost_usd) FROM calls")[0][0] == pytest.approx(models.bill)


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_the_priority_tier_is_booked_and_reserved(project, models, agent, api):
    agent(api, bad.uses_the_priority_tier, bad.thinks(980), evals=cases(40, 0), config="max_tokens: 1000")
    project.cli("eval", "--budget", 0.025)
    assert 0 < models.bill <= 0.025
    assert project.sql("SELECT sum(cost_usd) FROM calls")[0][0] == pytest.approx(models.bill)


def test_a_flat_price_books_cache_writes(project, models, agent):
    agent("anthropic", bad.writes_the_cache, front="price: {input: 3, output: 15}")
    assert project.cli("eval", "--json").json["cost_usd"] == pytest.approx(models.bill)


def test_a_price_that_changes_by_the_hour(project, models, agent, monkeypatch):
    """DeepSeek's prices double from 06:00 to 10:00 UTC. The model's price is its host's, but the call stays here."""
    import genai_prices

    class Clock(datetime):
        hour_now = 12

        @classmethod
        def now(cls, tz=None):
            return datetime(2027, 1, 4, cls.hour_now, tzinfo=UTC)

    calculate = genai_prices.calc_price
    monkeypatch.setattr(genai_prices, "calc_price", lambda use, name, **_: calculate(use, name, provider_id="deepseek"))
    for module in ("genai_prices.types", "genai_prices.data_snapshot", "nightforge.money.prices"):
        monkeypatch.setattr(f"{module}.datetime", Clock, raising=False)
    agent("chat", model="deepseek-v4-pro", config="max_tokens: 1000")
    models.agent = lambda system, prompt: setattr(Clock, "hour_now", 7 if "number 2" in prompt else 12) or "Reply"
    assert project.cli("eval", "--budget", 0.003).code == 3 and not models.served
    cheap, dear = project.cli("eval", "--json", "--concurrency", 1).json["cases"]
    assert dear["cost_usd"] == pytest.approx(2 * cheap["cost_usd"])


@pytest.mark.parametrize(("seed", "api"), list(enumerate(["chat", "anthropic", "responses", "chat", "chat"])))
def test_under_any_mix_the_cap_holds_the_bill_is_true_and_a_useless_edit_gains_nothing(
    project, models, agent, prefect, seed, api
):
    dice = random.Random(seed)
    habits = [bad.thinks(dice.choice([300, 1500])), bad.counts_reasoning_apart(dice.choice([200, 900]))]
    habits += [bad.uses_the_priority_tier, bad.writes_the_cache, bad.reports_a_spent_limit_as_400]
    habits += [bad.refuses_temperature, bad.refuses_json_schema]
    accidents = [bad.refuses, bad.filters_output, bad.filters_input, bad.flags_input, bad.breaks_off]
    accidents += [bad.is_rate_limited, bad.is_rate_limited_inside_a_200, bad.has_too_much_in_flight]
    mishaps = [bad.sometimes(0.04, one, dice.random()) for one in dice.sample(accidents, 4)]
    mix = dice.sample(habits, 4) + [bad.when(lambda call: call.role != "probe", one) for one in mishaps]
    checks = [says("Reply"), says("alpha"), says("secret", negate=True), "Is kind"]
    agent(api, *mix, evals=cases(10, 4, checks), config="temperature: 0")
    budget = dice.choice([0.3, 0.6]) * (3 if api == "anthropic" else 1)
    done = project.night(rule("Keep calm."), rule("Mind the weather."), options=["--budget", budget])
    assert done.code == 0 or done.json.get("stop_reason") == "budget", done.err
    assert 0 < models.bill <= budget and done.json["cost_usd"] >= models.bill - 1e-9
    assert len(models.requests["agent"]) >= 10 and "Keep calm" not in project.spec.read_text()
    assert "weather" not in project.spec.read_text()
