"""Who may call which agent, for how long and for how much. A token is signed; its spend and state are here."""

import json
import secrets
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Any, Literal

import jwt
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from nightforge.errors import BadInput, Refused
from nightforge.services.tokens import Signer, after
from nightforge.stores.keys import as_text
from nightforge.stores.project import Project
from nightforge.stores.sqlite import Sqlite
from nightforge.validation import invalid_as

Action = Literal["ask", "cancel", "rate"]
DAY = 24 * 3600
INVITATION_SECONDS = 7 * DAY
_Stored = BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)


def no_grant() -> Refused:
    return Refused("unauthenticated", "Send a grant in the header `Authorization: Bearer TOKEN`.")


class Grant(BaseModel):
    """A caller's permission to use some agents, with a budget, a rate limit and an expiry."""

    model_config = ConfigDict(allow_inf_nan=False)

    id: str = Field(default_factory=lambda: secrets.token_hex(6))
    name: str = Field(min_length=1, max_length=100)
    agents: Annotated[list[str], _Stored] = Field(min_length=1)
    actions: Annotated[list[Action], _Stored] = Field(min_length=1)
    expires_at: datetime
    budget_usd: float = Field(ge=0)
    rate: int = Field(ge=1)
    """Requests a minute."""
    spent_usd: float = 0.0
    """Calls in flight count at their worst case."""
    state: Literal["invited", "active", "revoked"] = "active"
    visitor: str | None = Field(None, exclude=True)
    """The address of a caller without a token, who borrows this grant for a request that it pays for."""

    @property
    def standing(self) -> str:
        return "expired" if self.state != "revoked" and self.expires_at.timestamp() < time.time() else self.state

    def require(self, action: Action, agent_id: str) -> None:
        if agent_id not in self.agents or action not in self.actions:
            covered = f"{', '.join(self.actions)} on {', '.join(self.agents)}"
            raise Refused("forbidden", f"This grant covers {covered}, and not {action} on {agent_id[:100]!r}.")


class Invitation(BaseModel):
    """A one-time token that another project trades for a grant."""

    url: str
    agents: list[str]
    key: str
    """The server's public key, for the invited to pin."""

    @classmethod
    def read(cls, text: str) -> Invitation:
        """It is trusted for having come from the person who sent it. Only its server can check it."""
        with suppress(jwt.PyJWTError, ValueError):
            return cls.model_validate(jwt.decode(text, options={"verify_signature": False}))
        raise BadInput("That is not an invitation. Save the whole line that `nightforge grant invite` printed.")


class Grants:
    """Issues, checks and revokes grants and invitations."""

    def __init__(self, project: Project, store: Sqlite) -> None:
        self._store = store
        self._tokens, self._invitations = Signer(project, "grant", "grant"), Signer(project, "invitation", "invitation")
        self.key = as_text(self._tokens.public_key)

    def add(self, days: float, **fields: Any) -> Grant:
        with invalid_as(BadInput, "The grant's"):
            grant = Grant.model_validate(fields | {"expires_at": after(days * DAY)})
        lists = {"agents": json.dumps(grant.agents), "actions": json.dumps(grant.actions)}
        self._store.insert("grants", **grant.model_dump() | lists | {"expires_at": grant.expires_at.timestamp()})
        self._store.sync()
        return grant

    def token(self, grant: Grant) -> str:
        claims = grant.model_dump(include={"name", "agents", "actions", "budget_usd", "rate"})
        return self._tokens.sign(grant.expires_at.timestamp(), jti=grant.id, **claims)

    def invitation(self, grant: Grant, url: str) -> str:
        end = min(after(INVITATION_SECONDS), grant.expires_at.timestamp())
        return self._invitations.sign(end, jti=grant.id, url=url, agents=grant.agents, key=self.key)

    def redeem(self, invitation: str) -> Grant:
        query = "UPDATE grants SET state = 'active' WHERE id = ? AND state = 'invited' RETURNING *"
        if not (rows := self._store.run(query, self._invitations.read(invitation)["jti"])):
            raise Refused("revoked", "The invitation was used already, or revoked. Ask for a new one.")
        self._store.sync()
        return Grant.model_validate(rows[0])

    def check(self, token: str | None) -> Grant:
        if not token:
            raise no_grant()
        query = "SELECT * FROM grants WHERE id = ? AND state = 'active'"
        if not (rows := self._store.run(query, self._tokens.read(token)["jti"])):
            raise Refused("revoked", "The grant was revoked.")
        return Grant.model_validate(rows[0])

    def lend(self, name: str, visitor: str) -> Grant:
        """The newest grant of this name that is in force."""
        query = "SELECT * FROM grants WHERE name = ? AND state = 'active' AND expires_at > ? ORDER BY rowid DESC"
        if not (rows := self._store.run(query, name, time.time())):
            raise no_grant()
        return Grant.model_validate(rows[0] | {"visitor": visitor})

    def listed(self) -> list[Grant]:
        return list(map(Grant.model_validate, self._store.run("SELECT * FROM grants ORDER BY rowid")))

    def revoke(self, name: str) -> Sequence[str]:
        """By id, or all of one name. Their running tasks are cancelled."""
        with self._store.transaction():
            rows = self._store.run("UPDATE grants SET state = 'revoked' WHERE ? IN (id, name) RETURNING id", name)
            for row in rows:
                self._store.run("UPDATE tasks SET stop = 1 WHERE grant_id = ? AND ended_at IS NULL", row["id"])
        if not rows:
            raise BadInput(f"No grant has the id or name {name}. See: nightforge grant list")
        self._store.sync()
        return [row["id"] for row in rows]
