"""`improve_fleet`: a night for each of many agents, side by side in one repository."""

import asyncio
import contextvars
import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

from nightforge.environment import scrub
from nightforge.flows.connection import connected_flow
from nightforge.flows.digest import Digest
from nightforge.flows.evaluation import evaluate_agent
from nightforge.flows.night import improve_agent
from nightforge.flows.running import fleet_meter, raise_if_interrupted, refuse_if_missed, run_to_end, this_run
from nightforge.flows.view import mark_dead, name_run, night_name, publish
from nightforge.money.meter import Meter
from nightforge.night.fleet import Fleet
from nightforge.report import wording
from nightforge.report.escaping import inline
from nightforge.results import FleetResult, NightResult
from nightforge.settings import FleetSettings, expand_signature

BREAKER = 3
RESUMES = "Within 12 hours of its start, the same command resumes this fleet under the same budget."


@connected_flow(name="improve-fleet")
@expand_signature(FleetSettings)
def improve_fleet(agents_root: str | Path = ".", **options: Any) -> FleetResult:
    """Improve every agent under a folder, callees first, under one budget. One agent's failure stops no other."""
    settings = FleetSettings(**options)
    refuse_if_missed(settings)
    meter = Meter(settings.budget)
    meter.hourly_limit = BREAKER * (settings.hourly_budget or math.inf)
    with Digest(agents_root) as digest:
        fleet = Fleet(agents_root, settings.only)
        with fleet.running(), ThreadPoolExecutor(settings.parallel, "night") as threads:
            result = run_to_end(_Nights(fleet, settings, meter, threads).run, meter, [this_run()])
        digest.send(f"{len(result.agents)} nights done, {len(result.failed)} failed", wording.fleet_summary(result))
    return result


class _Nights:
    """Each night has a thread and an event loop of its own: Prefect stalls on subflows gathered in one loop."""

    def __init__(self, fleet: Fleet, settings: FleetSettings, meter: Meter, threads: ThreadPoolExecutor) -> None:
        self._fleet, self._settings, self._meter, self._threads = fleet, settings, meter, threads
        self._start, self._dead = fleet.begin(str(this_run()), settings.budget, settings.fresh)
        self._failed = dict(fleet.unreadable)
        self._rescored: dict[str, float] = {}
        self._work: dict[str, asyncio.Task[NightResult | None]] = {}

    async def run(self) -> FleetResult:
        fleet, meter = self._fleet, self._meter
        await name_run(night_name("fleet", self._start), "fleet")
        await mark_dead(self._dead)
        spent = fleet.spent_since(self._start)
        meter.carry(spent.known_cost, spent.calls, spent.unpriced)
        meter.deadline = self._settings.deadline(self._start.timestamp()) or math.inf
        fleet_meter.set(meter)
        for agent_id in fleet.callees:
            self._work[agent_id] = asyncio.create_task(self._one(agent_id))
        nights = [night for night in await asyncio.gather(*self._work.values()) if night]
        raise_if_interrupted(meter)
        scores = {n.agent_id: n.score_after for n in nights if n.score_after is not None and not n.branch}
        result = FleetResult(
            agents=nights,
            failed=self._failed,
            rescored=self._rescored,
            calls=meter.calls,
            cost_usd=meter.cost_usd,
            notes=fleet.end(scores | self._rescored) + [RESUMES] * bool(self._failed),
        )
        lines = (f"- {inline(line, 2000)}" for line in wording.fleet_summary(result))
        await publish("\n".join(lines), "The fleet's report", key="fleet-report")
        if not self._failed:
            fleet.finish()
        return result

    async def _one(self, agent_id: str) -> NightResult | None:
        """A member's baseline is measured after its callees' nights, so it is scored on what they have become."""
        fleet, settings = self._fleet, self._settings
        callees = [await self._work[callee] for callee in fleet.callees[agent_id]]
        folder = str(fleet.folders[agent_id])
        if agent_id in fleet.members:
            night = partial(improve_agent, folder, **settings.for_one_of(len(fleet.members)))
            return await self._isolated(agent_id, lambda: fleet.finished_since(self._start, agent_id) or night())
        if any(night and night.commits and not night.branch for night in callees):
            evaluate = partial(evaluate_agent, folder, no_cache=True, budget=settings.budget)
            scored = await self._isolated(agent_id, evaluate)
            if scored and scored.score is not None and not scored.errors:
                self._rescored[agent_id] = scored.score
            elif scored:
                self._failed[agent_id] = f"{scored.errors} of its runs could not be made or graded"
        return None

    async def _isolated[T](self, agent_id: str, work: Callable[[], T]) -> T | None:
        def unless_stopped() -> T:
            raise_if_interrupted(self._meter)
            return work()

        try:
            return await asyncio.wrap_future(self._threads.submit(contextvars.copy_context().run, unless_stopped))
        except Exception as error:
            self._failed[agent_id] = scrub(str(error) or repr(error))
            return None
