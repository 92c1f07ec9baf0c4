"""How a night's caps are shared between the search and the audit."""

from __future__ import annotations

import math
import time
from collections.abc import Iterable

from nightforge.gate.audit import SHARE, audit_repeats
from nightforge.money.meter import Meter
from nightforge.scoring.harness import CaseRun, Harness

PLENTY = 10**6


class BudgetSplit:
    """Keeps the audit's share of the caps back, and says how many runs the search may still make."""

    def __init__(self, harness: Harness, deadline: float | None) -> None:
        agent, self._client = harness.agent, harness.client
        self._meter: Meter = harness.meter
        self._deadline, self._start = deadline or math.inf, time.time()
        self._concurrency = agent.settings.concurrency
        training, held_out = agent.suite.training, agent.suite.unseen
        self._calls_per_run = sum(map(agent.calls_per_run, training)) / len(training)
        self._calls_per_audit_run = max(map(agent.calls_per_run, held_out), default=1)
        self.repeats = audit_repeats(len(held_out), self._meter.max_calls / self._calls_per_audit_run)
        self._audit_runs = 2 * len(held_out) * self.repeats
        self._runs, self._cost, self._seconds, self._rounds = 0, 0.0, 0.0, 0
        self._keep_back()

    def record(self, case_runs: Iterable[CaseRun], cost: float, seconds: float) -> None:
        """Learn what a run costs from a round that cost this much, judging included."""
        if paid := sum(not case_run.cached and not case_run.stopped for case_run in case_runs):
            self._runs, self._cost, self._seconds = self._runs + paid, self._cost + cost, self._seconds + seconds
            self._rounds += math.ceil(paid / self._concurrency)
            self._keep_back()

    def runs_left(self) -> int:
        return max(0, int(min(PLENTY, *self._runs_by_cap().values())))

    def binding_cap(self) -> str:
        by_cap = self._runs_by_cap()
        return min(by_cap, key=by_cap.__getitem__)

    def open_audit(self) -> int:
        """Release the audit's share, and say how many runs it buys. Its time was kept back, so no deadline cuts it."""
        self._meter.set_aside(0.0, 0)
        self._meter.deadline = math.inf
        spare = min(SHARE * self._meter.budget, self._meter.money_left - self._client.dearest_reservation)
        money = max(0.0, spare) / self._cost_per_run if self._cost_per_run else math.inf
        return int(min(self._audit_runs, money, SHARE * self._meter.max_calls / self._calls_per_audit_run))

    @property
    def _cost_per_run(self) -> float:
        return self._cost / self._runs if self._runs else 0.0

    def _runs_by_cap(self) -> dict[str, float]:
        money = self._meter.money_left - self._client.dearest_reservation
        return {
            "budget": money / self._cost_per_run + 1 if self._cost_per_run else math.inf,
            "max_calls": self._meter.calls_left / self._calls_per_run,
        }

    def _keep_back(self) -> None:
        """A fifth more than the estimate, since an improved spec is usually a longer one."""
        if not self._audit_runs:
            self._meter.deadline = self._deadline
            return
        money = 1.2 * self._audit_runs * self._cost_per_run + self._client.dearest_reservation
        money = money if self._runs else math.inf  # nothing is known yet of what a run costs
        calls = min(SHARE * self._meter.max_calls, self._audit_runs * self._calls_per_audit_run)
        self._meter.set_aside(min(SHARE * self._meter.budget, money), int(calls))
        seconds = 2 * self._seconds / max(1, self._rounds) * math.ceil(self._audit_runs / self._concurrency)
        self._meter.deadline = self._deadline - min(seconds, SHARE * (self._deadline - self._start))
