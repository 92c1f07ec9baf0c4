"""The commands `verify`, `export` and `prune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from nightforge.cli.console import Json, answer, flows, project_here
from nightforge.errors import BadInput
from nightforge.services.dashboard.commands import logged
from nightforge.text import count

if TYPE_CHECKING:
    from nightforge.stores.history import History

app = typer.Typer()
Only = Annotated[str | None, typer.Option("--agent", help="A folder or an agent id. Default: all of the project.")]


@app.command()
def verify(
    agent: Only = None,
    key: Annotated[Path | None, typer.Option(help="A public key that you trust. Default: the project's.")] = None,
    as_json: Json = False,
) -> None:
    """Check the signed receipts. Exits with 0 if intact, 1 if tampered with, and 2 if it cannot tell."""
    from nightforge.stores.history import History
    from nightforge.stores.project import locate
    from nightforge.stores.verify import agents_with_receipts
    from nightforge.stores.verify import verify as check

    project = project_here()
    ids = [id_ for id_ in agents_with_receipts(project) if agent in (None, id_)]
    if not ids:
        _, project, agent_id = locate(agent)
        ids = [agent_id]
    found = [check(History(project), id_, key) for id_ in ids]
    worst = min(found, key=lambda one: ("tampered", "cannot tell", "intact").index(one.status))
    lines = (f"{one.agent_id}: " * (len(found) > 1) + f"{one.status.capitalize()}. {one.detail}" for one in found)
    answer(as_json, worst.model_dump() | {"agents": found}, *lines)
    raise typer.Exit({"intact": 0, "tampered": 1, "cannot tell": 2}[worst.status])


@app.command()
def export(
    folder: Annotated[Path, typer.Argument(metavar="DIR")],
    form: Annotated[Literal["parquet", "csv"], typer.Option("--format", help="parquet or csv.")] = "parquet",
    agent: Only = None,
    as_json: Json = False,
) -> None:
    """Write the history's nights, iterations, runs, verdicts and calls as one file each."""
    from nightforge.stores import archive

    history, agent_id = _history(agent)
    with logged(history.project, f"export the history as {form}", f"to: {folder.resolve()}" + _of(agent_id)):
        paths = archive.export(history, folder, form, agent_id)
    answer(as_json, {"files": paths}, f"Wrote {count(len(paths), 'file')} in {folder}.")


@app.command()
def prune(
    days: Annotated[int, typer.Option(min=0, max=100_000, help="Keep everything of this many days.")],
    agent: Only = None,
    episodes: Annotated[bool, typer.Option("--episodes", help="Also erase older episodes from the memory.")] = False,
    as_json: Json = False,
) -> None:
    """Erase old prompts, outputs and judges' reasons. Decisions, verdicts, costs and receipts stay."""
    from nightforge.services.retention import prune_project

    history, agent_id = _history(agent)
    flows()
    detail = f"episodes: {'yes' if episodes else 'no'}" + _of(agent_id)
    with logged(history.project, f"prune text older than {days} days", detail):
        pruned = prune_project(history, days, agent_id, episodes)
    answer(as_json, pruned, pruned.message)


def _of(agent_id: str | None) -> str:
    return f"; agent: {agent_id}" if agent_id else ""


def _history(agent: str | None) -> tuple[History, str | None]:
    from nightforge.stores.history import History
    from nightforge.stores.project import locate

    project, agent_id = locate(agent)[1:] if agent else (project_here(), None)
    if not (history := History(project)).select("SELECT 1"):
        raise BadInput("This project has no history yet. Start a night: nightforge run")
    return history, agent_id
