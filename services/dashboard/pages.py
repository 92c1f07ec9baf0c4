"""The members' pages. They only read: their forms post to the JSON API."""

from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse, RedirectResponse

from nightforge.errors import Refused
from nightforge.services.dashboard import agent_api, team_api
from nightforge.services.dashboard.access import Admin, Editor, State, TheAgent, TheProject, Viewer
from nightforge.services.dashboard.agent_api import Before
from nightforge.services.dashboard.rendering import render
from nightforge.services.dashboard.views import cost, decisions, fleet, timeline
from nightforge.services.launcher import next_night
from nightforge.stores.prefect_server import project_server

AGENT = "/projects/{project}/agents/{agent}"
router = APIRouter(include_in_schema=False)


@router.get("/")
def first_project(state: State, member: Viewer) -> RedirectResponse:
    if not (projects := state.team.projects(member.organisation)):
        raise Refused("not_found", "Your organisation has no project.")
    return RedirectResponse(f"/projects/{next(iter(projects))}", 303)


@router.get("/projects/{project}")
def fleet_page(request: Request, project_view: TheProject) -> HTMLResponse:
    return render(request, "fleet", fleet=fleet.fleet(project_view))


@router.get(AGENT)
def timeline_page(request: Request, view: TheAgent) -> HTMLResponse:
    found, errors = timeline.timeline(view), {night.id: night.error for night in view.standing.nights}
    return render(request, "timeline", timeline=found, standing=view.standing, errors=errors)


@router.get(f"{AGENT}/decisions")
def decisions_page(
    request: Request, view: TheAgent, state: State, decision: decisions.Decision | None = None, before: Before = None
) -> HTMLResponse:
    own = project_server(view.project)
    prefect = state.prefect_ui or (own.url if own else None)
    return render(
        request, "decisions", found=decisions.decisions(view, decision, before), only=decision, prefect=prefect
    )


@router.get(f"{AGENT}/drafts")
def drafts_page(request: Request, view: TheAgent, editor: Editor) -> HTMLResponse:
    return render(request, "drafts", drafts=agent_api.read_drafts(view, editor))


@router.get(f"{AGENT}/live")
def live_page(request: Request, view: TheAgent, state: State, member: Viewer) -> HTMLResponse:
    running = state.launcher.status(view).running
    upcoming = next_night(view) if member.may("editor") and not running else None
    return render(request, "live", running=running, upcoming=upcoming)


@router.get(f"{AGENT}/cost")
def cost_page(request: Request, view: TheAgent) -> HTMLResponse:
    return render(request, "cost", costs=cost.costs(view))


@router.get(f"{AGENT}/share")
def share_page(request: Request, state: State, view: TheAgent, admin: Admin, project: str) -> HTMLResponse:
    return render(request, "share", shares=team_api.list_shares(state, view, admin, project))


@router.get("/team")
def team_page(request: Request, state: State, admin: Admin, before: Before = None) -> HTMLResponse:
    name = admin.organisation
    members, passes = state.team.members(name), team_api.list_passes(state, admin)
    return render(request, "team", entries=state.team.audit(name, before), members=members, passes=passes)
