"""Print a results file as Markdown tables. Intervals are 95% paired t intervals over test cases."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from nightforge.gate.intervals import gain_interval

Result = dict[str, Any]


def percent(scores: Sequence[float]) -> str:
    return f"{100 * fmean(scores):.1f}"


def difference(ours: Sequence[float], theirs: Sequence[float]) -> str:
    low, high = gain_interval([(before, after, 1) for before, after in zip(theirs, ours, strict=True)])
    return f"{100 * (fmean(ours) - fmean(theirs)):+.1f} ({low:+.1f} to {high:+.1f})"


def score_row(task: str, seed: object, pairs: Sequence[tuple[Result, Result]]) -> list[object]:
    """The test cases of these pairs of runs, GEPA's and Nightforge's, taken together."""
    start, gepa, best, landed = (
        [score for pair in pairs for score in pair[side]["test"][name]]
        for side, name in ((0, "start"), (0, "best"), (1, "best"), (1, "landed"))
    )
    scores = map(percent, (start, gepa, best, landed))
    return [task, seed, len(start), *scores, difference(best, gepa), difference(landed, gepa)]


def cost_row(result: Result, agent_price: Sequence[float]) -> list[object]:
    def dollars(spent: Result, price: Sequence[float]) -> str:
        return f"{(spent['input_tokens'] * price[0] + spent['output_tokens'] * price[1]) / 1e6:.3f}"

    reported, proposer = result["reported"], result["proposer"]
    return [
        *(result[name] for name in ("task", "seed", "side", "calls", "proposals")),
        dollars(result["agent"], agent_price),
        dollars(proposer, proposer["price"]),
        result["optimiser_seconds"],
        reported.get("outcome", ""),
        f"{reported.get('best_training_score', reported['score_after']):.1f}",
        percent(result["test"]["best"]),
    ]


def table(heads: str, rows: Sequence[Sequence[object]]) -> str:
    columns = heads.split(", ")
    return "\n".join(f"| {' | '.join(map(str, row))} |" for row in (columns, ["---"] * len(columns), *rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument(
        "--agent-price", type=float, nargs=2, default=[0, 0], metavar=("IN", "OUT"), help="dollars per million tokens"
    )
    options = parser.parse_args()
    lines = options.results.read_text(encoding="utf-8").splitlines()
    runs = {(run["task"], run["seed"], run["side"]): run for run in map(json.loads, lines)}  # the latest of each
    rows = []
    for task in sorted({task for task, _, _ in runs}):
        seeds = sorted(seed for name, seed, side in runs if (name, side) == (task, "gepa"))
        pairs = {
            n: (runs[task, n, "gepa"], runs[task, n, "nightforge"]) for n in seeds if (task, n, "nightforge") in runs
        }
        rows += [score_row(task, seed, [pair]) for seed, pair in pairs.items()]
        rows += [score_row(task, "all", list(pairs.values()))] if len(pairs) > 1 else []
    heads = "Task, Seed, Cases, Start, GEPA, Nightforge's best, Nightforge's landed, Best minus GEPA, Landed minus GEPA"
    print(table(heads, rows), end="\n\n")
    heads = "Task, Seed, Side, Calls, Proposals, Agent $, Proposer $, Seconds, Outcome, Own estimate, Test"
    print(table(heads, [cost_row(runs[key], options.agent_price) for key in sorted(runs)]))


if __name__ == "__main__":
    main()
