"""What an agent's nights cost, and what that bought."""

from collections.abc import Sequence

from pydantic import BaseModel

from nightforge.results import Point, pareto_front
from nightforge.services.project_view import AgentView
from nightforge.stores.history import History
from nightforge.stores.standing import NightStanding

MOST_ITERATIONS = 100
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


class NightBill(NightStanding):
    """A night's cost, against its budget and its gain."""

    budget_left: float | None
    cost_per_point: float | None


class Costs(BaseModel):
    """The data of an agent's cost page."""

    roles: list[RoleBill]
    """Over all time, evaluations included."""
    iterations: list[StepBill]
    """The latest hundred."""
    nights: list[NightBill]
    """Newest first."""
    cost_per_point: float | None
    """The cost of all nights over the held-out points that stand. A night whose gain is unknown is left out of both."""
    front: list[Point]
    """Among the spec and those that it came from, the ones that no other beats on score, cost and latency."""


def costs(view: AgentView) -> Costs:
    reader, agent_id = view.reader, view.agent_id
    with reader.batch():
        roles, nights = role_bills(reader, agent_id), view.standing.nights[::-1]
        steps = reader.select(
            f"""SELECT iteration, role, {_BILL} FROM calls SEMI JOIN iterations USING (night_id, iteration)
                WHERE agent_id = ? AND iteration > ? GROUP BY ALL ORDER BY 1, 2""",
            *(agent_id, reader.last_iteration(agent_id) - MOST_ITERATIONS),
        )
        points = _standing_points(view)
    return Costs(
        roles=roles,
        iterations=list(map(StepBill.model_validate, steps)),
        nights=[NightBill(**dict(n), budget_left=_left(n), cost_per_point=_per_point([n])) for n in nights],
        cost_per_point=_per_point([night for night in nights if night.gain is not None]),
        front=sorted(pareto_front(points), key=lambda point: -point.score),
    )


def role_bills(history: History, agent_id: str) -> list[RoleBill]:
    """All that an agent has cost, the nights of other clones included."""
    query = """SELECT role, sum(calls)::BIGINT AS calls, sum(known_cost) AS cost_usd, bool_or(unpriced) AS unpriced
               FROM bills WHERE agent_id = ? GROUP BY ALL ORDER BY 1"""
    return list(map(RoleBill.model_validate, history.select(query, agent_id)))


def _standing_points(view: AgentView) -> list[Point]:
    """Each spec's latest measurement on the latest suite, going back from today's through the nights that made it."""
    query = """SELECT id, result->'pareto' AS points FROM nights WHERE agent_id = ? AND result IS NOT NULL
               QUALIFY suite = arg_max(suite, started_at) OVER ()"""
    fronts, digest = {row["id"]: row["points"] for row in view.reader.select(query, view.agent_id)}, view.spec.digest
    latest = dict[int, Point]()
    stand = [number for number, state in view.standing.edits.items() if state == "stands"]
    for night in reversed(view.standing.nights):
        made_it = night.last_spec == digest and set(night.edits.values()) == {"stands"}
        if made_it or night.first_spec == digest:
            digest, stand = night.first_spec, [number for number in stand if number not in night.edits]
            for point in (Point(**point) for point in fronts.get(night.id) or () if made_it or not point["iteration"]):
                point.iteration = point.iteration or max(stand, default=0)  # a night's first spec is stored as 0
                latest.setdefault(point.iteration, point)
    return list(latest.values())


def _left(night: NightStanding) -> float | None:
    return None if night.budget is None else max(0.0, night.budget - night.cost_usd)


def _per_point(nights: Sequence[NightStanding]) -> float | None:
    gain, is_known = sum(night.gain or 0 for night in nights), not any(night.unpriced for night in nights)
    return sum(night.cost_usd for night in nights) / gain if gain > 0 and is_known else None
