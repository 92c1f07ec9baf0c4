"""/metrics: one organisation's agents, for Prometheus."""

from fastapi import APIRouter, Depends, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Counter, Gauge, generate_latest

from nightforge.errors import Refused
from nightforge.services.dashboard.access import State, limit_by_address
from nightforge.services.dashboard.views.cost import role_bills
from nightforge.services.web import bearer
from nightforge.stores.standing import Standing, standings

router = APIRouter()
GAUGES = {
    "score": "The training estimate of the spec as it stands, from 0 to 100.",
    "held_out_score": "Its last held-out score.",
    "night_running": "1 while a night runs.",
    "last_night_start_seconds": "When the last night started, as a Unix time.",
    "last_night_failed": "1 if it failed.",
    "last_night_stopped": "1 if somebody stopped it.",
    "last_night_gain": "Its held-out points that stand.",
    "last_night_cost_usd": "Its known cost.",
    "review_waiting": "1 while edits wait for review.",
    "unproven_waiting": "1 while unproven edits wait.",
}


@router.get("/metrics", dependencies=[Depends(limit_by_address)], response_class=Response)
def metrics(state: State, request: Request) -> Response:
    """Takes a metrics token as its bearer."""
    if not (token := state.credentials.find(bearer(request) or "", "metrics")):
        raise Refused("unauthenticated", "This takes a metrics token. Make one: nightforge team metrics-token")
    registry, who = CollectorRegistry(), ["project", "agent"]
    gauges = {name: Gauge(f"nightforge_{name}", text, who, registry=registry) for name, text in GAUGES.items()}
    steps = Counter("nightforge_iterations", "Edits tried.", [*who, "decision"], registry=registry)
    calls = Counter("nightforge_calls", "Model calls.", [*who, "role"], registry=registry)
    cost = Counter("nightforge_cost_usd", "Their known cost.", [*who, "role"], registry=registry)
    for name in (name for name, project in state.team.projects(token.organisation).items() if project.root.is_dir()):
        project_view = state.project_view(token.organisation, name)
        reader, specs = project_view.reader, [view.spec for view in project_view.agents()[0].values()]
        with reader.batch():
            for agent_id, standing in standings(reader, specs).items():
                for gauge, value in _gauge_values(standing).items():
                    if value is not None:
                        gauges[gauge].labels(name, agent_id).set(value)
                for bill in role_bills(reader, agent_id):
                    calls.labels(name, agent_id, bill.role).inc(bill.calls)
                    cost.labels(name, agent_id, bill.role).inc(bill.cost_usd)
            for row in reader.select("SELECT agent_id, decision, count(*) AS n FROM iterations GROUP BY ALL"):
                steps.labels(name, row["agent_id"], row["decision"]).inc(row["n"])
    lines = generate_latest(registry).splitlines(keepends=True)
    return Response(
        b"".join(line for line in lines if b"_created" not in line[:45]), media_type=CONTENT_TYPE_PLAIN_0_0_4
    )


def _gauge_values(standing: Standing) -> dict[str, float | None]:
    scores, night = standing.scores, standing.last_night
    values: dict[str, float | None] = {
        "score": scores.score,
        "held_out_score": scores.audited.score if scores.audited else None,
        "night_running": bool(night and night.status == "running"),
        "review_waiting": standing.edits_waiting(unproven=False) > 0,
        "unproven_waiting": standing.edits_waiting(unproven=True) > 0,
    }
    if night:
        values |= {
            "last_night_start_seconds": night.started_at.timestamp(),
            "last_night_failed": night.status == "failed",
            "last_night_stopped": night.status == "stopped",
            "last_night_gain": night.gain,
            "last_night_cost_usd": night.cost_usd,
        }
    return values
