"""Every agent of a project at a glance."""

from __future__ import annotations

from datetime import datetime, timedelta

from pydantic import BaseModel

from nightforge.errors import BadInput
from nightforge.results import now
from nightforge.services.dashboard.views.timeline import NightLine, night_lines
from nightforge.services.site import Site
from nightforge.services.standing import standing
from nightforge.stores.publisher import review_ref
from nightforge.stores.repo import Repo
from nightforge.stores.timetable import next_run, read_slots
from nightforge.verse import Verse

TREND_NIGHTS, SPEND_DAYS = 30, 30


class AgentLine(BaseModel):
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


class Fleet(BaseModel):
    agents: list[AgentLine]
    calls: list[tuple[str, str]]
    """Caller and callee, from AGENT_VERSE.md."""
    problems: list[str]


def fleet(site: Site) -> Fleet:
    project, (places, problems) = site.project, site.agents()
    with site.reader.batch():
        nights = night_lines(site.reader, None, TREND_NIGHTS)
        standings = {agent_id: standing(site.reader, place.spec) for agent_id, place in places.items()}
        bills = site.reader.select(
            """SELECT agent_id, coalesce(sum(cost_usd), 0) AS cost, bool_or(cost_usd IS NULL) AS unpriced
               FROM calls WHERE made_at >= ?::DATE GROUP BY 1""",
            (now() - timedelta(SPEND_DAYS)).date().isoformat(),
        )
    spend, slots, is_up, calls = (
        {row["agent_id"]: row for row in bills},
        read_slots(project),
        project.is_locked("up"),
        [],
    )
    try:
        branches = Repo(project).run("for-each-ref", "--format=%(refname)", "refs/heads/nightforge/").split()
    except BadInput:
        branches = []
    try:
        for folder in dict.fromkeys(place.folder for place in places.values()):
            calls += Verse.find(folder, project.root).edges
    except BadInput as error:
        problems.append(str(error))
    lines = []
    for agent_id, place in places.items():
        own = [night for night in nights if night.agent_id == agent_id]
        scored = [night for night in own if night.score_after is not None]
        audit = standings[agent_id].audited
        due = [(next_run(s.cron, s.timezone), s.needs_up) for s in slots if s.covers(project, place.folder, agent_id)]
        line = AgentLine(
            agent_id=agent_id,
            model=place.spec.model or place.spec.config.framework,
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
    return Fleet(agents=lines, calls=list(dict.fromkeys(calls)), problems=problems)
