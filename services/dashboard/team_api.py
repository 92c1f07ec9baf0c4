"""The JSON API of sessions, members, share links and the audit log."""

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel

from nightforge.errors import Refused
from nightforge.services.dashboard.access import Admin, OrgAdmin, State, TheAgent, Viewer, limit_by_address
from nightforge.services.dashboard.agent_api import AGENT, Before
from nightforge.services.dashboard.credentials import Credential, Tokens
from nightforge.services.dashboard.team import AuditEntry, Member, Role

router = APIRouter(prefix="/api")


class TokenRequest(BaseModel):
    """A sign-in link or refresh token, to trade for new tokens."""

    token: str


class Membership(BaseModel):
    """The role to give a member."""

    name: str
    role: Role


class ShareRequest(BaseModel):
    """The options of a new share link."""

    details: bool = False
    """Also show each edit, with training prompts and outputs before and after it."""


class IssuedSecret(BaseModel):
    """A new link or token, which is shown only this once."""

    id: str
    secret: str
    """An address, or the token for /metrics."""


@router.post("/auth/token", dependencies=[Depends(limit_by_address)])
def get_tokens(state: State, secret: TokenRequest) -> Tokens:
    """Trade a sign-in link, or its last part, for a short-lived JWT and a refresh token."""
    member = state.credentials.redeem(secret.token.rpartition("/")[2])
    state.team.record(member.organisation, member.name, "get tokens")
    return state.credentials.tokens_for(member)


@router.post("/auth/refresh", dependencies=[Depends(limit_by_address)])
def refresh_tokens(state: State, secret: TokenRequest) -> Tokens:
    """Each refresh token works once."""
    member, tokens = state.credentials.refresh(secret.token)
    state.team.record(member.organisation, member.name, "refresh tokens")
    return tokens


@router.post("/auth/sign-out", status_code=204)
def sign_out(state: State, _: Viewer, request: Request) -> None:
    """Revoke this session, or this access token with its refresh token."""
    if session := state.session(request):
        state.credentials.revoke(session.id)


@router.get("/me")
def read_me(member: Viewer) -> Member:
    return member


@router.get("/members")
def list_members(state: State, admin: Admin) -> list[Member]:
    return state.team.members(admin.organisation)


@router.post("/members")
def set_member(state: State, admin: OrgAdmin, membership: Membership) -> Member:
    """Add a member, or change their role."""
    state.team.set_member(admin.organisation, membership.name, membership.role)
    return Member(organisation=admin.organisation, **membership.model_dump())


@router.post("/members/{name}/invitation")
def invite_member(state: State, admin: OrgAdmin, name: str, request: Request) -> IssuedSecret:
    """A sign-in link that works once."""
    id_, secret = state.credentials.issue("invitation", admin.organisation, _member(state, admin, name))
    return IssuedSecret(id=id_, secret=f"{request.base_url}sign-in/{secret}")


@router.delete("/members/{name}/sessions", status_code=204)
def sign_member_out(state: State, admin: OrgAdmin, name: str) -> None:
    state.team.sign_out(admin.organisation, _member(state, admin, name))


@router.delete("/members/{name}", status_code=204)
def remove_member(state: State, admin: OrgAdmin, name: str) -> None:
    state.team.set_member(admin.organisation, _member(state, admin, name), None)


@router.get("/audit")
def read_audit(state: State, admin: Admin, before: Before = None) -> list[AuditEntry]:
    """A hundred entries, newest first."""
    return state.team.audit(admin.organisation, before)


@router.get(f"/projects{AGENT}/shares")
def list_shares(state: State, view: TheAgent, admin: Admin, project: str) -> list[Credential]:
    shares = state.credentials.listed(admin.organisation, "share", "share_details")
    return [share for share in shares if share.subject == f"{project}/{view.agent_id}"]


@router.post(f"/projects{AGENT}/shares")
def share(
    state: State, view: TheAgent, admin: Admin, project: str, sharing: ShareRequest, request: Request
) -> IssuedSecret:
    subject = f"{project}/{view.agent_id}"
    id_, secret = state.credentials.issue("share_details" if sharing.details else "share", admin.organisation, subject)
    return IssuedSecret(id=id_, secret=f"{request.base_url}shared/{secret}")


@router.post("/metrics-tokens")
def make_metrics_token(state: State, admin: Admin) -> IssuedSecret:
    id_, secret = state.credentials.issue("metrics", admin.organisation, admin.name)
    return IssuedSecret(id=id_, secret=secret)


@router.delete("/passes/{pass_id}", status_code=204)
def revoke(state: State, admin: Admin, pass_id: str) -> None:
    """End a share link or a metrics token."""
    if pass_id not in (
        found.id for found in state.credentials.listed(admin.organisation, "share", "share_details", "metrics")
    ):
        raise Refused("not_found", "There is no such link or token.")
    state.credentials.revoke(pass_id)


def _member(state: State, admin: Member, name: str) -> str:
    if not state.team.member(admin.organisation, name):
        raise Refused("not_found", "There is no such member.")
    return name
