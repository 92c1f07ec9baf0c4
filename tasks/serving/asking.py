"""One question to an agent of the project or to a peer, whichever the name stands for."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import Any

from nightforge.errors import BadInput
from nightforge.serving import Answer, Question
from nightforge.stores.project import Project
from nightforge.stores.serving.peers import Peers
from nightforge.tasks.callees import Callee, route
from nightforge.tasks.peering import reach


async def ask(project: Project, among: Mapping[str, Callee], name: str, text: str, **terms: Any) -> Answer:
    name = await route(project, name, among)
    question, callee = Question.of(name, [("user", text)], **terms), among.get(name)
    if callee and callee.folder:
        from nightforge.tasks.serving.desk import Desk
        from nightforge.tasks.serving.job import Asker

        async with await asyncio.to_thread(Desk, [callee.folder], capped=question.budget_usd is not None) as desk:
            return await desk.answer(question, Asker())
    peers = Peers(project)
    peer = peers.trusted(name) if name in peers.listed() else None
    if not (callee and peer):
        raise BadInput(f"No agent or peer is named {name}. Known: {', '.join(among) or 'none'}")
    async with reach(peer.url, peer.token, peer.key) as remote:
        return await remote.ask(question)
