"""eval: from specs and cases to runs."""

from collections.abc import Sequence
from typing import Any

from nightforge.scoring.harness import CaseRun, Harness
from nightforge.tasks import night_task


def _run_name(parameters: dict[str, Any]) -> str:
    first, *others = parameters["plan"]
    return f"eval-case-{first.case.id}{f'-and-{len(others)}-more' if others else ''}"


@night_task("eval", task_run_name=_run_name)
async def run_cases(harness: Harness, plan: Sequence[CaseRun]) -> list[CaseRun]:
    """Have the agent answer each planned case. Each run has a key, so a retry repeats only those not yet made."""
    return await harness.run(plan)
