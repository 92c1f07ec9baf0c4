"""The command `doctor`."""

from typing import Annotated

import typer

from nightforge.cli.console import Agent, Json, answer
from nightforge.settings import NightSettings
from nightforge.text import count, dollars

app = typer.Typer()


@app.command()
def doctor(
    agent: Agent = None,
    live: Annotated[bool, typer.Option("--live", help="Also try each agent, judge and proposer with a call.")] = False,
    budget: Annotated[float, typer.Option(help="Hard cap in US dollars for --live, over all agents.")] = 0.25,
    judge: Annotated[str | None, typer.Option(help="The judge to check, as for run.")] = None,
    proposer: Annotated[str | None, typer.Option(help="The proposer to check, as for run.")] = None,
    as_json: Json = False,
) -> None:
    """Check the set-up and every agent, and say how to mend what is wrong. Only --live calls a model."""
    from nightforge.cli.checkup import examine
    from nightforge.money.meter import Meter

    settings, meter = NightSettings(budget=budget, judge=judge, proposer=proposer), Meter(budget)
    findings = list(examine(agent, settings, meter if live else None))
    healthy = all(finding.status != "fault" for finding in findings)
    lines = [f"{finding.status:5} {finding.subject}: {finding.detail}" for finding in findings]
    lines += [f"{count(meter.calls, 'call')}, cost {dollars(meter.cost_usd)}"] if live else []
    answer(as_json, {"ok": healthy, "checks": findings, "calls": meter.calls, "cost_usd": meter.cost_usd}, *lines)
    raise typer.Exit(0 if healthy else 1)
