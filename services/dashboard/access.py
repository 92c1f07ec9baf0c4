"""Who is asking, and whether they may. Every route but the few open ones depends on one of these."""

import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated

from fastapi import Depends, Request
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool

from nightforge.errors import Refused
from nightforge.files import digest
from nightforge.services.dashboard.audit import describe
from nightforge.services.dashboard.credentials import Credential, Credentials
from nightforge.services.dashboard.team import Member, Role, Team
from nightforge.services.launcher import Launcher
from nightforge.services.project_view import AgentView, ProjectView
from nightforge.services.web import RateLimiter, bearer
from nightforge.stores.project import Project
from nightforge.text import one_line

SAME_SITE_HEADER = "x-nightforge"
"""A write by cookie needs it. Another site's page cannot set it, since no origin is allowed in."""


@dataclass
class DashboardState:
    """What all requests to one dashboard share: the team, the rate limits and the open projects."""

    team: Team
    user_rate: int
    organisation_rate: int
    prefect_ui: str | None = None
    """Of a configured server."""
    rates: RateLimiter = field(default_factory=RateLimiter)
    launcher: Launcher = field(default_factory=Launcher)
    closing: threading.Event = field(default_factory=threading.Event)
    project_views: dict[Project, ProjectView] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.credentials = Credentials(self.team)
        self.cookie = f"nightforge-{digest(str(self.team.home.root))[:8]}"

    def project_view(self, organisation: str, name: str) -> ProjectView:
        """Another organisation's project is one that does not exist."""
        if not (project := self.team.projects(organisation).get(name)) or not project.root.is_dir():
            raise Refused("not_found", "There is no such project.")
        return self.project_views.get(project) or self.project_views.setdefault(project, ProjectView(project))

    def session(self, request: Request) -> Credential | None:
        if token := bearer(request):
            return self.credentials.behind(token)
        return self.credentials.find(request.cookies.get(self.cookie, ""), "session")


def _state(request: Request) -> DashboardState:
    state: DashboardState = request.app.state.dashboard
    return state


State = Annotated[DashboardState, Depends(_state)]


def limit_by_address(request: Request, state: State) -> None:
    """The rate limit of routes that need no sign-in."""
    state.rates.count(state.user_rate, "address", request.client.host if request.client else "")


def _signed_in(request: Request, state: State, _: Annotated[object, Depends(HTTPBearer(auto_error=False))]) -> Member:
    try:
        member = state.credentials.holder(state.session(request))
    except Refused:
        limit_by_address(request, state)
        raise
    request.state.member = member
    state.rates.count(state.user_rate, "user", member.organisation, member.name)
    state.rates.count(state.organisation_rate, "organisation", member.organisation)
    if request.method != "GET" and not bearer(request) and SAME_SITE_HEADER not in request.headers:
        raise Refused("forbidden", "A write needs a bearer token, or has to come from the dashboard's own pages.")
    return member


async def _audited(
    request: Request, state: State, member: Annotated[Member, Depends(_signed_in)]
) -> AsyncIterator[Member]:
    """A write or export is logged first, so that no crash hides it. One that then fails gets a second entry."""
    if request.method == "GET" and request.scope["route"].name != "export_table":
        yield member
        return
    action, detail = await describe(request)
    entry = member.organisation, member.name, action
    await run_in_threadpool(state.team.record, *entry, detail)
    try:
        yield member
    except RequestValidationError:
        await run_in_threadpool(state.team.record, *entry, "failed: the request is not valid.")
        raise
    except Exception as error:
        await run_in_threadpool(state.team.record, *entry, one_line(f"failed: {error}"))
        raise


Viewer = Annotated[Member, Depends(_audited, scope="function")]


def _at_least(role: Role) -> Callable[[Member], Awaitable[Member]]:
    async def check(member: Viewer) -> Member:
        if not member.may(role):
            raise Refused("forbidden", f"This takes the role {role}, and yours is {member.role}.")
        return member

    return check


def _project_view(project: str, state: State, member: Viewer) -> ProjectView:
    return state.project_view(member.organisation, project)


def find_view(project_view: ProjectView, agent: str) -> AgentView:
    if not (view := project_view.agents()[0].get(agent)):
        raise Refused("not_found", "There is no such agent, or its AGENT.md cannot be read.")
    return view


Editor = Annotated[Member, Depends(_at_least("editor"))]
Admin = Annotated[Member, Depends(_at_least("admin"))]
OrgAdmin = Annotated[Member, Depends(_at_least("org_admin"))]
TheProject = Annotated[ProjectView, Depends(_project_view)]


def _view(agent: str, project_view: TheProject) -> AgentView:
    return find_view(project_view, agent)


TheAgent = Annotated[AgentView, Depends(_view)]
