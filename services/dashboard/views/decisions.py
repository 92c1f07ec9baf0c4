"""An agent's iterations in full, and what waits for its owner."""

from typing import Literal

from pydantic import BaseModel

from nightforge.results import Iteration
from nightforge.services.dashboard.views.held_out import held_out_prompts
from nightforge.services.project_view import AgentView
from nightforge.stores.database import in_utc
from nightforge.stores.publisher import review_ref, short, unproven_ref
from nightforge.stores.repo import Repo

PAGE = 20
Decision = Literal["commit", "reject", "error"]


class PendingReview(BaseModel):
    """A side branch whose commits wait for the owner's decision."""

    branch: str
    unproven: bool
    commits: list[str]
    """Newest first."""
    diff: str


class Decisions(BaseModel):
    """One page of an agent's iterations, and its pending reviews."""

    steps: list[Iteration]
    """Newest first."""
    older: int | None
    """The `before` of the next page."""
    waiting: list[PendingReview]


def decisions(view: AgentView, decision: Decision | None, before: int | None) -> Decisions:
    rows = view.reader.select(
        f"""FROM iterations WHERE agent_id = ? AND decision = coalesce(?, decision)
            AND iteration < coalesce(?, iteration + 1) ORDER BY iteration DESC LIMIT {PAGE + 1}""",
        *(view.agent_id, decision, before),
    )
    steps = [Iteration.model_validate(in_utc(row)) for row in rows[:PAGE]]
    held_out = held_out_prompts(view.folder)
    for step in steps:
        step.samples = [sample for sample in step.samples if sample.prompt not in held_out]
    return Decisions(steps=steps, older=steps[-1].iteration if len(rows) > PAGE else None, waiting=waiting(view))


def waiting(view: AgentView) -> list[PendingReview]:
    if not view.project.has_git:
        return []
    repo, found = Repo(view.project), []
    for unproven, ref in ((False, review_ref(view.agent_id)), (True, unproven_ref(view.agent_id))):
        if commits := (repo.ask("rev-list", f"HEAD..{ref}", "--") or "").split():
            names = map(repo.name, view.spec.files)
            diff = repo.run("diff", "--no-color", "--no-ext-diff", f"HEAD...{commits[0]}", "--", *names)
            found.append(PendingReview(branch=short(ref), unproven=unproven, commits=commits, diff=diff))
    return found
