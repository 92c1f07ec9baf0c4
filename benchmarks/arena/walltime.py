"""Time and gain at 2 s a call and the default concurrency, beside GEPA with parallel proposals.

    python walltime.py --shapes classes --calls 300 --seeds 4

GEPA gets 1,200 calls, and the best gain of its settings. Its time is counted, not measured: 2 s for each batch of
calls, and nothing for its own work. Nightforge's is that of the whole command, with its Prefect server's start.
"""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import product
from statistics import mean

from race import gepa, nightforge, with_error
from rough import ROUGH_SHAPES, make_world
from world import BASE_PROMPT

LATENCY, PEER_CALLS, PEER_SEEDS = 2.0, 1200, 24


def peer(shape: str, seeds: range, validation: int | str, at_once: int) -> list[tuple[float, float]]:
    """For each seed, the gain and the seconds."""
    worlds = [make_world(shape, seed) for seed in seeds]
    ends = [(world, gepa(world, PEER_CALLS, validation, "current_best", at_once)) for world in worlds]
    return [(world.true_score(end.best) - world.true_score(BASE_PROMPT), end.waits * LATENCY) for world, end in ends]


def timed_night(shape: str, calls: int, seed: int) -> tuple[float, float]:
    world, start = make_world(shape, seed), time.monotonic()
    best = nightforge(world, calls, latency=LATENCY).best
    return world.true_score(best) - world.true_score(BASE_PROMPT), time.monotonic() - start


def show(name: str, results: list[tuple[float, float]]) -> None:
    gains, seconds = zip(*results, strict=True)
    print(f"{name:50}{with_error(gains):>12}{mean(seconds):6.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--shapes", nargs="+", choices=ROUGH_SHAPES, default=list(ROUGH_SHAPES))
    parser.add_argument("--calls", type=int, default=300, help="of a night")
    parser.add_argument("--seeds", type=int, default=4, help="nights for each shape, two at a time")
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    for shape in args.shapes:
        seeds = range(args.first_seed, args.first_seed + PEER_SEEDS)
        runs = {setting: peer(shape, seeds, *setting) for setting in product((20, "half", "all"), (4, 8))}
        (validation, at_once), best = max(runs.items(), key=lambda run: mean(gain for gain, _ in run[1]))
        show(f"{shape}: GEPA, validation {validation}, {at_once} at once", best)
        with ThreadPoolExecutor(2) as pool:
            nights = list(pool.map(partial(timed_night, shape, args.calls), seeds[: args.seeds]))
        show(f"{shape}: Nightforge, {args.calls} calls", nights)


if __name__ == "__main__":
    main()
