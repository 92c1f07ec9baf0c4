"""The command `up`."""

from typing import Annotated

import typer

from nightforge.cli.console import Host, Port, flows, project_here, show
from nightforge.errors import BadInput
from nightforge.services.dashboard import commands as dashboard

app = typer.Typer()


@app.command()
def up(
    port: Port = 4200,
    host: Host = "127.0.0.1",
    dashboard_port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="Default: 4300, or a free one if that is taken.")
    ] = None,
    user_rate: dashboard.UserRate = dashboard.USER_RATE,
    org_rate: dashboard.OrgRate = dashboard.ORGANISATION_RATE,
) -> None:
    """Start the local Prefect server and the dashboard, and run this project's schedules."""
    project = project_here()
    project.state()  # a container keeps Prefect's home in there, and Prefect makes no parent folders
    flows()
    from nightforge.deployments.up import up as serve
    from nightforge.services.web import Listener

    try:
        listener = Listener(host, (port and dashboard.PORT) if dashboard_port is None else dashboard_port)
    except BadInput:
        if dashboard_port is not None:
            raise
        listener = Listener(host, 0)
    serve(project, port, host, show, dashboard.serving(listener, user_rate, org_rate))
