"""The questions that the product asks of its history."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import BaseModel

from nightforge.results import Iteration, NightResult
from nightforge.spec.edit import Edit
from nightforge.stores.database import AMONG, Database, Row, in_utc

KILLED = "Its process was killed, or the machine went down."
"""The error of a night that could not record its own end."""


class NightRecord(BaseModel):
    """A row of the table `nights`."""

    id: str
    agent_id: str
    status: str
    """running, interrupted, abandoned or finished."""
    error: str | None = None
    """Why it failed. An interrupted night without one was stopped on purpose."""
    started_at: datetime
    ended_at: datetime | None = None
    settings: dict[str, Any]
    suite: str
    first_spec: str
    last_spec: str
    spec_size: int
    flow_run_id: str | None = None
    result: NightResult | None = None


@dataclass(frozen=True)
class Spend:
    """Some calls, and what they cost."""

    calls: int = 0
    known_cost: float = 0.0
    unpriced: bool = False

    @property
    def cost_usd(self) -> float | None:
        return None if self.unpriced else self.known_cost


class History(Database):
    """Every night, iteration, run, verdict and call of a project."""

    def batch(self) -> AbstractContextManager[None]:
        """Marks queries that belong together, for a reader that can share one opening of the file among them."""
        return nullcontext()

    def save(self, record: NightRecord) -> None:
        self.working.add([("nights", record.model_dump())])

    def nights(self, agent_id: str) -> list[NightRecord]:
        """Oldest first."""
        rows = self.select("SELECT * FROM nights WHERE agent_id = ? ORDER BY started_at", agent_id)
        return [NightRecord.model_validate(in_utc(row)) for row in rows]

    def iterations(self, agent_id: str, after: int = 0, night_id: str | None = None) -> list[Iteration]:
        query = """SELECT * FROM iterations WHERE agent_id = ? AND iteration > ? AND night_id = coalesce(?, night_id)
                   ORDER BY iteration"""
        return [Iteration.model_validate(in_utc(row)) for row in self.select(query, agent_id, after, night_id)]

    def offers(self, to: str, most: int) -> list[Iteration]:
        """Other agents' latest edits that are offered as hints and still stand."""
        query = """FROM iterations WHERE offered AND coalesce(fate, 'unaudited') = 'unaudited' AND agent_id != ?
                   ORDER BY made_at DESC LIMIT ?"""
        return [Iteration.model_validate(in_utc(row)) for row in self.select(query, to, most)]

    def grounds(self, agents: Collection[str]) -> dict[str, tuple[str, list[str]]]:
        rows = self.select(f"FROM grounds WHERE agent_id {AMONG}", json.dumps(list(agents)))
        return {row["key"]: (row["settings"], row["lines"]) for row in rows}

    def last_iteration(self, agent_id: str) -> int:
        rows = self.select("SELECT max(iteration) AS last FROM iterations WHERE agent_id = ?", agent_id)
        return int(rows[0]["last"] or 0) if rows else 0

    def rename_commits(self, renamed: Mapping[str, str], fate: str | None) -> None:
        """Record the landing of unaudited commits: the id that each has on its branch, and its fate."""
        with self.connect() as connection:
            for old, new in renamed.items():
                connection.execute(
                    """UPDATE iterations SET "commit" = ?, fate = ? WHERE "commit" = ? AND fate = 'unaudited'""",
                    [new, fate, old],
                )

    def set_fate(self, commits: Collection[str], fate: str | None) -> None:
        self.execute(f'UPDATE iterations SET fate = ? WHERE "commit" {AMONG}', fate, json.dumps(list(commits)))

    def proposal(self, night_id: str, iteration: int) -> Edit | None:
        rows = self.select("SELECT edit FROM proposals WHERE night_id = ? AND iteration = ?", night_id, iteration)
        return Edit.model_validate(rows[0]["edit"]) if rows else None

    def spend(self, night_id: str, by: str = "night_id") -> dict[Any, Spend]:
        """A night's calls and their cost, grouped by one column of the ledger."""
        return self._spend(by, "night_id = ?", night_id)

    def bills(self, agent_id: str) -> dict[str, dict[str, Spend]]:
        """What each night spent, by role. Nights of other clones are among them."""
        found = defaultdict[str, dict[str, Spend]](dict)
        for row in self.select("FROM bills WHERE agent_id = ? AND night_id IS NOT NULL ORDER BY role", agent_id):
            found[row["night_id"]][row["role"]] = Spend(row["calls"], row["known_cost"], row["unpriced"])
        return found

    def usual_calls(self, agent_id: str) -> list[Row]:
        """The mean cost and seconds of an agent's latest calls, for each role and model, newest first."""
        return self.select(
            """SELECT role, model, avg(cost_usd) AS cost_usd, avg(seconds) AS seconds
               FROM (FROM calls WHERE agent_id = ? AND status = 'done' ORDER BY made_at DESC LIMIT 5000)
               GROUP BY role, model ORDER BY max(made_at) DESC""",
            agent_id,
        )

    def spend_since(self, start: datetime, improved: Collection[str], evaluated: Collection[str]) -> Spend:
        """The calls of some agents' nights, and of other agents' evaluations."""
        where = f"made_at >= ?::TIMESTAMP AND if(night_id IS NOT NULL, agent_id {AMONG}, agent_id {AMONG})"
        agents = json.dumps(list(improved)), json.dumps(list(evaluated))
        return self._spend("true", where, start.isoformat(), *agents).get(True, Spend())

    def _spend(self, by: str, where: str, *parameters: Any) -> dict[Any, Spend]:
        rows = self.select(
            f"""SELECT {by} AS key, count(*) AS calls, coalesce(sum(cost_usd), 0) AS cost,
                       bool_or(cost_usd IS NULL) AS unpriced FROM calls WHERE {where} GROUP BY 1 ORDER BY 1""",
            *parameters,
        )
        return {row["key"]: Spend(row["calls"], row["cost"], row["unpriced"]) for row in rows}

    def shares_then_and_now(self, night: NightRecord) -> list[tuple[float, float]]:
        """For each case, the mean score of a night's first spec on earlier nights, and on that night."""
        rows = self.select(
            """SELECT avg(coalesce(score, passed::INT)) FILTER (runs.night_id != $1) AS earlier,
                      avg(coalesce(score, passed::INT)) FILTER (runs.night_id = $1) AS tonight
               FROM runs JOIN verdicts ON run_key = key JOIN nights ON nights.id = runs.night_id
               WHERE runs.agent_id = $2 AND spec = $3 AND suite = $4
               GROUP BY case_id HAVING earlier IS NOT NULL AND tonight IS NOT NULL""",
            *(night.id, night.agent_id, night.first_spec, night.suite),
        )
        return [(row["earlier"], row["tonight"]) for row in rows]

    def failed_and_ungraded(self, night_id: str) -> tuple[int, int]:
        """How many of a night's runs failed by the agent's own doing, and how many could not be graded."""
        (row,) = self.select(
            """WITH graded AS (
                   SELECT run_key, arg_max_null(passed, rowid) AS passed FROM verdicts WHERE night_id = $1
                   GROUP BY run_key, assertion_id
               ), failed AS (SELECT key FROM runs WHERE night_id = $1 AND (details->>'failure') IS NOT NULL)
               SELECT (SELECT count(DISTINCT key) FROM failed) AS failed,
                      (SELECT count(DISTINCT run_key) FROM graded WHERE passed IS NULL) AS ungraded""",
            night_id,
        )
        return row["failed"], row["ungraded"]

    def reusable_runs(self, keys: Collection[str]) -> dict[str, Row]:
        return self._latest(
            "SELECT key, output, error, cost_usd, seconds, details FROM runs WHERE reusable AND key", keys
        )

    def judgements(self, keys: Collection[str]) -> dict[str, Row]:
        return self._latest("SELECT key, coalesce(score, passed::INT) AS score, reason FROM judgements WHERE key", keys)

    def _latest(self, query: str, keys: Collection[str]) -> dict[str, Row]:
        rows = self.select(f"{query} {AMONG} ORDER BY made_at", json.dumps(list(keys))) if keys else []
        return {row["key"]: row for row in rows}
