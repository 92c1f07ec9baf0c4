"""Measure the audit's 95% interval: how often it holds a night's true gain, and how wide it is.

    python audit.py --shapes usual overfit tiny labels --nights 50

Each night runs the gate with its defaults, then runs the held-out cases with the first and the last
spec. Nights that commit nothing have nothing to audit and are left out. The width is relative to
that of a paired t interval on the same runs.
"""

from __future__ import annotations

import argparse
from statistics import mean, stdev

from inprocess import audit_plan, gate_defaults
from world import BASE_PROMPT, SHAPES, Case, World

from nightforge.gate.intervals import gain_interval, t_quantile


def share(world: World, spec: str, case: Case, repeats: int) -> float:
    outputs = [world.answer(spec, case.prompt) for _ in range(repeats)]
    return mean(sum(a.weight for a in case.assertions if a.token in output) for output in outputs) / weight(case)


def weight(case: Case) -> float:
    return sum(a.weight for a in case.assertions)


def audit(world: World, calls: int) -> tuple[bool, float, float] | None:
    """Whether the interval held the true gain, its width, and the t interval's width."""
    spec = gate_defaults(world, calls)
    if spec == BASE_PROMPT:
        return None
    held_out, repeats = audit_plan(world, calls)
    cases = [(share(world, BASE_PROMPT, c, repeats), share(world, spec, c, repeats), weight(c)) for c in held_out]
    low, high = gain_interval(cases)
    error = 100 * stdev(after - before for before, after, _ in cases) / len(cases) ** 0.5
    gain = world.true_score(spec) - world.true_score(BASE_PROMPT)
    return low <= gain <= high, high - low, 2 * t_quantile(len(cases) - 1) * error


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=["usual", "overfit", "tiny", "labels"])
    parser.add_argument("--nights", type=int, default=50, help="for each shape")
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    seeds = range(args.first_seed, args.first_seed + args.nights)
    results = {s: [r for n in seeds if (r := audit(World(n, SHAPES[s]), args.calls))] for s in args.shapes}
    print(f"{'shape':16}audited  held  width  against t")
    results["all"] = [result for audits in results.values() for result in audits]
    for shape, audits in results.items():
        if audits:
            held, width, t_width = map(mean, zip(*audits, strict=True))
            print(f"{shape:16}{len(audits):7} {held:5.0%} {width:6.1f} {width / t_width:9.2f}x")


if __name__ == "__main__":
    main()
