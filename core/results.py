"""What evaluations, iterations and nights find. Their fields are the command line's JSON."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import fmean
from typing import Any, Literal

from pydantic import BaseModel, Field, computed_field

from nightforge.models import ToolCall
from nightforge.spec.edit import Edit

Interval = tuple[float, float]
Confusion = dict[str, dict[str, int]]
"""By the right label: how many runs gave each label. "" counts those that gave none."""
Outcome = Literal["improved", "unconfirmed", "unchanged", "inconclusive", "undone"]
STORED_CHARACTERS = 2000
"""Of a run's prompt, and of each text of a sample, for people to read."""


def now() -> datetime:
    return datetime.now(UTC)


class Verdict(BaseModel):
    """What one run scored on one assertion, and why."""

    id: str
    score: float | None
    """From 0 to 1, or None when an outage kept it from being graded."""
    reason: str = ""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def passed(self) -> bool | None:
        """True only for full credit."""
        return None if self.score is None else self.score == 1


class Run(BaseModel):
    """One run of one case and, once graded, its verdicts.

    A run is graded; or failed by the agent's own doing, which fails every assertion; or ungraded through an outage.
    """

    id: int | str
    repeat: int = 0
    output: str | None = None
    reasoning: str = ""
    error: str | None = None
    """Why there is no output."""
    failure: Literal["no_answer", "crash"] | None = None
    """Set when the error is the agent's own doing."""
    cost_usd: float | None = 0.0
    seconds: float = 0.0
    tool_calls: list[ToolCall] = Field(default_factory=list)
    metadata: dict[str, Any] = Field(default_factory=dict)
    assertions: list[Verdict] = Field(default_factory=list)
    exits: dict[str, tuple[int | None, str]] = Field(default_factory=dict, exclude=True)
    """For each `command` assertion, its exit status and last words."""
    similarities: dict[str, float] = Field(default_factory=dict, exclude=True)

    @property
    def scores(self) -> tuple[float, ...] | None:
        """Each assertion's score from 0 to 1, or None when any is missing."""
        scores = tuple(verdict.score for verdict in self.assertions if verdict.score is not None)
        return scores if scores and len(scores) == len(self.assertions) else None

    @property
    def passed(self) -> tuple[bool, ...] | None:
        """Whether each assertion got full credit, or None when any score is missing."""
        return tuple(score == 1 for score in self.scores) if self.scores else None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def status(self) -> Literal["graded", "failed", "ungraded"]:
        return "failed" if self.failure else "ungraded" if self.scores is None else "graded"

    @property
    def problem(self) -> str | None:
        """Why the run failed or is ungraded."""
        return self.error or next((verdict.reason for verdict in self.assertions if verdict.passed is None), None)


class Evaluation(BaseModel):
    """The result of scoring an agent on its suite."""

    agent_id: str
    objective: str = "mean"
    """What the score is of."""
    score: float | None
    interval: Interval | None
    mean: float | None = None
    """The weighted mean, whatever the objective."""
    confusion: Confusion | None = None
    calls: int
    cost_usd: float | None
    errors: int
    """Ungraded runs, which are left out of the score."""
    failed: int = 0
    """Runs that failed by the agent's own doing, which score 0."""
    cached: int
    """Runs taken from earlier evaluations."""
    cases: list[Run]


class CaseChange(BaseModel):
    """How one case scored before and after a change of the spec."""

    case: str = ""
    """Its id."""
    change: Literal["better", "worse", "same"] = "better"
    scores_before: list[float] = []
    """Of each run, from 0 to 1, where 1 passes every assertion."""
    scores_after: list[float] = []

    @classmethod
    def of(cls, case: object, before: Sequence[float], after: Sequence[float]) -> CaseChange:
        """From the score of each run. Both sides need at least one."""
        moved = fmean(after) - fmean(before)
        return cls(
            case=str(case),
            change="better" if moved > 1e-9 else "worse" if moved < -1e-9 else "same",
            scores_before=[round(score, 9) for score in before],
            scores_after=[round(score, 9) for score in after],
        )


class Sample(CaseChange):
    """One training case, answered before and after an edit."""

    prompt: str
    before: str
    after: str


