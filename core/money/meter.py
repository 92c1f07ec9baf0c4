"""The meter: every call reserves its worst-case cost before it is sent, and settles after."""

import asyncio
import math
import threading
import time
from collections import deque

from nightforge.errors import Stop

POLL_SECONDS = 0.02
HOUR = 3600.0


class Meter:
    """Hard caps on money and calls. Meters of nights in different threads can share a fleet's as their parent."""

    def __init__(self, budget: float | None = None, max_calls: int | None = None, parent: Meter | None = None) -> None:
        self.budget = math.inf if budget is None else budget
        self.max_calls = math.inf if max_calls is None else max_calls
        self.parent = parent
        self.spent, self.calls = 0.0, 0
        self.unpriced = False
        """Whether any call's cost is unknown, so that `spent` is only a part of the bill."""
        self.deadline = math.inf
        """Only this meter's own calls stop at it."""
        self.hourly_limit = math.inf
        """Calls wait while the last hour's spend is above this."""
        self.stopped: str | None = None
        self._chain: list[Meter] = [self, *(parent._chain if parent else [])]
        self._lock: threading.Lock = parent._lock if parent else threading.Lock()
        self._reserved, self._in_flight = 0.0, 0
        self._aside, self._own_aside, self._calls_aside = 0.0, 0.0, 0
        self._hour: deque[tuple[float, float]] = deque()
        self._hour_spent = 0.0

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced else round(self.spent, 10)

    @property
    def money_left(self) -> float:
        return min(meter.budget - meter._aside - meter.spent for meter in self._chain)

    @property
    def calls_left(self) -> float:
        return min(meter.max_calls - meter._calls_aside - meter.calls for meter in self._chain)

    @property
    def stop_reason(self) -> str | None:
        """Why no call may start, whatever it costs."""
        asked = next((meter.stopped for meter in self._chain if meter.stopped), None)
        return asked or ("until" if time.time() >= self.deadline else None)

    @property
    def paused(self) -> bool:
        with self._lock:
            return any(meter._over_hourly_limit() for meter in self._chain)

    def set_aside(self, money: float, calls: int) -> None:
        """Keep this much back from the caps, in place of what was kept back before."""
        with self._lock:
            for meter in self._chain:
                meter._aside += money - self._own_aside
            self._own_aside, self._calls_aside = money, calls

    def carry(self, money: float, calls: int, unpriced: bool) -> None:
        """Count what was spent before a restart. A parent carries its own total."""
        with self._lock:
            self.spent, self.calls, self.unpriced = self.spent + money, self.calls + calls, self.unpriced or unpriced

    async def reserve(self, worst: float) -> None:
        """Count one call and hold its worst-case cost. Waits for calls in flight; raises Stop if that cannot help."""
        while not self._try_reserve(worst):
            await asyncio.sleep(POLL_SECONDS)

    async def wait_for_headroom(self, each: float) -> None:
        """Wait until one more call, and each in flight, could cost this much extra, or until none is in flight."""
        while each and any(
            meter._in_flight
            and meter.spent + meter._aside + meter._reserved + (meter._in_flight + 1) * each > meter.budget
            for meter in self._chain
        ):
            await asyncio.sleep(POLL_SECONDS)

    def settle(self, worst: float, cost: float | None) -> None:
        with self._lock:
            for meter in self._chain:
                meter._in_flight -= 1
                meter._reserved = meter._reserved - worst if meter._in_flight else 0.0
                meter.spent += cost or 0.0
                meter.unpriced |= cost is None
                if cost and meter.hourly_limit < math.inf:
                    meter._hour.append((time.monotonic(), cost))
                    meter._hour_spent += cost

    def _try_reserve(self, worst: float) -> bool:
        with self._lock:
            if reason := self.stop_reason:
                raise Stop(reason)
            if self.calls_left < 1:
                raise Stop("max_calls")
            if worst > self.money_left and (worst > 0 or self.money_left < -1e-9):
                raise Stop("budget")
            for meter in self._chain:
                crowded = meter.spent + meter._aside + meter._reserved + worst > meter.budget
                if (crowded and meter._in_flight and worst > 0) or meter._over_hourly_limit():
                    return False
            for meter in self._chain:
                meter._reserved += worst
                meter._in_flight += 1
                meter.calls += 1
            return True

    def _over_hourly_limit(self) -> bool:
        while self._hour and self._hour[0][0] < time.monotonic() - HOUR:
            self._hour_spent -= self._hour.popleft()[1]
        return bool(self._hour) and self._hour_spent > self.hourly_limit
