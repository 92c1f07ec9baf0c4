"""`improve_agent`: one night.

baseline
iteration (subflow) x N     see iteration.py: each tests one edit, and the search keeps those that probably help
choose                      last runs for the edits in doubt, and a check of every guard
commit                      one commit for each kept edit, on a ref of the night's own
audit and proof             the first and the best spec take turns on the held-out cases, then on training cases
land                        on the user's branch if they passed, else on a side branch
report
"""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from nightforge.errors import Busy, Interrupted, NightforgeError, Unfinished
from nightforge.flows.connection import connected_flow
from nightforge.flows.digest import Digest
from nightforge.flows.fan_out import FEW_TASKS, fan_out
from nightforge.flows.group import IterationGroup
from nightforge.flows.iteration import iteration
from nightforge.flows.rounds import run_rounds
from nightforge.flows.running import (
    fleet_meter,
    heed_prefect_ui,
    is_interrupted,
    raise_if_interrupted,
    refuse_if_missed,
    run_to_end,
    this_run,
)
from nightforge.flows.view import NightView, PrefectNightView
from nightforge.gate.guards import OutOfRuns, clear_guards
from nightforge.gate.proof import Proof
from nightforge.money.meter import Meter
from nightforge.night.audit import audit
from nightforge.night.failures import abandoned, cut_short, recording_refusal
from nightforge.night.night import BASELINE, ENDING, Night
from nightforge.report import wording
from nightforge.results import NightResult, ProofResult
from nightforge.scoring.evaluation import require_working_agent
from nightforge.scoring.harness import CaseRun
from nightforge.scoring.preflight import Preflight
from nightforge.search.record import FIRST, Pick
from nightforge.settings import NightSettings, expand_signature
from nightforge.stores.live import LiveStatus
from nightforge.stores.project import locate
from nightforge.tasks.commit import commit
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
        live = LiveStatus(project, agent_id)
        with project.working_on(agent_id):
            live.forget_stop()
            with recording_refusal(folder, settings):
                night = Night(folder, settings, meter)
            view = PrefectNightView(night, watched)
            result = run_to_end(partial(run_night, night, view), meter, watched, live.stop_asked)
        digest.send(f"{agent_id}: {result.outcome}", wording.summary(result))
    return result


async def run_night(night: Night, view: NightView) -> NightResult:
    """The night from its start, or from where it was cut short. Outside a flow, its tasks are plain calls."""
    try:
        await _begin(night, view)
        await night.collect_batches()
        if not night.state.stop_reason:
            if night.state.score_before is None:
                await _baseline(night, view)
            night.state.stop_reason = await _search(night, view)
            night.save()

        if not night.state.landing and night.state.score_before is not None:
            if not night.state.settled:
                await _choose(night, view)
            for revision in night.revisions():
                night.state = await commit(night.publisher, night.snapshot(), revision)
            if not night.state.audit and not night.state.proof:
                await _audit_and_prove(night, view)

        await heed_prefect_ui()
        raise_if_interrupted(night.meter)
        held_out = night.state.audit and night.state.audit.without_text()
        totals = {"held_out": held_out, "calls": night.meter.calls, "cost_usd": night.meter.cost_usd}
        night.state = await land(night.publisher, night.state, bool(night.agent.suite.unseen), totals)
        unproven = await offer(night.publisher, night.state, night.source.rules)
        finished = await report(night, unproven)
        night.harness.tiers.finish()
    except BaseException as error:
        if isinstance(error, Exception) and not isinstance(error, NightforgeError):
            await heed_prefect_ui()  # Prefect refuses whatever a deleted run asks of it
            if is_interrupted(night.meter):
                _record_end(night, view, stop := Interrupted(night.meter.stop_reason or ""))
                raise stop from None
        _record_end(night, view, error)
        raise
    finally:
        night.meter.set_aside(0.0, 0)
        await night.harness.close()
    await view.close(finished)
    return finished.night


def _record_end(night: Night, view: NightView, error: BaseException) -> None:
    """Record a night that was stopped or failed. Its bill is in the history before a page says that it is over."""
    record = cut_short(night.record, error)
    with suppress(NightforgeError, OSError):
        if night.publisher.store.load():  # else `report` has recorded it as finished
            night.history.save(record)
        night.history.flush()
    if record.error:
        view.end("failed", [record.error])
    else:
        view.end("stopped")


