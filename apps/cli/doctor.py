"""doctor"""

from __future__ import annotations

import typer

from nightforge.apps.cli.console import Agent, Json, answer

app = typer.Typer()


@app.command()
def doctor(agent: Agent = None, as_json: Json = False) -> None:
    """Check the set-up and every agent, without calling a model, and say how to mend what is wrong."""
    from nightforge.apps.checkup import examine

    findings = list(examine(agent))
    healthy = all(finding.status != "fault" for finding in findings)
    lines = [f"{finding.status:5} {finding.subject}: {finding.detail}" for finding in findings]
    answer(as_json, {"ok": healthy, "checks": findings}, *lines)
    raise typer.Exit(0 if healthy else 1)
