"""Questions to the project's agents and to peers, whichever a name stands for."""

import asyncio
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from nightforge.errors import BadInput
from nightforge.scoring.callees import Callee
from nightforge.services.serving.directory import route
from nightforge.services.serving.dispatcher import Dispatcher
from nightforge.services.serving.messages import Answer, Question
from nightforge.services.serving.peering import Consent, ask_remote, reach
from nightforge.services.serving.served_task import Asker
from nightforge.services.serving.storage.peers import Peers
from nightforge.stores.project import Project


class AgentClient(AsyncExitStack):
    """Asks local agents and peers by name, one question at a time. Agents stay loaded until it is closed."""

    def __init__(self, project: Project, capped: bool, approved: Consent | None = None) -> None:
        """Only with `approved` may it pay a peer."""
        super().__init__()
        self._approved = approved
        self._project, self._capped, self._dispatchers = project, capped, dict[Path, Dispatcher]()

    async def ask(self, among: Mapping[str, Callee], name: str, text: str, **terms: Any) -> Answer:
        name = await route(self._project, name, among)
        question, callee = Question.of(name, [("user", text)], **terms), among.get(name)
        if callee and (folder := callee.folder):
            if folder not in self._dispatchers:
                self._dispatchers[folder] = await self.enter_async_context(
                    await asyncio.to_thread(Dispatcher, [folder], self._capped)
                )
            return await self._dispatchers[folder].answer(question, Asker())
        peers = Peers(self._project)
        peer = peers.trusted(name) if name in peers.listed() else None
        if not (callee and peer):
            raise BadInput(f"No agent or peer is named {name}. Known: {', '.join(among) or 'none'}")
        async with reach(peer.url, peer.token, peer.key) as remote:
            return await ask_remote(self._project, remote, question, self._approved)
