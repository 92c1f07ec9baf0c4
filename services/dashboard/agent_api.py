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

from nightforge.errors import Refused
from nightforge.grading.labels import Label
from nightforge.services.dashboard.access import Admin, Editor, TheHub, ThePlace, TheSite, Viewer
from nightforge.services.dashboard.team import HOME
from nightforge.services.dashboard.views import cost, decisions, fleet, health, timeline
from nightforge.services.launcher import NightRequest
from nightforge.stores import archive, changes
from nightforge.stores.history import History
from nightforge.stores.live import Live
from nightforge.stores.verify import Verification, verify

LIVE_SECONDS = 0.4
AGENT = "/{project}/agents/{agent}"
router = APIRouter(prefix="/api/projects")
Before = Annotated[int | None, Query(ge=0, lt=2**31)]


class Marking(BaseModel):
    run: str
    assertion_id: str
    passed: bool
    """What the verdict should have been."""


class Review(BaseModel):
    tip: str
    """The newest waiting commit, so that nothing is approved unseen."""


class Reversal(BaseModel):
    iteration: int


class Retention(BaseModel):
    older_than_days: float = Field(ge=0, le=100_000)


class Changed(BaseModel):
    commits: list[str]


@router.get("")
def list_projects(hub: TheHub, member: Viewer) -> list[str]:
    return list(hub.team.projects(member.organisation))


@router.get("/{project}")
def read_fleet(site: TheSite) -> fleet.Fleet:
    return fleet.fleet(site)


@router.get("/{project}/export/{table}.{form}", response_class=FileResponse)
def export_table(site: TheSite, _: Admin, table: archive.Table, form: archive.Format) -> FileResponse:
    scratch = tempfile.TemporaryDirectory(dir=site.project.state("exports"))
    path = Path(scratch.name, f"{table}.{form}")
    archive.export_table(History(site.project), table, form, path)
    return FileResponse(path, filename=path.name, background=BackgroundTask(scratch.cleanup))


@router.post("/{project}/prune")
def prune(site: TheSite, _: Admin, retention: Retention) -> dict[str, int]:
    return {"runs": archive.prune(History(site.project), retention.older_than_days, None)}


@router.get(f"{AGENT}/timeline")
def read_timeline(place: ThePlace) -> timeline.Timeline:
    return timeline.timeline(place)


@router.get(f"{AGENT}/health")
def read_health(place: ThePlace) -> health.Health:
    return health.health(place)


@router.get(f"{AGENT}/health/{{row}}/{{column}}")
def read_outputs(place: ThePlace, row: str, column: str) -> list[health.Output]:
    return health.outputs(place, row, column)


@router.post(f"{AGENT}/labels")
def mark_verdict(place: ThePlace, _: Editor, marking: Marking) -> Label:
    return health.label(place, marking.run, marking.assertion_id, marking.passed)


@router.get(f"{AGENT}/decisions")
def read_decisions(
    place: ThePlace, decision: decisions.Decision | None = None, before: Before = None
) -> decisions.Decisions:
    return decisions.decisions(place, decision, before)


@router.post(f"{AGENT}/approve")
def approve(place: ThePlace, member: Editor, review: Review) -> Changed:
    return Changed(commits=changes.approve(place.folder, _seen(place, review).unproven, member.name))


@router.post(f"{AGENT}/reject")
def reject(place: ThePlace, member: Editor, review: Review) -> Changed:
    return Changed(commits=changes.reject(place.folder, _seen(place, review).unproven, member.name))


@router.post(f"{AGENT}/revert")
def revert(place: ThePlace, member: Editor, reversal: Reversal) -> Changed:
    return Changed(commits=[changes.revert(place.folder, reversal.iteration, member.name)[1]])


@router.get(f"{AGENT}/receipts")
def verify_receipts(place: ThePlace) -> Verification:
    return verify(place.reader, place.agent_id)


@router.get(f"{AGENT}/cost")
def read_costs(place: ThePlace) -> cost.Costs:
    return cost.costs(place)


@router.get(f"{AGENT}/live")
def read_live(place: ThePlace, hub: TheHub) -> Live:
    return hub.launcher.status(place)


@router.get(f"{AGENT}/events", response_class=EventSourceResponse)
async def follow_live(place: ThePlace, hub: TheHub, request: Request) -> AsyncIterator[Live]:
    """The same as server-sent events, one for each change. It ends with the session."""

    def look() -> Live:
        hub.passes.holder(hub.session(request))
        return hub.launcher.status(place)

    last = None
    with suppress(Refused):
        while not hub.closing.is_set():
            if (status := await run_in_threadpool(look)) != last:
                yield (last := status)
            await asyncio.sleep(LIVE_SECONDS)


@router.post(f"{AGENT}/start", status_code=202)
def start_night(place: ThePlace, member: Editor, hub: TheHub, night: NightRequest) -> Live:
    """With the last night's options, but for those given."""
    hub.launcher.start(place, night, with_keys=member.organisation == HOME)
    return hub.launcher.status(place)


@router.post(f"{AGENT}/stop", status_code=202)
def stop_night(place: ThePlace, _: Editor, hub: TheHub) -> Live:
    hub.launcher.stop(place)
    return hub.launcher.status(place)


def _seen(place: ThePlace, review: Review) -> decisions.Waiting:
    if not (found := next((w for w in decisions.waiting(place) if w.commits[0] == review.tip), None)):
        raise Refused("conflict", "What waits for review has changed. Look at it again.")
    return found
