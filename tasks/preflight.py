"""preflight: from a few training cases to the knowledge that agent, judges and proposer work."""

from collections.abc import Sequence

from nightforge.cases import Case
from nightforge.scoring.harness import CaseRun
from nightforge.scoring.preflight import Preflight
from nightforge.tasks import night_task


@night_task("preflight")
async def preflight(check: Preflight, cases: Sequence[Case]) -> list[CaseRun]:
    """Try each role once, and raise if one cannot work. Returns the agent's runs, which start the baseline."""
    await check.run(cases)
    return check.runs