async def _begin(night: Night, view: NightView) -> None:
    """Close any earlier night that cannot be resumed, and record this one as running."""
    await view.open()
    if night.abandoned:
        await set_aside(night.publisher, night.abandoned)
    for record in night.earlier:
        if record.status in ("running", "interrupted") and record.id != night.record.id:
            night.history.save(abandoned(record))
    night.history.save(night.record)
    night.publisher.store.save(night.state)
    with suppress(Busy):
        night.history.flush()


async def _baseline(night: Night, view: NightView) -> None:
    """Check that agent, judge and proposer work, then score the spec as it stands."""
    night.start_step(BASELINE)
    runs: list[CaseRun] = []
    if not night.state.preflight_done:
        view.status("preflight check")
        runs = await preflight(
            Preflight(night.harness, night.settings), [night.cases[key] for key in night.search.order]
        )
        raise_if_interrupted(night.meter)
        night.budget.record(runs, night.meter.spent, sum(one.run.seconds for one in runs))
        night.state.preflight_done = True
        night.save()  # before the search sees the runs: a resumed baseline takes them from the history
        night.observe([Pick(FIRST, one.case.key) for one in runs], runs)
    runs += [
        run for _, run in await run_rounds(night, view, "baseline", night.search.measure(night.runs_left), FEW_TASKS)
    ]
    require_working_agent(runs)
    if night.search.record.by_case:
        night.state.score_before = night.search.score(FIRST)
        view.say(f"Baseline: about {night.state.score_before:.1f} on the training cases.")
    elif failed := [one for one in runs if not one.stopped]:
        raise Unfinished(f"No case could be run and graded: {failed[0].run.problem}")
    night.save()


async def _search(night: Night, view: NightView) -> str:
    """Run iterations until something ends the search, and say what did."""
    while True:
        numbers = night.start_group()
        await run_rounds(night, view, "looking for failures", night.search.measure(night.runs_left), FEW_TASKS)
        raise_if_interrupted(night.meter)
        if reason := night.why_stop():
            return reason
        group = IterationGroup(night, view, numbers)
        steps = [step for step in await group.run(partial(iteration, night.agent_id, group=group)) if step]
        night.reuses_work = False
        if steps and night.state.failures >= min(MOST_FAILURES, night.settings.max_iterations):
            night.state.failures = 0
            night.save()
            raise Unfinished(f"No edit could be tested: {steps[-1].reason}")


async def _choose(night: Night, view: NightView) -> None:
    """Choose the best spec for good."""
    night.start_step(night.state.last_number + 1)
    await run_rounds(night, view, "testing the edits in doubt", night.pace.last_rounds(), FEW_TASKS)
    night.search.finish()
    night.budget.end_search()
    night.state.cut_off_by = None
    try:
        await run_rounds(night, view, "checking the guards", clear_guards(night.search, night.runs_left), FEW_TASKS)
    except OutOfRuns:
        night.state.guards_cleared = False
    night.state.settled, night.state.current = True, night.state.start  # `commit` now adds the kept edits, one by one
    night.save()


async def _audit_and_prove(night: Night, view: NightView) -> None:
    """Measure the best spec on the held-out cases and, unless it fails there, prove its gain."""
    state, search = night.state, night.search
    view.status("auditing on the held-out cases")
    night.start_step(ENDING)
    held_out = await audit(night, partial(fan_out, most=FEW_TASKS))
    raise_if_interrupted(night.meter)
    if not all(search.terms[edit].pinned for edit in search.kept):  # those kept for costing less had their own test
        proof, state.cut_off_by = Proof(search, held_out.changes if held_out else [], night.risk()), None
        if not held_out or held_out.passed:
            await run_rounds(night, view, "proving the gain", proof.rounds(night.runs_left), FEW_TASKS, proof.observe)
        state.proof = ProofResult(
            proven=proof.holds, odds=proof.odds, odds_needed=proof.needed, training_pairs=proof.pairs
        )
    state.audit = held_out
    night.save()
