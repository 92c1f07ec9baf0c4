"""Choosing each call's tier, and falling back to the standard one."""

import asyncio
import logging
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import replace
from typing import Protocol, runtime_checkable

from nightforge.adapters.client import ClientPool, Route
from nightforge.adapters.half_price.batcher import Batcher
from nightforge.adapters.half_price.scope import current_scope
from nightforge.adapters.half_price.spare_time import SpareTime
from nightforge.adapters.half_price.tiers import Tier, cheaper_tiers
from nightforge.adapters.providers.faults import SettingRefused
from nightforge.adapters.providers.target import Target
from nightforge.errors import CallFailed, NightforgeError, Transient
from nightforge.files import digest
from nightforge.models import Model, Reply, Request, Usage
from nightforge.money.meter import Meter
from nightforge.settings import NightSettings
from nightforge.stores.batches import BatchedCall, BatchStore
from nightforge.stores.working import Row, WorkingState
from nightforge.text import dollars

log = logging.getLogger("nightforge.progress")
FLEX_TIMEOUT = 900.0
"""What OpenAI advises for flex processing."""
FLEX_PAUSES = (2.0, 8.0, 30.0)
"""Seconds before each further try, while flex has no capacity."""
MOST_FLEX_FAILURES = 3
"""Flex is given up after this many more time-outs than replies. Each counts at its worst case."""
LARGEST_ROUND, BATCHES_PER_ROUND = 64, 3
"""A round waits for its proposals, its runs and their verdicts."""


@runtime_checkable
class _Flexible(Protocol):
    async def complete_flex(self, request: Request, timeout: float) -> Reply: ...


class TierRouter:
    """Sends a night's calls to the cheaper tiers once it has been started, if the night's options ask for that."""

    def __init__(self, pool: ClientPool, meter: Meter, stamp: Row) -> None:
        """`stamp` has the night and the step that calls are booked to at each moment."""
        self._pool, self._meter, self.stamp, self.spare = pool, meter, stamp, SpareTime(meter)
        self.slots = asyncio.Semaphore(pool.settings.concurrency)
        """For requests in flight. A call that leaves a batch holds a reservation, which the pool's slots wait for."""
        self._seen: set[tuple[str, str]] = set()
        self._flex_failures: Counter[str] = Counter()
        self._unclaimed: dict[str, deque[Reply]] = defaultdict(deque)
        self._slow: dict[str, Target] = {}
        self._wanted = self._out_of_time = False
        self._claimed = 0.0
        self._calls_before, self._spent_before, self._cheap_calls, self._saved = 0, 0.0, 0, 0.0

    async def start(self, settings: NightSettings, working: WorkingState) -> bool:
        """Collect what an earlier process left at the providers. Returns whether there was anything."""
        night_id, self._store = self.stamp["night_id"], BatchStore(working, self.stamp["agent_id"])
        self._wanted, self._in_steps = settings.half_price, settings.proposer_style == "steps"
        wait = settings.batch_wait if self._wanted else 0.0
        self.batcher = Batcher(self._store, self._pool.own_model, self._meter, night_id, self.spare, wait)
        self._pool.before_closing.append(self.batcher.close)
        found = bool(self._store.batches)
        await self.batcher.collect()
        for key, reply in self._store.replies(night_id):
            self._unclaimed[key].append(reply)
        if self._wanted or self._unclaimed:
            self._pool.route = self._route
        self._calls_before, self._spent_before = self._meter.calls, self._meter.spent
        return found

    def forget(self) -> None:
        """The step that was cut short is finished, so no call will claim the rest of its replies."""
        self._unclaimed.clear()

    def finish(self) -> None:
        """The night is over, and will not be resumed."""
        self._store.drop_replies()

    @property
    def spent_at_full_price(self) -> float:
        """The meter's total, had this process got every reply at the standard tier."""
        return self._meter.spent + self._saved + self._claimed

    @property
    def full_price_factor(self) -> float:
        """What the calls so far would have cost at the standard tier, as a multiple of what they did cost."""
        spent = self._meter.spent - self._spent_before
        return 1 + self._saved / spent if spent > 0 else 1.0

    def least_round(self, runs_left: int, proposals_left: int) -> int:
        """The runs that a round needs for the rest to fit in the spare time. 0 if no call has had to wait.

        A larger round is filled with more edits. Where runs are plentiful, it would only make each edit dearer.
        """
        usual = self._pool.settings.concurrency
        if unclaimed := sum(map(len, self._unclaimed.values())):  # so that it takes in the round that was cut short
            return max(usual, min(LARGEST_ROUND, unclaimed))
        if not self._slow:
            return 0
        seconds, spare = max(map(self.batcher.usual_seconds, self._slow.values())), self.spare.left()
        if spare <= 0 or runs_left > usual * proposals_left:
            return usual
        return max(usual, min(LARGEST_ROUND, int(runs_left * BATCHES_PER_ROUND * seconds / spare)))

    def summary(self) -> str | None:
        if not self._wanted:
            return None
        calls, since = self._meter.calls - self._calls_before, " since the night was resumed" * bool(self._calls_before)
        return f"Half price: {self._cheap_calls} of {calls} calls{since}, which saved {dollars(self._saved)}."

    def claim(self, key: str, target: Target) -> Reply | None:
        """The next reply to this call that an earlier process paid for."""
        reply = self._unclaimed[key].popleft() if self._unclaimed.get(key) else None
        if reply and reply.usage and target.tariff:
            self._claimed += target.tariff(replace(reply.usage, service_tier=None))
        return reply

    def note_reply(self, target: Target, usage: Usage | None) -> None:
        if usage and target.tariff and usage.service_tier in ("flex", "batch"):
            self._cheap_calls += 1
            self._saved += target.tariff(replace(usage, service_tier=None)) - target.tariff(usage)

    def note_flex(self, target: Target, failures: int, error: NightforgeError | None = None) -> None:
        """Count failures of flex processing, or with -1 a reply."""
        if (before := self._flex_failures[target.identity]) < MOST_FLEX_FAILURES:
            self._flex_failures[target.identity] = max(0, before + failures)
            if before + failures >= MOST_FLEX_FAILURES:
                why = str(error).splitlines()[0]
                then = "in batches" if "batch" in cheaper_tiers(target) else "at full price"
                log.warning(f"{target} goes on {then}, since flex processing does not work: {why}")

    def _route(self, target: Target, role: str, request: Request, stopped: Callable[[], bool]) -> Route:
        """A resumed night words its briefing anew, so a whole edit is known by its scope alone."""
        scope = current_scope.get()
        asked = None if role == "proposer" and not self._in_steps else request
        key = digest(self.stamp, scope.key, target.identity, role, asked)
        tier = None if scope.timed or (role == "agent" and self._pool.elsewhere) else self._tier(target, role)
        return _CheaperRoute(self, tier, key, stopped, self._pool.settings.timeout)

    def _tier(self, target: Target, role: str) -> Tier | None:
        """A role's first call goes at the standard tier: it shows a fault at once, and how long a call takes."""
        has_flex = self._flex_failures[target.identity] < MOST_FLEX_FAILURES
        tiers = [tier for tier in cheaper_tiers(target) if tier != "flex" or has_flex]
        first = (target.identity, role) not in self._seen
        self._seen.add((target.identity, role))
        if first or not tiers or not self._wanted:
            return None
        if self.spare.left() <= (self.batcher.usual_seconds(target) if tiers[0] == "batch" else 0):
            if not self._out_of_time:
                log.info("There is no more time to wait for half-price replies, so calls go at full price for now.")
            self._out_of_time = True
            return None
        self._slow[target.identity] = target
        return tiers[0] if tiers[0] == "flex" or self.batcher.takes(target) else None


