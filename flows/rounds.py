"""Making the runs that the search or the gate asks for, a round at a time."""

import time
from collections.abc import Callable, Iterable, Sequence

from nightforge.flows.fan_out import TASKS_AT_ONCE, fan_out
from nightforge.flows.running import raise_if_interrupted
from nightforge.flows.view import NightView
from nightforge.night.night import Night
from nightforge.scoring.harness import CaseRun
from nightforge.search.record import Observation, Pick


async def run_rounds(
    night: Night,
    view: NightView,
    doing: str,
    rounds: Iterable[Sequence[Pick]],
    most_tasks: int = TASKS_AT_ONCE,
    also_tell: Callable[[Sequence[Observation]], None] = lambda runs: None,
) -> list[tuple[Pick, CaseRun]]:
    """Run and grade each round, and tell the search. `rounds` is lazy, so each is chosen knowing those before it.

    A pick names a case, and the edits to apply to the night's starting spec for that run.
    """
    made: list[tuple[Pick, CaseRun]] = []
    for picks in rounds:
        view.status(f"{doing}, {len(made)} runs so far")
        plan = [night.harness.plan(night.specs[pick.edits], [night.cases[pick.case]])[0] for pick in picks]
        spent, start = night.harness.tiers.spent_at_full_price, time.monotonic()
        runs = await fan_out(night.harness, plan, most_tasks)
        raise_if_interrupted(night.meter)
        night.budget.record(runs, night.harness.tiers.spent_at_full_price - spent, time.monotonic() - start)
        also_tell(night.observe(picks, runs))
        made += zip(picks, runs, strict=True)
    return made
