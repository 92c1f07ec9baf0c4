"""Each agent's index of the episodes that it may recall: its own, and those that others share.

Writers touch only DuckDB, so they load no model. The index catches up when it is next searched.
"""

import os
import shutil
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from nightforge.files import digest, write_atomically
from nightforge.services.memory.episodes import Episodes, episode_of
from nightforge.similarity import Embedder
from nightforge.stores.project import Project

if TYPE_CHECKING:
    from nightforge.services.memory.index import Index


class EpisodeIndex:
    """Searches an agent's episodes, after bringing the index up to date."""

    def __init__(self, project: Project, agent_id: str, embedder: Embedder | None, served: bool) -> None:
        """With `served`, it holds callers' requests too. That is an index of its own, once there are any."""
        self._project, self._agent_id, self._embedder, self._served = project, agent_id, embedder, served
        self._episodes, self._lock = Episodes(project), threading.Lock()
        self._index: Index | None = None
        self._seen: bytes | None = None
        self._frozen: Path | None = None

    def state(self) -> object:
        """Differs whenever a search might, and is false when there is nothing to recall."""
        if self._frozen:
            return any(self._frozen.iterdir()) and self._frozen.name
        kept, revision = self._episodes.state_for(self._agent_id, self._served)
        return kept and revision

    @contextmanager
    def reading(self) -> Iterator[Index]:
        """The index, which nobody changes meanwhile."""
        if self._frozen:
            yield self._opened(self._frozen)
        else:
            with self._lock, self._project.lock(f"episodes-{self._agent_id}"):
                yield self._current()

    def size(self) -> int:
        with self._lock, self._project.lock(f"episodes-{self._agent_id}"):
            return len(self._current())

    def freeze(self, night_id: str) -> None:
        """Keep to the episodes of this moment, or for a resumed night to those of its start.

        Lance never changes a file, so hard links make the copy.
        """
        folder = self._project.root / ".nightforge" / "memory" / "frozen" / self._agent_id / night_id
        if not folder.exists():
            self.thaw()
            draft = self._project.state("memory", "frozen", self._agent_id, "draft")
            if self.state():
                with self._project.lock(f"episodes-{self._agent_id}"):
                    shutil.copytree(self._current().folder, draft, copy_function=os.link, dirs_exist_ok=True)
            draft.rename(folder)
        self._frozen, self._index = folder, None

    def thaw(self) -> None:
        self._frozen = self._index = self._seen = None
        shutil.rmtree(self._project.state("memory", "frozen", self._agent_id))

    def _current(self) -> Index:
        """The caller holds the lock."""
        if (stamp := self._episodes.stamp()) != self._seen or self._index is None or not self._index.folder.exists():
            served = self._served and self._episodes.has_served(self._agent_id)
            kind = digest(self._embedder and self._embedder.name)[:12] + "-served" * served
            folder = self._project.state("memory", "episodes", self._agent_id, kind)
            if not self._catch_up(folder, served) and not self._catch_up(folder, served):
                shutil.rmtree(folder)
                self._catch_up(folder, served)
            self._seen = stamp
        assert self._index is not None
        return self._index

    def _opened(self, folder: Path) -> Index:
        from nightforge.services.memory.index import Index

        self._index = Index(folder) if self._index is None else self._index
        return self._index

    def _catch_up(self, folder: Path, served: bool) -> bool:
        """Safe to repeat after a crash. False when the index and the record do not hold the same number."""
        from nightforge.services.memory.index import IndexEntry

        self._index, note = None, folder / "revision"
        index, done = self._opened(folder), int(note.read_bytes()) if note.exists() else 0
        kept, last = self._episodes.state_for(self._agent_id, served)
        while done < last and (rows := self._episodes.changes_for(self._agent_id, served, done, last)):
            episodes = [episode_of(row) for row in rows if row["state"] == "kept"]
            index.remove([row["id"] for row in rows])
            index.add([IndexEntry(e.id, e.searched, e.model_dump_json()) for e in episodes], self._embedder)
            done = rows[-1]["revision"]
            write_atomically(note, str(done).encode())
        index.tidy()
        return len(index) == kept


def erase_from_indexes(project: Project, ids: Sequence[str]) -> None:
    """Leave no trace of these episodes in any index. A running night keeps its frozen copy until it ends."""
    from nightforge.services.memory.index import Index

    for agent in project.state("memory", "episodes").iterdir():
        with project.lock(f"episodes-{agent.name}"):
            for folder in agent.iterdir():
                Index(folder).erase(ids)
            Episodes(project).touch()
    for agent in project.state("memory", "frozen").iterdir():
        if not project.is_working_on(agent.name):
            shutil.rmtree(agent)


def discard_indexes(project: Project, agent_id: str) -> None:
    with project.lock(f"episodes-{agent_id}"):
        shutil.rmtree(project.state("memory", "episodes", agent_id))
        Episodes(project).touch()
