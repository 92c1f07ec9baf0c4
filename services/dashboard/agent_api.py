"""The JSON API of a project and its agents."""

import asyncio
import tempfile
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Request
from fastapi.responses import FileResponse
from fastapi.sse import EventSourceResponse
from pydantic import BaseModel, Field
from starlette.background import BackgroundTask
from starlette.concurrency import run_in_threadpool

from nightforge.drafting.review import Decided
from nightforge.drafting.suggestions import Suggestion, Suggestions
from nightforge.errors import Refused
from nightforge.services.dashboard.access import Admin, Editor, State, TheAgent, TheProject, Viewer
from nightforge.services.dashboard.team import HOME
from nightforge.services.dashboard.views import cost, decisions, fleet, timeline
from nightforge.services.launcher import NextNight, NightRequest, next_night
from nightforge.services.memory.suggest import decide_cases
from nightforge.services.retention import prune_project
from nightforge.stores import archive, changes
from nightforge.stores.history import History
from nightforge.stores.live import Live
from nightforge.stores.retention import Pruned
from nightforge.stores.verify import Verification, verify

LIVE_SECONDS = 0.4
AGENT = "/{project}/agents/{agent}"
router = APIRouter(prefix="/api/projects")
Before = Annotated[int | None, Query(ge=0, lt=2**31)]


class ReviewRequest(BaseModel):
    """Names the waiting branch to approve or reject."""

    tip: str
    """The newest waiting commit, so that nothing is approved unseen."""


class DraftsRequest(BaseModel):
    """Names drafted cases by their ids, so that none is accepted unseen."""

    accept: list[str] = []
    reject: list[str] = []


class RevertRequest(BaseModel):
    """Names the iteration whose edit to revert."""

    iteration: int


class PruneRequest(BaseModel):
    """Says how old prompts and outputs must be to be erased."""

    older_than_days: float = Field(ge=0, le=100_000)
    episodes: bool = False
    """Also erase the episodes of that age from the agents' memory."""


class ChangedCommits(BaseModel):
    """The commits that an approval, rejection or revert concerned."""

    commits: list[str]


@router.get("")
def list_projects(state: State, member: Viewer) -> list[str]:
    return list(state.team.projects(member.organisation))


@router.get("/{project}")
def read_fleet(project_view: TheProject) -> fleet.FleetOverview:
    return fleet.fleet(project_view)


@router.get("/{project}/export/{table}.{form}", response_class=FileResponse)
def export_table(project_view: TheProject, _: Admin, table: archive.Table, form: archive.Format) -> FileResponse:
    scratch = tempfile.TemporaryDirectory(dir=project_view.project.state("exports"))
    path = Path(scratch.name, f"{table}.{form}")
    archive.export_table(History(project_view.project), table, form, path)
    return FileResponse(path, filename=path.name, background=BackgroundTask(scratch.cleanup))


@router.post("/{project}/prune")
def prune(project_view: TheProject, _: Admin, retention: PruneRequest) -> Pruned:
    return prune_project(History(project_view.project), retention.older_than_days, None, retention.episodes)


@router.get(f"{AGENT}/timeline")
def read_timeline(view: TheAgent) -> timeline.Timeline:
    return timeline.timeline(view)


@router.get(f"{AGENT}/drafts")
def read_drafts(view: TheAgent, _: Editor) -> list[Suggestion]:
    """Only for those who may decide on them, since some will be held out."""
    return Suggestions(view.folder).waiting


@router.post(f"{AGENT}/drafts")
def decide_drafts(view: TheAgent, member: Editor, drafts: DraftsRequest) -> Decided:
    return decide_cases(view.folder, drafts.accept, drafts.reject, member.name)


@router.get(f"{AGENT}/decisions")
def read_decisions(
    view: TheAgent, decision: decisions.Decision | None = None, before: Before = None
) -> decisions.Decisions:
    return decisions.decisions(view, decision, before)


@router.post(f"{AGENT}/approve")
def approve(view: TheAgent, member: Editor, review: ReviewRequest) -> ChangedCommits:
    return ChangedCommits(commits=changes.approve(view.folder, _seen(view, review).unproven, member.name, review.tip))


@router.post(f"{AGENT}/reject")
def reject(view: TheAgent, member: Editor, review: ReviewRequest) -> ChangedCommits:
    return ChangedCommits(commits=changes.reject(view.folder, _seen(view, review).unproven, member.name, review.tip))


@router.post(f"{AGENT}/revert")
def revert(view: TheAgent, member: Editor, reversal: RevertRequest) -> ChangedCommits:
    return ChangedCommits(commits=[changes.revert(view.folder, reversal.iteration, member.name)[1]])


@router.get(f"{AGENT}/receipts")
def verify_receipts(view: TheAgent) -> Verification:
    return verify(view.reader, view.agent_id)


@router.get(f"{AGENT}/cost")
def read_costs(view: TheAgent) -> cost.Costs:
    return cost.costs(view)


@router.get(f"{AGENT}/live")
def read_live(view: TheAgent, state: State) -> Live:
    return state.launcher.status(view)


@router.get(f"{AGENT}/events", response_class=EventSourceResponse)
async def follow_live(view: TheAgent, state: State, request: Request) -> AsyncIterator[Live]:
    """The same as server-sent events, one for each change. It ends with the session."""

    def look() -> Live:
        state.credentials.holder(state.session(request))
        return state.launcher.status(view)

    last = None
    with suppress(Refused):
        while not state.closing.is_set():
            if (status := await run_in_threadpool(look)) != last:
                yield (last := status)
            await asyncio.sleep(LIVE_SECONDS)


@router.get(f"{AGENT}/next-night")
def read_next_night(view: TheAgent, _: Editor) -> NextNight:
    return next_night(view)


@router.post(f"{AGENT}/start", status_code=202)
def start_night(view: TheAgent, member: Editor, state: State, night: NightRequest) -> Live:
    """A new night, with the last night's options but for those given."""
    state.launcher.start(view, night, with_keys=member.organisation == HOME)
    return state.launcher.status(view)


@router.post(f"{AGENT}/resume", status_code=202)
def resume_night(view: TheAgent, member: Editor, state: State, night: NightRequest) -> Live:
    """The night that was cut short. What it has spent counts against these caps."""
    state.launcher.resume(view, night, with_keys=member.organisation == HOME)
    return state.launcher.status(view)


@router.post(f"{AGENT}/stop", status_code=202)
def stop_night(view: TheAgent, _: Editor, state: State) -> Live:
    state.launcher.stop(view)
    return state.launcher.status(view)


def _seen(view: TheAgent, review: ReviewRequest) -> decisions.PendingReview:
    if not (found := next((w for w in decisions.waiting(view) if w.local and w.tip == review.tip), None)):
        raise Refused("conflict", "What waits for review has changed. Look at it again.")
    return found