class _CheaperRoute(Route):
    """One call. An attempt that the cheaper tier leaves unanswered and unbilled goes on at the standard tier."""

    def __init__(
        self,
        router: TierRouter,
        tier: Tier | None,
        key: str,
        stopped: Callable[[], bool],
        timeout: float,
    ) -> None:
        super().__init__()
        self._router, self._tier, self._key = router, tier, key
        self._stopped, self._timeout = stopped, timeout

    def slot(self, slots: asyncio.Semaphore) -> AbstractAsyncContextManager[None]:
        return nullcontext() if self._tier == "batch" else slots

    def paid_reply(self, target: Target) -> Reply | None:
        return self._router.claim(self._key, target)

    def at_standard_tier(self, usage: Usage) -> Usage:
        return replace(usage, service_tier=None) if usage.service_tier in ("flex", "batch") else usage

    async def send(self, target: Target, model: Model, request: Request) -> Reply:
        router, tier, start = self._router, self._tier, time.monotonic()
        self._tier = None  # after a failure, the next attempt waits for nothing
        if tier == "batch":
            call = BatchedCall(key=self._key, row=router.stamp | self.booking)
            reply = await router.batcher.complete(target, request, call, self._stopped)
        else:
            reply = await self._flex(target, model, request) if tier else None
        if reply:
            self._tier, self.waited = tier, time.monotonic() - start
            router.note_reply(target, reply.usage)
            return reply
        async with router.slots:
            if tier and self._stopped():
                raise Transient(f"{target} was not called, since the night is stopping")
            self.waited = time.monotonic() - start
            reply = await model.complete(request)
        router.spare.observe(time.monotonic() - start - self.waited)
        return reply

    async def _flex(self, target: Target, model: Model, request: Request) -> Reply | None:
        """A 429 is not billed. One that is a rate limit, and no lack of capacity, comes again at the standard tier."""
        assert isinstance(model, _Flexible)
        spare = self._router.spare
        for pause in (0.0, *FLEX_PAUSES):
            until = time.monotonic() + pause
            while time.monotonic() < until and not self._stopped():
                await asyncio.sleep(min(pause, 0.25))
            if self._stopped() or spare.left() <= 0:
                break
            try:
                async with self._router.slots:
                    reply = await model.complete_flex(request, max(self._timeout, min(FLEX_TIMEOUT, spare.left())))
            except CallFailed as error:
                if error.maybe_billed or error.usage:
                    self._router.note_flex(target, int(isinstance(error, Transient)), error)
                    raise
                if isinstance(error, SettingRefused) and "service_tier" in error.settings:
                    self._router.note_flex(target, MOST_FLEX_FAILURES, error)
                if not isinstance(error, Transient):
                    break
            except NightforgeError as error:  # a project may be barred from flex; if it is worse, the next call shows
                self._router.note_flex(target, MOST_FLEX_FAILURES, error)
                break
            else:
                self._router.note_flex(target, -1)
                return reply
        return None
