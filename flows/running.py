"""Running async work from a plain call, and stopping it cleanly on Ctrl-C, SIGTERM or a cancel."""

import asyncio
import contextvars
import math
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.context import AsyncClientContext, FlowRunContext

from nightforge.errors import Interrupted, Missed
from nightforge.money.meter import Meter
from nightforge.settings import NightSettings

GRACE_SECONDS, WATCH_SECONDS = 5.0, 2.0
LATEST_START = 3600
INTERRUPTED, CANCELLED = "interrupted", "cancelled"
fleet_meter: contextvars.ContextVar[Meter | None] = contextvars.ContextVar("fleet_meter", default=None)
Watchlist = dict[Meter, list[UUID]]
_watchlist: contextvars.ContextVar[Watchlist | None] = contextvars.ContextVar("watchlist", default=None)
"""The runs whose cancelling stops each meter. A fleet asks the server once for all its nights."""


def this_run() -> UUID:
    context = FlowRunContext.get()
    assert context and context.flow_run
    return context.flow_run.id


def refuse_if_missed(settings: NightSettings) -> None:
    """Prefect starts every missed run when a worker returns. A night that is over an hour late is not run."""
    context = FlowRunContext.get()
    if context and (run := context.flow_run) and run.auto_scheduled and run.expected_start_time:
        due = run.expected_start_time.timestamp()
        if time.time() > min(due + LATEST_START, settings.deadline(due) or math.inf):
            raise Missed(f"This night was due at {run.expected_start_time:%Y-%m-%d %H:%M %Z}, and is skipped.")


def run_to_end[T](
    work: Callable[[], Coroutine[Any, Any, T]], meter: Meter, watched: list[UUID], stop_asked: Callable[[], bool] = bool
) -> T:
    """The work gets a thread and a loop of its own, so the caller may have a loop running, and signals land here."""
    with ThreadPoolExecutor(1, "nightforge") as pool:
        future = pool.submit(
            contextvars.copy_context().run, lambda: asyncio.run(_supervised(work, meter, watched, stop_asked))
        )
        try:
            wait([future])
        except BaseException:
            meter.stopped = meter.stopped or INTERRUPTED
            raise
        return future.result()


def raise_if_interrupted(meter: Meter) -> None:
    if meter.stop_reason in (INTERRUPTED, CANCELLED):
        raise Interrupted(meter.stop_reason)


async def _supervised[T](
    work: Callable[[], Coroutine[Any, Any, T]], meter: Meter, watched: list[UUID], stop_asked: Callable[[], bool]
) -> T:
    """After a stop no call starts. Those in flight get a moment to finish, since they are paid for."""
    outer = _watchlist.get()
    watchlist = outer or {}
    watchlist[meter] = watched
    _watchlist.set(watchlist)
    async with AsyncClientContext.get_or_create():
        task = asyncio.create_task(work())
        while not task.done() and meter.stop_reason not in (INTERRUPTED, CANCELLED):
            await asyncio.wait([task], timeout=0.25 if outer else WATCH_SECONDS)
            if not task.done() and stop_asked():
                meter.stopped = CANCELLED
            elif not task.done() and not outer:
                await _stop_cancelled(watchlist.copy())
        del watchlist[meter]
        await asyncio.wait([task], timeout=GRACE_SECONDS)
        if task.cancel():
            await asyncio.wait([task])
            raise Interrupted(meter.stop_reason or INTERRUPTED)
        return task.result()


async def _stop_cancelled(watchlist: Watchlist) -> None:
    """Prefect itself stops only the runs that a worker started."""
    meters = {run: meter for meter, runs in watchlist.items() for run in list(runs)}
    asked = {"id": {"any_": list(meters)}, "state": {"type": {"any_": ["CANCELLING", "CANCELLED"]}}}
    with suppress(Exception):  # a server that is away for a moment must not end the night
        for run in await get_client().read_flow_runs(flow_run_filter=FlowRunFilter.model_validate(asked)):
            meters[run.id].stopped = CANCELLED
