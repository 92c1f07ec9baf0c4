"""One round of runs as Prefect tasks: eval for the cases, side by side, then grade."""

import math
import time
from collections.abc import Sequence

from nightforge.concurrency import gather_all
from nightforge.scoring.harness import CaseRun, Harness
from nightforge.tasks.eval import run_cases
from nightforge.tasks.grade import grade

TASKS_AT_ONCE, TASKS_PER_SECOND = 100, 2
FEW_TASKS = 4
"""For rounds outside an iteration, whose tasks would crowd the iterations out of the night's graph."""


async def fan_out(harness: Harness, plan: Sequence[CaseRun], most: int = TASKS_AT_ONCE) -> list[CaseRun]:
    """Make and grade the planned runs. Each gets an eval task of its own, unless they come too fast for that."""
    if not plan:
        return []
    size = math.ceil(len(plan) / _rate_limit.take(min(len(plan), most)))
    shards = await gather_all(run_cases(harness, plan[start : start + size]) for start in range(0, len(plan), size))
    return await grade(harness, [one for shard in shards for one in shard])


class TaskRateLimit:
    """How many eval tasks this process may start. Each costs it and the server some 20 ms, more than a quick call."""

    def __init__(self) -> None:
        self._left, self._at = float(TASKS_AT_ONCE), time.monotonic()

    def take(self, wanted: int) -> int:
        at, self._at = self._at, time.monotonic()
        self._left = min(TASKS_AT_ONCE, self._left + (self._at - at) * TASKS_PER_SECOND)
        given = max(1, min(wanted, int(self._left)))
        self._left = max(0.0, self._left - given)
        return given


_rate_limit = TaskRateLimit()
