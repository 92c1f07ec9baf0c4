"""The indexes over an agent's references/: one for each state of the documents and way of chunking them.

An index never changes once it is built, so a night keeps its own while others move on. A new one takes the vectors
of unchanged chunks from the last.
"""

import os
import shutil
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

from nightforge.files import digest
from nightforge.services.memory.references import References
from nightforge.similarity import Embedder
from nightforge.spec.config import RetrievalConfig
from nightforge.stores.project import Project

if TYPE_CHECKING:
    from nightforge.services.memory.index import Index

UNUSED_SECONDS = 2 * 24 * 3600
BATCH = 4096


class Knowledge:
    """Builds and caches the search indexes of an agent's references."""

    def __init__(self, project: Project, agent_id: str, references: References, embedder: Embedder | None) -> None:
        self._project, self._agent_id, self._references, self._embedder = project, agent_id, references, embedder
        self._open: dict[str, Index] = {}
        self._opening = threading.Lock()

    def index(self, config: RetrievalConfig) -> Index:
        kind = digest(self._embedder and self._embedder.name, config.chunk_strategy, config.chunk_size)[:12]
        with self._opening:
            if kind not in self._open or not self._open[kind].folder.exists():
                self._open[kind] = self._opened(kind, config)
            os.utime(self._open[kind].folder)
            return self._open[kind]

    def discard(self) -> None:
        with self._project.lock(f"knowledge-{self._agent_id}"):
            shutil.rmtree(self._home)

    @property
    def _home(self) -> Path:
        return self._project.state("memory", "knowledge", self._agent_id)

    def _opened(self, kind: str, config: RetrievalConfig) -> Index:
        from nightforge.services.memory.index import Index

        with self._project.lock(f"knowledge-{self._agent_id}"):
            folder = self._home / f"{kind}-{self._references.digest[:12]}"
            if not folder.exists():
                draft = self._home / "draft"
                shutil.rmtree(draft, ignore_errors=True)
                last = max(self._home.glob(f"{kind}-*"), key=os.path.getmtime, default=None)
                self._build(Index(draft), Index(last) if last else None, config)
                draft.rename(folder)
            os.utime(folder)
            for old in self._home.iterdir():
                if old.stat().st_mtime < time.time() - UNUSED_SECONDS:
                    shutil.rmtree(old)
        return Index(folder)

    def _build(self, index: Index, last: Index | None, config: RetrievalConfig) -> None:
        from nightforge.services.memory.index import IndexEntry

        chunks = ((document.name, text) for document in self._references.documents for text in document.chunks(config))
        entries = {(id_ := digest(name, text)): IndexEntry(id_, text, name) for name, text in chunks}
        taken = index.take_from(last, entries) if last else set()
        new = [entry for entry in entries.values() if entry.id not in taken]
        for start in range(0, len(new), BATCH):
            index.add(new[start : start + BATCH], self._embedder)
        index.tidy()
