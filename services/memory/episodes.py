"""The record of episodes. Every change gets a higher revision, so that an index can catch up."""

import json
import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

from nightforge.services.memory.episode import Episode
from nightforge.stores.database import AMONG, Connection, Database, Row, in_utc, insert

PAGE = 4096
_VISIBLE = "(agent_id = $1 OR shared) AND ($2 OR caller IS NULL)"


class Episodes(Database):
    """The table of episodes. Each is `kept`, `retired` into an eval case, or `forgotten`, which empties it."""

    def put(self, episodes: Sequence[Episode]) -> None:
        """An episode with a known id replaces the earlier one, unless that has been retired or forgotten."""
        with self._changing() as (connection, revision):
            query = f"SELECT id FROM episodes WHERE state != 'kept' AND id {AMONG}"
            gone = {id_ for (id_,) in connection.execute(query, [json.dumps([e.id for e in episodes])]).fetchall()}
            rows = {
                episode.id: episode.model_dump() | {"state": "kept", "revision": revision + number}
                for number, episode in enumerate(episodes)
                if episode.id not in gone
            }
            insert(connection, "episodes", list(rows.values()))

    def withdraw(self, agent_id: str, ids: Collection[str], state: Literal["retired", "forgotten"]) -> None:
        emptied = ", task = '', decisions = '[]', outcome = '', comment = '', rating = NULL" * (state == "forgotten")
        with self._changing() as (connection, revision):
            connection.execute(
                f"""UPDATE episodes SET state = ?, revision = ? + numbered.n {emptied}
                    FROM (SELECT id, row_number() OVER () AS n FROM episodes
                          WHERE agent_id = ? AND state != 'forgotten' AND id {AMONG}) numbered
                    WHERE episodes.id = numbered.id""",
                [state, revision, agent_id, json.dumps(list(ids))],
            )

    def own(self, agent_id: str, ids: Collection[str] | None = None) -> list[Episode]:
        """An agent's episodes, retired ones too, oldest first."""
        among = [] if ids is None else [json.dumps(list(ids))]
        where = "agent_id = ? AND state != 'forgotten'" + f" AND id {AMONG}" * len(among)
        return list(map(episode_of, self.select(f"FROM episodes WHERE {where} ORDER BY made_at", agent_id, *among)))

    def badly_rated(self, agent_id: str, rating: int, most: int) -> list[Episode]:
        """The latest with this rating or a lower one."""
        query = "FROM episodes WHERE agent_id = ? AND state = 'kept' AND rating <= ? ORDER BY made_at DESC LIMIT ?"
        return list(map(episode_of, self.select(query, agent_id, rating, most)))

    def state_for(self, agent_id: str, served: bool) -> tuple[int, int]:
        """How many episodes an agent may recall, and their last revision."""
        query = f"SELECT count(*) FILTER (state = 'kept') AS n, max(revision) AS last FROM episodes WHERE {_VISIBLE}"
        rows = self.select(query, agent_id, served)
        return (rows[0]["n"], rows[0]["last"] or 0) if rows else (0, 0)

    def changes_for(self, agent_id: str, served: bool, after: int, until: int) -> list[Row]:
        query = f"FROM episodes WHERE {_VISIBLE} AND revision > $3 AND revision <= $4 ORDER BY revision LIMIT {PAGE}"
        return self.select(query, agent_id, served, after, until)

    def has_served(self, agent_id: str) -> bool:
        return bool(self.select("SELECT 1 FROM episodes WHERE agent_id = ? AND caller IS NOT NULL LIMIT 1", agent_id))

    def stamp(self) -> bytes:
        """Differs after every change, and is read without opening the database."""
        path = self.path.with_name("episodes.stamp")
        return path.read_bytes() if path.exists() else b""

    def touch(self) -> None:
        self.path.with_name("episodes.stamp").write_bytes(uuid.uuid4().bytes)

    @contextmanager
    def _changing(self) -> Iterator[tuple[Connection, int]]:
        """The stamp changes first and under the lock, so whoever sees it then reads the change."""
        with self.connect() as connection:
            self.touch()
            ((last,),) = connection.execute("SELECT coalesce(max(revision), 0) FROM episodes").fetchall()
            yield connection, max(last + 1, time.time_ns() // 1000)


def episode_of(row: Row) -> Episode:
    return Episode.model_validate({name: value for name, value in in_utc(row).items() if name in Episode.model_fields})
