"""A project as a server reads it, over and over, without getting in a night's way."""

import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from nightforge.errors import BadInput, NightforgeError
from nightforge.files import shown
from nightforge.spec.document import Spec
from nightforge.stores.database import Connection, Row, rows_of
from nightforge.stores.history import History
from nightforge.stores.project import Project, agent_folders
from nightforge.stores.records import take_in
from nightforge.stores.standing import Standing, standing

RESCAN_SECONDS, PAUSE_SECONDS = 2.0, 0.015


class CachedHistory(History):
    """The history, with results cached until it gains a row. Reads pause so that a waiting night gets in."""

    def __init__(self, project: Project) -> None:
        super().__init__(project)
        self._lock, self._free_at = threading.RLock(), 0.0
        self._exits: ExitStack | None = None
        self._connection: Connection | None = None
        self._version: object = None
        self._answers = lru_cache(256)(self._ask)

    def select(self, query: str, *parameters: Any) -> list[Row]:
        with self.batch():
            return self._answers(query, *parameters) if self._version else []

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Queries in here share one opening of the file."""
        with self._lock:
            if self._exits:
                yield
                return
            files = (path.stat() for path in sorted(self.path.parent.glob(self.path.name)))
            waiting = self.working.pending(0, 1) if self.path.parent.exists() else []
            if (version := [*((file.st_mtime_ns, file.st_size) for file in files), *waiting]) != self._version:
                self._version = version
                self._answers.cache_clear()
            try:
                with ExitStack() as self._exits:
                    yield
            finally:
                if self._connection:
                    self._free_at = time.monotonic() + PAUSE_SECONDS
                self._exits = self._connection = None

    def _ask(self, query: str, *parameters: Any) -> list[Row]:
        assert self._exits
        if not self._connection:
            time.sleep(max(0.0, self._free_at - time.monotonic()))
            self._connection = self._exits.enter_context(self.connect())
        return rows_of(self._connection, query, parameters)


class ProjectView:
    """A project's agents and cached history, for a server."""

    def __init__(self, project: Project) -> None:
        self.project, self.reader = project, CachedHistory(project)
        self._folders: list[Path] = []
        self._problems: list[str] = []
        self._scanned = -RESCAN_SECONDS

    def agents(self) -> tuple[dict[str, AgentView], list[str]]:
        """By id, and what is wrong with those that cannot be read."""
        if time.monotonic() - self._scanned > RESCAN_SECONDS:
            self._rescan()
        views, problems = dict[str, AgentView](), [*self._problems]
        for folder in self._folders:
            try:
                spec = Spec.load(folder)
            except BadInput as error:
                problems.append(str(error))
            else:
                if views.setdefault(spec.agent_id, AgentView(self, folder, spec)).folder != folder:
                    problems.append(f"{shown(folder)} has the agent_id {spec.agent_id} too. Change one of them.")
        return views, problems

    def _rescan(self) -> None:
        """Look for new agents, and for the records of nights that ran in other clones."""
        self._folders, self._scanned, self._problems = agent_folders(self.project.root), time.monotonic(), []
        try:
            take_in(History(self.project))
        except NightforgeError as error:
            self._problems = [str(error)]


@dataclass(frozen=True)
class AgentView:
    """One agent's folder and spec, within a project's view."""

    project_view: ProjectView
    folder: Path
    spec: Spec

    @property
    def agent_id(self) -> str:
        return self.spec.agent_id

    @property
    def project(self) -> Project:
        return self.project_view.project

    @property
    def reader(self) -> CachedHistory:
        return self.project_view.reader

    @cached_property
    def standing(self) -> Standing:
        """As of its first use. A view lasts for one request."""
        return standing(self.reader, self.spec)
