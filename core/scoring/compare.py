"""Several versions of an agent on the same cases, under one judge and one cap."""

import json
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median

from nightforge.cases import Assertion, Case
from nightforge.environment import scrub
from nightforge.errors import BadEdit, BadInput, Unfinished
from nightforge.files import shown
from nightforge.grading.objective import Objective
from nightforge.money.meter import Meter
from nightforge.report.cases import ranked
from nightforge.results import STORED_CHARACTERS, CaseChange, CaseCounts, Comparison, Contender, Sample
from nightforge.scoring.evaluation import Evaluator, in_turns
from nightforge.scoring.guard_check import check_guards
from nightforge.scoring.harness import CaseRun
from nightforge.scoring.scores import case_changes, case_weights, compared, scored
from nightforge.settings import EvalSettings
from nightforge.spec.apply import apply_edit
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.spec.layout import FRAMEWORK_CONFIG, MODEL_CONFIG, front_matter
from nightforge.spec.parts import Location
from nightforge.spec.promptfoo_templates import named_file
from nightforge.stores.repo import Repo
from nightforge.text import clipped, count

MOST_SAMPLES = 5


async def compare(
    path: str | Path | None,
    models: Sequence[str],
    commits: Sequence[str],
    settings: EvalSettings,
    prompts: Sequence[str] = (),
    guards: bool = False,
    parent: Meter | None = None,
) -> Comparison:
    """The first is the baseline. One model or commit alone is compared with the spec as it stands.

    With `guards`, each of the others is also checked for guards that it breaks. `parent` is a cap that is shared.
    """
    if sum(map(bool, (models, commits, prompts))) != 1:
        raise BadInput("Give --models or --commits or --prompts, such as --models a,b or --commits HEAD~3,HEAD.")
    evaluator = Evaluator(path, settings, parent)
    agent, current = evaluator.agent, evaluator.agent.spec
    specs = {name: _on_model(current, name) for name in models}
    specs |= {name: _at_commit(Repo(agent.project), current, name) for name in commits}
    specs |= {name: _with_prompt(current, name) for name in prompts}
    if len(specs) == 1:
        specs = {"current": current, **specs} if not commits else {**specs, "current": current}
    for spec in specs.values():
        agent.recall.check(spec)
        if not agent.adapter or agent.adapter.calls_the_model:
            agent.agent_target(spec).check(agent.environment)
            if settings.budget is not None:
                agent.require_prices([agent.agent_target(spec)], "or leave --budget out")
    async with evaluator.harness() as harness:
        plans = await in_turns(harness, list(specs.values()), evaluator.repeated_cases)
        contenders = [
            _contender(name, case_runs, plans[0], agent.suite.objective)
            for name, case_runs in zip(specs, plans, strict=True)
        ]
        for contender, case_runs in zip(contenders[1:], plans[1:], strict=True) if guards else ():
            found = await check_guards(harness, plans[0], case_runs)
            contender.broken_guards = _named(found.broken, settings.held_out)
            contender.errors += found.ungraded
    meter = evaluator.meter
    return Comparison(
        agent_id=current.agent_id,
        objective=agent.suite.objective_name,
        contenders=contenders,
        calls=meter.calls,
        cost_usd=meter.cost_usd,
    )


def _contender(
    name: str, case_runs: Sequence[CaseRun], baseline: Sequence[CaseRun], objective: Objective | None
) -> Contender:
    runs = [case_run.run for case_run in case_runs if case_run.run.passed is not None]
    if not runs:
        raise Unfinished(f"No run of {name} could be made and graded: {case_runs[0].run.problem}")
    score, interval = scored(case_runs, objective)
    change = compared(baseline, case_runs, objective) if case_runs is not baseline else None
    changes = case_changes(baseline, case_runs) if change else []
    costs = [run.cost_usd for run in runs if run.cost_usd is not None]
    return Contender(
        name=name,
        score=score,
        interval=interval,
        gain=change.after - change.before if change else None,
        gain_interval=change.interval if change else None,
        cases=len(case_weights(case_runs)),
        errors=len(case_runs) - len(runs),
        failed=sum(run.status == "failed" for run in runs),
        cost_per_run=fmean(costs) if len(costs) == len(runs) else None,
        seconds_per_run=median(run.seconds for run in runs),
        case_counts=CaseCounts.of(changes) if change else None,
        changed_cases=_with_samples(changes, baseline, case_runs),
    )


