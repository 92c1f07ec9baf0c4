"""An agent's nights and iterations as numbers. No cost or text is in them, so they can be shared."""

from datetime import datetime

from pydantic import BaseModel

from nightforge.results import Interval
from nightforge.services.project_view import AgentView
from nightforge.stores.database import in_utc
from nightforge.stores.kept_edits import EditState
from nightforge.stores.spec_scores import SpecScores
from nightforge.stores.standing import NightSummary

MOST_STEPS = 1000


class Step(BaseModel):
    """One iteration's decision and score."""

    iteration: int
    night_id: str
    made_at: datetime
    decision: str
    state: EditState | None
    """What has become of its edit, if that was kept."""
    explored: bool
    score: float | None
    interval: Interval | None
    gain: float | None


class Timeline(BaseModel):
    """The data of an agent's score chart and table of nights."""

    agent_id: str
    standing: SpecScores
    nights: list[NightSummary]
    steps: list[Step]
    """The latest thousand."""
    edits_tried: int
    edits_standing: int
    edits_in_review: int
    edits_unproven: int


def timeline(view: AgentView) -> Timeline:
    query = f"""SELECT iteration, night_id, made_at, decision, explored, score, "interval", gain FROM iterations
                WHERE agent_id = ? ORDER BY iteration DESC LIMIT {MOST_STEPS}"""
    with view.reader.batch():
        rows, standing = view.reader.select(query, view.agent_id), view.standing
    return Timeline(
        agent_id=view.agent_id,
        standing=standing.scores,
        nights=[night.summary for night in standing.nights],
        steps=[Step(**in_utc(row), state=standing.edits.get(row["iteration"])) for row in reversed(rows)],
        edits_tried=sum(night.tried for night in standing.nights),
        edits_standing=sum(state == "stands" for state in standing.edits.values()),
        edits_in_review=standing.edits_waiting(unproven=False),
        edits_unproven=standing.edits_waiting(unproven=True),
    )
