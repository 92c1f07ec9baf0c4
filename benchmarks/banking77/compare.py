"""Run one optimiser on Banking77, and score what it hands back on unseen cases. See README.md."""

from __future__ import annotations

import argparse
import importlib
import json
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from banking_task import INTENTS, Agent, draw

from nightforge.adapters.local import LocalModel


def run(options: argparse.Namespace, seed: int) -> dict[str, Any]:
    """The result holds verdicts only: an optimised prompt may quote the data."""
    task = draw(options.csv, options.intents, seed)
    side = importlib.import_module(f"with_{options.optimiser}")
    agent, spent = side.optimise(task, options.model, options.calls, seed)

    def verdicts(agent: Agent) -> str:
        outputs = agent.answer(LocalModel(options.model), task.unseen)
        return "".join(str(int(case.passes(output))) for case, output in zip(task.unseen, outputs, strict=True))

    setting = {"optimiser": options.optimiser, "model": options.model, "seed": seed}
    return {**setting, **spent, "before": verdicts(task.start), "after": verdicts(agent)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("optimiser", choices=["gepa", "nightforge"])
    parser.add_argument("csv", type=Path, help="Banking77's test.csv, with the columns text and category")
    parser.add_argument("--out", type=Path, required=True, help="each result is appended here as it finishes")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--intents", nargs="+", default=INTENTS)
    parser.add_argument("--at-once", type=int, default=1, help="seeds that share the model's batches")
    options = parser.parse_args()
    with ThreadPoolExecutor(options.at_once) as threads:
        for finished in as_completed([threads.submit(run, options, seed) for seed in options.seeds]):
            with options.out.open("a", encoding="utf-8") as file:
                print(json.dumps(finished.result()), file=file)


if __name__ == "__main__":
    main()
