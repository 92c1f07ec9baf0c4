"""The commands `run` and `orchestrate`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from nightforge.cli.console import Agent, Json, answer, flows, options_of, progress
from nightforge.settings import FleetSettings, NightSettings

app = typer.Typer()
DryRun = Annotated[
    bool,
    typer.Option("--dry-run", help="Only give the likely bill, duration and smallest provable gain."),
]


@app.command()
@options_of(NightSettings)
def run(agent: Agent = None, dry_run: DryRun = False, as_json: Json = False, **options: Any) -> None:
    """Run a night: search for edits that help, and land them if their gain is proven."""
    (_forecast if dry_run else run_night)(agent, as_json, options)


def _forecast(agent: str | None, as_json: bool, options: dict[str, Any]) -> None:
    from nightforge.night.forecast import forecast
    from nightforge.scoring.agent import LoadedAgent
    from nightforge.stores.recovery import read_history

    loaded = LoadedAgent(agent, settings := NightSettings(**options))
    expected = forecast(loaded, settings, read_history(loaded.project, loaded.spec.agent_id))
    answer(as_json, expected, *expected.lines())


def run_night(agent: str | Path | None, as_json: bool, options: dict[str, Any]) -> None:
    from nightforge.night.night import load_agent
    from nightforge.report import wording
    from nightforge.stores.project import locate

    folder, project, agent_id = locate(agent)
    with project.working_on(agent_id):  # bad input is refused without waiting for Prefect
        load_agent(folder, NightSettings(**options))[1].starting_point()
    with progress("connecting to Prefect"):
        night = flows().improve_agent(str(folder), **options)
    answer(as_json, night, *wording.summary(night))
    if not night.iterations and night.outcome == "inconclusive":
        raise typer.Exit(3)


@app.command()
@options_of(FleetSettings)
def orchestrate(
    agents_root: Annotated[Path, typer.Option(help="The folder that holds the agents.")] = Path(),
    as_json: Json = False,
    **options: Any,
) -> None:
    """Run a night for every agent in a folder, side by side, callees first."""
    from nightforge.night.fleet import Fleet
    from nightforge.report import wording

    root = Fleet(agents_root, FleetSettings(**options).only).root
    with progress("connecting to Prefect", name_agents=True):
        fleet = flows().improve_fleet(str(root), **options)
    answer(as_json, fleet, *wording.fleet_summary(fleet))
    if fleet.failed:
        raise typer.Exit(3)