def _with_samples(
    changes: Sequence[CaseChange], before: Sequence[CaseRun], after: Sequence[CaseRun]
) -> list[CaseChange]:
    """The worse cases and then the better ones. The largest changes get the pair of runs that shows them best."""
    found: list[CaseChange] = []
    for moved, clearest in ((ranked(changes, "worse"), min), (ranked(changes, "better"), max)):
        for place, change in enumerate(moved):
            if place < MOST_SAMPLES and not before[0].case.held_out:
                pairs = (pair for pair in zip(before, after, strict=True) if str(pair[0].case.id) == change.case)
                old, new = clearest(pairs, key=lambda pair: _total(pair[1]) - _total(pair[0]))
                texts = old.case.prompt, old.run.output or old.run.error, new.run.output or new.run.error
                prompt, was, now = (clipped(scrub(text or ""), STORED_CHARACTERS) for text in texts)
                found.append(Sample(**dict(change), prompt=prompt, before=was, after=now))
            else:
                found.append(change)
    return found


def _total(one: CaseRun) -> float:
    return sum(one.run.scores or ())


def _named(broken: Sequence[tuple[Case, Assertion]], shows_held_out: bool) -> list[str]:
    """Each broken guard once, with its cases. Those of held-out cases are only counted."""
    ids = defaultdict[str, list[str]](list)
    for case, guard in (pair for pair in broken if shows_held_out or not pair[0].held_out):
        ids[guard.statement].append(str(case.id))
    hidden = len(broken) - sum(map(len, ids.values()))
    named = [f"{statement} ({count(len(cases), 'case')}: {', '.join(cases)})" for statement, cases in ids.items()]
    return [*named, *[f"{hidden} in the held-out cases, not named"] * bool(hidden)]


def _on_model(spec: Spec, name: str) -> Spec:
    section, key = (FRAMEWORK_CONFIG, "openai_model") if spec.pinned_model else (MODEL_CONFIG, "default_model")
    try:
        return apply_edit(spec, Edit(section=section, op="add", text=f'{key}: "{name}"'))
    except BadEdit as error:
        raise BadInput(f"--models: {name!r} is not a model's name: {error}") from None


def _with_prompt(spec: Spec, name: str) -> Spec:
    """The agent on another prompt of its promptfoo project, which then stands in for the one that is edited."""
    path, place = named_file(name, Path.cwd())
    if not spec.config.promptfoo_file or not path.is_file():
        why = f"there is no file {shown(path)}" if spec.config.promptfoo_file else "this agent is not from promptfoo"
        raise BadInput(f"--prompts: {why}. Give the prompts that init listed, or use --commits.")
    front = spec.front_matter | {"promptfoo_prompt": Location(path, place).written(spec.path.parent)}
    own = named_file(spec.config.promptfoo_prompt or "", spec.path.parent)[0]
    if front != spec.front_matter:
        front |= {"promptfoo_label": None} | ({"source": None, "parts": {}} if own in spec.files else {})
    body = spec.text[front_matter(spec.text)[1] :]
    return Spec(spec.path, f"---\n{json.dumps(front, default=str, ensure_ascii=False)}\n---\n{body}")


def _at_commit(repo: Repo, current: Spec, name: str) -> Spec:
    if name.startswith("-") or not (commit := repo.tip(name)):
        raise BadInput(f"--commits: git knows no commit {name!r}. See: git log")
    if not (spec := repo.spec_at(commit, repo.path_at(commit, current.path))):
        raise BadInput(f"--commits: {shown(current.path)} or its source is not in {name}.")
    if spec.config.framework != current.config.framework:
        raise BadInput(f"--commits: in {name} the framework is {spec.config.framework}. Check it out to score it.")
    return spec
