"""Checking the judge: against the owner's labels, and against itself."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel

from nightforge.cases import Case
from nightforge.concurrency import gather_all
from nightforge.errors import BadInput, Unfinished
from nightforge.files import shown
from nightforge.grading.labels import Label, add_labels, labels_path, read_labels
from nightforge.money.meter import Meter
from nightforge.results import Run
from nightforge.scoring.agent import LoadedAgent
from nightforge.scoring.harness import Harness
from nightforge.settings import JudgeSettings
from nightforge.text import count, dollars, one_line

_VAGUE = re.compile(
    r"\b(good|great|nice|appropriate(ly)?|helpful|reasonable|high[- ]quality|well[- ]written|proper(ly)?|suitable|"
    r"adequate(ly)?|effective(ly)?|engaging|compelling|acceptable|sufficient(ly)?|natural|makes sense|not too \w+)\b",
    re.IGNORECASE,
)
Item = tuple[str, str, str]
"""A case's id, an output, and an assertion's id."""


class JudgeCheck(BaseModel):
    """How well the judge agrees with the owner's labels, and with itself on repeats."""

    agent_id: str
    labelled: int
    agreement: float | None
    """The percentage of the judge's verdicts, over all repeats, that equal the owner's."""
    kappa: float | None
    disagreements: list[Label]
    flipping: dict[str, float]
    """For each statement whose verdict changed between repeats, the share of its outputs on which it did."""
    vague: dict[str, str]
    """Statements that hang on a word of taste, with the word."""
    drafted: int
    calls: int
    cost_usd: float | None

    def lines(self) -> Iterator[str]:
        if self.agreement is None:
            yield "No verdict is labelled yet. To get outputs to label in evals/labels.json: nightforge judge --draft"
        else:
            kappa = "" if self.kappa is None else f" (kappa {self.kappa:.2f})"
            yield f"The judge agrees {self.agreement:.0f}% of the time{kappa} with {count(self.labelled, 'label')}."
        for label in self.disagreements:
            verdict = "passed" if label.passed else "failed"
            yield one_line(f"DISAGREES case {label.case}, {label.assertion}, which you {verdict}: {label.output}", 200)
        yield from (one_line(f"FLIPS on {share:.0%} of outputs: {text}") for text, share in self.flipping.items())
        yield from (one_line(f"VAGUE, so say what counts as '{word}': {text}") for text, word in self.vague.items())
        if self.drafted:
            yield f'Added {count(self.drafted, "draft")} to evals/labels.json. Set each "passed" to true or false.'
        yield f"{count(self.calls, 'call')}, cost {dollars(self.cost_usd)}"


async def check_judge(agent: LoadedAgent, settings: JudgeSettings) -> JudgeCheck:
    cases = {str(case.id): case for case in (*agent.suite.training, *agent.suite.held_out)}
    statements = {a.id: a.statement for case in cases.values() for a in case.assertions if a.judged}
    if not statements:
        raise BadInput(f"{shown(agent.suite.path)} has only code checks, so there is no judge to check.")
    path = labels_path(agent.folder)
    labels = _read_labels(path, cases)
    agent.require_prices(agent.models_for(cases.values()), "and run it again")
    harness = Harness(agent, Meter(settings.budget))
    try:
        judged = [case for case in agent.suite.training if any(a.judged for a in case.assertions)]
        sample = judged[:: max(1, len(judged) // (settings.cases or 1))][: settings.cases]
        case_runs = await harness.run(harness.plan(agent.spec, sample))
        fresh = [
            (str(case_run.case.id), case_run.run.output) for case_run in case_runs if case_run.run.output is not None
        ]
        outputs = list(
            dict.fromkeys([*((label.case, label.output) for label in labels if label.passed is not None), *fresh])
        )
        verdicts = await _judge_repeatedly(harness, cases, outputs, settings.repeats)
    finally:
        await harness.close()
    known = {label.item for label in labels}
    drafts = [
        Label(case=c, assertion=a, statement=statements[a], output=o) for c, o, a in verdicts if (c, o, a) not in known
    ]
    if settings.draft and drafts:
        add_labels(path, drafts)
    given = [(label, verdicts[label.item]) for label in labels if label.passed is not None]
    pairs = [(bool(label.passed), verdict) for label, repeats in given for verdict in repeats]
    flips: dict[str, list[bool]] = defaultdict(list)
    for (_, _, assertion), repeats in verdicts.items():
        flips[statements[assertion]].append(len(set(repeats)) > 1)
    return JudgeCheck(
        agent_id=agent.spec.agent_id,
        labelled=len(given),
        agreement=100 * fmean(owner == judge for owner, judge in pairs) if pairs else None,
        kappa=_kappa(pairs),
        disagreements=[label for label, repeats in given if 2 * repeats.count(bool(label.passed)) <= len(repeats)],
        flipping={statement: fmean(flipped) for statement, flipped in flips.items() if any(flipped)},
        vague={statement: word[0] for statement in statements.values() if (word := _VAGUE.search(statement))},
        drafted=len(drafts) * settings.draft,
        calls=harness.meter.calls,
        cost_usd=harness.meter.cost_usd,
    )


async def _judge_repeatedly(
    harness: Harness, cases: dict[str, Case], outputs: Sequence[tuple[str, str]], repeats: int
) -> dict[Item, list[bool]]:
    """Afresh each time: a cached verdict would never flip. A rubric's grade counts as a pass from one half."""
    verdicts: dict[Item, list[bool]] = defaultdict(list)
    for _ in range(repeats):
        harness.grader.forget()
        runs = [Run(id=case, output=output) for case, output in outputs]
        await gather_all(harness.grader.grade(cases[str(run.id)].judged_only(), run) for run in runs)
        for item, run in zip(outputs, runs, strict=True):
            if run.passed is None:
                raise Unfinished(f"The judge could not be checked on case {run.id}: {run.problem}")
            for verdict in run.assertions:
                verdicts[*item, verdict.id].append((verdict.score or 0) >= 0.5)
    return verdicts


def _kappa(pairs: Iterable[tuple[bool, bool]]) -> float | None:
    """Cohen's: agreement beyond what the two pass rates would give by chance."""
    if not (pairs := list(pairs)):
        return None
    owner, judge = (fmean(side) for side in zip(*pairs, strict=True))
    chance = owner * judge + (1 - owner) * (1 - judge)
    return None if chance == 1 else (fmean(a == b for a, b in pairs) - chance) / (1 - chance)


def _read_labels(path: Path, cases: dict[str, Case]) -> list[Label]:
    labels = read_labels(path)
    for number, label in enumerate(labels):
        if label.case not in cases or label.assertion not in (a.id for a in cases[label.case].assertions if a.judged):
            raise BadInput(
                f"{shown(path)}, label {number}: the suite has no judged assertion {label.assertion} "
                f"in case {label.case}. Correct or remove the label."
            )
    return labels
