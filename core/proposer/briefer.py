"""Writing the briefing. It is built from the training cases alone, and its size does not grow with the night."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from nightforge.cases import Assertion, Case
from nightforge.environment import scrub, without_keys
from nightforge.proposer.briefing import FailedRun, Failing, Tried
from nightforge.report.wording import FATES
from nightforge.results import Iteration, Run
from nightforge.spec.document import Spec
from nightforge.spec.layout import FRAMEWORK_CONFIG

MOST_FAILING, MOST_HOLDING, MOST_TRIED, MOST_AIMS = 60, 12, 20, 8
LONGEST_TEXT = 600
FEEDBACK_CHARACTERS = 12_000
"""About 3,000 tokens of failing runs."""


Counts = Mapping[str, tuple[int, int]]
"""By an assertion's id: how often it passed, and how often it was graded."""


class Groups(NamedTuple):
    """A suite's assertions, grouped by their wording."""

    failing: list[Failing]
    """Most lost weight first."""
    holding: list[Failing]
    not_run: list[str]


class Briefer:
    """Describes the training assertions to a proposer."""

    def __init__(self, training: Sequence[Case]) -> None:
        groups: dict[str, list[Assertion]] = defaultdict(list)
        for assertion in (assertion for case in training for assertion in case.assertions):
            groups[assertion.wording].append(assertion)
        self._groups = sorted(groups.values(), key=len, reverse=True)

    def groups(self, counts: Counts, estimates: Mapping[str, float] | None = None) -> Groups:
        """Sort the groups by what the current spec was seen to do.

        `estimates` are the pass rates of assertions that seem weak, from earlier specs too. They keep a group that
        failed before the last edit among the failing, until it has been run again.
        """
        failing, holding, not_run = [], [], []
        for assertions in self._groups:
            group = _group(assertions, counts, estimates or {})
            if group.pass_rate < 1:
                failing.append(group)
            elif group.runs:
                holding.append(group)
            else:
                not_run.append(group.text)
        failing.sort(key=lambda group: group.weight * (group.pass_rate - 1))
        return Groups(failing[:MOST_FAILING], holding[:MOST_HOLDING], not_run)

    def wording(self, ids: Collection[str]) -> list[str]:
        """How the commonest groups among these assertions are worded, and then their code checks."""
        named = set(ids)
        aims = [_group(group, {}, {}) for group in self._groups if any(a.id in named for a in group)][:MOST_AIMS]
        return list(dict.fromkeys([*(aim.text for aim in aims), *(aim.check for aim in aims if aim.check)]))


def spec_view(spec: Spec) -> dict[str, str]:
    return {name: without_keys(text) for name, text in spec.sections.items() if name != FRAMEWORK_CONFIG}


def tried_view(steps: Sequence[Iteration]) -> list[Tried]:
    return [
        Tried(
            section=edit.section,
            op=edit.op,
            find=_clip(edit.find),
            text=_clip(edit.text),
            decision=step.decision,
            reason=FATES[step.fate] if step.fate not in (None, "unaudited") else _clip(step.reason),
        )
        for step in steps
        if (edit := step.edit)
    ]


def failed_runs(runs: Iterable[tuple[Case, Run]], reasons: bool) -> list[FailedRun]:
    """As many failing runs as fit the feedback's budget."""
    shown: list[FailedRun] = []
    room = FEEDBACK_CHARACTERS
    for case, run in runs:
        failed = [
            _clip(f"{assertion.statement} ({verdict.reason})" if reasons else assertion.statement)
            for assertion, verdict in zip(case.assertions, run.assertions, strict=True)
            if verdict.passed is False
        ]
        if failed:
            entry = FailedRun(
                prompt=_clip(case.transcript, 1200), output=_clip(run.output or "", 1200), failed=failed[:8]
            )
            if (room := room - len(entry.model_dump_json())) < 0:
                break
            shown.append(entry)
    return shown


def _group(group: Sequence[Assertion], counts: Counts, estimates: Mapping[str, float]) -> Failing:
    weight, checks = sum(assertion.weight for assertion in group), {assertion.check for assertion in group}
    check = checks.pop() if len(checks) == 1 else ""
    seen = [counts[assertion.id] for assertion in group if assertion.id in counts]
    passed, runs = sum(passed for passed, _ in seen), sum(runs for _, runs in seen)
    return Failing(
        ids=[assertion.id for assertion in group],
        text=_clip(group[0].statement),
        weight=weight,
        pass_rate=round(
            passed / runs if runs else fmean([estimates[a.id] for a in group if a.id in estimates] or [1]), 4
        ),
        passed=passed,
        runs=runs,
        check=check if check == _clip(check) else "",
    )


def _clip(text: str, width: int = LONGEST_TEXT) -> str:
    """Keeps both ends, since formats go wrong at the end as often as at the start."""
    text = scrub(text)
    return text if len(text) <= width else f"{text[: width * 2 // 3]} [...] {text[-width // 3 :]}"
