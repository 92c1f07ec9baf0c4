"""A night's tasks, in order: preflight; propose, apply, eval, grade, decide and record; commit, land and report.

A task takes values and returns a value; the flow alone changes the night's state. Running a task twice has the effect
of running it once, so Prefect retries one that finds git or the history locked. Model calls are retried further down,
each by itself.
"""

import logging
from collections.abc import Awaitable, Callable, Coroutine
from functools import wraps
from typing import Any

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas import State, TaskRun
from prefect.context import FlowRunContext, TaskRunContext
from prefect.utilities.annotations import quote

from nightforge.errors import Busy

RETRY_SECONDS = [1.0, 2.0, 4.0, 8.0, 15.0, 30.0]
finished_task_runs: dict[str, Any] = {}
"""The id of the task run that finished last in this process, under "last"."""
_names: set[str] = set()


class NightTask(Task[..., Any]):
    """A Prefect task that is a plain function outside a flow, and whose arguments Prefect does not search."""

    def __call__(self, *args: Any, **named: Any) -> Any:
        return super().__call__(*map(quote, args), **named) if FlowRunContext.get() else self.fn(*args, **named)


def night_task[**P, R](
    name: str, **options: Any
) -> Callable[[Callable[P, Awaitable[R]]], Callable[P, Coroutine[Any, Any, R]]]:
    """Declare a task that is retried when it raises `Busy`."""
    _names.add(name)
    options |= {"retries": len(RETRY_SECONDS), "retry_delay_seconds": RETRY_SECONDS, "retry_condition_fn": _was_busy}

    def declare(function: Callable[P, Awaitable[R]]) -> Callable[P, Coroutine[Any, Any, R]]:
        @wraps(function)
        async def body(*args: P.args, **named: P.kwargs) -> R:
            try:
                return await function(*args, **named)
            finally:
                if context := TaskRunContext.get():
                    finished_task_runs["last"] = context.task_run.id

        return NightTask(body, name=name, cache_policy=NO_CACHE, persist_result=False, **options)

    return declare


def _was_busy(_task: Any, _run: TaskRun, state: State[Any]) -> bool:
    return isinstance(state.data, Busy)


def _worth_logging(record: logging.LogRecord) -> bool:
    """Hundreds of "Finished in state Completed" lines would bury the night's own."""
    return getattr(record, "task_name", None) not in _names or "Finished in state Completed" not in record.getMessage()


logging.getLogger("prefect.task_runs").addFilter(_worth_logging)
