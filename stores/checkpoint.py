"""Where a night stands between iterations, so that the same command can resume it.

A step is saved in two moves around its git commit. `prepare` writes the next state aside. `settle` makes it the
state and records its iteration if the commit landed, and drops it if not. After a crash, `settle` alone puts git
and the history back in agreement.
"""

from __future__ import annotations

from datetime import datetime

from pydantic import BaseModel

from nightforge.files import write_atomically
from nightforge.results import Audit, Iteration, Point, now
from nightforge.spec.edit import Edit
from nightforge.stores.history import History
from nightforge.stores.journal import Journal, absorb_orphans
from nightforge.stores.project import Project
from nightforge.stores.receipts import Chain, Receipt

SpecText = tuple[str, str | None]
"""AGENT.md and its `source` file."""


class Destination(BaseModel):
    ref: str
    """The branch that takes the commits."""
    base: str
    """The last commit known to hold the current spec."""
    aside: bool = False
    """Whether `ref` is the review branch, so that the work tree is left alone."""
    why_aside: str = ""


class NightState(BaseModel):
    night_id: str
    seed: int
    suite: str
    first: SpecText
    current: SpecText
    destination: Destination
    last_number: int
    saved_at: datetime
    gate: str | None = None
    preflight_done: bool = False
    iterations: int = 0
    tested: int = 0
    rejections: int = 0
    """In a row, like `failures`, which counts the times that the proposer or every run failed."""
    failures: int = 0
    commits: list[str] = []
    accepted: list[int] = []
    unproven: list[Edit] = []
    points: list[Point] = []
    score_before: float | None = None
    stop_reason: str | None = None
    audit: Audit | None = None
    undone: bool = False
    step: Iteration | None = None
    receipt: Receipt | None = None
    landing: str | None = None
    """The commit that has to be on the branch for this state to hold."""


class Checkpoint:
    def __init__(self, history: History, agent_id: str) -> None:
        self._history = history
        self.chain = Chain(history.project, agent_id)
        folder = history.project.state("nights")
        self._path, self._next = folder / f"{agent_id}.json", folder / f"{agent_id}.next"

    def load(self) -> NightState | None:
        return NightState.model_validate_json(self._path.read_bytes()) if self._path.exists() else None

    def prepare(self, state: NightState) -> None:
        write_atomically(self._next, state.model_copy(update={"saved_at": now()}).model_dump_json().encode())

    def settle(self, journal: Journal | None = None) -> None:
        if not self._next.exists():
            return None
        state = NightState.model_validate_json(self._next.read_bytes())
        if state.landing and not self._landed(state.destination.ref, state.landing):
            return self._next.unlink()
        if state.receipt:
            self.chain.append([state.receipt])
        if state.step and journal:
            journal.add("iterations", state.step.model_dump())
            journal.flush()
        elif state.step:
            self._history.save(state.step)
        if state.undone:
            self._history.set_fate(state.commits, "reverted")
        self._next.replace(self._path)
        return None

    def pending_receipt(self) -> Receipt | None:
        """Of the step that is being saved."""
        try:
            return NightState.model_validate_json(self._next.read_bytes()).receipt
        except FileNotFoundError:
            return None

    def clear(self) -> None:
        self._path.unlink(missing_ok=True)

    def _landed(self, ref: str, commit: str) -> bool:
        from nightforge.stores.repo import Repo  # most readers of the history never need git

        return Repo(self._history.project).reaches(ref, commit)


def recover(project: Project, agent_id: str) -> History:
    """The history, after finishing what a crash left half done. The caller holds the agent's lock."""
    history = History(project)
    absorb_orphans(history)
    if (project.state("git") / "landing.json").exists():
        from nightforge.stores.repo import Repo

        with Repo(project).writing():
            pass
    Checkpoint(history, agent_id).settle()
    return history


def read_history(project: Project, agent_id: str) -> History:
    """The history for a reader, who tidies up after a crash unless a night is running."""
    home = project.root / ".nightforge"
    leftovers = [*home.glob("journal/*.jsonl"), *home.glob("git/landing.json"), *home.glob("nights/*.next")]
    if leftovers and not project.is_working_on(agent_id):
        with project.working_on(agent_id):
            return recover(project, agent_id)
    return History(project)
