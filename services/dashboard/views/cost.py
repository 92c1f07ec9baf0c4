"""What an agent's nights cost, and what that bought."""

from datetime import datetime

from pydantic import BaseModel

from nightforge.results import Point, pareto_front
from nightforge.services.project_view import AgentView
from nightforge.stores.database import in_utc

MOST_NIGHTS, MOST_ITERATIONS = 60, 100
_BILL = "count(*) AS calls, coalesce(sum(cost_usd), 0) AS cost_usd, bool_or(cost_usd IS NULL) AS unpriced"


class CallTotals(BaseModel):
    """The number and cost of some calls."""

    calls: int = 0
    cost_usd: float = 0.0
    unpriced: bool = False
    """Whether some calls have no known price, and are missing from the cost."""


class RoleBill(CallTotals):
    """The calls of one role: agent, judge or proposer."""

    role: str


class StepBill(RoleBill):
    """The calls of one role in one iteration."""

    iteration: int


class NightBill(CallTotals):
    """A night's calls, against its budget and its gain."""

    id: str
    started_at: datetime
    budget: float
    budget_left: float
    gain: float | None
    """Held-out points that it kept."""
    cost_per_point: float | None


class Costs(BaseModel):
    """The data of an agent's cost page."""

    roles: list[RoleBill]
    """Over all time, evaluations included."""
    iterations: list[StepBill]
    nights: list[NightBill]
    """Newest first."""
    cost_per_point: float | None
    """Over those of these nights that were audited, the fruitless ones included."""
    front: list[Point]
    """Among the specs of nights on the latest suite, those that no other beats on score, cost and latency."""


def costs(view: AgentView) -> Costs:
    reader, agent_id = view.reader, view.agent_id
    with reader.batch():
        roles = reader.select(f"SELECT role, {_BILL} FROM calls WHERE agent_id = ? GROUP BY ALL ORDER BY 1", agent_id)
        paid = reader.select(f"SELECT night_id, {_BILL} FROM calls WHERE agent_id = ? GROUP BY ALL", agent_id)
        steps = reader.select(
            f"""SELECT iteration, role, {_BILL} FROM calls WHERE agent_id = ? AND iteration > greatest(0, ?)
                GROUP BY ALL ORDER BY 1, 2""",
            *(agent_id, reader.last_iteration(agent_id) - MOST_ITERATIONS),
        )
        rows = reader.select(
            f"""SELECT id, started_at, suite, settings->'budget' AS budget, result->'held_out' AS audit,
                       result->>'outcome' AS outcome, result->'pareto' AS points
                FROM nights WHERE agent_id = ? ORDER BY started_at DESC LIMIT {MOST_NIGHTS}""",
            agent_id,
        )
    bills, nights = {row["night_id"]: CallTotals(**row) for row in paid}, []
    for row in rows:
        bill, audit = bills.get(row["id"], CallTotals()), row["audit"]
        gain = (audit["after"] - audit["before"]) * (row["outcome"] in ("improved", "unconfirmed")) if audit else None
        more = {"budget_left": max(0.0, row["budget"] - bill.cost_usd), "cost_per_point": _per_point([bill], gain)}
        nights.append(NightBill(**in_utc(row), **bill.model_dump(), **more, gain=gain))
    audited = [night for night in nights if night.gain is not None]
    points = [Point(**point) for row in rows if row["suite"] == rows[0]["suite"] for point in row["points"] or ()]
    return Costs(
        roles=list(map(RoleBill.model_validate, roles)),
        iterations=list(map(StepBill.model_validate, steps)),
        nights=nights,
        cost_per_point=_per_point([*audited], sum(night.gain or 0 for night in audited)),
        front=sorted(pareto_front(points), key=lambda point: -point.score),
    )


def _per_point(bills: list[CallTotals], gain: float | None) -> float | None:
    known = not any(bill.unpriced for bill in bills)
    return sum(bill.cost_usd for bill in bills) / gain if gain and gain > 0 and known else None
