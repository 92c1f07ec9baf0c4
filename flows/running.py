"""Running async work from a plain call, and stopping it cleanly on a signal, or a cancel or delete in Prefect."""

import asyncio
import contextvars
import math
import signal
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from itertools import batched
from types import FrameType
from typing import Any
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import StateType
from prefect.context import AsyncClientContext, FlowRunContext
from prefect.exceptions import TerminationSignal

from nightforge.errors import Interrupted, Missed
from nightforge.money.meter import Meter
from nightforge.settings import NightSettings

GRACE_SECONDS, WATCH_SECONDS, POLL_SECONDS = 5.0, 2.0, 0.25
STUCK_SECONDS = 30.0
"""For this long after a signal, further ones change nothing, so that the work can record what it has spent."""
RUNS_PER_REQUEST = 100
SIGNALS = KeyboardInterrupt, TerminationSignal
LATEST_START = 3600
INTERRUPTED, CANCELLED, DELETED = "interrupted", "cancelled", "deleted in Prefect"
fleet_meter: contextvars.ContextVar[Meter | None] = contextvars.ContextVar("fleet_meter", default=None)
Watchlist = dict[Meter, list[UUID]]
_watchlist: contextvars.ContextVar[Watchlist | None] = contextvars.ContextVar("watchlist", default=None)
"""The runs whose cancelling or deleting stops each meter. A fleet asks the server once for all its nights."""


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
    with _signals_stopping(meter), ThreadPoolExecutor(1, "nightforge") as pool:
        future = pool.submit(
            contextvars.copy_context().run, lambda: asyncio.run(_supervised(work, meter, watched, stop_asked))
        )
        try:
            wait([future])
        except BaseException:
            meter.stopped = meter.stopped or INTERRUPTED
            raise
        return future.result()


@contextmanager
def _signals_stopping(meter: Meter) -> Iterator[None]:
    """A signal stops the meter instead of raising. An `except` would miss one that came on the heels of another."""
    on_main_thread, stuck_at = threading.current_thread() is threading.main_thread(), math.inf
    usual = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if on_main_thread}
    handlers = {int(number): handler for number, handler in usual.items() if callable(handler)}

    def stop(number: int, frame: FrameType | None) -> None:
        nonlocal stuck_at
        try:
            handlers[number](number, frame)
        except SIGNALS:
            meter.stopped, stuck_at = meter.stopped or INTERRUPTED, min(stuck_at, time.monotonic() + STUCK_SECONDS)
            if time.monotonic() > stuck_at:
                raise

    for number in handlers:
        signal.signal(number, stop)
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


def is_interrupted(meter: Meter) -> bool:
    return meter.stop_reason in (INTERRUPTED, CANCELLED, DELETED)


def raise_if_interrupted(meter: Meter) -> None:
    if is_interrupted(meter):
        raise Interrupted(meter.stop_reason or INTERRUPTED)


async def heed_prefect_ui() -> None:
    """Stop the meters whose runs were cancelled or deleted. Prefect itself stops only runs that a worker started."""
    meters = {run: meter for meter, runs in (_watchlist.get() or {}).copy().items() for run in list(runs)}
    with suppress(Exception):  # a server that is away for a moment must not end the night
        for ids in batched(meters, RUNS_PER_REQUEST, strict=False):
            found = await get_client().read_flow_runs(
                flow_run_filter=FlowRunFilter.model_validate({"id": {"any_": ids}})
            )
            states = {run.id: run.state_type for run in found}
            for run_id in ids:
                if run_id not in states:
                    meters[run_id].stopped = DELETED
                elif states[run_id] in (StateType.CANCELLING, StateType.CANCELLED):
                    meters[run_id].stopped = meters[run_id].stopped or CANCELLED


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
        watcher = asyncio.create_task(_watch_prefect_ui()) if not outer else None
        while not task.done() and not is_interrupted(meter):
            await asyncio.wait([task], timeout=POLL_SECONDS)
            if not task.done() and stop_asked():
                meter.stopped = CANCELLED
        if watcher:
            watcher.cancel()
        await asyncio.wait([task], timeout=GRACE_SECONDS)
        del watchlist[meter]
        if task.cancel():
            await asyncio.wait([task])
        if task.cancelled():
            raise Interrupted(meter.stop_reason or INTERRUPTED)
        return task.result()


async def _watch_prefect_ui() -> None:
    while True:
        await asyncio.sleep(WATCH_SECONDS)
        await heed_prefect_ui()
