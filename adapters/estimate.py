"""Holding a cap over calls whose cost is known only afterwards."""

import asyncio
import math
from collections.abc import Awaitable, Callable

from nightforge.adapters.client import Charge, MeteredClient, Service
from nightforge.errors import Stop

MARGIN = 2.0


class Estimate:
    """Under a cap, calls go one at a time until one has shown a cost. Each then reserves twice the dearest so far.

    For a served agent, `most` bounds the reservation, and a call that reports no cost is charged what it reserved.
    A call whose worst case is known reserves that, until a server passes it by reasoning beyond its token limit.
    """

    def __init__(self, service: Service, role: str, first: float | None = None, most: float = math.inf) -> None:
        self._service, self._role, self._most = service, role, most
        self._dearest, self._learnt = first, first is not None
        self._overrun: float | None = None
        self._learning = asyncio.Lock()

    @property
    def reservation(self) -> float | None:
        return None if self._dearest is None else max(self._dearest, min(MARGIN * self._dearest, self._most))

    async def call[T](
        self, client: MeteredClient, attempt: Callable[[], Awaitable[tuple[T, Charge]]], worst: float | None = None
    ) -> T:
        async def learning() -> tuple[T, Charge]:
            result, charge = await attempt()
            self._learnt = True
            if worst:
                self._overrun = max(self._overrun or 0.0, (charge.cost_usd or 0.0) - worst)
            if charge.cost_usd is not None:
                self._dearest = max(self._dearest or 0.0, charge.cost_usd)
            elif self._most < math.inf:
                charge = Charge(self.reservation if worst is None else worst, charge.details)
            return result, charge

        def reservation() -> float | None:
            if worst is None and self.reservation is None and client.meter.money_left <= 0:
                raise Stop("budget")
            if worst is None:
                return self.reservation
            return MARGIN * (worst + self._overrun) if self._overrun else worst

        def goes_alone() -> bool:
            return not self._learnt if worst is None else worst > 0 and self._overrun is None

        if goes_alone() and client.meter.money_left < math.inf:
            async with self._learning:
                if goes_alone():
                    return await client.call(self._service, self._role, reservation, learning)
        return await client.call(self._service, self._role, reservation, learning)