class CaseCounts(BaseModel):
    """How many of the cases that ran both before and after a change got better, got worse, or scored the same."""

    better: int = 0
    worse: int = 0
    same: int = 0
    wrong_to_right: int = 0
    """The better cases that failed in every run before, and passed in every run after."""
    right_to_wrong: int = 0
    one_run_each: int = 0
    """The better and worse cases that have only one run on each side."""
    deterministic: bool = False
    """Whether the agent is known to answer alike every time, so that no change is chance."""

    @classmethod
    def of(cls, changes: Sequence[CaseChange], deterministic: bool = False) -> CaseCounts:
        kinds, moved = Counter(one.change for one in changes), [one for one in changes if one.change != "same"]
        return cls(
            better=kinds["better"],
            worse=kinds["worse"],
            same=kinds["same"],
            wrong_to_right=sum(max(one.scores_before) < 1 == min(one.scores_after) for one in moved),
            right_to_wrong=sum(max(one.scores_after) < 1 == min(one.scores_before) for one in moved),
            one_run_each=sum(len(one.scores_before) == len(one.scores_after) == 1 for one in moved),
            deterministic=deterministic,
        )

    @property
    def compared(self) -> int:
        return self.better + self.worse + self.same


class Contender(BaseModel):
    """One model or commit of a comparison."""

    name: str
    score: float | None
    interval: Interval | None
    gain: float | None
    """Over the first contender, on the cases that both were graded on."""
    gain_interval: Interval | None
    cases: int
    errors: int
    failed: int = 0
    cost_per_run: float | None
    seconds_per_run: float
    """The median."""
    case_counts: CaseCounts | None = None
    """Against the first contender, like all that follows."""
    changed_cases: list[Sample | CaseChange] = []
    """Those that got worse or better. A few training cases of each kind come with their outputs."""
    broken_guards: list[str] | None = None
    """None unless the guards were checked."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def worse(self) -> bool:
        """Whether it breaks a guard, or scores less than the first contender beyond noise."""
        return bool(self.broken_guards or (self.gain_interval and self.gain_interval[1] < 0))


class Comparison(BaseModel):
    """The result of scoring several models or commits on the same cases."""

    agent_id: str
    objective: str = "mean"
    """What the scores and gains are of."""
    contenders: list[Contender]
    calls: int
    cost_usd: float | None


class Iteration(BaseModel):
    """One proposed edit, with its evidence and the decision on it."""

    agent_id: str
    iteration: int
    night_id: str
    made_at: datetime = Field(default_factory=now)
    decision: Literal["commit", "reject", "error"]
    reason: str
    edit: Edit | None = None
    diff: str = ""
    commit: str | None = None
    fate: Literal["unaudited", "withheld", "reverted", "discarded"] | None = None
    """Why a commit does not stand: it waits for the audit, did not pass the gate, or went by `revert` or `reject`."""
    score: float | None = None
    """The training estimate after the decision."""
    interval: Interval | None = None
    """Of that estimate, at 95% under the search's model."""
    gain: float | None = None
    odds: float | None = None
    odds_needed: float | None = None
    runs: int = 0
    calls: int = 0
    cost_usd: float | None = 0.0
    case_counts: CaseCounts | None = None
    """Of the training cases that ran both with and without the edit."""
    samples: list[Sample] = []
    """A few of those that got worse, then a few that got better."""
    tested_on: str | None = None
    """Names the spec and suite, when the test ran to its end."""
    flow_run_id: str | None = None
    candidate: str | None = None
    """The digest of the spec under test, as its runs have it."""
    explored: bool = False
    aims: list[str] = []
    """The wording and code checks of the assertions that the edit mended or, if it was rejected, was meant to."""
    mended: list[str] = []
    """The wording of the assertions that passed more often with the edit."""
    broke: list[str] = []
    """The wording of those that passed less often."""
    offered: bool = False
    """Whether other agents get it as a hint."""


