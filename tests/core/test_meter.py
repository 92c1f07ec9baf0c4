import asyncio
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightforge.errors import BadInput, Stop
from nightforge.models import Message, Request, Usage
from nightforge.money import meter as meters
from nightforge.money import prices
from nightforge.money.meter import Meter
from nightforge.settings import NightSettings


async def spend(meter, seed, workers):
    """Call until stopped, from many workers at once. Returns what the calls really cost."""
    rng, costs = random.Random(seed), []

    async def worker():
        with suppress(Stop):
            while True:
                worst = rng.uniform(0.01, 0.3)
                await meter.reserve(worst)
                for _ in range(rng.randrange(3)):
                    await asyncio.sleep(0)
                costs.append(worst * rng.choice([0.1, 1.0]))
                meter.settle(worst, costs[-1])

    await asyncio.gather(*(worker() for _ in range(workers)))
    return costs


@settings(max_examples=25)
@given(st.floats(0, 5), st.integers(1, 80), st.integers(1, 64), st.integers())
def test_caps_hold_at_any_concurrency_and_are_nearly_used(budget, max_calls, workers, seed):
    meter = Meter(budget, max_calls)
    costs = asyncio.run(spend(meter, seed, workers))
    assert sum(costs) <= budget + 1e-9 and len(costs) == meter.calls <= max_calls
    assert len(costs) == max_calls or sum(costs) > budget - 0.3


def test_a_fleets_cap_holds_across_threads():
    fleet = Meter(5.0)
    with ThreadPoolExecutor(6) as pool:
        bills = list(pool.map(lambda seed: sum(asyncio.run(spend(Meter(2.0, parent=fleet), seed, 8))), range(6)))
    assert 4.7 < sum(bills) <= 5.0 + 1e-9 and max(bills) <= 2.0 + 1e-9


def test_what_is_set_aside_is_there_afterwards():
    meter = Meter(3.0)
    meter.set_aside(1.0, 0)
    assert sum(asyncio.run(spend(meter, 0, 8))) <= 2.0
    meter.set_aside(0.0, 0)
    assert meter.money_left >= 1.0


def test_the_breaker_pauses_calls_until_the_hour_has_passed(monkeypatch):
    async def scenario():
        fleet = Meter()
        fleet.hourly_limit = 1.0
        one, other = Meter(parent=fleet), Meter(parent=fleet)
        await one.reserve(2.0)
        one.settle(2.0, 1.5)
        waiting = asyncio.create_task(other.reserve(0.1))
        await asyncio.sleep(0.1)
        assert other.paused and not waiting.done()
        monkeypatch.setattr(meters, "HOUR", 0.0)
        await waiting
        assert other.calls == 1

    asyncio.run(scenario())


def test_an_unknown_price_is_not_free():
    assert prices.listed("openai", "a-model-of-my-own", "http://127.0.0.1:1/v1") is None


@given(st.text(max_size=300), st.integers(1, 4000), st.floats(0, 1))
def test_no_usage_costs_more_than_the_worst_case(text, limit, cached):
    tariff, tokens = prices.listed("anthropic", "claude-sonnet-4-6", None), len(text.encode())
    worst = prices.worst_case(tariff, Request("", (Message("user", text),), limit))
    assert tariff(Usage(tokens, limit, cache_write_tokens=int(tokens * cached))) <= worst


def test_until_is_the_next_such_time_in_its_zone():
    paris = ZoneInfo("Europe/Paris")
    evening = datetime(2027, 3, 27, 23, 0, tzinfo=paris).timestamp()
    deadline = NightSettings(until="6:00", timezone="Europe/Paris").deadline(evening)
    assert deadline - evening == 6 * 3600  # the clocks go forward that night


@pytest.mark.parametrize(
    "bad", [{"budget": -1}, {"budget": float("nan")}, {"concurrency": 0}, {"until": "25:00"}, {"feedback": "all"}]
)
def test_bad_settings_are_named(bad):
    with pytest.raises(BadInput, match=f"--{next(iter(bad))} must be"):
        NightSettings(**bad)
