"""The project's directory of other projects' agents."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from pydantic import BaseModel, Field

from nightforge.environment import keep_secret
from nightforge.errors import BadInput, Untrusted
from nightforge.services.serving.messages import Listing
from nightforge.services.serving.storage.store import has_store, open_store
from nightforge.stores.project import Project
from nightforge.stores.sqlite import Sqlite

FRESH_SECONDS = 300


class Peer(BaseModel):
    """Another project's agent: its address, pinned key and token."""

    name: str
    url: str
    key: str
    """Pinned: a card or an answer under any other is refused."""
    listing: Listing
    renewed_at: float = Field(default_factory=time.time)
    revoked: bool = False
    token: str = Field("", exclude=True, repr=False)

    @property
    def is_fresh(self) -> bool:
        return time.time() - self.renewed_at < FRESH_SECONDS


class Peers:
    """The table of a project's peers."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def listed(self) -> dict[str, Peer]:
        if not has_store(self._project):
            return {}
        with self._opened() as store:
            rows = store.run("SELECT * FROM peers ORDER BY name")
        for row in rows:
            keep_secret(row["token"])
        return {r["name"]: Peer.model_validate_json(r["peer"]).model_copy(update={"token": r["token"]}) for r in rows}

    def find(self, name: str) -> Peer:
        if not (peer := self.listed().get(name)):
            raise BadInput(f"There is no peer {name}. See: nightforge peer list")
        return peer

    def trusted(self, name: str) -> Peer:
        if (peer := self.find(name)).revoked:
            raise Untrusted(f"The key of {name} was revoked here. To trust it anew: nightforge peer remove {name}")
        return peer

    def require_unrevoked(self, key: str) -> None:
        for peer in self.listed().values():
            if peer.key == key:
                self.trusted(peer.name)

    def require_free(self, peer: Peer) -> None:
        """A known name takes a new address and grant, but never a new key."""
        self.require_unrevoked(peer.key)
        if (known := self.listed().get(peer.name)) and known.key != peer.key:
            raise Untrusted(
                f"{peer.name} is pinned to another key. If that changed: nightforge peer remove {peer.name}"
            )

    def pin(self, peer: Peer) -> None:
        with self._opened() as store:
            store.run("INSERT OR REPLACE INTO peers VALUES (?, ?, ?)", peer.name, peer.model_dump_json(), peer.token)

    def renew(self, peer: Peer, listing: Listing) -> None:
        with self._opened() as store:
            query = "UPDATE peers SET peer = json_set(peer, '$.listing', json(?), '$.renewed_at', ?) WHERE name = ?"
            store.run(query, listing.model_dump_json(), time.time(), peer.name)

    def revoke(self, name: str) -> list[str]:
        """Stop trusting a peer's key, under every name that has it."""
        key = self.find(name).key
        with self._opened() as store:
            query = """UPDATE peers SET peer = json_set(peer, '$.revoked', json('true')), token = ''
                       WHERE json_extract(peer, '$.key') = ? RETURNING name"""
            return [row["name"] for row in store.run(query, key)]

    def remove(self, name: str) -> None:
        self.find(name)
        with self._opened() as store:
            store.run("DELETE FROM peers WHERE name = ?", name)

    @contextmanager
    def _opened(self) -> Iterator[Sqlite]:
        with closing(open_store(self._project)) as store:
            yield store
            store.sync()
