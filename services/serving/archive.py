"""Moving ended tasks into the project's records, away from the requests: receipts, the bill and episodes.

Each step can be repeated, so the next process finishes what a crash interrupted.
"""

import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import Any

from nightforge.errors import BadInput
from nightforge.services.memory.episode import LONGEST_TEXT, Episode, EvalPrompts
from nightforge.services.memory.episodes import Episodes
from nightforge.services.serving.storage.tasks import TaskStore
from nightforge.stores.database import AMONG, Row, insert
from nightforge.stores.project import Project
from nightforge.stores.receipts import Chain, Receipt, fingerprint
from nightforge.suite import Suite

BATCH, CHORE_SECONDS = 500, 60.0
_AMONG = "IN (SELECT value FROM json_each(?))"


def receipt_facts(row: Mapping[str, Any]) -> dict[str, Any]:
    """Hashes stand for the texts. `asked` holds the `link` of each callee's receipt."""
    plain = {name: row[name] for name in ("agent_id", "commit", "state", "cost_usd", "parent", "depth")}
    texts = {"prompt": row["prompt_hash"], "answer": fingerprint(row.get("text", ""))}
    texts |= {"tool_calls": fingerprint(row["tool_calls"])} if row.get("tool_calls") else {}
    plain |= {"payment": json.loads(row["payment"])} if row.get("payment") else {}
    return plain | texts | {"task": row["id"], "grant": row["grant_id"], "asked": json.loads(row["asked"])}


class TaskArchive:
    """Turns ended tasks into receipts, billed calls and episodes."""

    def __init__(self, project: Project, tasks: TaskStore) -> None:
        self._project, self._tasks, self._store, self._history = project, tasks, tasks.store, Episodes(project)
        self._unanchored: set[str] = set()
        self._chores_at = 0.0

    def file(self, last: bool = False) -> None:
        """Git's head of each chain moves once a minute, since each move leaves an object behind."""
        with self._project.lock("filing"):
            self._tasks.recover()
            query = f"SELECT * FROM tasks WHERE NOT filed AND ended_at IS NOT NULL ORDER BY ended_at LIMIT {BATCH}"
            while rows := self._store.run(query):
                self._sign(rows)
                self._bill(rows)
                if episodes := list(self._episodes(rows)):
                    self._history.put(episodes)
                with self._store.transaction():
                    for row in rows:  # one that was rated meanwhile comes round again
                        done = "UPDATE tasks SET filed = 1 WHERE id = ? AND rating IS ? AND comment IS ?"
                        self._store.run(done, row["id"], row["rating"], row["comment"])
                if len(rows) < BATCH:
                    break
            if last or time.monotonic() > self._chores_at:
                self._tasks.expire()
                self._chores_at = time.monotonic() + CHORE_SECONDS * bool(self._unanchored)
                while self._unanchored:
                    Chain(self._project, self._unanchored.pop(), "served").update_anchor()

    def _sign(self, rows: Sequence[Row]) -> None:
        """A task's `receipt` is null, then its draft, and empty once the chain has it."""
        self._write_drafts()
        fresh = sorted((row for row in rows if row["receipt"] is None), key=lambda row: row["agent_id"])
        for agent_id, group in groupby(fresh, lambda row: row["agent_id"]):
            own = list(group)
            facts = [receipt_facts(row) | {"link": row["seal"] and fingerprint(row["seal"])} for row in own]
            drafts = Chain(self._project, agent_id, "served").draft(*(("task", one) for one in facts))
            with self._store.transaction():
                for row, draft in zip(own, drafts, strict=True):
                    self._tasks.update(row["id"], receipt=draft.line)
        self._store.sync()
        self._write_drafts()

    def _write_drafts(self) -> None:
        rows = self._store.run("SELECT id, receipt FROM tasks WHERE NOT filed AND length(receipt)")
        drafts = sorted(
            (Receipt.model_validate_json(row["receipt"]) for row in rows), key=lambda r: (r.agent_id, r.number)
        )
        for agent_id, own in groupby(drafts, lambda receipt: receipt.agent_id):
            Chain(self._project, agent_id, "served").write(list(own))
            self._unanchored.add(agent_id)
        self._store.run(f"UPDATE tasks SET receipt = x'' WHERE id {_AMONG}", json.dumps([row["id"] for row in rows]))

    def _bill(self, rows: Sequence[Row]) -> None:
        agents = {row["id"]: row["agent_id"] for row in rows}
        found = self._store.run(f"SELECT * FROM calls WHERE task_id {_AMONG}", tasks := json.dumps(list(agents)))
        if calls := [
            json.loads(call["row"]) | {"agent_id": agents[call["task_id"]], "role": "served"} for call in found
        ]:
            with self._history.connect() as connection:
                since, ids = min(call["made_at"][:10] for call in calls), json.dumps([call["id"] for call in calls])
                query = f"SELECT id FROM calls WHERE made_at >= ?::DATE AND id {AMONG}"
                known = {id_ for (id_,) in connection.execute(query, [since, ids]).fetchall()}
                insert(connection, "calls", [call for call in calls if call["id"] not in known])
            self._store.run(f"DELETE FROM calls WHERE task_id {_AMONG}", tasks)

    def _episodes(self, rows: Sequence[Row]) -> Iterator[Episode]:
        for row in (row for row in rows if row["record"] and row["state"] == "completed"):
            episode = Episode(
                **{name: row[name] for name in ("agent_id", "commit", "caller", "rating")},
                id=row["id"][:16],
                made_at=row["started_at"],
                task=row["prompt"][: LONGEST_TEXT // 2],
                decisions=json.loads(row["decisions"]),
                outcome=row["text"][: LONGEST_TEXT // 2],
                comment=row["comment"] or "",
            )
            suite = self._project.root / row["folder"] / "evals" / "evals.json"
            if not suite.exists() or episode not in _eval_prompts(suite.parents[1], suite.stat().st_mtime_ns):
                yield episode


@lru_cache(64)
def _eval_prompts(folder: Path, _version: int) -> EvalPrompts:
    """While a suite cannot be read, episodes are kept. A search passes over those that are eval cases."""
    with suppress(BadInput):
        suite = Suite.load(folder)
        return EvalPrompts(case.prompt for case in (*suite.training, *suite.held_out))
    return EvalPrompts(())
