"""Print a results file as Markdown tables. Each interval is a 95% paired t interval over a seed's unseen cases."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from statistics import mean

from nightforge.gate.intervals import gain_interval


def percent(verdicts: str) -> float:
    return 100 * verdicts.count("1") / len(verdicts)


def main(path: Path) -> None:
    results = [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]
    sides = [{one["seed"]: one for one in results if one["optimiser"] == name} for name in ("gepa", "nightforge")]
    seeds = sorted(sides[0].keys() & sides[1].keys())
    print("| Seed | Start | GEPA | Nightforge | Nightforge minus GEPA (95% interval) |\n|---|---|---|---|---|")
    rows = []
    for seed in seeds:
        gepa, ours = (side[seed] for side in sides)
        low, high = gain_interval([(int(a), int(b), 1) for a, b in zip(gepa["after"], ours["after"], strict=True)])
        scores = [percent(ours["before"]), percent(gepa["after"]), percent(ours["after"])]
        rows.append([*scores, scores[2] - scores[1]])
        print(f"| {seed} | {' | '.join(f'{score:.1f}' for score in rows[-1])} ({low:.0f} to {high:.0f}) |")
    print(f"| Mean | {' | '.join(f'{mean(column):.1f}' for column in zip(*rows, strict=True))} |")
    print("\n| By seed | Calls | Proposals | Accepted |\n|---|---|---|---|")
    for name, side in zip(("GEPA", "Nightforge"), sides, strict=True):
        cells = (", ".join(str(side[seed][key]) for seed in seeds) for key in ("calls", "proposals", "accepted"))
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
