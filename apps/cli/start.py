"""demo, init"""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from nightforge.apps.cli.console import Json, answer, tell
from nightforge.apps.cli.night import run_night

app = typer.Typer()
DEMO_FOLDER = Path("nightforge-demo")


@app.command()
def demo(
    as_json: Json = False,
    max_iterations: Annotated[int, typer.Option(help="Most edits to try.")] = 4,
    seed: Annotated[int | None, typer.Option(help="Seed for the night. Default: a new one.")] = None,
) -> None:
    """Improve an example agent with a real local model, in the new folder nightforge-demo."""
    from nightforge.apps.scaffold import scaffold_demo

    folder = scaffold_demo(DEMO_FOLDER)
    tell(f"A local model is both agent and proposer, in {DEMO_FOLDER}/. The first run downloads it (3.4 GB).")
    run_night(folder, as_json, {"max_iterations": max_iterations, "seed": seed})
    tell(f"See what changed: cd {DEMO_FOLDER} && git log -p, or: nightforge report")


@app.command()
def init(folder: Annotated[Path, typer.Argument(metavar="DIR")], as_json: Json = False) -> None:
    """Start an agent in a folder, and commit it."""
    from nightforge.apps.scaffold import scaffold
    from nightforge.files import shown

    made = scaffold(folder)
    where = shown(made.folder)
    answer(
        as_json,
        made,
        f"Committed {made.agent_id} in {where}/, on the model {made.model}.",
        *made.notes,
        f"Score it: nightforge eval --agent {where}",
        f"Improve it: nightforge run --agent {where}",
    )
