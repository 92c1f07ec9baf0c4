"""An episode: one task that an agent did in production, and how it went."""

import json
import uuid
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from nightforge.environment import scrub
from nightforge.report.escaping import fenced
from nightforge.results import now
from nightforge.text import words

LONGEST_TEXT, MOST_DECISIONS = 100_000, 200
SHORTEST_COPY = 4


def _stored(text: object) -> object:
    return scrub(text.encode(errors="replace").decode()) if isinstance(text, str) else text


def _no_thumb(rating: object) -> object:
    if isinstance(rating, bool):
        raise ValueError(f"must be from 1 to 5, got {rating}")
    return rating


Text = Annotated[str, Field(max_length=LONGEST_TEXT), BeforeValidator(_stored)]
Rating = Annotated[int, Field(ge=1, le=5), BeforeValidator(_no_thumb)]


class Episode(BaseModel):
    """One production task, with its outcome and rating."""

    model_config = ConfigDict(extra="forbid")

    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:16], pattern=r"^[0-9a-f]{16}$")
    agent_id: str
    made_at: datetime = Field(default_factory=now)
    task: Text
    decisions: list[Text] = Field([], max_length=MOST_DECISIONS)
    outcome: Text = ""
    rating: Rating | None = None
    comment: Text = ""
    """Why it got that rating."""
    shared: bool = False
    commit: str | None = None
    """Of the spec that did the task."""
    caller: str | None = None
    """Who asked, for a served request. The agent does not recall those, since one caller must not learn of another."""

    @property
    def searched(self) -> str:
        return "\n".join(filter(None, [self.task, *self.decisions, self.outcome, self.comment]))

    @property
    def recalled(self) -> str:
        """As an agent reads it. The rating comes early, so that no trimming hides that the outcome was bad."""
        rated = self.rating and f"{self.rating} of 5. {self.comment}".strip()
        parts = {"Rating": rated, "Task": self.task, "Decisions": "; ".join(self.decisions), "Outcome": self.outcome}
        return "\n".join(f"{label}: {text}" for label, text in parts.items() if text)

    @property
    def note(self) -> str:
        """As a Markdown file."""
        facts = self.model_dump(
            mode="json", include={"id", "agent_id", "made_at", "rating", "shared", "commit", "caller"}
        )
        front = "".join(f"{key}: {json.dumps(value)}\n" for key, value in facts.items())
        parts = {"Task": [self.task], "Decisions": self.decisions, "Outcome": [self.outcome], "Comment": [self.comment]}
        body = (f"\n## {head}\n\n" + "\n\n".join(map(fenced, texts)) for head, texts in parts.items() if any(texts))
        return f"---\n{front}---\n" + "\n".join(body) + "\n"


class EvalPrompts:
    """Tells an episode that is an eval case. Recalling one would hand the agent its own test."""

    def __init__(self, prompts: Iterable[str]) -> None:
        self._whole = {words(prompt) for prompt in prompts} - {()}
        self._by_start: dict[tuple[str, ...], list[tuple[str, ...]]] = defaultdict(list)
        for prompt in self._whole:
            if len(prompt) >= SHORTEST_COPY:
                self._by_start[prompt[:SHORTEST_COPY]].append(prompt)

    def __contains__(self, episode: Episode) -> bool:
        """Whether its task is a prompt, or any of its text holds one of some length, however it is punctuated."""
        text = words(episode.searched)
        return words(episode.task) in self._whole or any(
            text[start : start + len(prompt)] == prompt
            for start in range(len(text))
            for prompt in self._by_start.get(text[start : start + SHORTEST_COPY], ())
        )
