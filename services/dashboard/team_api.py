"""The JSON API of sessions, members, share links and the audit log."""

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel

from nightforge.errors import Refused
from nightforge.services.dashboard.access import Admin, OrgAdmin, State, TheAgent, Viewer, limit_by_address
from nightforge.services.dashboard.address import public_url
from nightforge.services.dashboard.agent_api import AGENT, Before
from nightforge.services.dashboard.credentials import Credential, Kind, Tokens
from nightforge.services.dashboard.team import AuditEntry, Member, Role, tidy

router = APIRouter(prefix="/api")


class TokenRequest(BaseModel):
    """A sign-in link or refresh token, to trade for new tokens."""

    token: str


class Membership(BaseModel):
    """A new member's name and role."""

    name: str
    role: Role


class RoleChange(BaseModel):
    """The role to give a member."""

    role: Role


class Confirmation(BaseModel):
    """What a request did, in words."""

    message: str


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
def add_member(state: State, admin: OrgAdmin, membership: Membership) -> Member:
    """Add a member. A name that is taken is refused, so that nobody's role changes by accident."""
    known = state.team.member(admin.organisation, membership.name)
    if known:
        raise Refused("conflict", f"{known.name} is a member already, as {known.role}. Change the role in their row.")
    state.team.set_member(admin.organisation, membership.name, membership.role)
    return Member(organisation=admin.organisation, name=tidy(membership.name), role=membership.role)


@router.post("/members/{name}/role")
def change_role(state: State, admin: OrgAdmin, name: str, change: RoleChange) -> Confirmation:
    """Links and tokens that they made end with the role that allowed them."""
    return _set_role(state, admin, name, change.role)


@router.post("/members/{name}/invitation")
def invite_member(state: State, admin: OrgAdmin, name: str, request: Request) -> IssuedSecret:
    """A sign-in link that works once."""
    id_, secret = state.credentials.issue("invitation", admin.organisation, _member(state, admin, name), admin.name)
    return IssuedSecret(id=id_, secret=f"{public_url(request)}/sign-in/{secret}")


@router.delete("/members/{name}/sessions")
def sign_member_out(state: State, admin: OrgAdmin, name: str, request: Request) -> Confirmation:
    """The session that asks for this goes on."""
    own = state.session(request)
    ended = state.team.sign_out(admin.organisation, _member(state, admin, name), keep=own.id if own else None)
    return Confirmation(message=f"Ended the sessions and sign-in links of {name}: {ended}.")


@router.delete("/members/{name}")
def remove_member(state: State, admin: OrgAdmin, name: str) -> Confirmation:
    """Their sessions end, and so do the links and tokens that they made."""
    return _set_role(state, admin, name, None)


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
    kind: Kind = "share_details" if sharing.details else "share"
    id_, secret = state.credentials.issue(kind, admin.organisation, subject, admin.name)
    return IssuedSecret(id=id_, secret=f"{public_url(request)}/shared/{secret}")


@router.post("/metrics-tokens")
def make_metrics_token(state: State, admin: Admin) -> IssuedSecret:
    id_, secret = state.credentials.issue("metrics", admin.organisation, admin.name, admin.name)
    return IssuedSecret(id=id_, secret=secret)


@router.get("/passes")
def list_passes(state: State, admin: Admin) -> list[Credential]:
    """The organisation's share links and metrics tokens, with who made each."""
    return state.credentials.listed(admin.organisation, "share", "share_details", "metrics")


@router.delete("/passes/{pass_id}", status_code=204)
def revoke(state: State, admin: Admin, pass_id: str) -> None:
    """End a share link or a metrics token."""
    if pass_id not in (found.id for found in list_passes(state, admin)):
        raise Refused("not_found", "There is no such link or token.")
    state.credentials.revoke(pass_id)


def _member(state: State, admin: Member, name: str) -> str:
    if not (found := state.team.member(admin.organisation, name)):
        raise Refused("not_found", "There is no such member.")
    return found.name


def _set_role(state: State, admin: Member, name: str, role: Role | None) -> Confirmation:
    if (name := _member(state, admin, name)) == admin.name and role != admin.role:
        raise Refused("conflict", "That would lock you out of this page. Ask another org_admin to do it.")
    return Confirmation(message=state.team.set_member(admin.organisation, name, role))
