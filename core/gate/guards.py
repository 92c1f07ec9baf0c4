"""Guards: an edit that makes one worse is never kept, whatever else it gains."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Generator, Iterator
from statistics import fmean

from nightforge.search.record import FIRST, Edits, Pick
from nightforge.search.search import Search

FIRST_LOOK, RERUNS = 24, 6
"""Runs spread over the guarded cases of a noisy agent, and runs of each spec that settle a suspicion."""
Rounds = Generator[list[Pick], None, None]


class OutOfRuns(Exception):
    """The caps do not allow the runs that checking the guards takes."""


def guarded_cases(search: Search) -> list[str]:
    return [case for case in search.order if any(check.guard for check in search.layout.cases[case])]


def clear_guards(search: Search, runs_left: Callable[[], int]) -> Iterator[list[Pick]]:
    """Run the best spec on every guarded case. While a guard does worse than at first, ban the edit behind that."""
    while search.kept:
        best = search.kept
        cases = [case for case in guarded_cases(search) if search.may_run(best, case)]
        looks = max(1, min(4, FIRST_LOOK // max(1, len(cases))))
        yield from _top_up(search, [best], cases, looks, runs_left)
        failed = [case for case in cases if any(_rate(search, best, case, n) < 1 for n in _guards(search, case))]
        yield from _top_up(search, [FIRST], failed, looks, runs_left)
        suspects = [(case, n) for case in failed for n in _guards(search, case) if _drop(search, best, case, n) > 0]
        yield from _top_up(search, [FIRST, best], [case for case, _ in suspects], RERUNS, runs_left)
        if broken := _broken(search, best, suspects):
            case, place = broken
            rests = {edit: search.without(edit) for edit in sorted(best, reverse=True)}
            yield from _top_up(search, list(rests.values()), [case], RERUNS // 2, runs_left)
            culprit = max(rests, key=lambda edit: _rate(search, rests[edit], case, place))
            search.settle(culprit, banned=f"guard {search.layout.cases[case][place].id} got worse")
        else:
            return


def _broken(search: Search, best: Edits, suspects: list[tuple[str, int]]) -> tuple[str, int] | None:
    """A guard that clearly fell or, if like guards each slipped a little and together beyond doubt, the worst."""
    pools: dict[int, list[tuple[float, tuple[str, int]]]] = defaultdict(list)
    for case, place in suspects:
        drop = _drop(search, best, case, place)
        if drop > (0 if search.record.deterministic else 0.45):
            return case, place
        pools[int(search.layout.pool[search.layout.rows[case][place]])].append(
            (_drop(search, best, case, place, 1), (case, place))
        )
    for drops in pools.values():
        if sum(drop for drop, _ in drops) > 2 * math.sqrt(sum(drop**2 for drop, _ in drops)):
            return max(drops)[1]
    return None


def _top_up(search: Search, specs: list[Edits], cases: list[str], runs: int, runs_left: Callable[[], int]) -> Rounds:
    """Have each spec tried on each case this often, or once if the agent is deterministic."""
    runs, tried = 1 if search.record.deterministic else runs, [run[:2] for run in search.record.runs]
    wanted = dict.fromkeys(Pick(edits, case) for case in cases for edits in specs)
    counts = dict.fromkeys(wanted, 0)
    for pick in filter(counts.__contains__, map(Pick._make, tried)):
        counts[pick] += 1
    if picks := [pick for pick in wanted for _ in range(runs - counts[pick])]:
        if len(picks) > runs_left():
            raise OutOfRuns
        yield picks


def _guards(search: Search, case: str) -> list[int]:
    return [place for place, check in enumerate(search.layout.cases[case]) if check.guard]


def _rate(search: Search, edits: Edits, case: str, place: int, skip: int = 0) -> float:
    """A spec's mean score on a check. An ungraded run never counts in an edit's favour."""
    scores = [run.scores[place] for run in search.record.by_case.get(case, ()) if run.edits == edits and run.scores]
    return fmean(scores[skip:] or [float(not edits and case in search.record.by_case)])


def _drop(search: Search, best: Edits, case: str, place: int, skip: int = 0) -> float:
    """`skip` leaves out each spec's first runs, which raised the suspicion and so would confirm it by themselves."""
    return _rate(search, FIRST, case, place, skip) - _rate(search, best, case, place, skip)
