"""Who is paired, in `.nightforge/chat.sqlite`. A released migration never changes: append a new one."""

import json
import re
import secrets
import time
from collections.abc import Sequence
from datetime import datetime

from pydantic import BaseModel

from nightforge.errors import BadInput
from nightforge.services.chat.messenger import Incoming
from nightforge.services.serving.storage.grants import Grant, Grants
from nightforge.services.serving.storage.store import open_store
from nightforge.services.tokens import after, hashed
from nightforge.stores.project import Project
from nightforge.stores.sqlite import Sqlite

MIGRATIONS = (
    """
    CREATE TABLE codes (hash TEXT PRIMARY KEY, name TEXT NOT NULL, terms TEXT NOT NULL, expires_at REAL NOT NULL);
    CREATE TABLE pairings (
        id TEXT PRIMARY KEY, platform TEXT NOT NULL, person TEXT NOT NULL, chat TEXT NOT NULL, paired_at REAL NOT NULL,
        agent_id TEXT NOT NULL, context_id TEXT NOT NULL, UNIQUE (platform, person)
    );
    CREATE TABLE inbox (
        platform TEXT NOT NULL, id TEXT NOT NULL, pairing TEXT NOT NULL, body TEXT, UNIQUE (platform, id)
    );
    CREATE INDEX inbox_open ON inbox (pairing) WHERE body IS NOT NULL;
    CREATE TABLE outbox (
        id TEXT PRIMARY KEY, pairing TEXT NOT NULL, subject TEXT NOT NULL, text TEXT, buttons TEXT NOT NULL
    );
    CREATE INDEX outbox_by_subject ON outbox (pairing, subject);
    CREATE INDEX outbox_open ON outbox (pairing) WHERE text IS NOT NULL
    """,
)
CODE = re.compile(r"nf(?:-[0-9a-f]{4}){5}", re.IGNORECASE)
"""80 random bits: too many to try, against the bot or against the stored hash."""
CODE_MINUTES, DAYS, RATE = 15, 3650, 60


class Pairing(BaseModel):
    """One person's private chat with the bot. It has the id of its grant, and ends with that."""

    id: str
    platform: str
    person: str
    chat: str
    paired_at: datetime
    agent_id: str
    """The agent that they are talking to."""
    context_id: str
    grant: Grant


class Pairings:
    """Issues codes, and makes, lists and removes pairings."""

    def __init__(self, project: Project) -> None:
        self.store, self.serving = Sqlite(project, "chat", MIGRATIONS), open_store(project)
        self._grants = Grants(project, self.serving)

    def close(self) -> None:
        self.store.close()
        self.serving.close()

    def new_code(self, name: str, agents: Sequence[str], budget_usd: float) -> str:
        code, terms = f"nf-{secrets.token_bytes(10).hex('-', 2)}", {"agents": agents, "budget_usd": budget_usd}
        self.store.run("DELETE FROM codes WHERE expires_at < ?", time.time())
        self.store.insert(
            "codes", hash=hashed(code), name=name, terms=json.dumps(terms), expires_at=after(60 * CODE_MINUTES)
        )
        return code

    def redeem(self, code: str, platform: str, sender: Incoming) -> Pairing | None:
        """Within a transaction. A code that others have seen, in a group or forwarded, is spent and pairs nobody."""
        query = "DELETE FROM codes WHERE hash = ? AND expires_at > ? RETURNING *"
        rows = self.store.run(query, hashed(code.lower()), time.time())
        if not (rows and sender.is_private and sender.is_typed):
            return None
        grant = self._grants.add(
            DAYS, name=rows[0]["name"], actions=["ask", "rate"], rate=RATE, **json.loads(rows[0]["terms"])
        )
        for row in self.store.run("SELECT id FROM pairings WHERE platform = ? AND person = ?", platform, sender.person):
            self._end(row["id"])
        where = {"platform": platform, "person": sender.person, "chat": sender.chat, "paired_at": time.time()}
        self.store.insert("pairings", id=grant.id, agent_id=grant.agents[0], context_id=grant.id, **where)
        return self.find(id=grant.id)

    def listed(self, **fields: str) -> list[Pairing]:
        """Those that stand, and have these values."""
        where = "".join(f" AND {name} = ?" for name in fields)
        standing = "SELECT * FROM grants WHERE id = ? AND state = 'active' AND expires_at > ?"
        return [
            Pairing(**row, grant=Grant.model_validate(grant))
            for row in self.store.run(f"SELECT * FROM pairings WHERE true{where} ORDER BY rowid", *fields.values())
            for grant in self.serving.run(standing, row["id"], time.time())
        ]

    def find(self, **fields: str) -> Pairing | None:
        return next(iter(self.listed(**fields)), None)

    def start_conversation(self, pairing: Pairing, agent_id: str) -> None:
        query = "UPDATE pairings SET agent_id = ?, context_id = ? WHERE id = ?"
        self.store.run(query, agent_id, secrets.token_hex(8), pairing.id)

    def remove(self, name: str) -> tuple[int, int]:
        """By id, or all of one name. Returns how many pairings, and how many unused codes, that were."""
        with self.store.transaction():
            codes = self.store.run("DELETE FROM codes WHERE name = ? AND expires_at > ? RETURNING 1", name, time.time())
            ended = [pairing for pairing in self.listed() if name in (pairing.id, pairing.grant.name)]
            for pairing in ended:
                self._end(pairing.id)
        if not ended and not codes:
            raise BadInput(f"No pairing has the id or name {name}. See: nightforge chat list")
        return len(ended), len(codes)

    def _end(self, id_: str) -> None:
        """The ids of its updates stay, so that none acts again if the person pairs anew."""
        if self.find(id=id_):
            self._grants.revoke(id_)
        self.store.run("DELETE FROM pairings WHERE id = ?", id_)
        self.store.run("DELETE FROM outbox WHERE pairing = ?", id_)
        self.store.run("UPDATE inbox SET body = NULL WHERE pairing = ?", id_)
