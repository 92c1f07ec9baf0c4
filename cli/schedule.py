"""The `schedule` commands."""

from contextlib import AbstractContextManager
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from nightforge.cli.console import Agent, Json, answer, flows, options_of, show, tell
from nightforge.errors import BadInput
from nightforge.settings import FleetSettings, NightSettings

if TYPE_CHECKING:
    from nightforge.deployments.schedules import Scheduled, SchedulePlan, Schedules

app, schedule = typer.Typer(), typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(schedule, name="schedule", help="Add, list, pause, remove and trigger nightly runs.")
Name = Annotated[str, typer.Argument(help="The schedule's name, as listed.")]
Cron = Annotated[str, typer.Option(help="When to start, in five cron fields.")]
AgentsRoot = Annotated[Path | None, typer.Option(help="Schedule the fleet in this folder instead of one agent.")]
NIGHTLY = "0 1 * * *"


@schedule.command()
@options_of(FleetSettings)
def add(
    agent: Agent = None,
    agents_root: AgentsRoot = None,
    cron: Cron = NIGHTLY,
    name: Annotated[str | None, typer.Option(help="Default: the agent's id, or `fleet`.")] = None,
    work_pool: Annotated[
        list[str] | None, typer.Option(help="Run on this pool's workers, not under `up`. Repeat it to spread a fleet.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Schedule nights for an agent or a fleet, with the options of run or orchestrate."""
    plan = _plan(agent, agents_root, cron, name, options)
    from nightforge.deployments.schedules import default_pool
    from nightforge.stores.project import Project

    project = Project.of(plan.folder)
    plans = plan.over(list(dict.fromkeys(work_pool or [default_pool(project)])))
    with _schedules(plan.folder) as store:
        added = [store.add(part, pool) for pool, part in plans.items()]
    answer(as_json, added, *map(_line, added))
    if not work_pool and not project.is_locked("up"):
        tell("It runs only while this is running: nightforge up")


@schedule.command("list")
def list_(as_json: Json = False) -> None:
    """List this project's schedules."""
    with _schedules() as store:
        listed = store.listed()
    answer(as_json, listed, *list(map(_line, listed)) or ["No schedules. Add one: nightforge schedule add"])


@schedule.command()
def pause(name: Name) -> None:
    """Start no more nights until it is resumed."""
    with _schedules() as store:
        store.pause(name, True)
    show(f"Paused {name}.")


@schedule.command()
def resume(name: Name) -> None:
    """Undo a pause."""
    with _schedules() as store:
        store.pause(name, False)
    show(f"Resumed {name}.")


@schedule.command()
def remove(name: Name) -> None:
    """Remove a schedule. Its history stays."""
    with _schedules() as store:
        store.remove(name)
    show(f"Removed {name}.")


@schedule.command()
def trigger(name: Name, as_json: Json = False) -> None:
    """Start one of its nights now."""
    with _schedules(temporary=False) as store:
        run_id = store.trigger(name)
    answer(as_json, {"flow_run_id": run_id}, f"Queued a night of {name}, as flow run {run_id}.")


@schedule.command()
@options_of(FleetSettings)
def export(
    agent: Agent = None,
    agents_root: AgentsRoot = None,
    cron: Cron = NIGHTLY,
    work_pool: Annotated[str, typer.Option(help="The pool that the file names.")] = "nightforge",
    **options: Any,
) -> None:
    """Print a prefect.yaml for an agent, a fleet, or by default each agent of the project."""
    flows()
    from nightforge.deployments import manifest
    from nightforge.stores.project import Project, agent_folders

    project = Project.of(agent or agents_root or ".")
    agents: list[str | Path | None] = [agent] if agent or agents_root else [*agent_folders(project.root)] or [None]
    plans = [_plan(each, agents_root, cron, None, options, check=False) for each in agents]
    show(manifest.render(project, plans, work_pool).rstrip())


def _plan(
    agent: str | Path | None,
    agents_root: Path | None,
    cron: str,
    name: str | None,
    options: dict[str, Any],
    check: bool = True,
) -> SchedulePlan:
    """What would fail at night fails now, while somebody is looking."""
    flows()
    from nightforge.deployments.schedules import SchedulePlan
    from nightforge.night.fleet import Fleet
    from nightforge.scoring.agent import LoadedAgent
    from nightforge.stores.repo import Repo

    settings = FleetSettings(**options)
    if agents_root and agent:
        raise BadInput("Give --agent or --agents-root, not both.")
    if agents_root:
        return SchedulePlan(name or "fleet", Fleet(agents_root, settings.only).root, settings, cron)
    own = {setting.name for setting in fields(NightSettings)}
    for setting in fields(FleetSettings):
        if setting.name not in own and options[setting.name] != setting.default:
            raise BadInput(f"--{setting.name.replace('_', '-')} is for a fleet. Add --agents-root, or leave it out.")
    night = NightSettings(**{key: options[key] for key in own})
    loaded = LoadedAgent(agent, night)
    Repo(loaded.project)
    if check:
        loaded.check_night(night)
    return SchedulePlan(name or loaded.spec.agent_id, loaded.folder, night, cron)


def _schedules(place: str | Path = ".", temporary: bool = True) -> AbstractContextManager[Schedules]:
    flows()
    from nightforge.deployments.schedules import schedules
    from nightforge.stores.project import Project

    return schedules(Project.of(place), temporary)


def _line(entry: Scheduled) -> str:
    when = f"next at {entry.next_run:%Y-%m-%d %H:%M}" if entry.next_run else "paused" if entry.paused else "not by cron"
    return f"{entry.name}: {entry.cron} ({entry.timezone}), {when}, budget ${entry.parameters.get('budget', 15):g}"
