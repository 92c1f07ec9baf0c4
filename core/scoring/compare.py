"""Several versions of an agent on the same cases, under one judge and one cap."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median

from nightforge.errors import BadEdit, BadInput, Unfinished
from nightforge.files import shown
from nightforge.gate.intervals import gain_interval
from nightforge.results import Comparison, Contender
from nightforge.scoring.evaluation import Evaluator, case_weights, paired_shares, scored
from nightforge.scoring.harness import CaseRun
from nightforge.settings import EvalSettings
from nightforge.spec.apply import apply_edit
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.spec.layout import FRAMEWORK_CONFIG, MODEL_CONFIG
from nightforge.stores.repo import Repo


async def compare(
    agent: str | Path | None, models: Sequence[str], commits: Sequence[str], settings: EvalSettings
) -> Comparison:
    """The first is the baseline. One model or commit alone is compared with the spec as it stands."""
    if bool(models) == bool(commits):
        raise BadInput("Give --models or --commits, such as --models a,b or --commits HEAD~3,HEAD.")
    evaluator = Evaluator(agent, settings)
    setup, current = evaluator.setup, evaluator.setup.spec
    specs = {name: _on_model(current, name) for name in models}
    specs |= {name: _at_commit(Repo(setup.project), current, name) for name in commits}
    if len(specs) == 1:
        specs = {"current": current, **specs} if models else {**specs, "current": current}
    for spec in specs.values():
        setup.recall.check(spec)
        if not setup.adapter or setup.adapter.calls_the_model:
            setup.agent(spec).check(setup.environment)
            if settings.budget is not None:
                setup.require_prices([setup.agent(spec)], "or leave --budget out")
    plans = await evaluator.run(list(specs.values()))
    contenders = [_contender(name, jobs, plans[0]) for name, jobs in zip(specs, plans, strict=True)]
    meter = evaluator.meter
    return Comparison(agent_id=current.agent_id, contenders=contenders, calls=meter.calls, cost_usd=meter.cost_usd)


def _contender(name: str, jobs: Sequence[CaseRun], baseline: Sequence[CaseRun]) -> Contender:
    runs = [job.run for job in jobs if job.run.passed is not None]
    if not runs:
        raise Unfinished(f"No run of {name} could be made and graded: {jobs[0].run.problem}")
    score, interval = scored(jobs)
    shares = paired_shares(baseline, jobs) if jobs is not baseline else []
    total, costs = sum(weight for _, _, weight in shares), [run.cost_usd for run in runs if run.cost_usd is not None]
    return Contender(
        name=name,
        score=score,
        interval=interval,
        gain=100 * sum((after - before) * weight for before, after, weight in shares) / total if shares else None,
        gain_interval=gain_interval(shares) if shares else None,
        cases=len(case_weights(jobs)),
        errors=len(jobs) - len(runs),
        failed=sum(run.status == "failed" for run in runs),
        cost_per_run=fmean(costs) if len(costs) == len(runs) else None,
        seconds_per_run=median(run.seconds for run in runs),
    )


def _on_model(spec: Spec, name: str) -> Spec:
    section, key = (FRAMEWORK_CONFIG, "openai_model") if spec.pinned_model else (MODEL_CONFIG, "default_model")
    try:
        return apply_edit(spec, Edit(section=section, op="add", text=f'{key}: "{name}"'))
    except BadEdit as error:
        raise BadInput(f"--models: {name!r} is not a model's name: {error}") from None


def _at_commit(repo: Repo, current: Spec, name: str) -> Spec:
    if name.startswith("-") or not (commit := repo.tip(name)):
        raise BadInput(f"--commits: git knows no commit {name!r}. See: git log")
    if not (spec := repo.spec_at(commit, repo.path_at(commit, current.path))):
        raise BadInput(f"--commits: {shown(current.path)} or its source is not in {name}.")
    if spec.config.framework != current.config.framework:
        raise BadInput(f"--commits: in {name} the framework is {spec.config.framework}. Check it out to score it.")
    return spec
