"""What both sides of a comparison are given, and what they hand back."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from real_tasks import Task

from nightforge.adapters.local import LocalModel
from nightforge.models import Message, Reply, Request

TIMEOUT_SECONDS = 3600
"""For one call to the proposer. A relayed one can take minutes."""


@dataclass(frozen=True)
class Prompt:
    """A system prompt, and the chat turns of any examples."""

    system: str
    turns: tuple[Message, ...] = ()


@dataclass(frozen=True)
class Proposer:
    """A model at an OpenAI-compatible address. Prices are in dollars per million tokens."""

    model: str
    base_url: str
    api_key_env: str | None
    input_price: float
    output_price: float


@dataclass(frozen=True)
class Setting:
    """One run. `folder` is empty, and takes whatever the optimiser writes."""

    task: Task
    model: str
    proposer: Proposer
    calls: int
    seed: int
    folder: Path
    chat_list: bool = False
    """Whether Nightforge is given the prompt as a chat list, rather than as a text file."""

    def answer(self, prompt: Prompt, texts: Sequence[str]) -> list[Reply]:
        """The agent's greedy replies, computed as one batch."""
        requests = [
            Request(prompt.system, (*prompt.turns, Message("user", text)), self.task.max_tokens, 0) for text in texts
        ]

        async def together() -> list[Reply]:
            return await asyncio.gather(*map(LocalModel(self.model).complete, requests))

        return asyncio.run(together())


@dataclass
class Spent:
    """The calls of one role, and their tokens."""

    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    def add(self, input_tokens: int, output_tokens: int) -> None:
        self.calls += 1
        self.input_tokens += input_tokens
        self.output_tokens += output_tokens


@dataclass(frozen=True)
class Optimised:
    """`best` is the optimiser's best prompt. `landed` is the one it puts to use, which for Nightforge takes proof."""

    best: Prompt
    landed: Prompt
    proposals: int
    agent: Spent
    proposer: Spent
    reported: dict[str, Any] = field(default_factory=dict)
    """The optimiser's own account of the run."""
