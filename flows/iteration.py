"""One iteration: propose -> apply -> [ eval fan-out -> grade ] x rounds -> decide -> commit."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace

from nightforge.flows.connection import subflow
from nightforge.flows.fan_out import TASKS_AT_ONCE, fan_out
from nightforge.flows.running import raise_if_interrupted
from nightforge.flows.view import NightView
from nightforge.gate.trial import Trial
from nightforge.night.decision import Attempt, Candidate
from nightforge.night.night import Night
from nightforge.results import Iteration
from nightforge.scoring.harness import CaseRun
from nightforge.spec.document import Spec
from nightforge.tasks.apply import apply
from nightforge.tasks.commit import commit
from nightforge.tasks.decide import decide
from nightforge.tasks.propose import propose


@subflow(name="iteration", flow_run_name="{agent_id} iteration {number}")
async def iteration(agent_id: str, number: int, night: Night, view: NightView) -> Iteration | None:
    """Propose one edit, test it against the evals, and commit it if it helps. None if a cap allowed no proposal."""
    spec, gate, edits, flow_run_id = night.spec, night.gate, night.edits, view.start_iteration(number)

    briefing = edits.briefing(spec, gate, night.latest.values(), night.state.rejections, runs_left=night.runs_left())
    proposal = await propose(edits, number, spec, briefing, night.replaying)
    raise_if_interrupted(night.meter)
    if proposal.stopped:
        night.state.stop_reason = proposal.stopped
        return None

    attempt, trial = Attempt(proposal), None
    if edit := proposal.edit:
        candidate = await apply(edits, spec, edit)
        if isinstance(candidate, Candidate):
            trial = gate.trial(edit.targets, candidate.cheaper, edits.history.is_vouched_for(edit))
            attempt = await _test(night, view, trial, replace(attempt, candidate=candidate), candidate.spec)
        else:
            attempt = replace(attempt, refusal=candidate)

    decision = await decide(attempt, night.settings.review)
    if trial:
        gate.conclude(trial, keep=decision.action == "commit")
    step = night.conclude(attempt, decision, flow_run_id)

    night.state = await commit(night.publisher, night.snapshot(), step, attempt, spec)
    if decision.action == "commit":
        step = step.model_copy(update={"commit": night.state.tip})
    await view.show(step)
    return step


async def _test(night: Night, view: NightView, trial: Trial, attempt: Attempt, edited: Spec) -> Attempt:
    """Run rounds until the gate's trial has seen enough. It picks the cases of each round, for both specs."""
    runs, controls = list[CaseRun](), list[CaseRun]()
    while asked := trial.next_round(night.runs_left()):
        view.status(f"#{night.state.last_number + 1} testing, {len(runs)} runs so far")
        current, candidate = await run_round(night, [(night.spec, asked.current), (edited, asked.candidate)])
        trial.observe(night.observations(current), night.observations(candidate))
        runs, controls = runs + candidate, controls + current
    if not night.budget.runs_left():
        night.state.stop_reason = night.state.stop_reason or night.budget.binding_cap()
    stopped = night.state.stop_reason
    return replace(attempt, evidence=trial.evidence(), runs=tuple(runs), controls=tuple(controls), stopped=stopped)


async def run_round(
    night: Night, arms: Sequence[tuple[Spec, Sequence[str]]], most_tasks: int = TASKS_AT_ONCE
) -> list[list[CaseRun]]:
    """Run each spec on the training cases with these keys, all at once, and return each spec's graded runs."""
    plan = [one for spec, keys in arms for one in night.harness.plan(spec, [night.cases[key] for key in keys])]
    spent, start = night.meter.spent, time.monotonic()
    done = await fan_out(night.harness, plan, most_tasks)
    raise_if_interrupted(night.meter)
    night.budget.record(done, night.meter.spent - spent, time.monotonic() - start)
    return [[one for one in done if one.spec is spec] for spec, _ in arms]
