"""grade: from runs to scores."""

from collections.abc import Sequence

from nightforge.scoring.harness import CaseRun, Harness
from nightforge.tasks import night_task


@night_task("grade")
async def grade(harness: Harness, runs: Sequence[CaseRun]) -> list[CaseRun]:
    """Give each assertion of each run a verdict, from code or the judge. A retry asks the judge nothing twice."""
    return await harness.grade(runs)
