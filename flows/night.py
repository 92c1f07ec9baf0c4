"""`improve_agent`: one night.

baseline
iteration (subflow) x N     see iteration.py; a kept edit is committed on a ref of the night's own
audit                       the first and last spec on the held-out cases
land                        on the user's branch if the audit passed, else on a side branch
report
"""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from nightforge.environment import scrub
from nightforge.errors import Busy, NightforgeError, Unfinished
from nightforge.flows.connection import connected_flow
from nightforge.flows.digest import Digest
from nightforge.flows.fan_out import FEW_TASKS, fan_out
from nightforge.flows.iteration import iteration, run_round
from nightforge.flows.running import fleet_meter, raise_if_interrupted, refuse_if_missed, run_to_end, this_run
from nightforge.flows.view import NightView, PrefectNightView
from nightforge.money.meter import Meter
from nightforge.night.audit import audit
from nightforge.night.night import Night
from nightforge.report import wording
from nightforge.results import NightResult
from nightforge.scoring.evaluation import require_working_agent
from nightforge.scoring.harness import CaseRun
from nightforge.scoring.preflight import Preflight
from nightforge.settings import NightSettings, expand_signature
from nightforge.stores.live import LiveStatus
from nightforge.stores.project import locate
from nightforge.tasks.land import land, offer, set_aside
from nightforge.tasks.preflight import preflight
from nightforge.tasks.report import report

MOST_FAILURES = 3


@connected_flow(name="improve-agent")
@expand_signature(NightSettings)
def improve_agent(agent: str | Path, **options: Any) -> NightResult:
    """Try edits to an agent's spec, audit those that help on the held-out cases, and land them if they pass."""
    settings = NightSettings(**options)
    refuse_if_missed(settings)
    fleet = fleet_meter.get()
    meter, watched = Meter(settings.budget, settings.max_calls, fleet), [this_run()]
    with Digest(agent, silent=fleet is not None) as digest:
        folder, project, agent_id = locate(agent)
        stop_asked = LiveStatus(project, agent_id).stop_asked
        with project.working_on(agent_id):
            night = Night(folder, settings, meter)
            result = run_to_end(lambda: run_night(night, PrefectNightView(night, watched)), meter, watched, stop_asked)
        digest.send(f"{agent_id}: {result.outcome}", wording.summary(result))
    return result


async def run_night(night: Night, view: NightView) -> NightResult:
    """The night from its start, or from where it was cut short. Outside a flow, its tasks are plain calls."""
    try:
        await _begin(night, view)
        if not night.state.stop_reason:
            if night.state.score_before is None:
                await _baseline(night, view)
            night.state.stop_reason = await _search(night, view)
            night.save()

        if not night.state.audit and not night.state.landing and night.state.score_before is not None:
            view.status("auditing on the held-out cases")
            night.start_step(None)
            night.state.audit = await audit(night, partial(fan_out, most=FEW_TASKS))
            raise_if_interrupted(night.meter)
            night.save()

        totals = {"held_out": night.state.audit, "calls": night.meter.calls, "cost_usd": night.meter.cost_usd}
        night.state = await land(night.publisher, night.state, bool(night.agent.suite.unseen), totals)
        unproven = await offer(night.publisher, night.state, night.edits.rules)
        finished = await report(night, unproven)
    except BaseException as error:
        view.end("stopped", [scrub(str(error))] if isinstance(error, NightforgeError) else [])
        with suppress(NightforgeError, OSError):
            if night.publisher.store.load():  # else `report` has recorded it as finished
                night.history.save(night.record.model_copy(update={"status": "interrupted"}))
        raise
    finally:
        night.meter.set_aside(0.0, 0)
        await night.harness.close()
    await view.close(finished)
    return finished.night


async def _begin(night: Night, view: NightView) -> None:
    """Close any earlier night that cannot be resumed, and record this one as running."""
    await view.open()
    if night.abandoned:
        await set_aside(night.publisher, night.abandoned)
    for record in night.earlier:
        if record.status in ("running", "interrupted") and record.id != night.record.id:
            night.history.save(record.model_copy(update={"status": "abandoned"}))
    night.history.save(night.record)
    night.publisher.store.save(night.state)
    with suppress(Busy):
        night.history.flush()


async def _baseline(night: Night, view: NightView) -> None:
    """Check that agent, judge and proposer work, then score the spec as it stands."""
    night.start_step(0)
    runs: list[CaseRun] = []
    if not night.state.preflight_done:
        view.status("preflight check")
        cases = [night.cases[key] for key in night.gate.refresh(night.runs_left())]
        runs = await preflight(Preflight(night.harness, night.settings), cases)
        raise_if_interrupted(night.meter)
        night.budget.record(runs, night.meter.spent, sum(one.run.seconds for one in runs))
        night.state.preflight_done = True
        night.save()  # before the gate sees the runs: a resumed baseline takes them from the history
        night.gate.observe(night.observations(runs))
    runs += await _measure(night, view, "baseline")
    require_working_agent(runs)
    if night.latest:
        night.state.score_before, night.state.points = night.gate.score(), [night.point(0)]
        view.say(f"Baseline: about {night.state.score_before:.1f} on the training cases.")
    elif failed := [one for one in runs if not one.stopped]:
        raise Unfinished(f"No case could be run and graded: {failed[0].run.problem}")
    night.save()


async def _search(night: Night, view: NightView) -> str:
    """Run iterations until something ends the search, and say what did."""
    while not night.limit_reached():
        number = night.state.last_number + 1
        night.start_step(number)
        await _measure(night, view, f"#{number} re-scoring")
        if night.stop_reason():
            break
        step = await iteration(night.agent_id, number, night, view)
        night.replaying = False
        if step and night.state.failures >= min(MOST_FAILURES, night.settings.max_iterations):
            night.state.failures = 0
            night.save()
            raise Unfinished(f"No edit could be tested: {step.reason}")
    raise_if_interrupted(night.meter)
    return night.stop_reason() or ""


async def _measure(night: Night, view: NightView, doing: str) -> list[CaseRun]:
    """Run the current spec on the cases that the gate wants to know more about."""
    done = []
    while keys := night.gate.refresh(night.runs_left()):
        view.status(doing)
        (runs,) = await run_round(night, [(night.spec, keys)], FEW_TASKS)
        night.gate.observe(night.observations(runs))
        done += runs
    return done
