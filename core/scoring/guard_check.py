"""Whether one spec breaks a guard that another holds, beyond luck."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from nightforge.cases import Assertion, Case
from nightforge.gate.guards import Guard, Suspects
from nightforge.scoring.evaluation import in_turns
from nightforge.scoring.harness import CaseRun, Harness


@dataclass(frozen=True)
class GuardCheck:
    """The guards that a spec breaks."""

    broken: list[tuple[Case, Assertion]]
    ungraded: int
    """Runs of the check that could not be made or graded. With any, the check did not finish."""


async def check_guards(harness: Harness, before: Sequence[CaseRun], after: Sequence[CaseRun]) -> GuardCheck:
    """Check every guard of the suite, given two specs' runs of some cases. A guard that did worse gets fresh pairs."""
    suite, specs = harness.agent.suite, [before[0].spec, after[0].spec]
    guarded = {c.key: c for c in (*suite.training, *suite.held_out) if any(a.guard for a in c.assertions)}
    made: list[CaseRun] = []

    async def fresh_drops(keys: set[str]) -> dict[Guard, float]:
        old, new = await in_turns(harness, specs, [case for key, case in guarded.items() if key in keys])
        made.extend([*old, *new])
        return _drops(old, new)

    def assertion(guard: Guard) -> Assertion:
        return guarded[guard.case].assertions[guard.place]

    drops = _drops(before, after) | await fresh_drops(guarded.keys() - {one.case.key for one in before})
    suspects = Suspects({guard: assertion(guard).wording for guard, drop in drops.items() if drop > 1e-9})
    broken: list[Guard] = []
    while suspects.open and all(one.run.scores for one in made):
        broken += suspects.observe(await fresh_drops({guard.case for guard in suspects.open}))
    found = [(guarded[guard.case], assertion(guard)) for guard in dict.fromkeys(broken)]
    return GuardCheck(found, sum(one.run.scores is None for one in made))


def _drops(before: Sequence[CaseRun], after: Sequence[CaseRun]) -> dict[Guard, float]:
    """How far each guard's score fell, over the pairs that were graded."""
    drops = defaultdict[Guard, float](float)
    for old, new in zip(before, after, strict=True):
        for place in (place for place, assertion in enumerate(old.case.assertions) if assertion.guard):
            was, now = old.run.scores, new.run.scores
            drops[Guard(old.case.key, place)] += was[place] - now[place] if was and now else 0
    return drops
