"""`improve_agent`: one night."""

import asyncio
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from uuid import UUID

from nightforge.environment import scrub
from nightforge.errors import NightforgeError
from nightforge.flows.connection import connected_flow
from nightforge.flows.digest import Digest
from nightforge.flows.iteration import Search
from nightforge.flows.running import fleet_meter, raise_if_interrupted, refuse_if_missed, run_to_end, this_run
from nightforge.flows.view import NightView
from nightforge.money.meter import Meter
from nightforge.night.audit import audit
from nightforge.night.closing import close_night
from nightforge.night.inputs import open_night
from nightforge.night.state import Night
from nightforge.report import wording
from nightforge.results import NightResult
from nightforge.settings import NightSettings, expand_signature
from nightforge.stores.live import LiveFile
from nightforge.stores.project import locate
from nightforge.stores.reports import load_report
from nightforge.tasks.steps import FEW_TASKS, fan_out


@connected_flow(name="improve-agent")
@expand_signature(NightSettings)
def improve_agent(agent: str | Path, **options: Any) -> NightResult:
    """Try edits to an agent's spec, commit those that help, and audit the result on the held-out cases."""
    settings = NightSettings(**options)
    refuse_if_missed(settings)
    fleet = fleet_meter.get()
    meter, watched = Meter(settings.budget, settings.max_calls, fleet), [this_run()]
    with Digest(agent, silent=fleet is not None) as digest:
        folder, project, agent_id = locate(agent)
        stop = LiveFile(project, agent_id).stop_asked
        with project.working_on(agent_id):
            opening = open_night(folder, settings)
            opening.record.flow_run_id = str(this_run())
            night = run_to_end(lambda: _night(Night(opening, settings, meter), watched), meter, watched, stop)
        digest.send(f"{agent_id}: {night.outcome}", wording.summary(night))
    return night


async def _night(night: Night, watched: list[UUID]) -> NightResult:
    view, state = NightView(night), night.state
    search = Search(night, view, watched)
    try:
        night.begin()
        await view.open()
        if not state.stop_reason:
            if state.score_before is None:
                await search.baseline()
            state.stop_reason = await search.iterate()
            night.save()
        if not state.audit and state.score_before is not None:
            view.status("auditing on the held-out cases")
            night.start_step(None)
            state.audit = await audit(night, partial(fan_out, most=FEW_TASKS))
            raise_if_interrupted(night.meter)
            night.save()
        result = await asyncio.to_thread(close_night, night)
    except BaseException as error:
        view.end("stopped", [scrub(str(error))] if isinstance(error, NightforgeError) else [])
        with suppress(NightforgeError, OSError):
            night.history.save(night.opening.record.model_copy(update={"status": "interrupted"}))
        raise
    finally:
        night.meter.set_aside(0.0, 0)
        await night.harness.close()
    await view.close(load_report(night.history, night.agent_id, result.night_id))
    return result
