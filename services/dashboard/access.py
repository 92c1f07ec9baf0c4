"""Who is asking, and whether they may. Every route but the few open ones depends on one of these."""

from __future__ import annotations

import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool

from nightforge.errors import Refused
from nightforge.files import digest
from nightforge.services.dashboard.passes import Pass, Passes
from nightforge.services.dashboard.team import Member, Role, Team
from nightforge.services.launcher import Launcher
from nightforge.services.site import Place, Site
from nightforge.services.web import Rates, bearer
from nightforge.stores.project import Project
from nightforge.text import one_line

SAME_SITE_HEADER = "x-nightforge"
"""A write by cookie needs it. Another site's page cannot set it, since no origin is allowed in."""


@dataclass
class Hub:
    """What all requests of one server share."""

    team: Team
    user_rate: int
    organisation_rate: int
    prefect_ui: str | None = None
    """Of a configured server."""
    rates: Rates = field(default_factory=Rates)
    launcher: Launcher = field(default_factory=Launcher)
    closing: threading.Event = field(default_factory=threading.Event)
    sites: dict[Project, Site] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.passes = Passes(self.team)
        self.cookie = f"nightforge-{digest(str(self.team.home.root))[:8]}"

    def site(self, organisation: str, name: str) -> Site:
        """Another organisation's project is one that does not exist."""
        if not (project := self.team.projects(organisation).get(name)) or not project.root.is_dir():
            raise Refused("not_found", "There is no such project.")
        return self.sites.get(project) or self.sites.setdefault(project, Site(project))

    def session(self, request: Request) -> Pass | None:
        if token := bearer(request):
            return self.passes.behind(token)
        return self.passes.find(request.cookies.get(self.cookie, ""), "session")


def _hub(request: Request) -> Hub:
    hub: Hub = request.app.state.hub
    return hub


TheHub = Annotated[Hub, Depends(_hub)]


def stranger(request: Request, hub: TheHub) -> None:
    """For the open routes."""
    hub.rates.count(hub.user_rate, "address", request.client.host if request.client else "")


def _signed_in(request: Request, hub: TheHub, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> Member:
    try:
        member = hub.passes.holder(hub.session(request))
    except Refused:
        stranger(request, hub)
        raise
    request.state.member = member
    hub.rates.count(hub.user_rate, "user", member.organisation, member.name)
    hub.rates.count(hub.organisation_rate, "organisation", member.organisation)
    if request.method != "GET" and not bearer(request) and SAME_SITE_HEADER not in request.headers:
        raise Refused("forbidden", "A write needs a bearer token, or has to come from the dashboard's own pages.")
    return member


async def _audited(
    request: Request, hub: TheHub, member: Annotated[Member, Depends(_signed_in)]
) -> AsyncIterator[Member]:
    """A write is logged before it is made, so that no crash hides it. One that then fails gets a second entry."""
    if request.method == "GET":
        yield member
        return
    entry = member.organisation, member.name, one_line(f"{request.method} {request.url.path}")
    await run_in_threadpool(hub.team.record, *entry, one_line((await request.body()).decode(errors="replace")))
    try:
        yield member
    except Exception as error:
        await run_in_threadpool(hub.team.record, *entry, one_line(f"failed: {error}"))
        raise


Viewer = Annotated[Member, Depends(_audited, scope="function")]


def _at_least(role: Role) -> Callable[[Member], Awaitable[Member]]:
    async def check(member: Viewer) -> Member:
        if not member.may(role):
            raise Refused("forbidden", f"This takes the role {role}, and yours is {member.role}.")
        return member

    return check


def _site(project: str, hub: TheHub, member: Viewer) -> Site:
    return hub.site(member.organisation, project)


def place_in(site: Site, agent: str) -> Place:
    if not (place := site.agents()[0].get(agent)):
        raise Refused("not_found", "There is no such agent, or its AGENT.md cannot be read.")
    return place


Editor = Annotated[Member, Depends(_at_least("editor"))]
Admin = Annotated[Member, Depends(_at_least("admin"))]
OrgAdmin = Annotated[Member, Depends(_at_least("org_admin"))]
TheSite = Annotated[Site, Depends(_site)]


def _place(agent: str, site: TheSite) -> Place:
    return place_in(site, agent)


ThePlace = Annotated[Place, Depends(_place)]
