"""The audit: the night's first and last spec on the held-out cases, after every edit has been chosen."""

import random
from collections import defaultdict
from collections.abc import Sequence

from nightforge.cases import Case
from nightforge.errors import Unfinished
from nightforge.night.night import Night
from nightforge.results import Audit, CaseCounts
from nightforge.scoring.evaluation import Work
from nightforge.scoring.harness import CaseRun
from nightforge.scoring.scores import case_changes, compared, confusion, paired_changes, paired_scores

Pairs = list[tuple[CaseRun, CaseRun]]
GUARD_RERUNS = 2


async def audit(night: Night, work: Work) -> Audit | None:
    """None when nothing is held out, or the caps leave no room for a single pair of runs."""
    changed, affordable = night.spec.digest != night.first.digest, night.open_audit() // 2
    cases = _in_order(night.agent.suite.unseen, night.state.seed)[:affordable]
    if not cases:
        return None

    async def run(cases: Sequence[Case]) -> Pairs:
        """The specs take turns, so that a cap or a change at the provider meets both alike."""
        plans = [night.harness.plan(spec, cases) for spec in (night.first, night.spec)[: 1 + changed]]
        done = await work(night.harness, [one for pair in zip(*plans, strict=True) for one in pair])
        return list(zip(done[::2], done[1::2], strict=True)) if changed else list(zip(done, done, strict=True))

    repeats = 1 if night.deterministic or not changed else min(night.budget.repeats, affordable // len(cases))
    pairs = await run(cases * repeats)
    before, after = zip(*pairs, strict=True)
    ungraded = [one for one in {*before, *after} if one.run.status == "ungraded" and not one.stopped]
    suite = night.agent.suite
    if not (result := compared(before, after, suite.objective)):
        if ungraded:
            raise Unfinished(f"The held-out cases could not be scored: {ungraded[0].run.problem}")
        return None
    if (broken := _broken_guards(pairs)) and not night.deterministic:  # one slip of a noisy agent proves little
        suspects = [old.case for old, new in pairs if _broken_guards([(old, new)]) & broken]
        again = await run(list({case.key: case for case in suspects}.values()) * GUARD_RERUNS)
        broken &= broken if any(old.stopped or new.stopped for old, new in again) else _broken_guards(again)
    night.state.confusion = confusion(after) if suite.classifies else None
    changes = paired_changes(before, after, suite.objective)
    counts = CaseCounts.of(case_changes(before, after), night.search.record.deterministic)
    more = {"changes": changes, "case_counts": counts} if changed else {"interval": (0.0, 0.0), "cases_needed": None}
    return result.model_copy(update={"ungraded": len(ungraded), "broken_guards": sorted(broken), **more})


def _in_order(cases: Sequence[Case], seed: int) -> list[Case]:
    """Shuffled, with one case for each distinct guard first, so that a sample leaves no guard unchecked."""
    shuffled = random.Random(seed).sample(cases, len(cases))
    guarded = {a.wording: case for case in reversed(shuffled) for a in case.assertions if a.guard}
    return list({case.key: case for case in (*guarded.values(), *shuffled)}.values())


def _broken_guards(pairs: Pairs) -> set[str]:
    """The guards on which the last spec scored less than the first."""
    change = defaultdict[str, float](float)
    for old, new in (pair for pair in pairs if not pair[0].stopped and not pair[1].stopped):
        for assertion, was, now in zip(old.case.assertions, old.run.assertions, new.run.assertions, strict=True):
            if assertion.guard and (was.score, now.score) != (None, None):
                before, after = paired_scores(was, now)
                change[assertion.statement] += after - before
    return {statement for statement, moved in change.items() if moved < -1e-9}
