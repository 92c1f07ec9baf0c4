"""Gathering calls into batches, and following each batch until it is read, booked and deleted."""

import asyncio
import json
import logging
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Coroutine, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from nightforge.adapters.half_price.spare_time import SpareTime
from nightforge.adapters.providers.batches import BatchApi, BatchResult
from nightforge.adapters.providers.target import Target
from nightforge.environment import scrub_all
from nightforge.errors import BadInput, CallFailed, NightforgeError, Transient
from nightforge.files import MEGABYTE
from nightforge.models import Model, Reply, Request
from nightforge.money.meter import Meter
from nightforge.stores.batches import BatchedCall, BatchStore, StoredBatch
from nightforge.stores.working import Row

log = logging.getLogger("nightforge.progress")
GATHER_SECONDS = 0.5
"""A batch is submitted once no call has joined it for this long."""
MOST_CALLS, MOST_BYTES = 10_000, 100 * MEGABYTE
"""Well within the limits of both providers."""
TICK_SECONDS, LONGEST_POLL = 0.2, 30.0
CANCEL_SECONDS = 660.0
"""How long a cancelled batch is waited for. OpenAI takes up to ten minutes."""
MOST_FRUITLESS = 3
"""After this many batches in a row without a reply, a model gets no more."""
_TARGET, _REPLY = TypeAdapter(Target), TypeAdapter(Reply)


@dataclass
class _Waiting:
    call: BatchedCall
    body: dict[str, Any]
    stopped: Callable[[], bool]
    result: asyncio.Future[BatchResult | None] = field(default_factory=asyncio.Future)


@dataclass
class _Group:
    calls: list[_Waiting] = field(default_factory=list)
    size: int = 0
    joined_at: float = 0.0