class Audit(BaseModel):
    """The night's first and last spec on the held-out cases."""

    objective: str = "mean"
    """What the scores and the gain are of."""
    before: float
    after: float
    interval: Interval
    """Of the gain, at 95%."""
    cases: int
    case_counts: CaseCounts | None = None
    cases_needed: int | None = None
    before_interval: Interval | None = None
    after_interval: Interval | None = None
    ungraded: int = 0
    """Runs that could not be graded. Each counts against the gain."""
    changes: list[float] = Field(default_factory=list, exclude=True)
    """Each case's, for the proof."""
    broken_guards: list[str] = []
    """The guards that scored less with the last spec than with the first."""

    @property
    def passed(self) -> bool:
        return self.after >= self.before - 1e-9 and not self.broken_guards

    def without_text(self) -> Audit:
        """For receipts and other records that leave this machine: a guard's wording is a held-out case's text."""
        return self.model_copy(update={"broken_guards": ["a held-out guard"] * len(self.broken_guards)})


class ProofResult(BaseModel):
    """The night's best spec against its first, on fresh runs."""

    proven: bool
    odds: float
    odds_needed: float
    """One over the risk of a false landing that this night was allowed."""
    training_pairs: int
    """The pairs of runs that it took beyond the audit's."""


class Point(BaseModel):
    """One spec of a night, by what it scores, costs and takes."""

    iteration: int
    commit: str | None
    score: float
    cost_per_run: float | None
    seconds_per_run: float
    size: int


class StillFailing(BaseModel):
    """A group of assertions worded alike, as observed with the night's last spec."""

    text: str
    cases: int
    pass_rate: float
    passed: int | float | None = None
    runs: int | None = None


class NightResult(BaseModel):
    """What one night found, kept and spent."""

    agent_id: str
    night_id: str
    outcome: Outcome
    stop_reason: str
    iterations: int
    commits: int
    """Those that landed, on the user's branch or for review."""
    withheld: int = 0
    """Those that went to the branch of unproven edits, for want of proof or by the audit."""
    proof: ProofResult | None = None
    carried: list[int] = []
    """The iterations of earlier nights whose unproven edits are among this night's commits."""
    objective: str = "mean"
    """What `held_out` measures."""
    score_before: float | None
    """Like `score_after`, an estimate of the mean on the training cases. An objective only sets its weights."""
    score_after: float | None
    held_out: Audit | None
    confusion: Confusion | None = None
    """Of the last spec: on the held-out cases if they were scored, else on the training cases."""
    calls: int
    cost_usd: float | None
    branch: str | None
    """Where the commits wait for `approve`, when they are not on the current branch."""
    unproven_branch: str | None = None
    notes: list[str] = []
    public_notes: list[str] | None = None
    """The notes without commands, side branches or anything of a held-out case. Older nights have none."""
    training_cases: int | None = None
    case_counts: CaseCounts | None = None
    """Of the training cases that ran with both the night's first spec and its last."""
    changed_cases: list[CaseChange] = []
    """Those of them that got worse, then those that got better, the largest change first."""
    pareto: list[Point] = []
    failing: list[StillFailing] = []
    not_run: list[str] = []
    """Assertions that the last spec was never graded on."""
    failed_runs: int = 0
    """Runs that failed by the agent's own doing, over the whole night."""
    ungraded_runs: int = 0

    @property
    def not_compared(self) -> int:
        """The training cases that `case_counts` lacks."""
        return self.training_cases - self.case_counts.compared if self.training_cases and self.case_counts else 0


class FleetResult(BaseModel):
    """The result of a night for each agent of a fleet, with the total bill."""

    agents: list[NightResult]
    """Callees first."""
    failed: dict[str, str]
    """The error of each agent whose night could not finish."""
    rescored: dict[str, float]
    """Callers outside the fleet, scored again because a callee changed."""
    calls: int
    cost_usd: float | None
    notes: list[str] = []


def pareto_front(points: list[Point]) -> list[Point]:
    """The points that no other beats or equals on all of score, cost and latency."""

    def merits(point: Point) -> tuple[float, float, float]:
        return point.score, -(point.cost_per_run or 0.0), -point.seconds_per_run

    def beats(one: Point, other: Point) -> bool:
        return merits(one) != merits(other) and all(a >= b for a, b in zip(merits(one), merits(other), strict=True))

    return [point for point in points if not any(beats(other, point) for other in points)]
