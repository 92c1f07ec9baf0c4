"""Writing the briefing. It is built from the training cases alone, and its size does not grow with the night."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

from nightforge.cases import Assertion, Case
from nightforge.environment import scrub
from nightforge.proposer.briefing import FailedRun, Failing, Tried
from nightforge.results import Iteration, Run
from nightforge.spec.document import Spec
from nightforge.spec.layout import FRAMEWORK_CONFIG

MOST_FAILING, MOST_HOLDING, MOST_TRIED, MOST_AIMS = 60, 12, 20, 8
LONGEST_TEXT = 600
FEEDBACK_CHARACTERS = 12_000
"""About 3,000 tokens of failing runs."""


class Briefer:
    def __init__(self, training: Sequence[Case]) -> None:
        groups: dict[str, list[Assertion]] = defaultdict(list)
        for assertion in (assertion for case in training for assertion in case.assertions):
            groups[assertion.wording].append(assertion)
        self._groups = sorted(groups.values(), key=len, reverse=True)

    def groups(self, pass_rates: Mapping[str, float]) -> tuple[list[Failing], list[Failing]]:
        """The groups that lose the most weight, and the commonest that lose none."""
        lost = [sum(a.weight * (1 - pass_rates.get(a.id, 1.0)) for a in group) for group in self._groups]
        pairs = list(zip(lost, self._groups, strict=True))
        failing = sorted((pair for pair in pairs if pair[0] > 0), key=lambda pair: -pair[0])[:MOST_FAILING]
        holding = [pair for pair in pairs if pair[0] <= 0][:MOST_HOLDING]
        return [_group(*pair) for pair in failing], [_group(*pair) for pair in holding]

    def wording(self, ids: Collection[str]) -> list[str]:
        """How the commonest groups among these assertions are worded, and then their code checks."""
        named = set(ids)
        aims = [_group(0, group) for group in self._groups if any(a.id in named for a in group)][:MOST_AIMS]
        return list(dict.fromkeys([*(aim.text for aim in aims), *(aim.check for aim in aims if aim.check)]))


def spec_view(spec: Spec) -> dict[str, str]:
    return {name: scrub(text) for name, text in spec.sections.items() if name != FRAMEWORK_CONFIG}


def tried_view(steps: Sequence[Iteration]) -> list[Tried]:
    return [
        Tried(
            section=edit.section,
            op=edit.op,
            find=_clip(edit.find),
            text=_clip(edit.text),
            decision=step.decision,
            reason=f"later {step.fate}" if step.fate else _clip(step.reason),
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


def _group(lost: float, group: Sequence[Assertion]) -> Failing:
    weight, checks = sum(assertion.weight for assertion in group), {assertion.check for assertion in group}
    check = checks.pop() if len(checks) == 1 else ""
    return Failing(
        ids=[assertion.id for assertion in group],
        text=_clip(group[0].statement),
        weight=weight,
        pass_rate=round(max(0.0, 1 - lost / weight), 4),
        check=check if check == _clip(check) else "",
    )


def _clip(text: str, width: int = LONGEST_TEXT) -> str:
    """Keeps both ends, since formats go wrong at the end as often as at the start."""
    text = scrub(text)
    return text if len(text) <= width else f"{text[: width * 2 // 3]} [...] {text[-width // 3 :]}"
