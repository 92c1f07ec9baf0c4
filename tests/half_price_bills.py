"""The true bill and gain of simulated nights, with and without --half-price.

    PYTHONPATH=benchmarks/arena python tests/half_price_bills.py --shapes rubric classes --seeds 6

Each night has the default options and the same --max-calls, and calls the real SDKs. A batch takes the given minutes on
a simulated clock, in a night of eight hours. The server has no prompt cache, and flex always has capacity.
"""

import argparse
import asyncio
import json
import os
import time
from pathlib import Path
from statistics import mean, stdev
from types import SimpleNamespace

import inprocess  # noqa: F401  (it switches off the language data)
from discounting import Tiers
from rough import ROUGH_SHAPES, make_world
from server import SPEC, Arena, _texts, suite_of
from world import BASE_PROMPT, SHAPES, Failure

from nightforge.adapters.half_price import batcher, spare_time
from nightforge.flows.night import run_night
from nightforge.flows.view import NightView
from nightforge.night import budget
from nightforge.optimizer.scratch import scratch_night
from nightforge.settings import NightSettings
from nightforge.suite import Suite

MODELS = {"batch": ("anthropic-sdk", "claude-sonnet-4-6"), "flex": ("openai-sdk", "gpt-5.4-mini")}


class Server(Tiers, Arena):
    pass


def night(world, options, tier, minutes):
    """The true bill, the true gain of the best spec, and the hours. `minutes` is None for a standard night."""
    clock = SimpleNamespace(ahead=0, monotonic=time.monotonic)
    clock.time = lambda: time.time() + clock.ahead
    batcher.time = spare_time.time = clock
    budget.SLOW_SECONDS = -1  # a standard night shapes its rounds as it does for a hosted model
    batcher.GATHER_SECONDS, batcher.TICK_SECONDS = 0.05, 0.01

    def propose(request):
        if not (text := _texts(request["messages"])[-1]).startswith("{"):
            return text[text.index("{") :]  # the preflight check
        failing = json.loads(text).get("failing", ())
        failures = [Failure([f["number"]], f["text"], f["weight"] * (1 - f["pass_rate"])) for f in failing]
        line, targets = world.propose(failures)
        return json.dumps({"section": "CONSTRAINTS", "op": "add", "text": line, "diagnosis": "", "targets": targets})

    framework, model = MODELS[tier]
    files = {"AGENT.md": SPEC.format(agent_id="arena", framework=framework, model=model, prompt=BASE_PROMPT)}
    settings = NightSettings(**options, seed=world.seed, half_price=minutes is not None)
    with Server(world) as server:
        server.other, server.holds = propose, lambda batch: setattr(clock, "ahead", clock.ahead + 60 * minutes)
        os.environ |= server.env
        with scratch_night(files, Suite.of(Path("evals/evals.json"), suite_of(world, True)), settings) as (one, specs):
            result = asyncio.run(run_night(one, NightView(one)))
    assert result.cost_usd >= server.bill - 1e-9
    best = (specs.unproven or specs.landed).system
    return server.bill, world.true_score(best) - world.true_score(BASE_PROMPT), clock.ahead / 3600


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shapes", nargs="+", choices=[*SHAPES, *ROUGH_SHAPES], default=["rubric"])
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--calls", type=int, default=600)
    parser.add_argument("--minutes", type=float, nargs="*", default=[2, 10, 30])
    parser.add_argument("--iterations", type=int, default=300)
    parser.add_argument("--tiers", nargs="+", choices=MODELS, default=list(MODELS))
    args = parser.parse_args()
    options = {"max_calls": args.calls, "max_iterations": args.iterations}
    worlds = [(shape, seed) for shape in args.shapes for seed in range(args.seeds)]
    for tier in args.tiers:
        usual = [night(make_world(*world), options, tier, None) for world in worlds]
        for minutes in args.minutes if tier == "batch" else [0]:
            cheap = [night(make_world(*world), options, tier, minutes) for world in worlds]
            (bill, gain, hours), (usual_bill, usual_gain, _) = (map(mean, zip(*n, strict=True)) for n in (cheap, usual))
            error = stdev(one[1] - other[1] for one, other in zip(cheap, usual, strict=True)) / len(worlds) ** 0.5
            print(
                f"{tier}, {minutes:g} min: {bill / usual_bill:.0%} of ${usual_bill:.2f}, {hours:.1f} h of waiting, "
                f"gain {gain:.1f} against {usual_gain:.1f} (standard error of the difference {error:.1f})",
                flush=True,
            )


if __name__ == "__main__":
    main()
