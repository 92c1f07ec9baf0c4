"""Guard checks: an edit that makes one worse is refused, whatever else it gains."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence

from nightforge.gate.evidence import Round
from nightforge.gate.layout import Layout
from nightforge.gate.record import RunRecord

FIRST_LOOK = 24  # runs spread over the guarded cases of a noisy agent: one to four each
RERUNS = 8  # runs of each spec that settle a suspicion
CLEARLY_WORSE = 3  # extra failures that confirm a suspicion


def inspect(
    layout: Layout, guarded: Sequence[str], current: RunRecord, candidate: RunRecord, noisy: bool
) -> Round | str:
    """The id of a guard that got worse, or the runs still needed: none once every guard is cleared."""
    wanted, looked = Round(), True
    least = max(1, min(4, FIRST_LOOK // max(1, len(guarded)))) if noisy else 1
    pooled: dict[int, list[tuple[str, float, float]]] = defaultdict(list)
    for case in guarded:
        if candidate.broken(case):  # the trial has made sure that the current spec cannot run it either
            continue
        runs, baseline = candidate.count(case), current.count(case)
        need, need_baseline = least, int(noisy)
        looked = looked and runs >= least and (baseline > 0 or current.broken(case))
        for place, check in enumerate(layout.cases[case] if runs else ()):
            if not check.guard:
                continue
            after = candidate.rates(case)[place]
            if not baseline:
                if after < 1 and current.broken(case):
                    return check.id
                need_baseline = max(need_baseline, int(after < 1))
                continue
            before = current.rates(case)[place]
            compared = min(runs, baseline)
            extra = (before - after) * compared  # failures beyond those of the current spec
            pooled[int(layout.pool[layout.row[check.id]])].append((check.id, before, after))
            if extra <= 0:
                continue
            if current.broken(case):  # the suspicion cannot be checked
                return check.id
            settled = compared >= RERUNS
            if not noisy or (extra >= CLEARLY_WORSE and (settled or before - after > 0.5)):
                return check.id
            one_slip = runs >= RERUNS / 2 and (before - after) * runs <= 1
            if not (settled or one_slip):
                need = max(need, min(RERUNS, runs + 2))
                need_baseline = need
        wanted.candidate.extend([case] * (need - runs))
        wanted.current.extend([case] * (0 if current.broken(case) else need_baseline - baseline))
    return next(filter(None, map(_worse_together, pooled.values())), wanted) if looked else wanted


def _worse_together(guards: Sequence[tuple[str, float, float]]) -> str | None:
    """Like guards may each slip too little to show. Name the worst if together they fell beyond doubt."""
    drops = [before - after for _, before, after in guards]
    if sum(drops) > 2 * math.sqrt(sum(drop**2 for drop in drops)):
        return guards[drops.index(max(drops))][0]
    return None
