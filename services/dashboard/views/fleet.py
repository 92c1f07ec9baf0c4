"""Every agent of a project at a glance."""

from datetime import datetime, timedelta

from pydantic import BaseModel

from nightforge.errors import BadInput
from nightforge.results import now
from nightforge.services.dashboard.views.timeline import NightLine, night_lines
from nightforge.services.project_view import ProjectView
from nightforge.stores.publisher import review_ref
from nightforge.stores.repo import Repo
from nightforge.stores.spec_scores import spec_scores
from nightforge.stores.timetable import next_run, read_timetable
from nightforge.verse import Verse

TREND_NIGHTS, SPEND_DAYS = 30, 30


class AgentLine(BaseModel):
    """One agent's scores, spend and next run."""

    agent_id: str
    model: str
    score: float | None
    """The training estimate of the spec as it stands. None when no night has measured it."""
    held_out_score: float | None
    trend: list[float]
    last_night: NightLine | None
    spend_usd: float
    """Over the last 30 days, evaluations included."""
    unpriced: bool
    """Whether some calls have no known price, and are missing from the spend."""
    next_run: datetime | None
    waits_for_up: bool
    """Whether that run needs `nightforge up`, which is not running."""
    in_review: bool


class FleetOverview(BaseModel):
    """The data of a project's page: its agents, and which calls which."""

    agents: list[AgentLine]
    calls: list[tuple[str, str]]
    """Caller and callee, from AGENT_VERSE.md."""
    problems: list[str]


def fleet(project_view: ProjectView) -> FleetOverview:
    project, (views, problems) = project_view.project, project_view.agents()
    with project_view.reader.batch():
        nights = night_lines(project_view.reader, None, TREND_NIGHTS)
        standings = {agent_id: spec_scores(project_view.reader, view.spec) for agent_id, view in views.items()}
        bills = project_view.reader.select(
            """SELECT agent_id, coalesce(sum(cost_usd), 0) AS cost, bool_or(cost_usd IS NULL) AS unpriced
               FROM calls WHERE made_at >= ?::DATE GROUP BY 1""",
            (now() - timedelta(SPEND_DAYS)).date().isoformat(),
        )
    spend, calls = {row["agent_id"]: row for row in bills}, []
    timetable, is_up = read_timetable(project), project.is_locked("up")
    try:
        branches = Repo(project).run("for-each-ref", "--format=%(refname)", "refs/heads/nightforge/").split()
    except BadInput:
        branches = []
    try:
        for folder in dict.fromkeys(view.folder for view in views.values()):
            calls += Verse.find(folder, project.root).edges
    except BadInput as error:
        problems.append(str(error))
    lines = []
    for agent_id, view in views.items():
        own = [night for night in nights if night.agent_id == agent_id]
        scored = [night for night in own if night.score_after is not None]
        audit = standings[agent_id].audited
        due = [
            (next_run(s.cron, s.timezone), s.needs_up) for s in timetable if s.covers(project, view.folder, agent_id)
        ]
        line = AgentLine(
            agent_id=agent_id,
            model=view.spec.model or view.spec.config.framework,
            score=standings[agent_id].score,
            held_out_score=audit.score if audit else None,
            trend=[
                s for s in (*(n.score_before for n in scored[:1]), *(n.score_after for n in scored)) if s is not None
            ],
            last_night=own[-1] if own else None,
            spend_usd=spend.get(agent_id, {}).get("cost", 0.0),
            unpriced=spend.get(agent_id, {}).get("unpriced", False),
            next_run=min(due)[0] if due else None,
            waits_for_up=bool(due) and min(due)[1] and not is_up,
            in_review=review_ref(agent_id) in branches,
        )
        lines.append(line)
    return FleetOverview(agents=lines, calls=list(dict.fromkeys(calls)), problems=problems)
