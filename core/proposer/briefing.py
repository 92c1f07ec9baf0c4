"""All that a proposer may know. Nothing of a held-out case is in it."""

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
    passed: int | float = 0
    """The sum of the scores, where a run may earn part of the credit."""
    runs: int = 0
    check: str = ""
    """The code check that all of them make, such as `contains "refund"`, if they share one."""
    formats: dict[str, int] = {}
    """How the form of failing replies went wrong, such as `a code fence around the JSON`, and in how many runs."""


class Confusion(BaseModel):
    """A label that was given in place of the right one."""

    field: str = ""
    """The JSON path, unless the label is the answer as a whole."""
    expected: str
    answered: str
    runs: int


class ShownEdit(BaseModel):
    """An edit as a proposer is shown it."""

    section: str
    op: str
    find: str
    text: str


class Tried(ShownEdit):
    """An earlier edit and what came of it."""

    decision: Literal["commit", "reject", "error"]
    reason: str
    gain: float | None = None
    """In points, estimated from `runs` runs."""
    runs: int = 0
    mended: list[str] = []
    broke: list[str] = []


class ShownRun(BaseModel):
    """A training run, shown only when the owner asks for richer feedback. What follows `failed` needs `traces`."""

    case: str = ""
    prompt: str
    output: str
    failed: list[str] = []
    """Each failed assertion's text; with `traces`, the grader's reason follows it."""
    expected: str = ""
    vars: dict[str, str] = {}
    """The case's variables that its prompt does not show."""
    trace: list[dict[str, str]] = []
    """Each part's `part`, `input` and `output`, if the agent reports them."""
    tool_calls: list[dict[str, str]] = []
    can_be_example: bool = False
    """Whether an edit may name the case in `examples`."""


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
    """Each part's text, by its name."""
    editable: list[str]
    """The sections that an edit may name. One that the spec lacks is created by `add`."""
    locked: dict[str, list[str]] = {}
    """By part: the passages that an edit has to leave as they are."""
    examples_as_text: bool = False
    """Whether examples are appended to the prompt, since the owner's app sends no chat turns for them."""
    agent_model: str | None = None
    """The model that the spec is sent to. None when only the agent's own code knows."""
    objective: str | None = None
    """What the night raises, unless that is the weighted mean."""
    mode: Literal["exploit", "explore"] = "exploit"
    failing: list[Failing]
    """Most lost weight first."""
    confusions: list[Confusion] = []
    holding: list[Failing] = []
    """The commonest groups that passed in every run."""
    not_run: list[str] = []
    """The commonest groups that have not been run."""
    cases: int = 0
    """How many training cases there are."""
    tried: list[Tried] = []
    """Oldest first."""
    left_to_others: list[str] = []
    """Failing groups for which other edits are being written at the same time."""
    runs_left: int | None = None
    """How many runs of the agent the night can still pay for."""
    hints: list[str] = []
    models: list[str] = []
    """The models that `default_model` may move to, cheapest first."""
    model_settings: list[str] = []
    """The keys that an edit of MODEL_CONFIG may set."""
    runs: list[ShownRun] = []
    """Failing runs."""
    solved: list[ShownRun] = []
    retrieval: Retrieval | None = None
    refused: Tried | None = None
    """On a model's second try, its first edit."""

    def divided(self, parts: int) -> list[Briefing]:
        """Briefings for edits that are written at the same time, with different failures so that the edits differ."""

        def part(place: int) -> Briefing:
            failing, runs = (items[place::parts] or items for items in (self.failing, self.runs))
            others = [group.text for group in self.failing if group not in failing]
            return self.model_copy(update={"failing": failing, "runs": runs, "left_to_others": others})

        return list(map(part, range(parts)))


class ProposedEdit(Edit):
    """An edit as a proposer writes it."""

    examples: tuple[str, ...] = ()
    """Ids of training cases, which are to follow `text` as examples."""


Proposer = Callable[[Briefing], Awaitable[Edit]]
"""Raises `BadEdit` when it has no usable edit."""
