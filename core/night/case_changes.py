"""Which training cases an edit, or a whole night, made better and which it made worse."""

from collections.abc import Iterable, Iterator, Sequence
from statistics import fmean
from typing import Any

from nightforge.cases import Case
from nightforge.environment import scrub
from nightforge.report.cases import shown
from nightforge.results import STORED_CHARACTERS, CaseChange, CaseCounts, Run, Sample
from nightforge.search.record import FIRST, Edits, Observation
from nightforge.search.search import Search
from nightforge.text import clipped

MOST_SAMPLES = 3
"""Of an edit's losses, and as many of its wins."""
type Sides = tuple[list[Observation], list[Observation]]
"""A case's runs before a change, and after it."""


class CaseChanges:
    """Compares the graded runs of a search, case by case."""

    def __init__(self, search: Search, cases: Iterable[Case]) -> None:
        self._search, self._cases = search, {case.key: case for case in cases}
        self._outputs: dict[str, str] = {}

    def remember(self, seen: Observation, run: Run) -> None:
        """Keep a run's output, since the search has only its hash."""
        self._outputs[seen.case + seen.output] = clipped(scrub(run.output or run.error or ""), STORED_CHARACTERS)

    def of_night(self) -> list[CaseChange]:
        """The cases that ran with both the first spec and the best one."""
        specs, by_case = (FIRST, self._search.kept), self._search.record.by_case
        sides = {key: [[run for run in runs if run.edits == spec] for spec in specs] for key, runs in by_case.items()}
        return [self._change(key, (before, after)) for key, (before, after) in sides.items() if before and after]

    def of_edit(self, edit: int) -> dict[str, Any]:
        """The `case_counts` and `samples` of an edit's iteration."""
        sides = dict(self._with_and_without(edit))
        changes = {key: self._change(key, runs) for key, runs in sides.items()}
        known = [sample for key, change in changes.items() if (sample := self._sample(key, change, sides[key]))]
        return {
            "case_counts": CaseCounts.of([*changes.values()], self._search.record.deterministic),
            "samples": shown(known, MOST_SAMPLES),
        }

    def _with_and_without(self, edit: int) -> Iterator[tuple[str, Sides]]:
        """Runs mix several edits, so two are compared only if their other edits are the same.

        A case that has no such pair is compared regardless of the edits that seem to make no difference to it.
        """
        search, stands = self._search, self._search.stands_for_best()
        for key, runs in search.record.by_case.items():
            if any(edit in run.edits for run in runs):
                others = frozenset().union(*(run.edits for run in runs)) - {edit}
                sides = _matched(runs, edit, others) or _matched(
                    runs, edit, frozenset(other for other in others if not stands(search.kept ^ {other}, key))
                )
                if sides:
                    yield key, sides

    def _change(self, key: str, sides: Sides) -> CaseChange:
        before, after = ([self._score(run) for run in runs] for runs in sides)
        return CaseChange.of(self._cases[key].id, before, after)

    def _score(self, run: Observation) -> float:
        return fmean(run.scores or (), [assertion.weight for assertion in self._cases[run.case].assertions])

    def _sample(self, key: str, change: CaseChange, sides: Sides) -> Sample | None:
        """With the two runs that differ most. None if they were made before the night was resumed."""
        first, second = (max, min) if change.change == "worse" else (min, max)
        runs = first(sides[0], key=self._score), second(sides[1], key=self._score)
        before, after = (self._outputs.get(key + run.output) for run in runs)
        if change.change == "same" or before is None or after is None:
            return None
        prompt = scrub(self._cases[key].prompt)[:STORED_CHARACTERS]
        return Sample(**dict(change), prompt=prompt, before=before, after=after)


def _matched(runs: Iterable[Observation], edit: int, others: Edits) -> Sides | None:
    """The most runs that agree on these other edits, and of which some have the edit and some do not."""
    groups: dict[Edits, Sides] = {}
    for run in runs:
        groups.setdefault(run.edits & others, ([], []))[edit in run.edits].append(run)
    whole: Sequence[Sides] = [sides for sides in groups.values() if all(sides)]
    return max(whole, key=lambda sides: min(map(len, sides)), default=None)
