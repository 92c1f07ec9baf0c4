"""The commands `dashboard` and `team`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nightforge.cli.console import Host, Json, Port, answer, flows, project_here, show, tell
from nightforge.errors import BadInput

if TYPE_CHECKING:
    from nightforge.services.dashboard.team import Team
    from nightforge.services.web import Listener
    from nightforge.stores.project import Project

app, team = typer.Typer(), typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(team, name="team", help="Manage the dashboard's organisations, projects and members.")
PORT, USER_RATE, ORGANISATION_RATE = 4300, 100, 500
UserRate = Annotated[int, typer.Option(min=1, help="Most dashboard requests a minute from one user.")]
OrgRate = Annotated[int, typer.Option(min=1, help="Most dashboard requests a minute from one organisation.")]
Org = Annotated[str, typer.Option(help="The organisation. `local` is that of this project.")]
Name = Annotated[str, typer.Argument(help="The member's name or e-mail address.")]
Url = Annotated[
    str | None, typer.Option(help="The dashboard's address, as the member reaches it. Default: where it runs now.")
]


@app.command()
def dashboard(
    port: Port = PORT, host: Host = "127.0.0.1", user_rate: UserRate = USER_RATE, org_rate: OrgRate = ORGANISATION_RATE
) -> None:
    """Serve the dashboard, and print a sign-in link."""
    import threading

    from nightforge.services.web import Listener

    with suppress(KeyboardInterrupt), serving(Listener(host, port), user_rate, org_rate):
        threading.Event().wait()


@contextmanager
def serving(listener: Listener, user_rate: int, org_rate: int) -> Iterator[None]:
    from nightforge.services.dashboard.access import DashboardState
    from nightforge.services.dashboard.server import running
    from nightforge.services.dashboard.team import Team

    flows()
    from prefect.settings import get_current_settings

    settings = get_current_settings()
    state = DashboardState(Team(project_here()), user_rate, org_rate, settings.ui_url if settings.api.url else None)
    with running(state, listener) as link:
        show(f"Dashboard: {link}")
        if not listener.is_local:
            tell("It speaks plain HTTP. Beyond a trusted network, put it behind a proxy that speaks HTTPS.")
        yield


@contextmanager
def _team(org: str | None = None, action: str = "") -> Iterator[Team]:
    from nightforge.services.dashboard.team import Team
    from nightforge.stores.changes import OWNER

    opened = Team(project_here())
    with closing(opened.store):
        yield opened
        if org:
            opened.record(org, OWNER, action)


@contextmanager
def logged(project: Project, action: str, detail: str) -> Iterator[None]:
    """Put what a command is about to do in the project's audit log, with a second entry if it fails."""
    from nightforge.services.dashboard.team import HOME, Team
    from nightforge.stores.changes import OWNER

    opened = Team(project)
    with closing(opened.store):
        opened.record(HOME, OWNER, action, detail)
        try:
            yield
        except Exception as error:
            opened.record(HOME, OWNER, action, f"failed: {error}")
            raise


@team.command("list")
def list_(as_json: Json = False) -> None:
    """List each organisation's projects and members."""
    with _team() as store:
        listed = [(org, store.projects(org), store.members(org)) for org in store.organisations()]
    lines = [
        line
        for org, projects, members in listed
        for line in (
            org,
            *(f"  {n}: {p.root}" for n, p in projects.items()),
            *(f"  {m.name}, {m.role}" for m in members),
        )
    ]
    answer(as_json, {org: {"projects": projects, "members": members} for org, projects, members in listed}, *lines)


@team.command()
def add_project(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    org: Org = "local",
    name: Annotated[str | None, typer.Option(help="Default: the folder's.")] = None,
) -> None:
    """Serve another repository to an organisation, which starts with its first project."""
    with _team(org, f"add the project in {folder}") as store:
        show(f"{org} has the project {store.add_project(org, folder, name)}.")


@team.command()
def remove_project(name: Annotated[str, typer.Argument(help="As listed.")], org: Org = "local") -> None:
    """Stop serving a project. Its files stay."""
    with _team(org, f"remove the project {name}") as store:
        store.remove_project(org, name)
    show(f"Removed {name}.")


@team.command()
def invite(
    name: Name,
    role: Annotated[
        Literal["viewer", "editor", "admin", "org_admin"] | None,
        typer.Option(help="viewer, editor, admin or org_admin. Default: the one they have, else viewer."),
    ] = None,
    org: Org = "local",
    url: Url = None,
    as_json: Json = False,
) -> None:
    """Add a member or change their role, and print a sign-in link that works once."""
    from nightforge.services.addresses import checked_url
    from nightforge.services.dashboard.address import running_url
    from nightforge.services.dashboard.credentials import Credentials
    from nightforge.services.dashboard.team import tidy
    from nightforge.stores.changes import OWNER

    found = url or running_url(project_here())
    url, name = checked_url(found or f"http://127.0.0.1:{PORT}", secret=False), tidy(name)
    with _team(org, f"invite {name}" + f" as {role}" * bool(role)) as store:
        known = store.member(org, name)
        done = store.set_member(org, name, role or (known.role if known else "viewer"))
        link = f"{url}/sign-in/{Credentials(store).issue('invitation', org, name, OWNER)[1]}"
    tell(done)
    if not found:
        tell(f"No dashboard runs here now, so the link names the default port, {PORT}. For another, give --url.")
    answer(as_json, {"link": link}, link)


@team.command()
def remove(name: Name, org: Org = "local") -> None:
    """Remove a member, and end their sessions and the links and tokens that they made."""
    with _team(org, f"remove the member {name}") as store:
        done = store.set_member(org, name, None)
    show(done)


@team.command()
def metrics_token(org: Org = "local") -> None:
    """Print a new token for /metrics."""
    from nightforge.services.dashboard.credentials import Credentials
    from nightforge.stores.changes import OWNER

    with _team(org, "make a metrics token") as store:
        if org not in store.organisations():
            raise BadInput(f"There is no organisation {org}. See: nightforge team list")
        show(Credentials(store).issue("metrics", org, OWNER, OWNER)[1])
