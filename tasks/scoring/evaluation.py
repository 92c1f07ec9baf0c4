"""One evaluation of a spec, shared by the command line and the flow."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path

from nightforge.cases import Case
from nightforge.errors import BadInput, Unfinished
from nightforge.files import digest, shown
from nightforge.gate.intervals import score_interval
from nightforge.money.meter import Meter
from nightforge.results import Evaluation, Run
from nightforge.settings import EvalSettings
from nightforge.stores.journal import absorb_orphans
from nightforge.tasks.scoring.harness import Harness, Job
from nightforge.tasks.setup import Setup

Work = Callable[[Harness, Sequence[Job]], Awaitable[None]]


async def run_and_grade(harness: Harness, jobs: Sequence[Job]) -> None:
    await harness.run(jobs)
    await harness.grade(jobs)


class Evaluator:
    def __init__(self, agent: str | Path | None, settings: EvalSettings, parent: Meter | None = None) -> None:
        self.setup, self._settings = Setup(agent, settings), settings
        self.meter = Meter(settings.budget, parent=parent)
        suite = self.setup.suite
        self.cases = suite.held_out if settings.held_out else suite.training
        if not self.cases:
            remedy = 'Mark some with "held_out": true.' if settings.held_out else "Add --held-out to score those."
            raise BadInput(f"{shown(suite.path)}: {'no' if settings.held_out else 'every'} case is held out. {remedy}")
        models = self.setup.models_for(self.cases)
        if settings.budget is not None:
            self.setup.require_prices(models, "or leave --budget out")

    async def evaluate(self, work: Work = run_and_grade) -> Evaluation:
        harness = Harness(self.setup, self.meter, reuse=not self._settings.no_cache)
        try:
            absorb_orphans(harness.history)
            jobs = await harness.plan(self.setup.spec, (c for c in self.cases for _ in range(self._settings.repeats)))
            await work(harness, jobs)
        finally:
            await harness.close()
        weights = [(passed, graded) for passed, graded in case_weights(jobs).values() if graded]
        return Evaluation(
            agent_id=self.setup.spec.agent_id,
            score=100 * sum(p for p, _ in weights) / sum(g for _, g in weights) if weights else None,
            interval=score_interval([(p / self._settings.repeats, g / self._settings.repeats) for p, g in weights])
            if weights
            else None,
            calls=self.meter.calls,
            cost_usd=self.meter.cost_usd,
            errors=sum(job.run.passed is None for job in jobs),
            cached=sum(job.cached for job in jobs),
            cases=[job.run for job in jobs],
        )


def case_weights(jobs: Sequence[Job]) -> dict[str, tuple[float, float]]:
    """Each case's passed and graded weight, summed over its repeats."""
    weights: dict[str, tuple[float, float]] = defaultdict(lambda: (0.0, 0.0))
    for job in jobs:
        for assertion, verdict in zip(job.case.assertions, job.run.assertions, strict=True):
            if verdict.passed is not None:
                passed, graded = weights[job.case.key]
                weights[job.case.key] = passed + assertion.weight * verdict.passed, graded + assertion.weight
    return dict(weights)


async def try_once(setup: Setup, prompt: str | None) -> Run:
    """One fresh, ungraded run. Raises when it fails."""
    setup.models_for(())
    if prompt is None:
        case = replace((setup.suite.training or setup.suite.held_out)[0], assertions=())
    elif prompt.strip():
        case = Case("test", digest(prompt), prompt, "", False, ())
    else:
        raise BadInput("--text is empty. Give the prompt to send.")
    harness = Harness(setup, Meter(), reuse=False)
    try:
        (job,) = await harness.plan(setup.spec, [case])
        await run_and_grade(harness, [job])
    finally:
        await harness.close()
    if job.run.error:
        raise Unfinished(job.run.error)
    return job.run
