"""Run one optimiser on one task, score its prompt on unseen cases, and append the result. See README.md."""

import argparse
import importlib
import json
import os
import random
import tempfile
import time
from contextlib import ExitStack, nullcontext
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from filelock import FileLock
from real_tasks import TASKS
from relay import serving
from setting import Prompt, Proposer, Setting

from nightforge.files import digest


def score_on_test(setting: Setting, prompt: Prompt, cache: Path) -> list[float]:
    """Each test case's score. Replies are greedy, so those of one prompt are kept for later runs."""
    task = setting.task
    texts = [case.text for case in task.test]
    path = cache / f"{digest(setting.model, task.max_tokens, repr(prompt), texts)}.json"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            path.write_text(json.dumps([reply.text for reply in setting.answer(prompt, texts)]), encoding="utf-8")
        outputs = json.loads(path.read_text(encoding="utf-8"))
    return [task.score(output, case.expected)[0] for output, case in zip(outputs, task.test, strict=True)]


def run(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    task = TASKS[options.task](options.data, random.Random(options.seed))
    task = replace(task, test=task.test[: options.test_cases], max_tokens=options.max_tokens or task.max_tokens)
    started = time.monotonic()
    with serving(options.relay) if options.relay else nullcontext(options.base_url) as address:
        proposer = Proposer(options.proposer, address, options.api_key_env, *options.price)
        setting = Setting(task, options.model, proposer, options.calls, options.seed, folder, options.chat_list)
        found = importlib.import_module(f"with_{options.side}").optimise(setting)
    seconds = time.monotonic() - started
    prompts = {"start": Prompt(task.prompt), "best": found.best, "landed": found.landed}
    cache = options.out.with_suffix(".cache")
    return {
        **{name: getattr(options, name) for name in ("task", "seed", "side", "model", "chat_list")},
        "max_tokens": task.max_tokens,
        "max_calls": options.calls,
        "calls": found.agent.calls + found.proposer.calls,
        "proposals": found.proposals,
        "agent": asdict(found.agent),
        "proposer": {"model": options.proposer, "price": options.price, **asdict(found.proposer)},
        "test": {name: score_on_test(setting, prompt, cache) for name, prompt in prompts.items()},
        "prompt": {"system": found.best.system, "turns": [turn.text for turn in found.best.turns]},
        "reported": found.reported,
        "optimiser_seconds": round(seconds),
        "seconds": round(time.monotonic() - started),
        "cpu_seconds": round(sum(os.times()[:4])),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("side", choices=["gepa", "nightforge"])
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("data", type=Path, help="the folder that holds the data sets")
    parser.add_argument("--out", type=Path, required=True, help="the JSONL file to append to")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--calls", type=int, default=300, help="agent and proposer calls together")
    parser.add_argument("--test-cases", type=int, help="default: all that are not training cases")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct", help="the agent's local model")
    parser.add_argument("--max-tokens", type=int, help="of the agent's reply. Default: the task's")
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave Nightforge's project")
    parser.add_argument("--chat-list", action="store_true", help="give Nightforge a chat list, not a text file")
    where = parser.add_mutually_exclusive_group(required=True)
    where.add_argument("--base-url", help="the proposer's OpenAI-compatible address")
    where.add_argument("--relay", type=Path, help="a new folder through which to relay the proposer's requests")
    parser.add_argument("--proposer", default="strong", help="the proposer's name at that address")
    parser.add_argument("--api-key-env", help="the variable that holds its key")
    parser.add_argument(
        "--price", type=float, nargs=2, default=[3, 15], metavar=("IN", "OUT"), help="its dollars per million tokens"
    )
    options = parser.parse_args()
    for folder in filter(None, (options.keep, options.relay)):
        if folder.exists() and any(folder.iterdir()):
            parser.error(f"{folder} is not empty. Give a new folder.")
    with ExitStack() as stack:
        folder = (options.keep or Path(stack.enter_context(tempfile.TemporaryDirectory()))).resolve()
        result = run(options, folder)
    with options.out.open("a", encoding="utf-8") as file:
        file.write(f"{json.dumps(result)}\n")


if __name__ == "__main__":
    main()
