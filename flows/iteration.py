"""One iteration: propose -> apply -> [ eval fan-out -> grade ] x rounds -> decide -> record.

The decision is for now. Later iterations' runs go on testing the edit, and night.py commits those kept in the end.
"""

from __future__ import annotations

from dataclasses import replace

from nightforge.flows.connection import subflow
from nightforge.flows.rounds import run_rounds
from nightforge.flows.running import raise_if_interrupted
from nightforge.flows.view import NightView
from nightforge.gate.non_inferiority import NonInferiorityTest
from nightforge.night.decision import Attempt, Candidate
from nightforge.night.night import Night
from nightforge.results import Iteration
from nightforge.tasks.apply import apply
from nightforge.tasks.decide import decide
from nightforge.tasks.propose import propose
from nightforge.tasks.record import record


@subflow(name="iteration", flow_run_name="{agent_id} iteration {number}")
async def iteration(agent_id: str, number: int, night: Night, view: NightView) -> Iteration | None:
    """Propose one edit, test it against the evals, and keep it if it probably helps. None if a cap allowed no call."""
    best, latest, flow_run_id = night.spec, night.latest(), view.start_iteration(number)

    briefing = night.source.briefing(
        best, night.search, latest.values(), night.state.rejections, runs_left=night.runs_left()
    )
    proposal = await propose(night.source, number, best, briefing, night.reuses_work)
    raise_if_interrupted(night.meter)
    if proposal.stopped:
        night.state.cut_off_by = proposal.stopped
        return None

    attempt = Attempt(proposal)
    if proposal.edit:
        applied = await apply(night.source, best, proposal.edit)
        if isinstance(applied, Candidate):
            night.study(number, proposal.edit, applied)
            attempt = await _test(night, view, number, replace(attempt, candidate=applied), applied.cheaper)
        else:
            attempt = replace(attempt, refusal=applied)

    decision = await decide(attempt, night.settings.review)
    if attempt.evidence and (attempt.score_holds or decision.action == "error"):  # no later run reopens these
        keep = decision.action == "keep"
        night.search.overrule(number, pinned=keep, banned="" if keep else decision.reason)

    step = night.conclude(attempt, decision, best, latest).model_copy(update={"flow_run_id": flow_run_id})
    night.state = await record(night.publisher, night.snapshot(), step, attempt, best)
    await view.show(step)
    return step


async def _test(night: Night, view: NightView, number: int, attempt: Attempt, cheaper: bool) -> Attempt:
    """Run rounds until another proposal is worth more. A cheaper edit that shows no gain may still hold the score."""
    search, state, paid, doing = night.search, night.state, night.step_spend(), f"#{number} testing"
    proposal_cost = night.budget.in_runs(paid.calls, paid.known_cost)
    rounds = night.pace.rounds(number, proposal_cost, night.settings.max_iterations - state.iterations - 1)
    made, holds = await run_rounds(night, view, doing, rounds), False

    if cheaper and number not in search.kept and search.evidence(number).gain > -state.margin:
        test = NonInferiorityTest(search, number, state.margin)
        made += await run_rounds(night, view, doing, test.rounds(night.runs_left))
        if holds := test.holds:
            state.margin -= test.loss

    runs, controls = (tuple(run for pick, run in made if (number in pick.edits) == side) for side in (True, False))
    evidence, stopped = search.evidence(number), state.cut_off_by
    return replace(attempt, evidence=evidence, runs=runs, controls=controls, score_holds=holds, stopped=stopped)
