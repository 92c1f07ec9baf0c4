"""Where an unfinished night stands, so that the same command can resume it."""

from collections.abc import Callable
from datetime import datetime, timedelta

from pydantic import BaseModel, Field

from nightforge.gate.audit import MARGIN
from nightforge.results import Audit, Confusion, Iteration, Point, ProofResult, now
from nightforge.spec.edit import Edit
from nightforge.stores.history import History
from nightforge.stores.receipts import Chain, Receipt
from nightforge.stores.repo import Repo

RESUME_WITHIN = timedelta(hours=12)
"""After this long the provider may have changed, and the next scheduled night deserves a budget of its own."""
SpecText = tuple[str | None, ...]
"""A spec's `texts`: AGENT.md, its `source` file if any, and the files of its parts."""


class Landing(BaseModel):
    """Where a night's commits go. It is saved before any branch moves."""

    ref: str
    """The user's branch, or a side branch."""
    tip: str
    """The landing has happened once `ref` holds this commit."""
    commits: dict[str, str]
    """For each commit on the night's own ref, its id on the branch."""
    fate: str | None
    why_aside: str = ""
    """Why audited commits went to the review branch without `--review`."""


class NightState(BaseModel):
    """All that a night knows between two iterations."""

    agent_id: str
    night_id: str
    seed: int
    suite: str
    base: str
    """The commit that the night builds on."""
    start: SpecText
    """The spec in that commit."""
    first: SpecText
    """The spec that the audit compares with."""
    current: SpecText
    last_number: int
    saved_at: datetime = Field(default_factory=now)
    search: str | None = None
    edits: dict[int, Edit] = {}
    """Those that the search has studied, by iteration."""
    decided: dict[int, bool] = {}
    """Whether each of them stands in the history as kept."""
    supersedes: str | None = None
    """The last unproven commit of the night that this one goes on from."""
    revised: int = 0
    """The last of them that has had its last word."""
    group: list[int] = []
    """The iterations that are running together, or that last did."""
    saves: int = 0
    """How many iterations and revisions have been recorded."""
    best_gain: float = 0.0
    margin: float = MARGIN
    preflight_done: bool = False
    iterations: int = 0
    tested: int = 0
    rejections: int = 0
    """Iterations since `best_gain` last rose."""
    failures: int = 0
    """Iterations in a row in which the proposer or every run failed."""
    commits: list[str] = []
    """Those on the night's own ref, oldest first."""
    landed_unaudited: list[str] = []
    """Commits of this night that release 0.1.0 put on a branch before it was cut short."""
    unproven: list[Edit] = []
    """Cheaper edits that remove the owner's text. They are offered to the owner, and never kept."""
    points: list[Point] = []
    score_before: float | None = None
    cut_off_by: str | None = None
    """The cap or deadline that refused a call of the search."""
    stop_reason: str | None = None
    """Why the search ended, once it has."""
    settled: bool = False
    """Whether the best spec has been chosen for good."""
    guards_cleared: bool = True
    audit: Audit | None = None
    confusion: Confusion | None = None
    """Of the audit's last spec. It is kept apart from `audit`, which goes into receipts and shared pages."""
    proof: ProofResult | None = None
    receipt: Receipt | None = None
    """The latest."""
    landing: Landing | None = None

    @property
    def tip(self) -> str:
        return self.commits[-1] if self.commits else self.base


class NightStore:
    """One agent's unfinished night in the working state. The caller holds the agent's lock."""

    def __init__(self, history: History, agent_id: str) -> None:
        self.history, self.chain = history, Chain(history.project, agent_id)
        self._key, self.ref = f"night/{agent_id}", f"refs/nightforge/nights/{agent_id}"

    @property
    def repo(self) -> Repo:
        return Repo(self.history.project)

    def load(self) -> NightState | None:
        return NightState.model_validate(saved) if (saved := self.history.working.get(self._key)) else None

    def save(self, state: NightState, step: Iteration | None = None) -> None:
        """The state and its iteration, in one transaction. `settle` then brings git and the receipts up to it."""
        rows = [("iterations", step.model_dump())] if step else []
        self.history.working.put(self._key, state.model_copy(update={"saved_at": now()}), rows)
        self.history.working.sync()

    def save_once(self, state: NightState, prepare: Callable[[NightState], Iteration]) -> NightState:
        """Save the state that follows this one, unless an earlier try has, and settle it.

        `prepare` fills in a copy of the state, and returns the iteration to save with it.
        """
        saved = self.load()
        if not saved or (saved.night_id, saved.saves) != (state.night_id, state.saves + 1):
            saved = state.model_copy(update={"saves": state.saves + 1})
            self.save(saved, prepare(saved))
        self.settle(saved)
        return saved

    def settle(self, state: NightState) -> None:
        """Append a saved state's receipt, and move the night's own ref to its last commit. Safe to repeat."""
        if state.receipt:
            self.chain.append([state.receipt])
        if self.has_landed(state) and state.landing:
            self.history.rename_commits(state.landing.commits, state.landing.fate)
        elif state.commits:
            self.repo.run("update-ref", self.ref, state.tip)

    def has_landed(self, state: NightState) -> bool:
        return bool(state.landing and self.repo.reaches(state.landing.ref, state.landing.tip))

    def carry(self, state: NightState | None) -> None:
        """Keep a finished night's search for the next night to go on with, or with None drop it."""
        self.history.working.put(f"carried-{self._key}", state)

    def carried(self) -> NightState | None:
        return NightState.model_validate(saved) if (saved := self.history.working.get(f"carried-{self._key}")) else None

    def clear(self) -> None:
        self.repo.run("update-ref", "-d", self.ref)
        self.history.working.put(self._key, None)
