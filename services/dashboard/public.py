"""The pages that need no session, only the secret in their address: signing in, and a shared agent."""

import re

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BaseModel

from nightforge.errors import Refused
from nightforge.results import CaseCounts, Sample
from nightforge.services.dashboard.access import State, find_view, limit_by_address
from nightforge.services.dashboard.address import public_url
from nightforge.services.dashboard.credentials import LIFETIMES
from nightforge.services.dashboard.rendering import render
from nightforge.services.dashboard.views.decisions import PAGE, numbered_steps
from nightforge.services.dashboard.views.timeline import Timeline, timeline
from nightforge.services.project_view import AgentView
from nightforge.services.tokens import new_secret
from nightforge.stores.kept_edits import EditState

router = APIRouter(dependencies=[Depends(limit_by_address)])


class SharedEdit(BaseModel):
    """A kept edit, as a share link shows it."""

    iteration: int
    state: EditState | None
    gain: float | None
    diagnosis: str
    removed: str
    added: str
    case_counts: CaseCounts | None
    samples: list[Sample]


class SharedAgent(BaseModel):
    """All that a share link shows of an agent."""

    timeline: Timeline
    edits: list[SharedEdit]
    """The latest twenty that stand or wait for review, if the owner shares details."""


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
    return SharedAgent(timeline=timeline(view), edits=_shared_edits(view) if share.kind == "share_details" else [])


@router.get("/shared/{secret}", include_in_schema=False)
def shared_page(request: Request, state: State, secret: str) -> HTMLResponse:
    shared = read_shared(state, secret)
    return render(request, "shared", timeline=shared.timeline, edits=shared.edits)


def _shared_edits(view: AgentView) -> list[SharedEdit]:
    """A diagnosis may name the agent that gave a hint, and the link is for this agent alone."""
    known = {row["agent_id"] for row in view.reader.select("SELECT DISTINCT agent_id FROM nights")}
    names = sorted({*known, *view.project_view.agents()[0], view.agent_id}, key=len, reverse=True)
    any_agent = re.compile(rf"(?<![\w-])({'|'.join(map(re.escape, names))})(?![\w-])", re.IGNORECASE)
    numbers = sorted(number for number, state in view.standing.edits.items() if state in ("stands", "review"))

    def masked(found: re.Match[str]) -> str:
        return found[0] if found[0].lower() == view.agent_id.lower() else "[another agent]"

    return [
        SharedEdit(
            **dict(step), diagnosis=any_agent.sub(masked, edit.diagnosis), removed=edit.removed, added=edit.added
        )
        for step in numbered_steps(view, numbers[-PAGE:])
        if (edit := step.edit)
    ]
