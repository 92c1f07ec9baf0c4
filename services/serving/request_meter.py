"""A served task's budget. Each call reserves its worst case from the grant, on disk, before it is sent."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from nightforge.errors import Refused, Stop
from nightforge.models import Usage
from nightforge.money.meter import POLL_SECONDS, Meter
from nightforge.services.serving.storage.tasks import TaskStore
from nightforge.text import dollars


class RequestMeter(Meter):
    """A served task's meter and ledger, which charge its grant and ask for approval above a threshold."""

    def __init__(
        self,
        tasks: TaskStore,
        task_id: str,
        grant_id: str,
        budget: float,
        parent: RequestMeter | None,
        threshold: float | None,
        approved: Callable[[str], Awaitable[bool]],
    ) -> None:
        super().__init__(budget, parent=parent)
        self._tasks, self._task_id, self._grant_id = tasks, task_id, grant_id
        self._meters: list[RequestMeter] = [self, *(parent._meters if parent else [])]
        self._threshold, self._approved, self._asking = threshold, approved, asyncio.Lock()
        self.usage, self.has_called = Usage(), False

    def to_spend(self) -> float:
        """What is left of the request's budgets and the grant, and below any threshold not yet approved."""
        unasked = [meter._threshold - meter.spent for meter in self._meters if meter._threshold is not None]
        return min([self.money_left, self._tasks.left(self._grant_id), *unasked])

    async def reserve(self, worst: float) -> None:
        if worst and worst > self.money_left:
            raise self._refusal(worst, self.money_left, "The request's budget")
        for meter in self._meters:
            await meter._await_approval(worst)
        try:
            await super().reserve(worst)
        except Stop:
            raise self._refusal(worst, self.money_left, "The request's budget") from None
        try:
            while not self._hold(worst):
                await asyncio.sleep(POLL_SECONDS)
        except BaseException:
            super().settle(worst, 0.0)
            raise

    def settle(self, worst: float, cost: float | None) -> None:
        super().settle(worst, cost)
        with self._tasks.store.transaction():
            self._tasks.book(self._task_id, self._grant_id, (cost or 0.0) - worst, -worst)

    def add(self, table: str, *rows: dict[str, Any]) -> None:
        self.has_called = True
        for row in rows:
            self.usage += Usage(row.get("input_tokens", 0), row.get("output_tokens", 0))
            self._tasks.note_call(self._task_id, row)

    async def sync(self) -> None:
        await self._tasks.sync()

    async def _await_approval(self, worst: float) -> None:
        """One approval lifts the threshold for the rest of the task."""
        async with self._asking:
            total = self.spent + self._reserved + worst
            if self._threshold is not None and total > self._threshold:
                what = f"spend up to {dollars(total)}, and then up to {dollars(self.budget)}"
                if not await self._approved(what):
                    raise Refused("forbidden", f"Spending over {dollars(self._threshold)} was not approved.")
                self._threshold = None

    def _hold(self, worst: float) -> bool:
        """False when it has to wait for the grant's other calls to settle."""
        with self._tasks.store.transaction():
            left = self._tasks.left(self._grant_id)
            if fits := left > 0 and round(worst, 10) <= left:
                self._tasks.book(self._task_id, self._grant_id, worst, worst)
            else:
                held = self._tasks.held(self._grant_id)
                if not held or worst > left + held + 1e-10:
                    raise self._refusal(worst, left + held, "The grant")
        return fits

    def _refusal(self, worst: float, left: float, what: str) -> Refused:
        return Refused(
            "over_budget", f"{what} has {dollars(max(0.0, left))} left, and a call may cost {dollars(worst)}."
        )
