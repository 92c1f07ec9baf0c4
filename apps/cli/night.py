"""run"""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import typer

from nightforge.apps.cli.console import Agent, Json, answer, options_of, progress
from nightforge.settings import NightSettings

app = typer.Typer()


@app.command()
@options_of(NightSettings)
def run(agent: Agent = None, as_json: Json = False, **options: Any) -> None:
    """Run a night: try edits, commit those that help, audit the result."""
    run_night(agent, as_json, options)


def run_night(agent: str | Path | None, as_json: bool, options: dict[str, Any]) -> None:
    from nightforge.report import wording
    from nightforge.tasks.opening import check_night

    folder = check_night(agent, NightSettings(**options))
    with progress("connecting to Prefect"):
        quiet_prefect()
        from nightforge.flows import improve_agent

        night = improve_agent(str(folder), **options)
    answer(as_json, night, *wording.summary(night))
    if not night.iterations and night.outcome == "inconclusive":
        raise typer.Exit(3)


def quiet_prefect() -> None:
    """Prefect's own lines go to its UI; the terminal gets the night's. Call it before Prefect is imported."""
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
