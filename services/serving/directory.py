"""The agents that a project can ask, its own and its peers, and which is best for a capability."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from nightforge.errors import BadInput, NightforgeError
from nightforge.scoring.callees import Callee
from nightforge.services.serving.messages import Listing, best_for
from nightforge.spec.document import Spec
from nightforge.stores.history import History
from nightforge.stores.project import Project, agent_folders
from nightforge.stores.spec_scores import audited_score
from nightforge.verse import BY_CAPABILITY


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


def listing(history: History, spec: Spec, commit: str | None = None) -> Listing:
    """What the card of an agent with this spec says."""
    return Listing(
        agent_id=spec.agent_id,
        description=spec.config.description or "",
        capabilities=spec.config.capabilities,
        commit=commit,
        audited=audited_score(history, spec),
    )
