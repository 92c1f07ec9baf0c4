"""/metrics: one organisation's agents, for Prometheus."""

from fastapi import APIRouter, Depends, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Counter, Gauge, generate_latest

from nightforge.errors import Refused
from nightforge.services.dashboard.access import State, limit_by_address
from nightforge.services.dashboard.views.fleet import fleet
from nightforge.services.web import bearer

router = APIRouter()
GAUGES = {
    "score": "The training estimate of the spec as it stands, from 0 to 100.",
    "held_out_score": "Its last held-out score.",
    "night_running": "1 while a night runs.",
    "last_night_start_seconds": "When the last night started, as a Unix time.",
    "review_waiting": "1 while commits wait for review.",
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
        for agent in fleet(project_view).agents:
            night = agent.last_night
            running = bool(night and night.outcome == "running")
            started = night.started_at.timestamp() if night else None
            values = agent.score, agent.held_out_score, running, started, agent.in_review
            for gauge, value in zip(gauges.values(), values, strict=True):
                if value is not None:
                    gauge.labels(name, agent.agent_id).set(value)
        with project_view.reader.batch():
            for row in project_view.reader.select(
                "SELECT agent_id, decision, count(*) AS n FROM iterations GROUP BY ALL"
            ):
                steps.labels(name, row["agent_id"], row["decision"]).inc(row["n"])
            for row in project_view.reader.select(
                "SELECT agent_id, role, count(*) n, sum(cost_usd) usd FROM calls GROUP BY ALL"
            ):
                calls.labels(name, row["agent_id"], row["role"]).inc(row["n"])
                cost.labels(name, row["agent_id"], row["role"]).inc(row["usd"] or 0)
    lines = generate_latest(registry).splitlines(keepends=True)
    return Response(
        b"".join(line for line in lines if b"_created" not in line[:45]), media_type=CONTENT_TYPE_PLAIN_0_0_4
    )
