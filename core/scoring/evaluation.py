"""One evaluation of a spec, shared by the command line and the flow."""

from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from pathlib import Path

from nightforge.cases import Case
from nightforge.errors import BadInput, Unfinished
from nightforge.files import digest, shown
from nightforge.money.meter import Meter
from nightforge.results import Evaluation, Run
from nightforge.scoring.agent import LoadedAgent
from nightforge.scoring.harness import CaseRun, Harness
from nightforge.scoring.scores import confusion, scored
from nightforge.settings import DEFAULT_BUDGET, EvalSettings
from nightforge.spec.document import Spec

Work = Callable[[Harness, Sequence[CaseRun]], Awaitable[list[CaseRun]]]
"""Makes and grades planned runs: directly, or as Prefect tasks."""


class Evaluator:
    """Scores specs of one agent on its training or held-out cases, under one cap."""

    def __init__(self, path: str | Path | None, settings: EvalSettings, parent: Meter | None = None) -> None:
        self.agent, self._settings = LoadedAgent(path, settings), settings
        self.meter = Meter(DEFAULT_BUDGET if settings.budget is None else settings.budget, parent=parent)
        suite = self.agent.suite
        self.cases = suite.held_out if settings.held_out else suite.training
        if not self.cases:
            remedy = 'Mark some with "held_out": true.' if settings.held_out else "Add --held-out to score those."
            raise BadInput(f"{shown(suite.path)}: {'no' if settings.held_out else 'every'} case is held out. {remedy}")
        models = self.agent.models_for(self.cases)
        if settings.budget is not None:
            self.agent.require_prices(models, "or leave --budget out")

    @property
    def repeated_cases(self) -> list[Case]:
        return [case for case in self.cases for _ in range(self._settings.repeats)]

    @asynccontextmanager
    async def harness(self) -> AsyncIterator[Harness]:
        harness = Harness(self.agent, self.meter, reuse=not self._settings.no_cache)
        try:
            yield harness
        finally:
            await harness.close()

    async def evaluate(self, work: Work = Harness.run_and_grade) -> Evaluation:
        async with self.harness() as harness:
            (case_runs,) = await in_turns(harness, [self.agent.spec], self.repeated_cases, work)
        require_working_agent(case_runs)
        suite = self.agent.suite
        score, interval = scored(case_runs, suite.objective)
        return Evaluation(
            agent_id=self.agent.spec.agent_id,
            objective=suite.objective_name,
            score=score,
            interval=interval,
            mean=scored(case_runs)[0],
            confusion=confusion(case_runs) if suite.classifies else None,
            calls=self.meter.calls,
            cost_usd=self.meter.cost_usd,
            errors=sum(case_run.run.passed is None for case_run in case_runs),
            failed=sum(case_run.run.status == "failed" for case_run in case_runs),
            cached=sum(case_run.cached for case_run in case_runs),
            cases=[case_run.run for case_run in case_runs],
        )


async def in_turns(
    harness: Harness, specs: Sequence[Spec], cases: Sequence[Case], work: Work = Harness.run_and_grade
) -> list[list[CaseRun]]:
    """Each spec's runs. The specs take turns, so that a cap or a change at the provider meets them all alike."""
    plans = [harness.plan(spec, cases) for spec in specs]
    done = await work(harness, [case_run for case_runs in zip(*plans, strict=True) for case_run in case_runs])
    return [done[place :: len(specs)] for place in range(len(specs))]


def require_working_agent(case_runs: Sequence[CaseRun]) -> None:
    """An agent that crashes on everything is not set up right, and has no score."""
    if case_runs and all(case_run.run.failure == "crash" for case_run in case_runs):
        raise Unfinished(f"Every run crashed. The first: {case_runs[0].run.error}")


async def try_once(agent: LoadedAgent, prompt: str | None) -> Run:
    """One fresh, ungraded run. Raises when it fails."""
    agent.models_for(())
    if prompt is None:
        case = replace((agent.suite.training or agent.suite.held_out)[0], assertions=())
    elif prompt.strip():
        case = Case("test", digest(prompt), prompt, "", False, ())
    else:
        raise BadInput("--text is empty. Give the prompt to send.")
    harness = Harness(agent, Meter(), reuse=False)
    try:
        (case_run,) = await harness.run_and_grade(harness.plan(agent.spec, [case]))
    finally:
        await harness.close()
    if case_run.run.error:
        raise Unfinished(case_run.run.error)
    return case_run.run
