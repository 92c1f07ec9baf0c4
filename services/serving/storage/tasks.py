"""The record of served tasks. Any number of processes share it; each task belongs to the one that runs it."""

import asyncio
import json
import secrets
import time
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_json

from nightforge.errors import BadInput, Refused
from nightforge.models import Message
from nightforge.services.serving.messages import MAX_REQUEST, MAX_TURNS, Answer, Question
from nightforge.stores.project import Project
from nightforge.stores.sqlite import Sqlite

OWNER = ""
"""In place of a grant's id, for the project's own calls."""
SETTLING = "settling"
"""In place of a process, for a task whose answer is stored and waits for its payment. It outlives a crash."""
RETRY_SECONDS, FORGET_SECONDS = 3600, 30 * 24 * 3600
PAGE = 20
OPEN = "NOT filed AND ended_at IS NULL"
_CRASHED = "The server stopped while the task ran. It may or may not have had its effects, and is not run again."
_EXPIRED = {"state": "expired", "text": "", "code": "expired_result", "error": "The task's result has expired."}


class PendingApproval(BaseModel):
    """An action that a served task waits for a person to allow."""

    id: str
    task_id: str
    agent_id: str
    caller: str
    what: str


class TaskStore:
    """The tables of served tasks, their spend and their approvals."""

    def __init__(self, project: Project, store: Sqlite) -> None:
        self._project, self.store, self._unsynced = project, store, False

    def repeated(self, question: Question, grant_id: str, is_retry: bool, prefix: str = "") -> str | None:
        """The task with this key or, for a retry without one, the same request that its caller stopped waiting for.

        Where callers share a grant, `prefix` starts the keys of this one's tasks.
        """
        if question.key:
            rows = self.store.run(
                "SELECT id, request FROM tasks WHERE grant_id = ? AND key = ?", grant_id, question.key
            )
            if rows and rows[0]["request"] != question.digest:
                raise Refused("conflict", "That key was used for another request. Use a new one.")
        elif is_retry:
            self.recover()
            rows = self.store.run(
                """SELECT id FROM tasks INDEXED BY tasks_abandoned
                   WHERE abandoned AND request = ? AND grant_id = ? AND started_at > ?
                   AND coalesce(key, '') LIKE ? || '%' ORDER BY started_at DESC""",
                *(question.digest, grant_id, time.time() - RETRY_SECONDS, prefix),
            )
            for row in rows[:1]:
                self.update(row["id"], abandoned=False)
        else:
            return None
        return rows[0]["id"] if rows else None

    def is_spent(self, grant_id: str) -> bool:
        """What running calls merely hold may come back."""
        return self.left(grant_id) <= 0 and not self.held(grant_id)

    def held(self, grant_id: str) -> float:
        query = f"SELECT total(held_usd) AS held FROM tasks INDEXED BY tasks_unfiled WHERE {OPEN} AND grant_id = ?"
        return round(float(self.store.run(query, grant_id)[0]["held"]), 10)

    def left(self, grant_id: str) -> float:
        rows = self.store.run("SELECT round(budget_usd - spent_usd, 10) AS left FROM grants WHERE id = ?", grant_id)
        return float(rows[0]["left"] if rows else "inf")

    def dearest(self, agent_id: str) -> float | None:
        """The highest cost of an agent's completed tasks, among the project's latest."""
        query = """SELECT max(cost_usd) AS cost FROM tasks
                   WHERE rowid > (SELECT max(rowid) FROM tasks) - 1000 AND agent_id = ? AND state = 'completed'"""
        cost: float | None = self.store.run(query, agent_id)[0]["cost"]
        return cost

    def book(self, id_: str, grant_id: str, spent: float, held: float) -> None:
        self.store.run("UPDATE grants SET spent_usd = round(spent_usd + ?, 10) WHERE id = ?", spent, grant_id)
        self.store.run(
            "UPDATE tasks SET cost_usd = cost_usd + ?, held_usd = held_usd + ? WHERE id = ?", spent, held, id_
        )

    def note_call(self, id_: str, call: dict[str, Any]) -> None:
        self.store.run("INSERT OR REPLACE INTO calls VALUES (?, ?, ?)", call["id"], id_, to_json(call).decode())
        self._unsynced = True

    async def sync(self) -> None:
        """Make the calls survive a power cut. Those that start together share one write to the disk."""
        await asyncio.sleep(0)
        if self._unsynced:
            self._unsynced = False
            self.store.sync()

    def update(self, id_: str, **values: Any) -> None:
        assignments = ", ".join(f"{name} = ?" for name in values)
        self.store.run(f"UPDATE tasks SET {assignments} WHERE id = ?", *values.values(), id_)

    def row(self, id_: str) -> dict[str, Any]:
        if not (rows := self.store.run("SELECT * FROM tasks WHERE id = ?", id_)):
            raise Refused("not_found", "There is no such task.")
        return rows[0]

    def get(self, id_: str, grant_id: str | None = None) -> Answer:
        """With a grant's id, only what that grant asked for itself, and not what its agents asked others."""
        row = self.row(id_)
        if grant_id is not None and (grant_id != row["grant_id"] or row["is_inner"]):
            raise Refused("not_found", "There is no such task.")
        return _answer(row)

    def page(self, limit: int, offset: int = 0, since: float = 0, **among: list[Any]) -> tuple[list[Answer], int]:
        """The latest first, and how many there are in all."""
        tests = [f"{name} IN (SELECT value FROM json_each(?))" for name in among]
        where = " AND ".join(["coalesce(ended_at, started_at) >= ?", *tests])
        given = [since, *map(json.dumps, among.values())]
        (counted,) = self.store.run(f"SELECT count(*) AS n FROM tasks WHERE {where}", *given)
        query = f"SELECT * FROM tasks WHERE {where} ORDER BY started_at DESC LIMIT ? OFFSET ?"
        return list(map(_answer, self.store.run(query, *given, limit, offset))), counted["n"]

    def conversation(self, question: Question, grant_id: str) -> list[Message]:
        """The latest turns of its context, as many as one request could hold."""
        query = f"""SELECT prompt, text FROM tasks WHERE grant_id = ? AND context_id = ? AND agent_id = ?
                    AND state = 'completed' AND text != '' AND ended_at + keep > ?
                    ORDER BY started_at DESC LIMIT {PAGE} OFFSET ?"""
        given, turns = (grant_id, question.context_id, question.agent_id, time.time()), list[Message]()
        size = 0
        while (
            len(turns) < MAX_TURNS and size < MAX_REQUEST and (rows := self.store.run(query, *given, len(turns) // 2))
        ):
            turns += [m for row in rows for m in (Message("assistant", row["text"]), Message("user", row["prompt"]))]
            size += sum(len(row["text"]) + len(row["prompt"]) for row in rows)
        return turns[::-1]

    def paused(self, id_: str, grant_id: str, agent_id: str) -> dict[str, Any] | None:
        """This grant's task that stopped for the caller's tools, while its result is kept."""
        query = """SELECT * FROM tasks WHERE id = ? AND grant_id = ? AND agent_id = ? AND rounds IS NOT NULL
                   AND ended_at + keep > ?"""
        return next(iter(self.store.run(query, id_, grant_id, agent_id, time.time())), None)

    def ask_to_stop(self, id_: str) -> None:
        if not self.get(id_).is_open:
            raise Refused("conflict", "The task has ended already.")
        self.update(id_, stop=True)

    def stopped(self, process: str) -> list[str]:
        return [r["id"] for r in self.store.run(f"SELECT id FROM tasks WHERE {OPEN} AND stop AND process = ?", process)]

    def recover(self) -> None:
        """End the tasks of processes that died. What their calls held stays spent."""
        for row in self.store.run(f"SELECT DISTINCT process FROM tasks WHERE {OPEN} AND process != ?", SETTLING):
            if not self._project.is_locked(f"desk-{row['process']}"):
                self.store.run(
                    f"""UPDATE tasks SET state = 'unknown', code = 'unknown', error = ?, ended_at = ?, held_usd = 0,
                        abandoned = 1 WHERE {OPEN} AND process = ?""",
                    *(_CRASHED, time.time(), row["process"]),
                )

    def expire(self) -> None:
        """An expired task keeps its key for a while longer, so that a late retry still does not run."""
        erased = self.store.run(
            """UPDATE tasks SET state = 'expired', prompt = NULL, text = '', decisions = NULL, comment = NULL,
               problem = NULL, tool_calls = NULL, rounds = NULL
               WHERE filed AND state != 'expired' AND ended_at + keep < ? RETURNING 1""",
            time.time(),
        )
        if erased:
            self.store.run("PRAGMA wal_checkpoint(TRUNCATE)")  # the log still holds the texts
        self.store.run(
            "DELETE FROM tasks WHERE state = 'expired' AND ended_at + keep < ?", time.time() - FORGET_SECONDS
        )
        self.store.run(f"DELETE FROM approvals WHERE task_id NOT IN (SELECT id FROM tasks WHERE {OPEN})")

    def request_approval(self, task_id: str, what: str) -> str:
        self.store.insert("approvals", id=(id_ := secrets.token_hex(4)), task_id=task_id, what=what)
        self.update(task_id, state="waiting")
        return id_

    def decision(self, id_: str) -> bool | None:
        (row,) = self.store.run("SELECT allowed FROM approvals WHERE id = ?", id_)
        return None if row["allowed"] is None else bool(row["allowed"])

    def end_approval(self, id_: str, task_id: str) -> None:
        self.store.run("DELETE FROM approvals WHERE id = ?", id_)
        if not self.store.run("SELECT 1 FROM approvals WHERE task_id = ?", task_id):
            self.update(task_id, state="working")

    def waiting(self) -> list[PendingApproval]:
        query = f"""SELECT approvals.id, task_id, agent_id, caller, what FROM approvals JOIN tasks ON tasks.id = task_id
                    WHERE allowed IS NULL AND {OPEN} ORDER BY approvals.rowid"""
        return list(map(PendingApproval.model_validate, self.store.run(query)))

    def decide(self, id_: str, allowed: bool) -> PendingApproval:
        """By the approval's id or, when only one thing waits in a task, by the task's."""
        fitting = [waiting for waiting in self.waiting() if id_ in (waiting.id, waiting.task_id)]
        if len(fitting) > 1:
            raise BadInput(f"That task waits for several approvals: {', '.join(waiting.id for waiting in fitting)}")
        found = fitting[0] if fitting else None
        query = "UPDATE approvals SET allowed = ? WHERE id = ? AND allowed IS NULL RETURNING 1"
        if not found or not self.store.run(query, allowed, found.id):
            raise BadInput(f"Nothing waits under the id {id_}. See: nightforge tasks list")
        return found


def _answer(row: dict[str, Any]) -> Answer:
    expired = row["ended_at"] and row["ended_at"] + row["keep"] < time.time()
    row = row | {"tool_calls": json.loads((not expired and row["tool_calls"]) or "[]")}
    row["payment"] = json.loads(row["payment"] or "null")
    return Answer.model_validate(row | _EXPIRED if expired else row)
