"""An agent's nights and iterations as numbers. No user's or model's text is in them, so they can be shared."""

from datetime import datetime

from pydantic import BaseModel

from nightforge.results import Audit, Interval
from nightforge.services.project_view import AgentView, CachedHistory
from nightforge.stores.database import in_utc
from nightforge.stores.spec_scores import SpecScores, spec_scores

MOST_STEPS = 1000


class NightLine(BaseModel):
    """One night's outcome and scores."""

    id: str
    agent_id: str
    started_at: datetime
    outcome: str
    """How it ended or, until it has, `running`, `interrupted` or `abandoned`."""
    score_before: float | None
    score_after: float | None
    held_out: Audit | None
    commits: int | None
    withheld: int
    """Edits that the audit or the proof kept off the owner's branch."""
    iterations: int | None


class Step(BaseModel):
    """One iteration's decision and score."""

    iteration: int
    night_id: str
    made_at: datetime
    decision: str
    fate: str | None
    explored: bool
    score: float | None
    interval: Interval | None
    gain: float | None


class Timeline(BaseModel):
    """The data of an agent's score chart and table of nights."""

    agent_id: str
    standing: SpecScores
    nights: list[NightLine]
    steps: list[Step]
    """The latest thousand."""


def night_lines(reader: CachedHistory, agent_id: str | None, most: int) -> list[NightLine]:
    """Each agent's latest nights, oldest first."""
    rows = reader.select(
        """SELECT id, agent_id, started_at, coalesce(result->>'outcome', status) AS outcome,
                  result->'score_before' AS score_before, result->'score_after' AS score_after,
                  result->'held_out' AS held_out, result->'commits' AS commits, result->'iterations' AS iterations,
                  coalesce(result->'withheld', '0') AS withheld
           FROM (FROM nights WHERE agent_id = coalesce(?, agent_id)
                 QUALIFY row_number() OVER (PARTITION BY agent_id ORDER BY started_at DESC) <= ?)
           ORDER BY started_at""",
        *(agent_id, most),
    )
    lines = [NightLine.model_validate(in_utc(row)) for row in rows]
    for line in lines:
        if line.outcome == "running" and not reader.project.is_working_on(line.agent_id):
            line.outcome = "interrupted"
    return lines


def timeline(view: AgentView) -> Timeline:
    query = f"""SELECT {", ".join(f'"{name}"' for name in Step.model_fields)} FROM iterations WHERE agent_id = ?
                ORDER BY iteration DESC LIMIT {MOST_STEPS}"""
    with view.reader.batch():
        steps, nights = view.reader.select(query, view.agent_id), night_lines(view.reader, view.agent_id, 365)
        now = spec_scores(view.reader, view.spec)
    return Timeline(
        agent_id=view.agent_id, standing=now, nights=nights, steps=[Step(**in_utc(row)) for row in reversed(steps)]
    )
