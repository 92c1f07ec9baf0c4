"""What a night's report is made from, and how much of it one form of the report shows."""

from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel

from nightforge.report.verdict import GONE
from nightforge.results import Iteration, NightResult, Sample


class Bill(BaseModel):
    """The calls and cost of one role in a night."""

    calls: int
    cost_usd: float | None


class Report(BaseModel):
    """Everything that a night's report shows."""

    night: NightResult
    started_at: datetime
    iterations: list[Iteration]
    bill: dict[str, Bill]
    """By role."""
    samples: list[Sample] = []
    """The outputs of some of the night's `changed_cases`."""
    states: dict[int, str] = {}
    """By iteration: what has become of each kept edit, as the agent's standing has it."""
    later_night: str = ""
    """What became of a later night that has no report: it failed, was stopped or is running."""
    next_steps: list[str] = []
    """The branches that wait for the owner, and the commands for them."""

    @property
    def title(self) -> str:
        return f"{self.night.agent_id}: the night of {self.started_at.astimezone():%Y-%m-%d}"

    @property
    def kept(self) -> list[Iteration]:
        return [step for step in self.iterations if step.commit]

    @property
    def is_undone(self) -> bool:
        """Whether edits that landed were since reverted or rejected."""
        return not self.night.withheld and any(state in GONE for state in self.states.values())

    @property
    def gain_stands(self) -> bool:
        """Whether the night's edits landed, and all of them are in the spec or wait for review."""
        return bool(self.night.commits) and not self.is_undone

    @property
    def scored(self) -> list[Iteration]:
        return [step for step in self.iterations if step.night_id == self.night.night_id and step.score is not None]

    @property
    def scores(self) -> list[float]:
        """The training estimate at the start and after each `scored` iteration. It is empty unless the gain stands."""
        return [self.night.score_before or 0, *(step.score or 0 for step in self.scored)] if self.gain_stands else []


@dataclass(frozen=True)
class Form:
    """Who reads a report, and how much room it has. Whatever a limit cuts, the report says so in that place."""

    for_owner: bool = True
    """Else it has no commands, and no labels of held-out cases."""
    details: bool = True
    """Whether it has prompts, outputs, assertions, and other text that may quote them."""
    cases: int = 10
    """The most cases with outputs, of those that got worse."""
    rows: int = 50
    characters: int = 1000
    """Of one prompt or output. A diff may have eight times as many."""