class Batcher:
    """One night's batches. A batch that nobody waits for any longer is still followed, and booked when it ends."""

    def __init__(
        self,
        store: BatchStore,
        model: Callable[[Target], Model],
        meter: Meter,
        night_id: str | None,
        spare: SpareTime,
        longest_wait: float,
    ) -> None:
        self._store, self._model, self._meter, self._night_id = store, model, meter, night_id
        self._spare, self._longest_wait = spare, longest_wait
        self._gathering: dict[Target, _Group] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._fruitless: Counter[str] = Counter()
        self._seconds: dict[str, list[float]] = defaultdict(list)

    def usual_seconds(self, target: Target) -> float:
        """The shortest of this model's last three batches, and 0 before the first."""
        return min(self._seconds[target.identity][-3:], default=0.0)

    def takes(self, target: Target) -> bool:
        """Whether a batch for this model can be expected to give replies in time."""
        return self._fruitless[target.identity] < MOST_FRUITLESS and self._spare.left() > self.usual_seconds(target)

    async def complete(
        self, target: Target, request: Request, call: BatchedCall, stopped: Callable[[], bool]
    ) -> Reply | None:
        """The reply from a batch. None if the request was not processed, and so cost nothing."""
        waiting = _Waiting(call, self._api(target).body(request), stopped)
        size, group = len(json.dumps(waiting.body)), self._gathering.get(target)
        if not group or len(group.calls) >= MOST_CALLS or group.size + size > MOST_BYTES:
            group = self._gathering[target] = _Group()
            self._start(self._gather(target, group), group.calls)
        group.calls.append(waiting)
        group.size, group.joined_at = group.size + size, time.monotonic()
        if isinstance(result := await waiting.result, CallFailed):
            raise result
        return result

    async def collect(self) -> None:
        """Take up the batches that an earlier process left. This night's are waited for, and any other is cancelled."""
        waits = []
        for batch in self._store.batches:
            ours = bool(batch.calls) and batch.calls[0].row["night_id"] == self._night_id
            released = asyncio.Event()
            self._start(self._follow(_TARGET.validate_python(batch.target), batch, [], released.set, ours), [])
            if ours:
                log.info(f"Collecting the batch {batch.id}, which was submitted before the night was cut short.")
                waits.append(released.wait())
        await asyncio.gather(*waits)

    async def close(self) -> None:
        """What is still open stays in the store, for the next night to collect."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=5 * TICK_SECONDS)  # for the last batch to be deleted
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _api(self, target: Target) -> BatchApi:
        model = self._model(target)
        assert isinstance(model, BatchApi)
        return model

    def _start(self, work: Coroutine[Any, Any, None], calls: list[_Waiting]) -> None:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.discard(task)
            error = None if task.cancelled() else task.exception()
            for waiting in calls:
                if not waiting.result.done():
                    waiting.result.set_exception(error) if error else waiting.result.cancel()

        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(ended)

    async def _gather(self, target: Target, group: _Group) -> None:
        while (pause := group.joined_at + GATHER_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        if self._gathering.get(target) is group:
            del self._gathering[target]
        calls = group.calls
        if any(waiting.stopped() for waiting in calls) or not self.takes(target):
            return _answer(calls, {})
        try:
            batch_id = await self._api(target).submit({waiting.call.row["id"]: waiting.body for waiting in calls})
        except NightforgeError as error:
            self._note_fruitless(target, str(error), 1 if isinstance(error, Transient) else MOST_FRUITLESS)
            may_run = isinstance(error, CallFailed) and error.maybe_billed
            return _give_up(calls, str(error)) if may_run else _answer(calls, {})
        written = scrub_all(_TARGET.dump_python(target, mode="json"))
        batch = StoredBatch(id=batch_id, target=written, submitted_at=time.time(), calls=[w.call for w in calls])
        self._store.add(batch)

        def give_up() -> None:
            if not all(waiting.result.done() for waiting in calls):
                why = f"the results of the batch {batch_id} could not be read in time"
                self._note_fruitless(target, why, MOST_FRUITLESS)
                _give_up(calls, why)

        return await self._follow(target, batch, calls, give_up)

    async def _follow(
        self,
        target: Target,
        batch: StoredBatch,
        calls: list[_Waiting],
        release: Callable[[], None],
        wanted: bool = True,
    ) -> None:
        """`release` lets those who wait for the batch go on without it."""
        try:
            if batch.calls:
                results = await self._wait_for(self._api(target), batch, calls, release, wanted)
                self._book(target, batch, calls, results)
                _answer(calls, results)
            release()
            await self._api(target).delete(batch.id)
        except BadInput:  # the provider no longer has it, so any unread calls stay at their worst case
            pass
        except NightforgeError as error:
            return log.warning(f"The batch {batch.id} stays at the provider until the next night: {error}")
        finally:
            release()
        return self._store.remove(batch)

    async def _wait_for(
        self, api: BatchApi, batch: StoredBatch, calls: list[_Waiting], release: Callable[[], None], wanted: bool
    ) -> dict[str, BatchResult]:
        """Ask less often as time passes. A batch that is late or no longer wanted is cancelled, and then read."""
        since, next_poll, cancelled, give_up_at = time.time(), 0.0, False, None
        while True:
            stopped = self._meter.stop_reason or any(waiting.stopped() for waiting in calls)
            late = time.time() > batch.submitted_at + self._longest_wait or self._spare.left() <= 0
            if not give_up_at and (stopped or late or not wanted):
                since, next_poll = time.time(), 0.0
                give_up_at = since + min(CANCEL_SECONDS, max(GATHER_SECONDS, self._spare.to_deadline() / 3))
            if time.time() >= next_poll:
                with suppress(Transient):
                    if (results := await api.results(batch.id)) is not None:
                        return results
                if give_up_at and not cancelled:
                    with suppress(CallFailed):  # such as for a batch that has just ended
                        await api.cancel(batch.id)
                        cancelled = True
                next_poll = time.time() + min((time.time() - since) / 10, LONGEST_POLL)
            if give_up_at and time.time() > give_up_at:
                release()
            await asyncio.sleep(TICK_SECONDS)

    def _book(
        self, target: Target, batch: StoredBatch, calls: list[_Waiting], results: Mapping[str, BatchResult]
    ) -> None:
        """A call that nobody waits for stands at its worst case, in the meter too, and is corrected here."""
        awaited = {waiting.call.row["id"] for waiting in calls if not waiting.result.done()}
        seconds, rows, replies = time.time() - batch.submitted_at, list[Row](), list[tuple[str, Reply]]()
        for call in batch.calls:
            row, result = call.row, results.get(call.row["id"])
            outcome: Row = {"status": "refused", "cost_usd": 0.0}
            if result:
                outcome = {"status": "done", "cost_usd": row["cost_usd"]}
                if result.usage and target.tariff:
                    outcome |= {"cost_usd": target.tariff(result.usage), **result.usage.billed}
            if result or row["id"] not in awaited:  # else the call goes on under this row, at the standard tier
                rows.append(row | outcome | {"seconds": seconds})
            if row["night_id"] == self._night_id:
                if row["id"] not in awaited:
                    self._meter.carry(outcome["cost_usd"] - row["cost_usd"], 0, False)
                if isinstance(result, Reply) and _holds_no_key(result):
                    replies.append((call.key, result))
        self._store.settle(batch, rows, replies)
        if calls and results:
            self._fruitless[target.identity] = 0
            self._seconds[target.identity].append(seconds)
        elif calls and not self._meter.stop_reason:
            self._note_fruitless(target, f"{MOST_FRUITLESS} batches in a row failed or took too long")

    def _note_fruitless(self, target: Target, why: str, times: int = 1) -> None:
        before = self._fruitless[target.identity]
        self._fruitless[target.identity] += times
        if before < MOST_FRUITLESS <= before + times:
            log.warning(f"{target} goes on at full price, since its batches do not work: {why.splitlines()[0]}")


def _holds_no_key(reply: Reply) -> bool:
    written = _REPLY.dump_python(reply, mode="json")
    return bool(scrub_all(written) == written)


def _answer(calls: Iterable[_Waiting], results: Mapping[str, BatchResult]) -> None:
    for waiting in calls:
        if not waiting.result.done():
            waiting.result.set_result(results.get(waiting.call.row["id"]))


def _give_up(calls: list[_Waiting], why: str) -> None:
    """The calls count at their worst case, since the provider may yet process them, and are made again."""
    _answer(calls, {waiting.call.row["id"]: Transient(why, maybe_billed=True) for waiting in calls})
