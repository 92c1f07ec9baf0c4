"""How long a night can still afford to wait for cheaper replies."""

import math
import time

from nightforge.money.meter import Meter

USUAL_NIGHT = 8 * 3600.0
"""Stands in for the deadline of a night that has none."""
LEAST_KEPT = 0.25
"""The share of a phase's time that is never spent on waiting."""
CALLS_AT_ONCE = 4
"""About how many calls a night has in flight, on average, when it waits for no batch."""


class SpareTime:
    """The time before the deadline, less what the remaining calls would take at the standard tier."""

    def __init__(self, meter: Meter) -> None:
        self._meter, self._start, self._deadline, self._last_call = meter, time.time(), -math.inf, 0.0
        self._timed_calls, self._seconds = 0, 0.0

    def begin_phase(self, calls: float, deadline: float | None = None) -> None:
        """Start the search, or the audit and proof, which make about this many calls at most."""
        self._start, self._last_call = time.time(), self._meter.calls + calls
        if self._deadline < 0:
            self._deadline = deadline if deadline and deadline < math.inf else self._start + USUAL_NIGHT

    def observe(self, seconds: float) -> None:
        """Note how long a call took at the standard tier."""
        self._timed_calls, self._seconds = self._timed_calls + 1, self._seconds + seconds

    def to_deadline(self) -> float:
        return min(self._deadline, self._meter.deadline) - time.time()

    def left(self) -> float:
        """The seconds that may still be spent on waiting."""
        meter, left = self._meter, self.to_deadline()
        affordable = meter.money_left * meter.calls / meter.spent if meter.spent else math.inf
        calls = min(self._last_call - meter.calls, meter.calls_left, affordable)
        needed = calls / CALLS_AT_ONCE * self._seconds / max(1, self._timed_calls)
        return left - max(0.0, needed, LEAST_KEPT * (time.time() + left - self._start))
