"""Running a night from a plain call, with a progress bar, until it ends or Ctrl-C stops it."""

import asyncio
import threading
from concurrent.futures import wait
from contextlib import suppress
from functools import cache

from prefect.context import FlowRunContext
from tqdm import tqdm

from nightforge.errors import Interrupted
from nightforge.flows.night import run_night
from nightforge.flows.running import GRACE_SECONDS, INTERRUPTED
from nightforge.flows.view import NightView
from nightforge.night.night import Night
from nightforge.results import NightResult
from nightforge.text import count, dollars

REFRESH_SECONDS = 0.2


def wait_for(night: Night, progress: bool) -> NightResult:
    """The caller may have an event loop running. Raises Interrupted after Ctrl-C."""
    future, meter = asyncio.run_coroutine_threadsafe(_until_stopped(night), _loop()), night.meter
    try:
        with tqdm(total=100, bar_format="{percentage:3.0f}%|{bar:20}| {elapsed} {desc}", disable=not progress) as bar:
            while not future.done():
                wait([future], REFRESH_SECONDS)
                tried = night.state.iterations
                shares = tried / night.settings.max_iterations, meter.spent / (meter.budget or 1)
                nearest = min(99, int(100 * max(*shares, meter.calls / meter.max_calls)))
                bar.n = 100 if future.done() and not future.exception() else nearest
                bill = f"{count(meter.calls, 'call')}, cost {dollars(meter.cost_usd)}"
                bar.set_description_str(f"{count(tried, 'edit')} tried, {bill}")
    except BaseException as error:
        meter.stopped = INTERRUPTED
        with suppress(KeyboardInterrupt):
            wait([future])
        raise Interrupted if isinstance(error, KeyboardInterrupt) else error from None
    return future.result()


@cache
def _loop() -> asyncio.AbstractEventLoop:
    """One for the process: the caller's async clients keep connections that work only on the loop that opened them."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="nightforge", daemon=True).start()
    return loop


async def _until_stopped(night: Night) -> NightResult:
    FlowRunContext.__var__.set(None)  # type: ignore[arg-type]  # inside the caller's own flow, tasks stay plain calls
    task = asyncio.create_task(run_night(night, NightView(night)))
    while not task.done() and night.meter.stopped != INTERRUPTED:
        await asyncio.wait([task], timeout=REFRESH_SECONDS)
    return await asyncio.wait_for(task, GRACE_SECONDS)
