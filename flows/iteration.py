"""One iteration: propose -> apply -> [ eval fan-out -> grade ] x rounds -> decide -> record.

The decision is for now. Later iterations' runs go on testing the edit, and night.py commits those kept in the end.
Where calls are slow, a few iterations overlap as a group (group.py). Otherwise a group is one iteration.
"""

from dataclasses import replace

from nightforge.flows.connection import subflow
from nightforge.flows.group import IterationGroup
from nightforge.flows.rounds import run_rounds
from nightforge.flows.running import raise_if_interrupted
from nightforge.gate.non_inferiority import NonInferiorityTest
from nightforge.night.decision import Attempt, Candidate
from nightforge.results import Iteration
from nightforge.tasks.apply import apply
from nightforge.tasks.decide import decide
from nightforge.tasks.propose import propose
from nightforge.tasks.record import record


@subflow(name="iteration", flow_run_name="{agent_id} iteration {number}")
async def iteration(agent_id: str, number: int, group: IterationGroup) -> Iteration | None:
    """Propose one edit, test it against the evals, and keep it if it probably helps. None if a cap allowed no call."""
    night, best, flow_run_id = group.night, group.best, group.view.start_iteration(number)

    proposal = await propose(night.source, number, best, group.briefings[number], night.reuses_work)
    raise_if_interrupted(night.meter)

    attempt = Attempt(proposal)
    async with group.turn(number):
        if proposal.edit and number in night.search.terms:  # the night was cut short after this edit's runs
            attempt = replace(attempt, candidate=Candidate(night.specs[night.search.with_edit(number)]))
        elif proposal.edit:
            others = [edit for other, edit in night.specs.edits.items() if other in group.numbers]
            applied = await apply(night.source, best, proposal.edit, others)
            if isinstance(applied, Candidate):
                night.study(number, proposal.edit, applied)
                attempt = replace(attempt, candidate=applied)
            else:
                attempt = replace(attempt, refusal=applied)

    async with group.turn(number):
        if proposal.stopped:
            night.state.cut_off_by = proposal.stopped
            return None
        if attempt.candidate:
            attempt = await _test(group, number, attempt, night.is_worth_holding(attempt.candidate))

        decision = await decide(attempt, night.settings.review)
        if attempt.evidence and (attempt.score_holds or decision.action == "error"):  # no later run reopens these
            keep = decision.action == "keep"
            night.search.overrule(number, pinned=keep, banned="" if keep else decision.reason)

        step = night.conclude(number, attempt, decision, best)
        step = step.model_copy(update={"flow_run_id": flow_run_id})
        night.state = await record(night.publisher, night.snapshot(), step, attempt, best)
        await group.view.show(step)
    return step


async def _test(group: IterationGroup, number: int, attempt: Attempt, cheaper: bool) -> Attempt:
    """Run rounds until another proposal is worth more. A cheaper edit that shows no gain may still hold the score."""
    night, doing = group.night, f"#{number} testing"
    search, state = night.search, night.state
    made, holds = list(await group.runs(doing)), False

    if cheaper and number not in search.kept and search.evidence(number).gain > -state.margin:
        test = NonInferiorityTest(search, number, state.margin)
        made += await run_rounds(night, group.view, doing, test.rounds(night.runs_left))
        if holds := test.holds:
            state.margin -= test.loss

    runs, controls = (tuple(run for pick, run in made if (number in pick.edits) == side) for side in (True, False))
    evidence, stopped = search.evidence(number), state.cut_off_by
    return replace(attempt, evidence=evidence, runs=runs, controls=controls, score_holds=holds, stopped=stopped)
