"""The pages that need no session, only the secret in their address: signing in, and a shared agent."""

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BaseModel

from nightforge.errors import Refused
from nightforge.results import Sample
from nightforge.services.dashboard.access import State, find_view, limit_by_address
from nightforge.services.dashboard.address import public_url
from nightforge.services.dashboard.credentials import LIFETIMES
from nightforge.services.dashboard.rendering import render
from nightforge.services.dashboard.views.decisions import decisions
from nightforge.services.dashboard.views.timeline import Timeline, timeline
from nightforge.services.tokens import new_secret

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
    if invitation := state.credentials.find(secret, "invitation"):
        return render(request, "welcome", name=invitation.subject, attempt=new_secret())
    return sign_in(request, state, secret)


@router.post("/sign-in/{secret}", include_in_schema=False)
def sign_in(request: Request, state: State, secret: str, attempt: str | None = None) -> Response:
    """Whoever is signed in already, and opens their used invitation again, goes on to the dashboard."""
    if request.method == "POST" and request.headers.get("sec-fetch-site") in ("cross-site", "same-site"):
        raise Refused("forbidden", "Another site sent this form. Open your invitation, and sign in there.")
    response = RedirectResponse("/", 303)
    used, session = state.credentials.find(secret, "used_invitation"), state.session(request)
    if used and session and (used.organisation, used.subject) == (session.organisation, session.subject):
        return response
    member = state.credentials.redeem(secret, attempt)
    state.team.record(member.organisation, member.name, "sign in")
    _, cookie = state.credentials.issue("session", member.organisation, member.name)
    secure = public_url(request).startswith("https:")
    response.set_cookie(state.cookie, cookie, int(LIFETIMES["session"]), httponly=True, secure=secure)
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
