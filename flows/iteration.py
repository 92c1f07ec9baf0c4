"""The search of a night: a baseline, then one subflow for each edit."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextvars import ContextVar
from uuid import UUID

from prefect import flow

from nightforge.errors import Unfinished
from nightforge.flows.running import raise_if_interrupted, this_run
from nightforge.flows.view import NightView
from nightforge.night.attempt import Attempt
from nightforge.night.state import Night
from nightforge.scoring.evaluation import require_working_agent
from nightforge.scoring.harness import Job
from nightforge.scoring.preflight import Preflight
from nightforge.spec.document import Spec
from nightforge.tasks import steps


class Search:
    def __init__(self, night: Night, view: NightView, watched: list[UUID]) -> None:
        self.night, self.view, self._watched = night, view, watched

    async def baseline(self) -> None:
        night = self.night
        night.start_step(0)
        jobs = [] if night.state.preflight_done else await self._preflight()
        jobs += await self.refresh("baseline")
        require_working_agent(jobs)
        if night.latest:
            night.state.score_before = night.gate.score()
            night.state.points = [night.point(0, None)]
            self.view.say(f"Baseline: about {night.state.score_before:.1f} on the training cases.")
        elif failed := [job for job in jobs if not job.stopped]:
            raise Unfinished(f"No case could be run and graded: {failed[0].run.problem}")
        night.save()

    async def _preflight(self) -> list[Job]:
        """Try each role before the baseline goes out. The agent's runs are the first of that baseline."""
        night, check = self.night, Preflight(self.night.harness, self.night.settings)
        self.view.status("preflight check")
        await check.run([night.cases[key] for key in night.gate.refresh(night.allowance.runs_left())])
        raise_if_interrupted(night.meter)
        night.state.preflight_done = True
        night.save()  # before the gate sees the runs: a resumed baseline takes them from the history
        night.gate.observe(night.observations(check.jobs))
        return check.jobs

    async def iterate(self) -> str:
        """Try edits until something ends the search, and say what did."""
        night = self.night
        _current.set(self)
        while not night.limit_reached():
            number = night.state.last_number + 1
            night.start_step(number)
            await self.refresh(f"#{number} re-scoring")
            if night.stop_reason():
                break
            await iteration(night.agent_id, number)
            night.replaying = False
        raise_if_interrupted(night.meter)
        return night.stop_reason() or ""

    async def refresh(self, doing: str) -> list[Job]:
        """Run the current spec on the cases that the gate wants to know more about."""
        night, done = self.night, []
        while not night.state.stop_reason and (keys := night.gate.refresh(night.allowance.runs_left())):
            self.view.status(doing)
            (jobs,) = await self._round((night.spec, keys), most=steps.FEW_TASKS)
            night.gate.observe(night.observations(jobs))
            done += jobs
        return done

    async def attempt(self, number: int) -> None:
        night, attempt = self.night, Attempt(number, str(this_run()))
        self._watched[1:] = [this_run()]
        self.view.status(f"#{number} proposing")
        await steps.propose(night, attempt)
        raise_if_interrupted(night.meter)
        if attempt.edit:
            await steps.apply(night, attempt)
        elif night.state.stop_reason:
            return
        while attempt.trial and attempt.candidate and not night.state.stop_reason:
            if not (asked := attempt.trial.next_round(night.allowance.runs_left())):
                break
            self.view.status(f"#{number} testing, {len(attempt.jobs)} runs so far")
            current, candidate = await self._round((night.spec, asked.current), (attempt.candidate, asked.candidate))
            attempt.trial.observe(night.observations(current), night.observations(candidate))
            attempt.jobs += candidate
            attempt.controls += current
        if attempt.trial and not night.allowance.runs_left():
            night.state.stop_reason = night.state.stop_reason or night.allowance.binding_cap()
        await steps.decide(night, attempt)
        assert attempt.step
        await self.view.show(attempt.step)
        night.give_up_if_failing(attempt.step.reason)

    async def _round(self, *arms: tuple[Spec, Sequence[str]], most: int = steps.TASKS_AT_ONCE) -> list[list[Job]]:
        night = self.night
        plans = [await night.harness.plan(spec, [night.cases[key] for key in keys]) for spec, keys in arms]
        jobs, spent, start = [job for plan in plans for job in plan], night.meter.spent, time.monotonic()
        await steps.fan_out(night.harness, jobs, most)
        raise_if_interrupted(night.meter)
        night.allowance.record(jobs, night.meter.spent - spent, time.monotonic() - start)
        return plans


_current: ContextVar[Search] = ContextVar("search")
"""How the subflow finds its night: Prefect would store a parameter in clear."""


@flow(name="iteration", flow_run_name="{agent_id} iteration {number}", persist_result=False, validate_parameters=False)
async def iteration(agent_id: str, number: int) -> None:
    """Propose one edit, test it against the evals, and commit it if it helps."""
    await _current.get().attempt(number)
