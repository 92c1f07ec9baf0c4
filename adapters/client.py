"""The one path of every call: a slot, the meter, the ledger, and retries."""

import asyncio
import random
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Protocol

from nightforge.adapters.providers.endings import require_answer
from nightforge.adapters.providers.faults import LimitSpent
from nightforge.adapters.providers.limits import PLAIN_LIMITS, TokenLimits
from nightforge.adapters.providers.quirks import QuirkStore
from nightforge.adapters.providers.target import Target
from nightforge.adapters.providers.tool_names import complete_with_valid_names, with_own_names
from nightforge.environment import Environment
from nightforge.errors import CallFailed, NightforgeError, Stop, Transient, Unfinished
from nightforge.models import Ask, Model, Reply, Request, Usage
from nightforge.money.meter import Meter
from nightforge.money.prices import worst_case
from nightforge.results import now
from nightforge.settings import CallSettings

LEAST_ATTEMPTS, MOST_UNANSWERED = 3, 3
FIRST_DELAY, LONGEST_DELAY, LONGEST_RETRY_AFTER = 0.25, 30.0, 600.0
OUTAGE_CALLS, OUTAGE_ATTEMPTS = 3, 12
"""This many calls given up in a row are an outage; so are this many failed attempts in a row that use up a cap."""
_quiet_until: dict[str, float] = defaultdict(float)
"""A rate limit belongs to the provider, so every night in this process waits it out together."""


@dataclass(frozen=True)
class Service:
    """Something that is called and paid for."""

    name: str
    provider: str


@dataclass(frozen=True)
class Charge:
    """What one attempt cost, and its token counts for the ledger."""

    cost_usd: float | None
    details: dict[str, Any]


@dataclass(frozen=True)
class Completion:
    """A model's reply, with its cost and duration. Neither shows a night's cheaper tier: the ledger has the bill."""

    reply: Reply
    cost_usd: float | None
    seconds: float


class Ledger(Protocol):
    """Where each call and its cost are recorded."""

    def add(self, table: str, *rows: dict[str, Any]) -> None: ...

    async def sync(self) -> None:
        """Make what was added survive a power cut."""


class Route:
    """The way of one call to its model. This is the usual way: at once, at the standard tier."""

    def __init__(self) -> None:
        self.booking: dict[str, Any] = {}
        """The ledger's row for the attempt in flight."""
        self.waited = 0.0
        """The seconds of the last attempt that went on a cheaper tier, and say nothing of the model's latency."""

    def slot(self, slots: asyncio.Semaphore) -> AbstractAsyncContextManager[None]:
        return slots

    def paid_reply(self, target: Target) -> Reply | None:
        """A reply to this call that was paid for and booked before a restart."""
        return None

    def at_standard_tier(self, usage: Usage) -> Usage:
        """The usage as the agent's own users would be billed for it."""
        return usage

    async def send(self, target: Target, model: Model, request: Request) -> Reply:
        return await model.complete(request)


class ClientPool:
    """The connections to models, which callers with different meters can share."""

    def __init__(self, environment: Environment, settings: CallSettings, quirks: QuirkStore) -> None:
        self._environment, self.settings = environment, settings
        self.elsewhere: Callable[[Target], Model] | None = None
        """Makes the agent's attempts on other machines. The meter and the retries stay here."""
        self.route: Callable[[Target, str, Request, Callable[[], bool]], Route] = lambda *_: Route()
        """Chooses a call's route, given its model, role and request, and a test of whether calls have to stop."""
        self.before_closing: list[Callable[[], Awaitable[None]]] = []
        """What has to end while the connections are still open."""
        self.exits = AsyncExitStack()
        """What has to be closed when the calls are over."""
        self.slots = asyncio.Semaphore(settings.concurrency)
        self.quirks, self.limits = quirks, TokenLimits(quirks)
        self._models: dict[Target, Model] = {}

    def model(self, target: Target, role: str, has_files: bool = False) -> Model:
        """A call with attachments is made here, where their files are."""
        return (
            self.elsewhere(target) if self.elsewhere and role == "agent" and not has_files else self.own_model(target)
        )

    def own_model(self, target: Target) -> Model:
        if target not in self._models:
            self._models[target] = target.open(self._environment, self.settings.timeout)
            self.exits.push_async_callback(self._models[target].close)
        return self._models[target]

    async def close(self) -> None:
        async with self.exits:
            for end in self.before_closing:
                await end()


