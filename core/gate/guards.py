"""Guards: an edit that makes one worse is never kept, whatever else it gains."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Generator, Hashable, Iterator, Mapping
from statistics import fmean
from typing import NamedTuple

from nightforge.search.record import FIRST, Edits, Pick
from nightforge.search.search import Search

FIRST_LOOK, MOST_LOOKS = 24, 4
"""Runs spread over the guarded cases of a noisy agent, and the most that one case gets."""
SLACK, CLEARED, BROKEN, MOST_PAIRS = 0.3, -0.7, 2.7, 16
"""Each pair of runs adds a suspect's drop, less the slack, to a sum. Three ties clear it, four losses confirm it."""
Z = 2.4
"""Standard errors by which like guards must fall together. It allows for reading the result after each round."""
type Rounds[T] = Generator[list[Pick], None, T]


class Guard(NamedTuple):
    """A guard, by its case and its place among that case's checks."""

    case: str
    place: int


class OutOfRuns(Exception):
    """The caps do not allow the runs that checking the guards takes."""


def guarded_cases(search: Search) -> list[str]:
    return [case for case in search.order if any(check.guard for check in search.layout.cases[case])]


def clear_guards(search: Search, runs_left: Callable[[], int]) -> Iterator[list[Pick]]:
    """Run the best spec on every guarded case. While a guard does worse than at first, ban the edit behind that."""
    while best := search.kept:
        quoted = search.quoted(best)
        cases = [case for case in guarded_cases(search) if case not in quoted]
        looks = max(1, min(MOST_LOOKS, FIRST_LOOK // max(1, len(cases))))
        yield from _top_up(search, best, cases, looks, runs_left)
        failed = [guard for case in cases for guard in _guards(search, case) if _rate(search, best, guard) < 1]
        suspects = list[Guard]()
        for runs in range(1, max(2, looks) + 1):  # the first spec may have failed by luck too
            yield from _top_up(search, FIRST, [g.case for g in failed if g not in suspects], runs, runs_left)
            suspects += [g for g in failed if g not in suspects and _rate(search, FIRST, g) > _rate(search, best, g)]
        if not (broken := (yield from _confirm(search, suspects, runs_left))):
            return
        culprit = yield from _culprit(search, broken, runs_left)
        search.overrule(culprit, banned=f"guard {search.layout.cases[broken.case][broken.place].id} got worse")


class Suspects[G]:
    """Guards that did worse once, as fresh pairs of runs clear or confirm them. Like guards share a pool."""

    def __init__(self, pools: Mapping[G, Hashable]) -> None:
        self._pools = pools
        self._drops: dict[G, list[float]] = {guard: [] for guard in pools}
        self.open = list(pools)
        """Those that need another pair."""

    def observe(self, drops: Mapping[G, float], deterministic: bool = False) -> list[G]:
        """Take in how far each open guard fell in one more pair. Returns those that are broken beyond luck."""
        slack, enough = (0.0, 0.0) if deterministic else (SLACK, BROKEN)
        for guard in self.open:
            self._drops[guard].append(drops[guard])
        excess = {guard: sum(drop - slack for drop in self._drops[guard]) for guard in self.open}
        broken = [guard for guard in self.open if excess[guard] > enough] or self._slipped()
        most = 1 if deterministic else MOST_PAIRS
        self.open = [g for g in self.open if g not in broken and excess[g] > CLEARED and len(self._drops[g]) < most]
        return broken

    def _slipped(self) -> list[G]:
        """Where like guards each fell a little, and together beyond doubt: the worst of them."""
        pools = defaultdict[Hashable, list[G]](list)
        for guard, pool in self._pools.items():
            pools[pool].append(guard)
        pooled = ((guards, [drop for guard in guards for drop in self._drops[guard]]) for guards in pools.values())
        return [
            max(guards, key=lambda guard: fmean(self._drops[guard]))
            for guards, drops in pooled
            if sum(drops) > Z * math.hypot(*drops)
        ]


def _confirm(search: Search, guards: list[Guard], runs_left: Callable[[], int]) -> Rounds[Guard | None]:
    """A guard that is broken, by fresh pairs of runs: those that raised a suspicion would confirm it by themselves."""
    pools = {guard: int(search.layout.pool[search.layout.rows[guard.case][guard.place]]) for guard in guards}
    suspects = Suspects(pools)
    while cases := dict.fromkeys(guard.case for guard in suspects.open):
        first = len(search.record.runs)
        yield from _ask(search, [Pick(edits, case) for case in cases for edits in (FIRST, search.kept)], runs_left)
        fresh = {Pick(run.edits, run.case): run.scores for run in search.record.runs[first:]}
        drops = {}
        for guard in suspects.open:
            old, new = (fresh[Pick(edits, guard.case)] for edits in (FIRST, search.kept))
            drops[guard] = (old[guard.place] if old else 1) - (new[guard.place] if new else 0)
        if broken := suspects.observe(drops, search.record.deterministic):
            return broken[0]
    return None


def _culprit(search: Search, guard: Guard, runs_left: Callable[[], int]) -> Rounds[int]:
    """The edit with which a guard breaks when the kept edits are applied in order, found by bisection."""
    edits, halfway = sorted(search.kept), fmean(_rate(search, spec, guard) for spec in (FIRST, search.kept))
    sound, broken = 0, len(edits)
    while broken - sound > 1:
        spec = frozenset(edits[: (sound + broken) // 2])
        yield from _top_up(search, spec, [guard.case], MOST_LOOKS, runs_left)
        sound, broken = (len(spec), broken) if _rate(search, spec, guard) > halfway else (sound, len(spec))
    return edits[sound]


def _top_up(search: Search, edits: Edits, cases: list[str], runs: int, runs_left: Callable[[], int]) -> Rounds[None]:
    """Have a spec tried on each case this often, or once if the agent is deterministic."""
    runs = 1 if search.record.deterministic else runs
    tried = Counter(run.case for run in search.record.runs if run.edits == edits)
    yield from _ask(
        search, [Pick(edits, case) for case in dict.fromkeys(cases) for _ in range(runs - tried[case])], runs_left
    )


def _ask(search: Search, picks: list[Pick], runs_left: Callable[[], int]) -> Rounds[None]:
    """A round, which must be made whole: a run that a cap cut off would pass for a failed one."""
    wanted = len(search.record.runs) + len(picks)
    if 0 < len(picks) <= runs_left():
        yield picks
    if len(search.record.runs) < wanted:
        raise OutOfRuns


def _guards(search: Search, case: str) -> list[Guard]:
    return [Guard(case, place) for place, check in enumerate(search.layout.cases[case]) if check.guard]


def _rate(search: Search, edits: Edits, guard: Guard) -> float:
    """A spec's mean score on a guard. An ungraded run never counts in an edit's favour."""
    graded = search.record.by_case.get(guard.case, ())
    scores = [run.scores[guard.place] for run in graded if run.edits == edits and run.scores]
    return fmean(scores or [float(bool(graded) and not edits)])
