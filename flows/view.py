"""What people see of a night: progress lines, and its names, logs and artifacts in the Prefect UI."""

import asyncio
import logging
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.exceptions import ObjectNotFound
from prefect.states import Crashed

from nightforge.errors import Busy
from nightforge.flows.running import is_interrupted, this_run
from nightforge.night.night import Night
from nightforge.report import markdown, wording
from nightforge.report.content import Report
from nightforge.results import Iteration
from nightforge.stores.live import Live, LiveStatus
from nightforge.text import count, dollars

progress = logging.getLogger("nightforge.progress")
"""INFO is a line to keep, and DEBUG the status of the moment."""
progress.propagate = False
progress.addHandler(logging.NullHandler())
FLUSH_SECONDS, REFRESH_SECONDS = 3.0, 0.5


def say(agent_id: str, line: str) -> None:
    get_run_logger().info("%s", line)
    progress.info("%s", line, extra={"agent_id": agent_id})


def night_name(label: str, start: datetime) -> str:
    """The name of a night's flow run. `label` is an agent's id, or "fleet"."""
    return f"{label} night {start.astimezone():%Y-%m-%d}"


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
    """A process that was killed, or that outlived its server, leaves its runs Running for ever."""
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
    """A night's progress, for the terminal and the dashboard."""

    def __init__(self, night: Night) -> None:
        self._night, self._lines = night, list[str]()
        self._doing, self._written = "starting", Live()
        self._score: float | None = None
        self._live, self._flushed_at = LiveStatus(night.agent.project, night.agent_id), time.monotonic()

    async def open(self) -> None:
        self.status("starting")
        for warning in self._night.agent.warnings:
            self.say(warning)
        if (earlier := self._night.unfinished) and earlier.obstacle:
            self.say(f"The last night ended after {earlier.progress}. It is not resumed, since {earlier.obstacle}.")
        elif earlier:
            budget = dollars(self._night.settings.budget)
            self.say(f"Resuming the night after {earlier.progress}. That counts against its budget of {budget}.")

    def start_iteration(self, number: int) -> str | None:
        """Returns the id of the iteration's flow run, if it has one."""
        self.status(f"#{number} proposing")
        return None

    def say(self, line: str) -> None:
        progress.info("%s", line, extra={"agent_id": self._night.agent_id})
        self._lines.append(line)

    def status(self, doing: str, running: bool = True) -> None:
        night = self._night
        self._doing, self._score = doing, None if night.state.score_before is None else night.search.score()
        self._refresh(running)

    def _refresh(self, running: bool = True) -> None:
        night, meter = self._night, self._night.meter
        doing = self._doing + " (paused: the hourly budget is overspent)" * (running and meter.paused)
        live = Live(
            running=running,
            stopping=running and is_interrupted(meter),
            doing=doing,
            lines=self._lines,
            iterations=night.state.iterations,
            max_iterations=night.settings.max_iterations,
            score=self._score,
            calls=meter.calls,
            max_calls=night.settings.max_calls,
            cost_usd=meter.cost_usd,
            budget=meter.budget,
        )
        if live != self._written:
            self._written = live
            self._live.write(live)
            progress.debug(
                "%s | %s", "stopping" if live.stopping else doing, self._bill, extra={"agent_id": night.agent_id}
            )

    def end(self, how: str, lines: Iterable[str] = ()) -> None:
        self._lines += lines
        self.status(how, running=False)

    async def show(self, step: Iteration) -> None:
        """Say what was decided. Every few seconds, the history's file is brought up to date for its readers."""
        self.say(wording.step_line(step) + (f" | score {step.score:.1f}" if step.decision == "commit" else ""))
        self.status(self._doing)
        if time.monotonic() - self._flushed_at > FLUSH_SECONDS:
            with suppress(Busy):
                await asyncio.to_thread(self._night.history.flush)
            self._flushed_at = time.monotonic()

    async def close(self, report: Report) -> None:
        self.end("finished", wording.summary(report.night))

    @property
    def _bill(self) -> str:
        return f"{count(self._night.meter.calls, 'call')}, cost {dollars(self._night.meter.cost_usd)}"


class PrefectNightView(NightView):
    """The same progress in the Prefect UI too: run names, logs, a progress bar and artifacts."""

    def __init__(self, night: Night, watched: list[UUID]) -> None:
        """`watched` lists the runs whose cancelling stops the night. Each iteration's joins it while it runs."""
        super().__init__(night)
        self._log, self._watched, self._shown = get_run_logger(), watched, 0
        self._bar: UUID | None = None
        self._refreshing: asyncio.Task[None] | None = None
        self._publishing: list[asyncio.Task[None]] = []
        night.record.flow_run_id = str(this_run())

    async def open(self) -> None:
        night = self._night
        await name_run(night_name(night.agent_id, night.record.started_at), night.agent_id)
        unfinished = (n.flow_run_id for n in night.earlier if n.status in ("running", "interrupted"))
        await mark_dead(filter(None, unfinished))
        bar = ArtifactCreate(
            type="progress", data=0.0, description="Nearest limit of the night", flow_run_id=this_run()
        )
        self._bar = (await get_client().create_artifact(bar)).id
        await super().open()
        self._refreshing = asyncio.create_task(self._keep_refreshing())

    async def _keep_refreshing(self) -> None:
        """The counters move while a round of slow calls is under way too."""
        while self._written.running:
            self._refresh()
            await asyncio.sleep(REFRESH_SECONDS)

    def start_iteration(self, number: int) -> str:
        super().start_iteration(number)
        self._watched[1:] = [*self._watched[1:], this_run()][-len(self._night.state.group) :]
        return str(this_run())

    def say(self, line: str) -> None:
        """In the night's own log, even from within an iteration."""
        super().say(line)
        self._log.info("%s", line)

    async def show(self, step: Iteration) -> None:
        """The artifacts are sent while the night goes on."""
        await super().show(step)
        await asyncio.gather(*self._publishing)
        artifact = publish(markdown.iteration(step), f"Iteration {step.iteration}: diff and evidence")
        night, meter = self._night, self._night.meter
        iterations = night.state.iterations / night.settings.max_iterations
        nearest = max(iterations, meter.spent / (meter.budget or 1), meter.calls / meter.max_calls)
        self._publishing = [*map(asyncio.create_task, (artifact, self._advance(min(99, int(100 * nearest)))))]

    async def close(self, report: Report) -> None:
        await super().close(report)
        await asyncio.gather(*self._publishing)
        for line in wording.summary(report.night):
            self._log.info("%s", line)
        await publish(markdown.render(report), "The night's report", key=f"{self._night.agent_id}-report")
        await self._advance(100)

    async def _advance(self, percent: int) -> None:
        if self._bar and percent != self._shown:
            self._shown = percent
            await get_client().update_artifact(self._bar, ArtifactUpdate(data=float(percent)))
