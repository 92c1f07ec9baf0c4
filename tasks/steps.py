"""The Prefect tasks: propose, apply, eval, grade and decide."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Sequence
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import State, TaskRun

from nightforge.environment import without_keys
from nightforge.errors import BadEdit, CallFailed, Stop, Transient
from nightforge.night.attempt import Attempt
from nightforge.night.state import Night
from nightforge.scoring.harness import Harness, Job
from nightforge.scoring.runner import together
from nightforge.spec.edit import Edit

TASKS_AT_ONCE, TASKS_PER_SECOND = 100, 2
FEW_TASKS = 4
"""For rounds outside an iteration, whose tasks would crowd the iterations out of the night's graph."""
_FLOWS = ("improve-agent", "evaluate-agent", "iteration")
finished_task_runs: dict[str, Any] = {}
"""The id of the task run that finished last in this process, under "last"."""


def _worth_retrying(_task: Any, _run: TaskRun, state: State[Any]) -> bool:
    """Model calls have their own retries. What is left is a busy history or git, and a task keeps its finished part."""
    return isinstance(state.data, Transient)


def _note_finished(_task: Any, run: TaskRun, _state: State[Any]) -> None:
    finished_task_runs["last"] = run.id


def _eval_name(parameters: dict[str, Any]) -> str:
    first, *others = parameters["jobs"]
    return f"eval-case-{first.case.id}{f'-and-{len(others)}-more' if others else ''}"


def _worth_logging(record: logging.LogRecord) -> bool:
    """Hundreds of "Finished in state Completed" lines would bury the night's own."""
    ours = getattr(record, "task_name", None) in ("propose", "apply", "eval", "grade", "decide")
    return record.levelno > logging.INFO or not (ours and getattr(record, "flow_name", None) in _FLOWS)


logging.getLogger("prefect.task_runs").addFilter(_worth_logging)
_OPTIONS: dict[str, Any] = {
    "retries": 2,
    "retry_delay_seconds": [1, 5],
    "retry_condition_fn": _worth_retrying,
    "cache_policy": NO_CACHE,
    "persist_result": False,
    "on_completion": [_note_finished],
    "on_failure": [_note_finished],
}


@task(name="propose", **_OPTIONS)
async def propose(night: Night, attempt: Attempt) -> None:
    if night.replaying:
        attempt.edit = await asyncio.to_thread(night.history.proposal, night.state.night_id, attempt.number)
    if attempt.edit:
        return
    try:
        edit = night.ideas.saving(night.spec) if night.gate.perfect() else None
        latest = reversed(night.latest.values())
        edit = edit or await night.ideas.next(night.spec, night.gate, latest)
        attempt.edit = Edit.model_validate_json(without_keys(edit.model_dump_json()))
        night.harness.journal.add("proposals", {"edit": attempt.edit.model_dump()})
    except BadEdit as error:
        attempt.refusal = f"no usable edit: {error}"
    except CallFailed as error:
        attempt.failure = f"the proposer failed: {error}"
    except Stop as stop:
        night.state.stop_reason = stop.reason


@task(name="apply", **_OPTIONS)
async def apply(night: Night, attempt: Attempt) -> None:
    """The candidate is a value in memory. Only `decide` writes to the repository."""
    assert attempt.edit
    try:
        attempt.candidate = await asyncio.to_thread(night.ideas.candidate, night.spec, attempt.edit)
    except BadEdit as error:
        attempt.refusal = f"refused: {error}"
    else:
        cheaper = night.ideas.is_cheaper(night.spec, attempt.candidate)
        attempt.trial = night.gate.trial(
            attempt.edit.targets, cheaper, night.ideas.lessons.is_vouched_for(attempt.edit)
        )


@task(name="eval", task_run_name=_eval_name, **_OPTIONS)  # type: ignore[arg-type]
async def run_cases(harness: Harness, jobs: Sequence[Job]) -> None:
    await harness.run(jobs)


@task(name="grade", **_OPTIONS)
async def grade(harness: Harness, jobs: Sequence[Job]) -> None:
    await harness.grade(jobs)


@task(name="decide", **_OPTIONS)
async def decide(night: Night, attempt: Attempt) -> None:
    await asyncio.to_thread(attempt.decide, night)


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


_ration = TaskRateLimit()


async def fan_out(harness: Harness, jobs: Sequence[Job], most: int = TASKS_AT_ONCE) -> None:
    """An eval task for each case, or for each shard when cases come too fast, then one grade task."""
    if jobs:
        size = math.ceil(len(jobs) / _ration.take(min(len(jobs), most)))
        await together(run_cases(harness, jobs[start : start + size]) for start in range(0, len(jobs), size))
        await grade(harness, jobs)
