"""The JSON API of sessions, members, share links and the audit log."""

from fastapi import APIRouter, Depends, Request
from pydantic import BaseModel

from nightforge.errors import Refused
from nightforge.services.dashboard.access import Admin, OrgAdmin, TheHub, ThePlace, Viewer, stranger
from nightforge.services.dashboard.agent_api import AGENT, Before
from nightforge.services.dashboard.passes import Pass, Tokens
from nightforge.services.dashboard.team import AuditEntry, Member, Role

router = APIRouter(prefix="/api")


class Secret(BaseModel):
    token: str


class Membership(BaseModel):
    name: str
    role: Role


class Sharing(BaseModel):
    details: bool = False
    """Also show each edit, with training prompts and outputs before and after it."""


class Issued(BaseModel):
    """It is shown this once."""

    id: str
    secret: str
    """An address, or the token for /metrics."""


@router.post("/auth/token", dependencies=[Depends(stranger)])
def get_tokens(hub: TheHub, secret: Secret) -> Tokens:
    """Trade a sign-in link, or its last part, for a short-lived JWT and a refresh token."""
    member = hub.passes.redeem(secret.token.rpartition("/")[2])
    hub.team.record(member.organisation, member.name, "get tokens")
    return hub.passes.tokens_for(member)


@router.post("/auth/refresh", dependencies=[Depends(stranger)])
def refresh_tokens(hub: TheHub, secret: Secret) -> Tokens:
    """Each refresh token works once."""
    member, tokens = hub.passes.refresh(secret.token)
    hub.team.record(member.organisation, member.name, "refresh tokens")
    return tokens


@router.post("/auth/sign-out", status_code=204)
def sign_out(hub: TheHub, _: Viewer, request: Request) -> None:
    """Revoke this session, or this access token with its refresh token."""
    if session := hub.session(request):
        hub.passes.revoke(session.id)


@router.get("/me")
def read_me(member: Viewer) -> Member:
    return member


@router.get("/members")
def list_members(hub: TheHub, admin: Admin) -> list[Member]:
    return hub.team.members(admin.organisation)


@router.post("/members")
def set_member(hub: TheHub, admin: OrgAdmin, membership: Membership) -> Member:
    """Add a member, or change their role."""
    hub.team.set_member(admin.organisation, membership.name, membership.role)
    return Member(organisation=admin.organisation, **membership.model_dump())


@router.post("/members/{name}/invitation")
def invite_member(hub: TheHub, admin: OrgAdmin, name: str, request: Request) -> Issued:
    """A sign-in link that works once."""
    id_, secret = hub.passes.issue("invitation", admin.organisation, _member(hub, admin, name))
    return Issued(id=id_, secret=f"{request.base_url}sign-in/{secret}")


@router.delete("/members/{name}/sessions", status_code=204)
def sign_member_out(hub: TheHub, admin: OrgAdmin, name: str) -> None:
    hub.team.sign_out(admin.organisation, _member(hub, admin, name))


@router.delete("/members/{name}", status_code=204)
def remove_member(hub: TheHub, admin: OrgAdmin, name: str) -> None:
    hub.team.set_member(admin.organisation, _member(hub, admin, name), None)


@router.get("/audit")
def read_audit(hub: TheHub, admin: Admin, before: Before = None) -> list[AuditEntry]:
    """A hundred entries, newest first."""
    return hub.team.audit(admin.organisation, before)


@router.get(f"/projects{AGENT}/shares")
def list_shares(hub: TheHub, place: ThePlace, admin: Admin, project: str) -> list[Pass]:
    shares = hub.passes.listed(admin.organisation, "share", "share_details")
    return [share for share in shares if share.subject == f"{project}/{place.agent_id}"]


@router.post(f"/projects{AGENT}/shares")
def share(hub: TheHub, place: ThePlace, admin: Admin, project: str, sharing: Sharing, request: Request) -> Issued:
    subject = f"{project}/{place.agent_id}"
    id_, secret = hub.passes.issue("share_details" if sharing.details else "share", admin.organisation, subject)
    return Issued(id=id_, secret=f"{request.base_url}shared/{secret}")


@router.post("/metrics-tokens")
def make_metrics_token(hub: TheHub, admin: Admin) -> Issued:
    id_, secret = hub.passes.issue("metrics", admin.organisation, admin.name)
    return Issued(id=id_, secret=secret)


@router.delete("/passes/{pass_id}", status_code=204)
def revoke(hub: TheHub, admin: Admin, pass_id: str) -> None:
    """End a share link or a metrics token."""
    if pass_id not in (
        found.id for found in hub.passes.listed(admin.organisation, "share", "share_details", "metrics")
    ):
        raise Refused("not_found", "There is no such link or token.")
    hub.passes.revoke(pass_id)


def _member(hub: TheHub, admin: Member, name: str) -> str:
    if not hub.team.member(admin.organisation, name):
        raise Refused("not_found", "There is no such member.")
    return name
