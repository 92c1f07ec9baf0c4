"""Every agent of a project at a glance: what last night did and cost, and what needs its owner."""

from datetime import datetime, timedelta

from pydantic import BaseModel, computed_field

from nightforge.errors import BadInput
from nightforge.results import now
from nightforge.services.project_view import ProjectView
from nightforge.stores.kept_edits import WaitingBranch
from nightforge.stores.standing import NightStanding, Standing, standings
from nightforge.stores.timetable import next_run, read_timetable
from nightforge.verse import Verse

TREND_NIGHTS, SPEND_DAYS = 30, 30


class AgentLine(BaseModel):
    """One agent's last night, scores, spend and next run."""

    agent_id: str
    model: str
    score: float | None
    """The training estimate of the spec as it stands. None when no night has measured it."""
    held_out_score: float | None
    trend: list[float]
    last_night: NightStanding | None
    waiting: list[WaitingBranch]
    spend_usd: float
    """Over the last 30 days, evaluations included."""
    unpriced: bool
    """Whether some calls have no known price, and are missing from the spend."""
    next_run: datetime | None
    waits_for_up: bool
    """Whether that run needs `nightforge up`, which is not running."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def needs_owner(self) -> bool:
        """Whether edits wait for review, or the last night did not finish. The next night takes up unproven edits."""
        unfinished = self.last_night and self.last_night.status in ("failed", "stopped")
        return bool(unfinished) or any(not branch.unproven or branch.offers for branch in self.waiting)


class FleetOverview(BaseModel):
    """The data of a project's page: its agents, and which calls which."""

    agents: list[AgentLine]
    """First those that need their owner."""
    calls: list[tuple[str, str]]
    """Caller and callee, from AGENT_VERSE.md."""
    problems: list[str]


def fleet(project_view: ProjectView) -> FleetOverview:
    project, (views, problems) = project_view.project, project_view.agents()
    since = (now() - timedelta(SPEND_DAYS)).date()
    with project_view.reader.batch():
        found = standings(project_view.reader, [view.spec for view in views.values()])
        bills = project_view.reader.select(
            """SELECT agent_id, coalesce(sum(cost_usd), 0) AS cost, bool_or(cost_usd IS NULL) AS unpriced
               FROM (SELECT agent_id, cost_usd, made_at FROM calls
                     UNION ALL SELECT nights.agent_id, if(unpriced, NULL, known_cost), started_at
                     FROM imported_bills JOIN nights ON nights.id = night_id)
               WHERE made_at >= ?::DATE GROUP BY 1""",
            since.isoformat(),
        )
    spend, calls = {row["agent_id"]: row for row in bills}, []
    timetable, is_up = read_timetable(project), project.is_locked("up")
    try:
        for folder in dict.fromkeys(view.folder for view in views.values()):
            calls += Verse.find(folder, project.root).edges
    except BadInput as error:
        problems.append(str(error))
    lines = []
    for agent_id, view in views.items():
        standing, bill = found[agent_id], spend.get(agent_id, {"cost": 0.0, "unpriced": False})
        due = [
            (next_run(s.cron, s.timezone), s.needs_up) for s in timetable if s.covers(project, view.folder, agent_id)
        ]
        line = AgentLine(
            agent_id=agent_id,
            model=view.spec.model or view.spec.config.framework,
            score=standing.scores.score,
            held_out_score=standing.scores.audited.score if standing.scores.audited else None,
            trend=_trend(standing),
            last_night=standing.last_night,
            waiting=standing.waiting,
            spend_usd=bill["cost"],
            unpriced=bill["unpriced"],
            next_run=min(due)[0] if due else None,
            waits_for_up=bool(due) and min(due)[1] and not is_up,
        )
        lines.append(line)
    lines.sort(key=lambda line: not line.needs_owner)
    return FleetOverview(agents=lines, calls=list(dict.fromkeys(calls)), problems=problems)


def _trend(standing: Standing) -> list[float]:
    """The training estimate before each night whose edits stand or that kept none, and then today's."""
    nights = [night for night in standing.nights if not night.edits or "stands" in night.edits.values()]
    scores = [*(night.score_before for night in nights[-TREND_NIGHTS:]), standing.scores.score]
    return [score for score in scores if score is not None]
