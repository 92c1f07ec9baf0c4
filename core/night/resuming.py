"""Whether a night that was cut short is resumed, and whether the caps leave it enough to finish."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from nightforge.gate.audit import SHARE
from nightforge.results import now
from nightforge.stores.history import NightRecord, Spend
from nightforge.stores.night_state import RESUME_WITHIN, NightState
from nightforge.stores.publisher import Publisher
from nightforge.text import count, dollars


@dataclass(frozen=True)
class UnfinishedNight:
    """A night that was cut short, and what it has spent."""

    state: NightState
    record: NightRecord
    spent: Spend
    audit_begun: bool
    obstacle: str | None
    """Why it is not resumed, or None if it is."""

    @classmethod
    def find(cls, publisher: Publisher, suite: str, options: Mapping[str, Any]) -> UnfinishedNight | None:
        """The agent's unfinished night, as a night with this suite's digest and these options would find it."""
        history, state = publisher.store.history, publisher.store.load()
        nights = history.nights(state.agent_id) if state else []
        record = next((night for night in nights if state and night.id == state.night_id), None)
        if not state or not record or record.status == "finished":
            return None
        obstacles = {
            "a new one was asked for": options.get("fresh"),
            "it stopped over 12 hours ago": now() - state.saved_at >= RESUME_WITHIN,
        }
        if not publisher.store.has_landed(state):  # evidence holds only under what made it
            obstacles |= {
                "the spec has changed": state.start != publisher.starting_point()[0].texts,
                "the suite has changed": state.suite != suite,
                "the judge has changed": not same_judge(record, options),
            }
        spent = history.spend(record.id).get(record.id, Spend())
        audit_begun = None in history.spend(record.id, "iteration")
        return cls(state, record, spent, audit_begun, next((why for why, holds in obstacles.items() if holds), None))

    @property
    def progress(self) -> str:
        """Such as "3 iterations and 120 calls, cost $0.33"."""
        calls, cost = count(self.spent.calls, "call"), dollars(self.spent.cost_usd)
        return f"{count(self.state.iterations, 'iteration')} and {calls}, cost {cost}"

    def shortfall(self, budget: float, max_calls: int | None) -> str | None:
        """Why it could not be audited under these caps, if so. The caps that it ran under are always enough."""
        if self.state.audit or self.state.proof or self.state.landing:
            return None
        before, reserve = self.record.settings, 0.0 if self.audit_begun else SHARE
        if lowered_too_far(budget, before.get("budget"), self.spent.known_cost, reserve):
            used, cap = f"spent {dollars(self.spent.known_cost)}", f"a budget of {dollars(budget)}"
        elif lowered_too_far(max_calls, before.get("max_calls"), self.spent.calls, reserve):
            used, cap = f"made {count(self.spent.calls, 'call')}", f"a cap of {count(max_calls or 0, 'call')}"
        else:
            return None
        return f"The unfinished night of {self.state.agent_id} has {used}, so {cap} leaves too little to finish it."


def lowered_too_far(cap: float | None, before: float | None, used: float, reserve: float = SHARE) -> bool:
    """Whether a cap is below what it was, and has less left of it than the share that the audit needs."""
    return cap is not None and (before is None or cap < before) and used > (1 - reserve) * cap


def same_judge(record: NightRecord, options: Mapping[str, Any]) -> bool:
    return all(record.settings.get(name) == value for name, value in options.items() if "judge" in name)
