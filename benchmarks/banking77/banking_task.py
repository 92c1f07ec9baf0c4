"""The task that both optimisers get: its cases, its starting prompt and its scoring."""

from __future__ import annotations

import asyncio
import csv
import random
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from nightforge.models import Message, Model, Reply, Request

INTENTS = (
    "card_arrival",
    "change_pin",
    "contactless_not_working",
    "lost_or_stolen_card",
    "request_refund",
    "top_up_limits",
    "transfer_fee_charged",
    "verify_source_of_funds",
)
TRAINING_PER_INTENT, UNSEEN_PER_INTENT = 6, 10
MAX_TOKENS = 12


@dataclass(frozen=True)
class Case:
    text: str
    intent: str

    def passes(self, output: str) -> bool:
        return output.strip() == self.intent


@dataclass(frozen=True)
class Agent:
    """What an optimiser starts from and hands back."""

    system: str
    examples: tuple[tuple[str, str], ...] = ()

    def answer(self, model: Model, cases: Sequence[Case]) -> list[str]:
        turns = [turn for asked, said in self.examples for turn in (Message("user", asked), Message("assistant", said))]
        requests = [Request(self.system, (*turns, Message("user", case.text)), MAX_TOKENS) for case in cases]
        return [reply.text for reply in complete(model, requests)]


@dataclass(frozen=True)
class Task:
    start: Agent
    training: list[Case]
    unseen: list[Case]


def draw(path: Path, intents: Sequence[str], seed: int) -> Task:
    """Each seed draws its own training and unseen cases, the same number from every intent."""
    with path.open(newline="", encoding="utf-8") as file:
        cases = dict.fromkeys(Case(row["text"].strip(), row["category"]) for row in csv.DictReader(file))
    rng = random.Random(seed)
    training, unseen = [], []
    for intent in intents:
        drawn = rng.sample([case for case in cases if case.intent == intent], TRAINING_PER_INTENT + UNSEEN_PER_INTENT)
        training += drawn[:TRAINING_PER_INTENT]
        unseen += drawn[TRAINING_PER_INTENT:]
    rng.shuffle(training)
    system = f"You route messages from a bank's customers. Reply with only the intent, one of: {', '.join(intents)}."
    return Task(Agent(system), training, unseen)


def complete(model: Model, requests: Sequence[Request]) -> list[Reply]:
    async def together() -> list[Reply]:
        return await asyncio.gather(*map(model.complete, requests))

    return asyncio.run(together())
