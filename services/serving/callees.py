"""Whom an agent may ask: the ends of its edges in AGENT_VERSE.md, in this project or among its peers."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nightforge.adapters.tools import ASK_AGENT
from nightforge.errors import BadInput, NightforgeError, Refused
from nightforge.files import shown
from nightforge.models import Tool
from nightforge.replies import object_schema
from nightforge.services.serving.messages import BY_CAPABILITY, Listing, best_for
from nightforge.services.standing import listing
from nightforge.spec.document import Spec
from nightforge.stores.history import History
from nightforge.stores.project import Project, agent_folders
from nightforge.text import one_line
from nightforge.verse import Verse


@dataclass(frozen=True)
class Callee:
    name: str
    about: Listing
    folder: Path | None = None
    """None for a peer."""


class Callees:
    def __init__(self, project: Project, spec: Spec, takes_tools: bool) -> None:
        self._project, self._spec = project, spec
        self.verse = Verse.find(spec.path.parent, project.root) if takes_tools else None
        self._named = [callee for caller, callee in self.verse.edges if caller == spec.agent_id] if self.verse else []

    @cached_property
    def known(self) -> dict[str, Callee]:
        everybody = directory(self._project) if self._named else {}
        return {name: everybody[name] for name in self._named if name in everybody}

    @cached_property
    def tool(self) -> Tool:
        able = sorted({BY_CAPABILITY + name for callee in self.known.values() for name in callee.about.capabilities})
        lines = [one_line(f"- {name}: {callee.about.description}") for name, callee in self.known.items()]
        whom = "An agent, or a capability for the best agent that has it."
        schema = object_schema(
            agent={"type": "string", "enum": [*self.known, *able], "description": whom},
            prompt={"type": "string", "description": "All that it needs to know, since it sees nothing else."},
        )
        return Tool(ASK_AGENT, "\n".join(["Ask another agent, and get its answer.", *lines]), schema)

    @property
    def missing(self) -> list[str]:
        return [name for name in self._named if name not in self.known]

    def warnings(self) -> Iterator[str]:
        if self.verse and (names := ", ".join(self.missing)):
            yield f"{shown(self.verse.path)}: {self._spec.agent_id} cannot ask {names}: no such agent or trusted peer."

    async def choose(self, name: str) -> Callee:
        """Raises ValueError, which the model gets to read."""
        with suppress(Refused):
            name = await route(self._project, name, self.known)
        if name not in self.known:
            raise ValueError(f"you may ask only {', '.join(self.known)}")
        return self.known[name]


def directory(project: Project) -> dict[str, Callee]:
    """The project's trusted peers and, winning over those, its own agents."""
    from nightforge.services.serving.storage.peers import Peers

    found = {name: Callee(name, peer.listing) for name, peer in Peers(project).listed().items() if not peer.revoked}
    for folder in agent_folders(project.root):
        with suppress(BadInput):
            config = Spec.load(folder).config
            about = Listing(
                agent_id=config.agent_id, description=config.description or "", capabilities=config.capabilities
            )
            found[config.agent_id] = Callee(config.agent_id, about, folder)
    return found


async def route(project: Project, name: str, among: Mapping[str, Callee]) -> str:
    """The name itself or, for `capability:NAME`, the best agent as of now. One that cannot be reached is left out."""
    if not name.startswith(BY_CAPABILITY):
        return name
    found = await asyncio.gather(*(_current(project, callee) for callee in among.values()))
    return best_for(name.removeprefix(BY_CAPABILITY), {n: it for n, it in zip(among, found, strict=True) if it})


async def _current(project: Project, callee: Callee) -> Listing | None:
    from nightforge.services.serving.peering import renewed
    from nightforge.services.serving.storage.branch import Branch

    with suppress(NightforgeError):
        if folder := callee.folder:
            return await asyncio.to_thread(lambda: listing(History(project), Branch(project).read(folder)[1]))
        return await renewed(project, callee.name)
    return None
