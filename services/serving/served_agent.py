"""An agent as its branch has it, followed from commit to commit."""

import asyncio
import logging
from pathlib import Path

from nightforge.adapters.client import ClientPool
from nightforge.errors import BadInput, NightforgeError, Refused
from nightforge.files import shown
from nightforge.scoring.agent import LoadedAgent
from nightforge.scoring.callees import Callees
from nightforge.scoring.runner import Runner
from nightforge.services.memory.episodes import Episodes
from nightforge.services.serving.storage.branch import Branch
from nightforge.services.serving.storage.tasks import TaskStore
from nightforge.settings import CallSettings
from nightforge.spec.document import Spec

log = logging.getLogger("nightforge.serving")
CALLS = CallSettings(concurrency=1000, patience=5.0)
"""Somebody is waiting, so a failing provider is given up sooner than at night."""


class ServedVersion:
    """One commit of an agent, loaded ahead so that no request waits for that."""

    def __init__(self, spec: Spec, capped: bool, tasks: TaskStore) -> None:
        self.spec, self.agent = spec, LoadedAgent(spec.path.parent, CALLS, spec)
        self.agent.dearest_run = tasks.dearest(spec.agent_id) if self.agent.adapter else None
        self.runner, self.users = Runner(self.agent), 0
        self.pool = ClientPool(self.agent.environment, CALLS, self.agent.quirks)
        models = self.agent.models_for(())
        if models and not spec.pinned_model:
            models.update(self.agent.agent_target(spec, name) for name in spec.models_by_task.values())
        if capped:
            self.agent.require_prices(models, "and commit that")
        for target in models:
            target.check(self.agent.environment)
            self.pool.model(target, "agent")
        self.pool.exits.push_async_callback(self.runner.close)
        self._episodes_seen = Episodes(self.agent.project).stamp()
        for warning in self.agent.warnings:
            log.warning(warning)

    def refresh(self) -> None:
        """Notice new episodes, and a peer that has joined since."""
        if (stamp := Episodes(self.agent.project).stamp()) != self._episodes_seen:
            self.agent.memory.refresh()
            self._episodes_seen = stamp
        if self.agent.callees.missing:
            callees = Callees(self.agent.project, self.spec, self.agent.takes_tools)
            if callees.missing != self.agent.callees.missing:
                self.agent.callees = callees


class ServedAgent:
    """Follows an agent's branch. A commit that cannot be served leaves the one before it in place."""

    def __init__(self, branch: Branch, folder: Path, capped: bool, tasks: TaskStore) -> None:
        self._branch, self.folder, self._capped, self._tasks = branch, folder, capped, tasks
        self.is_removed = False
        self._stamp = branch.stamp()
        self.commit, spec = branch.read(folder)
        self.version, self.agent_id = ServedVersion(spec, capped, tasks), spec.agent_id
        self._retired: list[ServedVersion] = []
        self._lock = asyncio.Lock()

    async def current(self) -> tuple[str | None, ServedVersion]:
        if self._branch.stamp() != self._stamp:
            async with self._lock:
                if (stamp := self._branch.stamp()) != self._stamp:
                    commit, version = await asyncio.to_thread(self._latest)
                    self._retired += [self.version] * (version is not self.version)
                    self.commit, self.version, self._stamp = commit, version, stamp
        if self.is_removed:
            raise Refused("not_found", f"{self.agent_id} is no longer served.")
        return self.commit, self.version

    async def tidy(self) -> None:
        for version in [version for version in self._retired if not version.users]:
            self._retired.remove(version)
            await version.pool.close()

    async def close(self) -> None:
        self._retired.append(self.version)
        await self.tidy()

    def _latest(self) -> tuple[str | None, ServedVersion]:
        verse = self.version.agent.callees.verse
        self.is_removed = self._branch.lacks(self.folder)
        if self.is_removed:
            log.warning("%s was removed from the branch, and is no longer served.", self.agent_id)
            return self.commit, self.version
        try:
            commit, spec = self._branch.read(self.folder)
            if spec.agent_id != self.agent_id:
                raise BadInput(f"{shown(spec.path)} has a new agent_id. Restart to serve it under that.")
            if not self._branch.differs(
                self.commit, commit, [self.folder, *spec.files, *([verse.path] if verse else [])]
            ):
                return commit, self.version
            return commit, ServedVersion(spec, self._capped, self._tasks)
        except NightforgeError as error:
            log.warning("%s stays at commit %.7s: %s", self.agent_id, self.commit, error)
            return self.commit, self.version
