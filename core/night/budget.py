"""How a night's caps are shared between the search, the audit and the proof."""

import math
import time
from collections.abc import Iterable

from nightforge.gate.audit import SHARE, audit_repeats
from nightforge.money.meter import Meter
from nightforge.scoring.harness import CaseRun, Harness

PLENTY = 10**6
SLOW_SECONDS = 1.0


class BudgetSplit:
    """Keeps the shares of the audit and the proof back, and says how many runs the search may still make."""

    def __init__(self, harness: Harness, deadline: float | None) -> None:
        agent, self._client = harness.agent, harness.client
        self._meter: Meter = harness.meter
        self._tiers = harness.tiers
        self._deadline, self._start = deadline or math.inf, time.time()
        self._concurrency = agent.settings.concurrency
        training, held_out = agent.suite.training, agent.suite.unseen
        self._calls_per_run = sum(map(agent.calls_per_run, training)) / len(training)
        self._calls_per_audit_run = max(map(agent.calls_per_run, held_out), default=1)
        self.repeats = audit_repeats(len(held_out), self._meter.max_calls / self._calls_per_audit_run)
        self._audit_runs = 2 * len(held_out) * self.repeats
        self._runs, self._cost, self._seconds, self._rounds = 0, 0.0, 0.0, 0
        self._agent_seconds = 0.0
        self._harness, self._prepaid_runs = harness, 0
        self.proof_runs = 0
        """The runs that the search leaves for checking the guards and for the proof."""
        self._keep_back()

    def record(self, case_runs: Iterable[CaseRun], cost: float, seconds: float) -> None:
        """Learn what a run costs from a round that cost this much, judging included, at full price."""
        made = [one.run for one in case_runs if not one.cached and not one.stopped]
        if paid := len(made):
            self._agent_seconds += sum(run.seconds for run in made)
            self._runs, self._cost, self._seconds = self._runs + paid, self._cost + cost, self._seconds + seconds
            self._rounds += math.ceil(paid / self._concurrency)
            self._keep_back()

    def runs_left(self) -> int:
        return max(0, int(min(PLENTY, *self._runs_by_cap().values())) - self.proof_runs) + self._still_prepaid

    @property
    def calls_are_slow(self) -> bool:
        """Whether the night spends most of its time waiting for the agent."""
        return self._runs > 0 and self._agent_seconds / self._runs > SLOW_SECONDS

    def runs_in_all(self) -> int:
        """Those made in this process and those left, without the audit's."""
        return self._runs + self.runs_left() + self.proof_runs

    def binding_cap(self) -> str:
        by_cap = self._runs_by_cap()
        return min(by_cap, key=by_cap.__getitem__)

    def in_runs(self, calls: int, cost: float) -> float:
        """What some calls take from the nearest cap, in runs."""
        by_money = self.binding_cap() == "budget" and self._cost_per_run
        return self._tiers.full_price_factor * cost / self._cost_per_run if by_money else calls / self._calls_per_run

    def keep_for_proof(self, runs: int) -> None:
        self.proof_runs = runs
        self._keep_back()

    def end_search(self) -> None:
        """Release the proof's share. Its time and the audit's were kept back, so no deadline cuts them."""
        self._deadline = math.inf
        self._tiers.spare.begin_phase((self._audit_runs + self.proof_runs) * self._calls_per_run)
        self.keep_for_proof(0)

    def open_audit(self, prepaid_calls: int) -> int:
        """Release the audit's share, and say how many runs it buys.

        `prepaid_calls` went into the audit and the proof before the night was cut short. Those runs cost nothing now.
        """
        self._prepaid_runs = int(prepaid_calls / self._calls_per_run)
        audit_runs, self._audit_runs = self._audit_runs, 0
        self.end_search()
        spare = min(SHARE * self._meter.budget, self._meter.money_left - self._client.dearest_reservation)
        money = max(0.0, spare) / self._cost_per_run + self._prepaid_runs if self._cost_per_run else math.inf
        return int(min(audit_runs, money, SHARE * self._meter.max_calls / self._calls_per_audit_run))

    @property
    def _still_prepaid(self) -> int:
        return max(0, self._prepaid_runs - self._harness.reused)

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
        money = 1.2 * self._audit_runs * self._cost_per_run + self._client.dearest_reservation
        money = money if self._runs else math.inf  # nothing is known yet of what a run costs
        calls = min(SHARE * self._meter.max_calls, self._audit_runs * self._calls_per_audit_run)
        self._meter.set_aside(min(SHARE * self._meter.budget, money) if self._audit_runs else 0.0, int(calls))
        rounds = math.ceil((self._audit_runs + self.proof_runs) / self._concurrency)
        seconds = 2 * self._seconds / max(1, self._rounds) * rounds
        self._meter.deadline = self._deadline - min(seconds, SHARE * (self._deadline - self._start))
