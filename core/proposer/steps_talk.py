"""The form of every small step: one instruction, a few worked turns, and a reply that is started for the model."""

import re
from collections.abc import Sequence

from nightforge.models import Ask, Message, Request
from nightforge.proposer.briefing import Briefing
from nightforge.replies import without_thinking
from nightforge.text import words as plain_words

Turns = Sequence[tuple[str, str]]
LINE_TOKENS = 48
JOB_CHARACTERS = 240


def chat(worked: Turns, question: str) -> tuple[Message, ...]:
    turns = (turn for asked, said in worked for turn in (Message("user", asked), Message("assistant", said)))
    return (*turns, Message("user", question))


async def one_line(
    ask: Ask, instruction: str, worked: Turns, question: str, start: str = "", temperature: float | None = None
) -> str:
    """The reply's first line, or nothing when it was cut off. A hosted model may not have begun with `start`."""
    reply = await ask(Request(instruction, chat(worked, question), LINE_TOKENS, temperature, prefill=start))
    line, more, _ = without_thinking(reply.text).strip().partition("\n")
    return "" if reply.truncated and not more else line.strip()


def job(briefing: Briefing) -> str:
    """The first sentence of the system prompt. Shown more, a small model obeys it instead of the step."""
    lines = (line for line in briefing.spec.get("SYSTEM_PROMPT", "").splitlines() if not line.startswith("#"))
    return re.split(r"(?<=[.!?])\s", " ".join(" ".join(lines).split()))[0][:JOB_CHARACTERS]


def words(text: str) -> tuple[str, ...]:
    """A label such as card_arrival counts as its words."""
    return plain_words(text.replace("_", " "))


def stems(text: str) -> set[str]:
    return {word[:4] for word in words(text) if len(word) > 2}


def repeats(text: str, source: str, length: int) -> bool:
    """Whether the two have this many words in a row in common."""
    ours, theirs = words(text), f" {' '.join(words(source))} "
    return any(f" {' '.join(ours[at : at + length])} " in theirs for at in range(len(ours) - length + 1))