class MeteredClient:
    """Makes calls within a budget: reserves each one's worst case, records it, and retries."""

    def __init__(self, meter: Meter, ledger: Ledger, pool: ClientPool) -> None:
        self.meter, self.ledger, self.pool = meter, ledger, pool
        self.dearest_reservation = 0.0
        self._failed_attempts: Counter[Service] = Counter()
        self._failed_calls: Counter[Service] = Counter()
        self._fatal: NightforgeError | None = None

    def halt(self, error: NightforgeError) -> NightforgeError:
        """Make every call that has not been sent yet raise this."""
        self._fatal = error
        return error

    def asker(self, target: Target, role: str) -> Ask:
        async def ask(request: Request) -> Reply:
            return (await self.complete(target, role, request)).reply

        return ask

    async def complete(self, target: Target, role: str, request: Request) -> Completion:
        """Raises AgentFailed, with its cost, when the model was reached and gave no answer."""
        if request.attachments and not target.sees:
            raise CallFailed(f"{target} cannot take images or PDFs")
        request = replace(request, max_tokens=target.max_tokens or request.max_tokens)
        if target.sdk == "local":
            schema = target.reply_schema(request)
            request = replace(request, max_tokens=request.max_tokens or PLAIN_LIMITS[0], schema=schema)
        if request.max_tokens:
            completion = await self._complete(target, role, request)
        else:
            async with self.pool.limits.after_first_call(target, role):
                completion = await self._complete(target, role, request)
        require_answer(completion.reply, completion.cost_usd)
        return completion

    async def _complete(self, target: Target, role: str, request: Request) -> Completion:
        """Each attempt fits what is known of the model by then. A reply cut off at our own limit gets more room."""
        limits, quirks, tariff = self.pool.limits, self.pool.quirks, target.tariff
        fitted, sent, worst = target, request, None
        route = self.pool.route(target, role, request, lambda: bool(self.meter.stop_reason or self._fatal))

        def prepare() -> float | None:
            nonlocal fitted, sent, worst
            limit = request.max_tokens or limits.limit(target, role)
            fitted, sent = quirks.fit(target, replace(request, max_tokens=limit))
            priced = replace(sent, schema=target.reply_schema(sent))
            worst = worst_case(tariff, priced, limits.overrun(target), target.name) if tariff else None
            return worst

        def headroom() -> float:
            return tariff.worst(Usage(0, tokens)) if tariff and (tokens := limits.headroom(target)) else 0.0

        def gets_more_room() -> bool:
            return not request.max_tokens and limits.outgrow(target, role, sent.max_tokens or 0)

        async def attempt() -> tuple[Completion, Charge]:
            start = time.monotonic()
            try:
                with quirks.learning(fitted, sent):
                    model = self.pool.model(fitted, role, bool(sent.attachments))
                    reply = await complete_with_valid_names(partial(route.send, fitted, model), sent)
            except CallFailed as error:
                error.cost_usd = tariff(error.usage) if tariff and error.usage else None
                if isinstance(error, LimitSpent):
                    limits.observe(target, sent, Reply("", None, truncated=True))
                if isinstance(error, Transient) and request.stream and request.stream.text:
                    # What a reader has seen cannot be taken back.
                    raise CallFailed(f"{error}, in the middle of its reply", maybe_billed=True) from None
                raise
            cost = tariff(reply.usage) if tariff and reply.usage else worst
            charge = Charge(cost, reply.usage.billed if reply.usage else {})
            return completed(reply, time.monotonic() - start - route.waited), charge

        def completed(reply: Reply, seconds: float) -> Completion:
            limits.observe(target, sent, reply)
            return Completion(
                reply, tariff(route.at_standard_tier(reply.usage)) if tariff and reply.usage else worst, seconds
            )

        async def answer() -> Completion:
            if paid := route.paid_reply(target):
                prepare()
                return completed(with_own_names(paid, sent), 0.0)
            service = Service(str(target), target.service)
            return await self.call(service, role, prepare, attempt, headroom=headroom, route=route)

        while True:
            try:
                completion = await answer()
            except LimitSpent:
                if gets_more_room():
                    continue
                raise
            if request.max_tokens or not completion.reply.truncated:
                return completion
            if not gets_more_room():
                place = "in MODEL_CONFIG" if role == "agent" else "for it under `models`"
                why = completion.reply.failure or "the reply was too long"
                failure = f"{why}: {target} was cut off at {sent.max_tokens} tokens. Set max_tokens {place}."
                return replace(completion, reply=replace(completion.reply, failure=failure))

    async def call[T](
        self,
        service: Service,
        role: str,
        worst: Callable[[], float | None],
        attempt: Callable[[], Awaitable[tuple[T, Charge]]],
        lost: Callable[[], float | None] = lambda: None,
        headroom: Callable[[], float] = lambda: 0.0,
        route: Route | None = None,
    ) -> T:
        """Make a call, with retries.

        `worst` gives the most that an attempt can cost, and `lost` the cost of one that broke off. None is unknown.
        `headroom` gives what it might cost beyond that, on a server that does not keep to its token limit.
        """
        route = route or Route()
        async with route.slot(self.pool.slots):
            attempts, unanswered, waited = 0, 0, 0.0
            while True:
                await self._wait(_quiet_until[service.provider] - time.monotonic())
                await self.meter.wait_for_headroom(headroom())
                try:
                    result = await self._metered(service, role, worst(), attempt, lost, route)
                except Transient as error:
                    attempts, unanswered = attempts + 1, unanswered + error.maybe_billed
                    self._failed_attempts[service] += 1
                    patient = attempts < LEAST_ATTEMPTS or waited < self.pool.settings.patience
                    if not patient or unanswered >= MOST_UNANSWERED or (error.retry_after or 0) > LONGEST_RETRY_AFTER:
                        raise self._given_up(service, error, attempts) from None
                    delay = min(FIRST_DELAY * 2 ** min(attempts - 1, 10), LONGEST_DELAY) * random.uniform(0.75, 1)
                    if error.retry_after:
                        resume = time.monotonic() + error.retry_after
                        _quiet_until[service.provider] = max(_quiet_until[service.provider], resume)
                    waited += max(delay, error.retry_after or 0)
                    await self._wait(delay)
                else:
                    self._failed_attempts[service] = self._failed_calls[service] = 0
                    return result

    async def _metered[T](
        self,
        service: Service,
        role: str,
        worst: float | None,
        attempt: Callable[[], Awaitable[tuple[T, Charge]]],
        lost: Callable[[], float | None],
        route: Route,
    ) -> T:
        await self._reserve(service, worst or 0.0)
        # Until it is settled, a call stands in the ledger at its worst case: a crash cannot hide what was spent.
        row = {"id": uuid.uuid4().hex, "role": role, "model": service.name, "made_at": now()}
        status, charge, start = "unsent", Charge(0.0, {}), time.monotonic()
        try:
            if self._fatal:
                raise self._fatal
            route.booking = row | {"status": "lost", "cost_usd": worst}
            self.ledger.add("calls", route.booking)
            if worst:
                await self.ledger.sync()
            status, charge = "lost", Charge(worst, {})
            result, charge = await attempt()
            status = "done"
            return result
        except NightforgeError as error:
            if isinstance(error, CallFailed) and error.cost_usd is not None:
                status, charge = "done", Charge(error.cost_usd, error.usage.billed if error.usage else {})
            elif not (isinstance(error, CallFailed) and error.maybe_billed):
                status, charge = "refused", Charge(0.0, {})
            if isinstance(error, CallFailed):
                error.cost_usd = charge.cost_usd
            else:
                self.halt(error)
            raise
        finally:
            if status == "lost" and (known := lost()) is not None:
                charge = Charge(known, {})
            self.meter.settle(worst or 0.0, charge.cost_usd)
            outcome = {"status": status, "cost_usd": charge.cost_usd, "seconds": time.monotonic() - start}
            self.ledger.add("calls", row | outcome | charge.details)

    async def _reserve(self, service: Service, worst: float) -> None:
        if self._fatal:
            raise self._fatal
        self.dearest_reservation = max(self.dearest_reservation, worst)
        try:
            await self.meter.reserve(worst)
        except Stop as stop:
            if stop.reason in ("budget", "max_calls") and self._failed_attempts[service] >= OUTAGE_ATTEMPTS:
                raise Unfinished(f"{service.name} kept failing until the {stop.reason} cap was used up.") from None
            raise

    def _given_up(self, service: Service, error: Transient, attempts: int) -> NightforgeError:
        self._failed_calls[service] += 1
        if self._failed_calls[service] < OUTAGE_CALLS:
            return CallFailed(f"{error} (gave up after {attempts} attempts)")
        advice = "It keeps failing. Finished work is kept: run the same command again when it is back."
        return self.halt(Unfinished(f"{error}\n{advice}"))

    async def _wait(self, seconds: float) -> None:
        """Sleep, but not past a stop."""
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0 and not self.meter.stop_reason and not self._fatal:
            await asyncio.sleep(min(left, 0.25))
