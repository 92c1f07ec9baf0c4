"""What people see of a night: progress lines, and its names, logs and artifacts in the Prefect UI."""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TypeAlias
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from nightforge.flows.running import this_run
from nightforge.night.state import Night
from nightforge.report import markdown, wording
from nightforge.report.markdown import Report
from nightforge.results import Iteration
from nightforge.stores.live import Live, LiveFile
from nightforge.text import count, dollars

progress = logging.getLogger("nightforge.progress")
"""INFO is a line to keep, and DEBUG the status of the moment."""
progress.propagate = False
progress.addHandler(logging.NullHandler())
RunLog: TypeAlias = "logging.Logger | logging.LoggerAdapter[logging.Logger]"


def say(agent_id: str, line: str, log: RunLog | None = None) -> None:
    (log or get_run_logger()).info("%s", line)
    progress.info("%s", line, extra={"agent_id": agent_id})


async def name_run(name: str, *tags: str) -> None:
    """Tags are set on the run alone. Inherited by tasks, each would cost a request for a concurrency slot."""
    client = get_client()
    run = await client.read_flow_run(this_run())
    await client.update_flow_run(run.id, name=name, tags={*run.tags, "nightforge", *tags})


async def publish(text: str, description: str, key: str | None = None) -> None:
    slug = key and re.sub(r"[^a-z0-9]+", "-", key.lower())
    artifact = ArtifactCreate(type="markdown", key=slug, data=text, description=description, flow_run_id=this_run())
    await get_client().create_artifact(artifact)


async def mark_dead(runs: Iterable[str]) -> None:
    """A killed process leaves its runs Running for ever."""
    client = get_client()
    for run_id in map(UUID, runs):
        with suppress(ObjectNotFound):
            inside = FlowRunFilter.model_validate(
                {"parent_flow_run_id": {"any_": [run_id]}, "state": {"type": {"any_": ["RUNNING"]}}}
            )
            for run in [*await client.read_flow_runs(flow_run_filter=inside), await client.read_flow_run(run_id)]:
                if run.state and not run.state.is_final():
                    await client.set_flow_run_state(run.id, Crashed(message="Its process died."), force=True)


class NightView:
    def __init__(self, night: Night) -> None:
        self._night, self._log = night, get_run_logger()
        self._bar: UUID | None = None
        self._shown = 0
        self._file, self._lines = LiveFile(night.setup.project, night.agent_id), list[str]()

    async def open(self) -> None:
        night = self._night
        self._publish("starting")
        await name_run(
            f"{night.agent_id} night {night.opening.record.started_at.astimezone():%Y-%m-%d}", night.agent_id
        )
        await mark_dead(n.flow_run_id for n in night.opening.earlier if n.status == "running" and n.flow_run_id)
        bar = ArtifactCreate(
            type="progress", data=0.0, description="Nearest limit of the night", flow_run_id=this_run()
        )
        self._bar = (await get_client().create_artifact(bar)).id
        for warning in night.setup.warnings:
            self.say(warning)
        if night.opening.resumed:
            self.say(f"Resuming the night after {count(night.state.iterations, 'iteration')} and {self._bill}.")

    def say(self, line: str) -> None:
        """In the night's own log, even from within an iteration."""
        say(self._night.agent_id, line, self._log)
        self._lines.append(line)

    def status(self, doing: str) -> None:
        paused = " (paused: the hourly budget is overspent)" if self._night.meter.paused else ""
        progress.debug("%s", f"{doing}{paused} | {self._bill}", extra={"agent_id": self._night.agent_id})
        self._publish(f"{doing}{paused}")

    def end(self, how: str, lines: Iterable[str] = ()) -> None:
        self._lines += lines
        self._publish(how, running=False)

    def _publish(self, doing: str, running: bool = True) -> None:
        night, meter = self._night, self._night.meter
        live = Live(
            running=running,
            doing=doing,
            lines=self._lines,
            iterations=night.state.iterations,
            max_iterations=night.settings.max_iterations,
            score=None if night.state.score_before is None else night.gate.score(),
            calls=meter.calls,
            cost_usd=meter.cost_usd,
            budget=meter.budget,
        )
        self._file.write(live)

    async def show(self, step: Iteration) -> None:
        """Called in the iteration's own run."""
        self.say(wording.step_line(step) + (f" | score {step.score:.1f}" if step.commit else ""))
        await publish(markdown.iteration(step), f"Iteration {step.iteration}: diff and evidence")
        night, meter = self._night, self._night.meter
        shares = (
            night.state.iterations / night.settings.max_iterations,
            meter.spent / (meter.budget or 1),
            meter.calls / meter.max_calls,
        )
        await self._advance(min(99, int(100 * max(shares))))

    async def close(self, report: Report) -> None:
        self.end("finished", wording.summary(report.night))
        for line in wording.summary(report.night):
            self._log.info("%s", line)
        await publish(markdown.render(report), "The night's report", key=f"{self._night.agent_id}-report")
        await self._advance(100)

    async def _advance(self, percent: int) -> None:
        if self._bar and percent != self._shown:
            self._shown = percent
            await get_client().update_artifact(self._bar, ArtifactUpdate(data=float(percent)))

    @property
    def _bill(self) -> str:
        return f"{count(self._night.meter.calls, 'call')}, cost {dollars(self._night.meter.cost_usd)}"
