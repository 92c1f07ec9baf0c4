"""Count false landings: nights that land anything in a world where no edit helps.

    python audit.py --conditions shake drift graded --nights 24 --calls 200
    python audit.py --conditions shake --nights 12 --in-a-row 30

shake    each edit moves every assertion a little, with mean zero, so some fit the training cases by luck
drift    as shake, and the provider gets 20 points better over the first half of the night
graded   as shake, and each assertion scores from 0 to 1

The seeds take the three rough shapes in turn. Each is run twice: with the defaults, and with no held-out cases and
no plateau, when the proof has only the training cases.
"""

import argparse
import math
import random
from dataclasses import dataclass, replace
from itertools import islice, product

from inprocess import nights
from rough import ROUGH_SHAPES, Floats, Rough
from world import BASE_PROMPT, CASE

CONDITIONS = ("shake", "drift", "graded")
DRIFT_POINTS = 20


@dataclass
class Null(Rough):
    """A rough world whose edits only shake it."""

    helpful: float = 0.0
    harmful: float = 0.0
    dilution: float = 0.0


@dataclass
class Drifting(Null):
    """Starts DRIFT_POINTS below its usual score, and climbs back over `runs` runs."""

    runs: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        self._dip = 0.0
        lowest = self.true_score(BASE_PROMPT) - DRIFT_POINTS
        while self.true_score(BASE_PROMPT) > lowest:
            self._dip += 0.01

    def _odds(self, spec: str) -> Floats:
        return super()._odds(spec) - self._dip * max(0.0, 1 - self.agent_calls / self.runs)


class Graded(Null):
    """Follows each assertion's token with a noisy score from 0 to 1."""

    def answer(self, spec: str, prompt: str) -> str:
        self.agent_calls += 1
        found = CASE.search(prompt)
        if not found:
            return "How can I help?"
        rng = random.Random(f"{self.seed} {prompt}") if self.shape.greedy else self._noise
        odds, assertions = self._odds(spec) + rng.choice(self._moods), self.cases[int(found[1]) - 1].assertions
        scores = [1 / (1 + math.exp(-rng.gauss(odds[self._place[a.id]], 1))) for a in assertions]
        return " ".join(f"{a.token}{score:.2f}" for a, score in zip(assertions, scores, strict=True))


def null_world(condition: str, shape: str, seed: int, calls: int) -> Null:
    if condition == "graded":
        return Graded(seed, replace(ROUGH_SHAPES[shape], graded=True))
    if condition == "drift":
        return Drifting(seed, ROUGH_SHAPES[shape], runs=calls // 2)
    return Null(seed, ROUGH_SHAPES[shape])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--conditions", nargs="+", choices=CONDITIONS, default=CONDITIONS)
    parser.add_argument("--nights", type=int, default=24, help="for each row; with --in-a-row, series of them")
    parser.add_argument("--in-a-row", type=int, default=1, help="nights on one suite, each going on from the last")
    parser.add_argument("--calls", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    args = parser.parse_args()
    shapes = list(ROUGH_SHAPES)
    worlds = [(shapes[seed % len(shapes)], seed) for seed in range(args.first_seed, args.first_seed + args.nights)]
    row = "{:11}{:13}{:>7}{:>8}{:>10}  {}".format
    print(row("condition", "settings", "nights", "landed", "unproven", "which landed"))
    for condition, defaults in product(args.conditions, (True, False)):
        landed, unproven = [], 0
        for shape, seed in worlds:
            world = null_world(condition, shape, seed, args.calls)
            *_, ended = islice(nights(world, args.calls, defaults), args.in_a_row)
            if ended.result.commits:
                landed.append(f"{shape}:{seed}")
            unproven += ended.best != ended.landed
        settings = "defaults" if defaults else "no held-out"
        print(row(condition, settings, len(worlds), len(landed), unproven, " ".join(landed)), flush=True)


if __name__ == "__main__":
    main()
