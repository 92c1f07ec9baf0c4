"""The pages that need no session, only the secret in their address: signing in, and a shared agent."""

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BaseModel

from nightforge.errors import Refused
from nightforge.results import Sample
from nightforge.services.dashboard.access import State, find_view, limit_by_address
from nightforge.services.dashboard.credentials import LIFETIMES
from nightforge.services.dashboard.rendering import render
from nightforge.services.dashboard.views.decisions import decisions
from nightforge.services.dashboard.views.timeline import Timeline, timeline

router = APIRouter(dependencies=[Depends(limit_by_address)])


class SharedEdit(BaseModel):
    """A kept edit, as a share link shows it."""

    iteration: int
    gain: float | None
    diagnosis: str
    removed: str
    added: str
    samples: list[Sample]


class SharedAgent(BaseModel):
    """All that a share link shows of an agent."""

    timeline: Timeline
    edits: list[SharedEdit]
    """The latest that were kept, if the owner shares details."""


@router.get("/sign-in/{secret}", include_in_schema=False)
def open_link(request: Request, state: State, secret: str) -> Response:
    """An invitation waits for a click, since chat programs fetch the links that people paste."""
    return (
        render(request, "welcome") if state.credentials.find(secret, "invitation") else sign_in(request, state, secret)
    )


@router.post("/sign-in/{secret}", include_in_schema=False)
def sign_in(request: Request, state: State, secret: str) -> Response:
    member = state.credentials.redeem(secret)
    state.team.record(member.organisation, member.name, "sign in")
    response, (_, session) = (
        RedirectResponse("/", 303),
        state.credentials.issue("session", member.organisation, member.name),
    )
    response.set_cookie(state.cookie, session, int(LIFETIMES["session"]), httponly=True, secure=request.url.is_secure)
    return response


@router.get("/api/shared/{secret}")
def read_shared(state: State, secret: str) -> SharedAgent:
    if not (share := state.credentials.find(secret, "share", "share_details")):
        raise Refused("not_found", "This link was revoked, or is mistyped.")
    project, _, agent = share.subject.partition("/")
    view = find_view(state.project_view(share.organisation, project), agent)
    steps = decisions(view, "commit", None).steps if share.kind == "share_details" else []
    edits = [
        SharedEdit(
            iteration=s.iteration, gain=s.gain, diagnosis=e.diagnosis, removed=e.find, added=e.text, samples=s.samples
        )
        for s in steps
        if (e := s.edit) and not s.fate
    ]
    return SharedAgent(timeline=timeline(view), edits=edits)


@router.get("/shared/{secret}", include_in_schema=False)
def shared_page(request: Request, state: State, secret: str) -> HTMLResponse:
    shared = read_shared(state, secret)
    return render(request, "shared", timeline=shared.timeline, edits=shared.edits)
