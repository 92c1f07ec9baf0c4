"""The tasks that both optimisers get: their cases, starting prompts and scoring."""

import csv
import json
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import instructions

from nightforge.grading.classes import LabelSet

TRAINING_CASES = 96
IFEVAL_TRAINING_CASES = 64
INTENTS = 12


@dataclass(frozen=True)
class Case:
    text: str
    expected: str


@dataclass(frozen=True)
class Task:
    """Any opening slice of `training` or `test` is a fair sample, with the labels in balance."""

    prompt: str
    max_tokens: int
    training: list[Case]
    test: list[Case]
    labels: LabelSet | None = None
    """None where `instructions.score` does the scoring."""

    def score(self, output: str, expected: str) -> tuple[float, str]:
        """A score from 0 to 1, and feedback. A label is read from a reply as Nightforge's `label` check reads it."""
        if self.labels is None:
            return instructions.score(output, expected)
        given = self.labels.read(output)
        if given == expected:
            return 1.0, f"Correct. The answer is '{expected}'."
        said = f"answered '{given}'" if given else "gave none of the allowed answers clearly"
        return 0.0, f"Incorrect. The reply {said}, and the right answer is '{expected}'."


def banking77(data: Path, rng: random.Random) -> Task:
    with (data / "banking77.csv").open(newline="", encoding="utf-8") as file:
        cases = [Case(row["text"].strip(), row["category"]) for row in csv.DictReader(file)]
    intents = sorted(rng.sample(sorted({case.expected for case in cases}), INTENTS))
    prompt = f"You route messages from a bank's customers. Reply with only the intent, one of: {', '.join(intents)}."
    return _labelled(prompt, 16, cases, intents, rng)


def sports(data: Path, rng: random.Random) -> Task:
    rows = json.loads((data / "sports_understanding.json").read_text(encoding="utf-8"))["examples"]
    cases = [Case(row["input"], row["target"]) for row in rows]
    return _labelled("Answer the question about sports with yes or no.", 32, cases, ["no", "yes"], rng)


def ifeval(data: Path, rng: random.Random) -> Task:
    cases = []
    for row in map(json.loads, (data / "ifeval.jsonl").read_text(encoding="utf-8").splitlines()):
        asked = [
            {"id": kind} | {name: value for name, value in arguments.items() if value is not None}
            for kind, arguments in zip(row["instruction_id_list"], row["kwargs"], strict=True)
        ]
        if all(map(instructions.check_for, asked)):
            cases.append(Case(row["prompt"].strip(), json.dumps(asked)))
    rng.shuffle(cases)
    prompt = "You are a helpful assistant. Follow the user's instructions."
    return Task(prompt, 48, cases[:IFEVAL_TRAINING_CASES], cases[IFEVAL_TRAINING_CASES:])


def _labelled(prompt: str, max_tokens: int, cases: list[Case], labels: Sequence[str], rng: random.Random) -> Task:
    distinct = list({case.text: case for case in cases}.values())
    rng.shuffle(distinct)
    by_label = [[case for case in distinct if case.expected == label] for label in labels]
    dealt = [case for one_of_each in zip(*by_label, strict=False) for case in rng.sample(one_of_each, len(labels))]
    return Task(prompt, max_tokens, dealt[:TRAINING_CASES], dealt[TRAINING_CASES:], LabelSet(labels))


TASKS: dict[str, Callable[[Path, random.Random], Task]] = {"banking77": banking77, "sports": sports, "ifeval": ifeval}
