"""All that a proposer may know. Nothing of a held-out case is in it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Literal

from pydantic import BaseModel

from nightforge.spec.config import RetrievalConfig
from nightforge.spec.edit import Edit


class Failing(BaseModel):
    """A group of assertions worded alike."""

    ids: list[str]
    text: str
    weight: float
    pass_rate: float
    """`passed` over `runs`. With no run of the current spec, an estimate from earlier ones."""
    passed: int = 0
    runs: int = 0
    check: str = ""
    """The code check that all of them make, such as `contains "refund"`, if they share one."""


class Tried(BaseModel):
    """An earlier edit and what came of it."""

    section: str
    op: str
    find: str
    text: str
    decision: Literal["commit", "reject", "error"]
    reason: str


class FailedRun(BaseModel):
    """A failing training run, shown only when the owner asks for richer feedback."""

    prompt: str
    output: str
    failed: list[str]
    """Each failed assertion's text; with `traces`, the grader's reason follows it."""


class Retrieval(BaseModel):
    """What the current settings bring from references/, over some training prompts."""

    settings: RetrievalConfig
    found_nothing: float
    """The share of prompts."""
    passages_per_prompt: float
    passage_characters: int
    best_similarity: float | None
    """The median cosine of a prompt's best passage, threshold aside. None when there are no vectors."""


class Briefing(BaseModel):
    """A proposer's whole input: the spec, what fails and passes, and the edits already tried."""

    spec: dict[str, str]
    """Each section's text, by its name in capitals."""
    editable: list[str]
    """The sections that an edit may name. One that the spec lacks is created by `add`."""
    mode: Literal["exploit", "explore"] = "exploit"
    failing: list[Failing]
    """Most lost weight first."""
    holding: list[Failing] = []
    """The commonest groups that passed in every run."""
    not_run: list[str] = []
    """The commonest groups that have not been run."""
    cases: int = 0
    """How many training cases there are."""
    tried: list[Tried] = []
    """Oldest first."""
    hints: list[str] = []
    models: list[str] = []
    """The models that `default_model` may move to, cheapest first."""
    model_settings: list[str] = []
    """The keys that an edit of MODEL_CONFIG may set."""
    runs: list[FailedRun] = []
    retrieval: Retrieval | None = None


Proposer = Callable[[Briefing], Awaitable[Edit]]
"""Raises `BadEdit` when it has no usable edit."""
