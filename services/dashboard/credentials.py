"""The secrets that open the dashboard. Only their hashes are stored, and revoking one deletes it."""

import secrets
import time
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from nightforge.errors import Refused
from nightforge.services.dashboard.team import Member, Team
from nightforge.services.tokens import Signer, after, hashed, new_secret

Kind = Literal["link", "invitation", "used_invitation", "session", "refresh", "share", "share_details", "metrics"]
DAY, ACCESS_SECONDS, RETRY_SECONDS = 24 * 3600, 900, 60
LIFETIMES: dict[Kind, float] = {"link": DAY, "invitation": 7 * DAY, "session": 14 * DAY, "refresh": 30 * DAY}
"""A `link` is printed on the owner's terminal. An `invitation` is sent to somebody, and works once."""
_UNEXPIRED = "coalesce(expires_at > ?, true)"


class Credential(BaseModel):
    """A stored sign-in link, session, share link or token, without its secret."""

    id: str
    kind: Kind
    organisation: str
    subject: str
    """A member's name, or `project/agent` for a share link."""
    made_at: datetime
    made_by: str | None = None
    """The member who made an invitation, a share link or a metrics token, if that was recorded."""


class Tokens(BaseModel):
    """An API client's access token, and the refresh token that renews it."""

    access_token: str
    refresh_token: str
    token_type: str = "Bearer"
    expires_in: int = ACCESS_SECONDS


class Credentials:
    """Issues, checks and revokes the dashboard's credentials."""

    def __init__(self, team: Team) -> None:
        self._team, self._store, self._signer = team, team.store, Signer(team.home, "dashboard")

    def issue(self, kind: Kind, organisation: str, subject: str, made_by: str | None = None) -> tuple[str, str]:
        """The new credential's id and secret."""
        id_, secret, end = secrets.token_hex(6), new_secret(), after(LIFETIMES[kind]) if kind in LIFETIMES else None
        self._store.run("DELETE FROM passes WHERE expires_at < ?", time.time())
        values = id_, hashed(secret), kind, organisation, subject, time.time(), end, made_by
        self._store.run("INSERT INTO passes VALUES (?, ?, NULL, ?, ?, ?, ?, ?, ?)", *values)
        return id_, secret

    def find(self, secret: str, *kinds: Kind) -> Credential | None:
        rows = self._store.run(f"SELECT * FROM passes WHERE hash = ? AND {_UNEXPIRED}", hashed(secret), time.time())
        return Credential.model_validate(rows[0]) if rows and rows[0]["kind"] in kinds else None

    def listed(self, organisation: str, *kinds: Kind) -> list[Credential]:
        rows = self._store.run("SELECT * FROM passes WHERE organisation = ? ORDER BY made_at", organisation)
        return [Credential.model_validate(row) for row in rows if row["kind"] in kinds]

    def revoke(self, id_: str) -> bool:
        return bool(self._store.run("DELETE FROM passes WHERE id = ? RETURNING 1", id_))

    def redeem(self, secret: str, attempt: str | None = None) -> Member:
        """Whom a sign-in link is for.

        `attempt` names one showing of the invitation's page. The same attempt may come again for a minute, because a
        browser drops the answer to the first click of a double click.
        """
        mark = hashed(f"{secret} {attempt or new_secret()}")
        self._store.run(
            f"""UPDATE passes SET kind = 'used_invitation', spent_hash = ?, made_at = ?
                WHERE hash = ? AND kind = 'invitation' AND {_UNEXPIRED}""",
            *(mark, time.time(), hashed(secret), time.time()),
        )
        ours = self._store.run("SELECT 1 FROM passes WHERE spent_hash = ? AND made_at > ?", mark, after(-RETRY_SECONDS))
        if not (found := self.find(secret, "used_invitation" if ours else "link")):
            raise Refused("unauthenticated", "This sign-in link is used up, expired or mistyped. Ask for a new one.")
        return self.holder(found)

    def holder(self, found: Credential | None) -> Member:
        """The role is read each time, so that a change holds at once."""
        if not found or not (member := self._team.member(found.organisation, found.subject)):
            raise Refused(
                "unauthenticated",
                "Sign in with the link that `nightforge dashboard` printed, or your invitation. "
                "For a new link, ask an org_admin, or run: nightforge team invite NAME",
            )
        return member

    def tokens_for(self, member: Member) -> Tokens:
        return self._tokens(*self.issue("refresh", member.organisation, member.name))

    def refresh(self, secret: str) -> tuple[Member, Tokens]:
        """A refresh token works once. One that comes a second time was copied, so its session ends."""
        with self._store.transaction():
            self._store.run("DELETE FROM passes WHERE spent_hash = ?", hashed(secret))
            found, new = self.find(secret, "refresh"), new_secret()
            if found:
                self._store.run("UPDATE passes SET spent_hash = hash, hash = ? WHERE id = ?", hashed(new), found.id)
        member = self.holder(found)
        assert found
        return member, self._tokens(found.id, new)

    def behind(self, access_token: str) -> Credential | None:
        """The session that an access token belongs to, unless that was revoked."""
        query = f"SELECT * FROM passes WHERE id = ? AND {_UNEXPIRED}"
        rows = self._store.run(query, self._signer.read(access_token)["sid"], time.time())
        return Credential.model_validate(rows[0]) if rows else None

    def _tokens(self, id_: str, secret: str) -> Tokens:
        return Tokens(access_token=self._signer.sign(after(ACCESS_SECONDS), sid=id_), refresh_token=secret)
