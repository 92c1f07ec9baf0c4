"""Whom an agent may ask: the ends of its edges in AGENT_VERSE.md, in this project or among its peers."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from nightforge.adapters.tools import ASK_AGENT
from nightforge.errors import Refused
from nightforge.files import shown
from nightforge.models import Tool
from nightforge.replies import object_schema
from nightforge.spec.document import Spec
from nightforge.stores.project import Project
from nightforge.text import one_line
from nightforge.verse import BY_CAPABILITY, Verse

if TYPE_CHECKING:
    from nightforge.services.serving.messages import Listing


@dataclass(frozen=True)
class Callee:
    """An agent that can be asked: one of this project's, or a peer."""

    name: str
    about: Listing
    folder: Path | None = None
    """None for a peer."""


class Callees:
    """The agents that one agent may ask, and the tool with which it asks them."""

    def __init__(self, project: Project, spec: Spec, takes_tools: bool) -> None:
        self._project, self._spec = project, spec
        self.verse = Verse.find(spec.path.parent, project.root) if takes_tools else None
        self._named = [callee for caller, callee in self.verse.edges if caller == spec.agent_id] if self.verse else []

    @cached_property
    def known(self) -> dict[str, Callee]:
        if not self._named:
            return {}
        from nightforge.services.serving.directory import directory

        everybody = directory(self._project)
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
        from nightforge.services.serving.directory import route

        with suppress(Refused):
            name = await route(self._project, name, self.known)
        if name not in self.known:
            raise ValueError(f"you may ask only {', '.join(self.known)}")
        return self.known[name]
