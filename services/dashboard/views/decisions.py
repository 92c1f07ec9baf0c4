"""An agent's iterations in full, and what waits for its owner."""

from __future__ import annotations

from typing import Literal

from pydantic import BaseModel

from nightforge.results import Iteration
from nightforge.services.dashboard.views.hidden import hidden_in
from nightforge.services.site import Place
from nightforge.stores.database import in_utc
from nightforge.stores.publisher import review_ref, short, unproven_ref
from nightforge.stores.repo import Repo

PAGE = 20
Decision = Literal["commit", "reject", "error"]


class Waiting(BaseModel):
    branch: str
    unproven: bool
    commits: list[str]
    """Newest first."""
    diff: str


class Decisions(BaseModel):
    steps: list[Iteration]
    """Newest first."""
    older: int | None
    """The `before` of the next page."""
    waiting: list[Waiting]


def decisions(place: Place, decision: Decision | None, before: int | None) -> Decisions:
    rows = place.reader.select(
        f"""FROM iterations WHERE agent_id = ? AND decision = coalesce(?, decision)
            AND iteration < coalesce(?, iteration + 1) ORDER BY iteration DESC LIMIT {PAGE + 1}""",
        *(place.agent_id, decision, before),
    )
    steps = [Iteration.model_validate(in_utc(row)) for row in rows[:PAGE]]
    hidden = hidden_in(place.folder)
    for step in steps:
        step.samples = [sample for sample in step.samples if sample.prompt not in hidden]
    return Decisions(steps=steps, older=steps[-1].iteration if len(rows) > PAGE else None, waiting=waiting(place))


def waiting(place: Place) -> list[Waiting]:
    if not (place.project.root / ".git").exists():
        return []
    repo, found = Repo(place.project), []
    for unproven, ref in ((False, review_ref(place.agent_id)), (True, unproven_ref(place.agent_id))):
        if commits := (repo.ask("rev-list", f"HEAD..{ref}", "--") or "").split():
            names = map(repo.name, place.spec.files)
            diff = repo.run("diff", "--no-color", "--no-ext-diff", f"HEAD...{commits[0]}", "--", *names)
            found.append(Waiting(branch=short(ref), unproven=unproven, commits=commits, diff=diff))
    return found
