"""What the history has measured of one exact spec.

An edit by hand leaves a spec without a score, and a revert or a rejected review brings the old one back.
"""

from datetime import datetime

from pydantic import BaseModel, ConfigDict

from nightforge.results import Audit, Interval
from nightforge.spec.document import Spec
from nightforge.stores.database import Database, in_utc


class Audited(BaseModel):
    """A spec's score on held-out cases."""

    model_config = ConfigDict(allow_inf_nan=False)

    score: float
    interval: Interval
    cases: int
    audited_at: datetime


class SpecScores(BaseModel):
    """One spec's latest training and held-out scores."""

    score: float | None
    """The latest training estimate."""
    audited: Audited | None


def spec_scores(history: Database, spec: Spec) -> SpecScores:
    query = """FROM (
        SELECT ended_at AS at_, if(first_spec = $2, score_before, score_after) AS score FROM (
            SELECT ended_at, first_spec,
                   unnest(from_json(result, '{"score_before": "DOUBLE", "score_after": "DOUBLE", "withheld": "INT"}'))
            FROM nights WHERE agent_id = $1 AND $2 IN (first_spec, last_spec) AND status = 'finished'
        ) WHERE first_spec = $2 OR coalesce(withheld, 0) = 0
        UNION ALL SELECT made_at, score FROM iterations WHERE agent_id = $1 AND candidate = $2 AND decision = 'commit'
    ) WHERE score IS NOT NULL ORDER BY at_ DESC LIMIT 1"""
    scores = history.select(query, spec.agent_id, spec.digest)
    return SpecScores(score=scores[0]["score"] if scores else None, audited=audited_score(history, spec))


def audited_score(history: Database, spec: Spec, suite: str | None = None) -> Audited | None:
    """With a suite's digest, only an audit on that suite counts."""
    query = """SELECT ended_at, first_spec = $2 AS is_first, result->'held_out' AS audit FROM nights
               WHERE agent_id = $1 AND $2 IN (first_spec, last_spec) AND ($3::VARCHAR IS NULL OR suite = $3)
               AND (result->>'$.held_out.after_interval') IS NOT NULL
               ORDER BY ended_at DESC LIMIT 1"""
    for row in map(in_utc, history.select(query, spec.agent_id, spec.digest, suite)):
        audit = Audit.model_validate(row["audit"])
        score, interval = (
            (audit.before, audit.before_interval) if row["is_first"] else (audit.after, audit.after_interval)
        )
        return Audited(score=score, interval=interval or (0, 100), cases=audit.cases, audited_at=row["ended_at"])
    return None
