"""Writing the briefing. It is built from the training cases alone, and its size does not grow with the night."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from statistics import fmean
from typing import NamedTuple

from nightforge.cases import Assertion, Case
from nightforge.environment import scrub, without_keys
from nightforge.proposer.briefing import Failing, ShownEdit, Tried
from nightforge.proposer.mistakes import FIELD_FAULT, failed_assertions, format_faults
from nightforge.report.wording import FATES
from nightforge.results import Iteration, Run
from nightforge.spec.document import Spec
from nightforge.spec.edit import Edit
from nightforge.spec.layout import FRAMEWORK_CONFIG

MOST_FAILING, MOST_HOLDING, MOST_TRIED, MOST_AIMS = 60, 40, 20, 8
LONGEST_TEXT = 600
LONGEST_EDIT, SHOWN_AT_LENGTH = 4000, 4


Counts = Mapping[str, tuple[float, int]]
"""By an assertion's id: the sum of its scores, and how often it was graded."""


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
        """As many of `all_groups` as a briefing takes."""
        failing, holding, not_run = self.all_groups(counts, estimates)
        return Groups(failing[:MOST_FAILING], holding[:MOST_HOLDING], not_run)

    def all_groups(self, counts: Counts, estimates: Mapping[str, float] | None = None) -> Groups:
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
        return Groups(failing, holding, not_run)

    def wording(self, ids: Collection[str]) -> list[str]:
        """How the commonest groups among these assertions are worded, and then their code checks."""
        named = set(ids)
        aims = [_group(group, {}, {}) for group in self._groups if any(a.id in named for a in group)][:MOST_AIMS]
        return list(dict.fromkeys([*(aim.text for aim in aims), *(aim.check for aim in aims if aim.check)]))


def with_formats(failing: Sequence[Failing], runs: Iterable[tuple[Case, Run]]) -> list[Failing]:
    """The groups, each with the commonest faults of form in these runs."""
    first_ids = {id_: group.ids[0] for group in failing for id_ in group.ids}
    faults: dict[str | None, Counter[str]] = defaultdict(Counter)
    for case, run in runs:
        for assertion in failed_assertions(case, run):
            faults[first_ids.get(assertion.id)].update(format_faults(case, assertion, run))
    for counts in faults.values():
        counts -= Counter(fault for fault, runs in counts.items() if runs == 1 and fault.startswith(FIELD_FAULT))
    return [g.model_copy(update={"formats": dict(faults[g.ids[0]].most_common(MOST_AIMS))}) for g in failing]


def spec_view(spec: Spec) -> dict[str, str]:
    return {name: without_keys(text) for name, text in spec.sections.items() if name != FRAMEWORK_CONFIG}


def edit_view(edit: Edit, width: int = LONGEST_EDIT) -> ShownEdit:
    return ShownEdit(section=edit.section, op=edit.op, find=clip(edit.find, width), text=clip(edit.text, width))


def tried_view(steps: Sequence[Iteration]) -> list[Tried]:
    """The latest edits are shown at length, so that a near miss can be refined."""
    latest = len(steps) - SHOWN_AT_LENGTH
    return [
        Tried(
            **edit_view(step.edit, LONGEST_EDIT if place >= latest else LONGEST_TEXT).model_dump(),
            decision=step.decision,
            reason=FATES[step.fate] if step.fate not in (None, "unaudited") else clip(step.reason),
            gain=step.gain and round(step.gain, 1),
            runs=step.runs,
            mended=[clip(text, 200) for text in step.mended[:MOST_AIMS]],
            broke=[clip(text, 200) for text in step.broke[:MOST_AIMS]],
        )
        for place, step in enumerate(steps)
        if step.edit
    ]


def _group(group: Sequence[Assertion], counts: Counts, estimates: Mapping[str, float]) -> Failing:
    weight, checks = sum(assertion.weight for assertion in group), {assertion.check for assertion in group}
    check = checks.pop() if len(checks) == 1 else ""
    seen = [counts[assertion.id] for assertion in group if assertion.id in counts]
    passed, runs = sum(passed for passed, _ in seen), sum(runs for _, runs in seen)
    return Failing(
        ids=[assertion.id for assertion in group],
        text=clip(group[0].statement),
        weight=weight,
        pass_rate=round(
            passed / runs if runs else fmean([estimates[a.id] for a in group if a.id in estimates] or [1]), 4
        ),
        passed=int(passed) if passed == int(passed) else round(passed, 2),
        runs=runs,
        check=check if check == clip(check) else "",
    )


def clip(text: str, width: int = LONGEST_TEXT) -> str:
    """Keeps both ends, since formats go wrong at the end as often as at the start."""
    text = scrub(text)
    return text if len(text) <= width else f"{text[: width * 2 // 3]} [...] {text[-width // 3 :]}"
