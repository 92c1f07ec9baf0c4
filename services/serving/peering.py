"""Joining, renewing and asking the agents of other projects."""

import asyncio
import re
import uuid
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING
from urllib.parse import quote

from nightforge.adapters.client import Charge, MeteredClient, Service
from nightforge.errors import BadInput, CallFailed, PriceAsked, Refused, Untrusted, require_extra
from nightforge.services.direct.address import require_named_relay
from nightforge.services.payments import buyer_for
from nightforge.services.serving.messages import Answer, Listing, Question
from nightforge.services.serving.storage.grants import Invitation
from nightforge.services.serving.storage.peers import Peer, Peers
from nightforge.stores.project import Project, agent_folders, id_of

if TYPE_CHECKING:
    from nightforge.services.serving.remote.client import RemoteAgent

type Consent = Callable[[str, float], Awaitable[bool]]
"""Asks a person whether to pay, given the payment in words and in US dollars."""


def reach(url: str, token: str | None = None, key: str | None = None) -> RemoteAgent:
    require_extra("Calling a peer", "serve", "a2a")
    from nightforge.services.serving.remote.client import RemoteAgent

    return RemoteAgent(url, token, key)


async def join(project: Project, text: str, prefix: str, relay: str | None = None) -> list[Peer]:
    """Redeem an invitation, and pin each agent of its grant. All that can be checked first is, since it works once."""
    invitation, peers = Invitation.read(text), Peers(project)
    peers.require_unrevoked(invitation.key)
    require_named_relay(invitation.url, relay)
    found = [
        await _met(project, f"{invitation.url}/agents/{id_}", text, invitation.key, prefix) for id_ in invitation.agents
    ]
    async with reach(invitation.url, text, invitation.key) as remote:
        token = str((await remote.post("/invitations/redeem", {}))["token"])
    return _pinned(peers, found, token)


async def add(project: Project, url: str, token: str, key: str | None, prefix: str) -> list[Peer]:
    """Without a key, the one that signs the card now is pinned."""
    return _pinned(Peers(project), [await _met(project, url, token, key, prefix)], token)


async def renewed(project: Project, name: str, force: bool = False) -> Listing:
    """A peer's listing, fetched again unless it is fresh."""
    peers = Peers(project)
    peer = await asyncio.to_thread(peers.trusted, name)
    if peer.is_fresh and not force:
        return peer.listing
    async with reach(peer.url, key=peer.key) as remote:
        listing, _ = await remote.listing()
    await asyncio.to_thread(peers.renew, peer, listing)
    return listing


async def rate(project: Project, name: str, task: str, rating: int, comment: str) -> bool:
    """Returns whether the peer keeps it with an episode."""
    peer, body = Peers(project).trusted(name), {"rating": rating, "comment": comment}
    async with reach(peer.url, peer.token, peer.key) as remote:
        await remote.listing()
        return bool((await remote.post(f"/v1/tasks/{quote(task, safe='')}/rating", body)).get("recorded"))


async def ask_remote(project: Project, remote: RemoteAgent, question: Question, approved: Consent | None) -> Answer:
    """For a person's own question. Without a way to ask for approval, nothing is paid."""
    question = question.model_copy(update={"key": question.key or uuid.uuid4().hex})
    try:
        answer = await remote.ask(question)
    except PriceAsked as asked:
        if not approved:
            raise
        return await buyer_for(project, remote, question, asked).ask(approved)
    return answer.model_copy(update={"cost_usd": answer.payment.usd}) if answer.payment else answer  # paid before


async def ask_peer(
    project: Project, question: Question, client: MeteredClient, money_left: float, approved: Consent | None = None
) -> Answer:
    """One metered call. The peer is offered half of what is left, so that others can be asked at the same time.

    A peer that names a price takes a second call, at that price.
    """
    peer, budget = await asyncio.to_thread(Peers(project).trusted, question.agent_id), max(0.0, money_left) / 2
    question = question.model_copy(update={"budget_usd": budget, "key": uuid.uuid4().hex})
    async with reach(peer.url, peer.token, peer.key) as remote:

        async def attempt() -> tuple[Answer | PriceAsked, Charge]:
            try:
                answer = await remote.attempt(question)
            except PriceAsked as asked:
                return asked, Charge(budget if remote.has_task else 0.0, {})
            except (Refused, BadInput, Untrusted) as error:
                raise CallFailed(str(error), maybe_billed=remote.has_task) from None
            return answer, Charge(budget if answer.cost_usd is None else max(0.0, answer.cost_usd), {})

        service = Service(f"the peer {peer.name}", peer.url)
        reply = await client.call(service, "agent", lambda: budget, attempt, lambda: remote.owed)
        if isinstance(reply, Answer):
            return reply.model_copy(update={"payment": None})  # whatever the peer claims
        try:
            return await buyer_for(project, remote, question, reply).ask_metered(client, service, approved)
        except (Refused, BadInput) as error:
            raise CallFailed(str(error)) from None


async def _met(project: Project, url: str, secret: str, key: str | None, prefix: str) -> Peer:
    async with reach(url, secret, key) as remote:
        listing, key = await remote.listing()
    if not re.fullmatch(r"[\w.-]+", prefix + listing.agent_id):
        raise BadInput(
            f"A peer's name may hold only letters, digits, '-', '_' and '.', got {prefix + listing.agent_id!r}"
        )
    peer = Peer(name=prefix + listing.agent_id, url=remote.url, key=key, listing=listing)
    if peer.name in map(id_of, agent_folders(project.root)):
        raise BadInput(f"This project has an agent {peer.name} of its own. Tell them apart: --prefix their-")
    Peers(project).require_free(peer)
    return peer


def _pinned(peers: Peers, found: Sequence[Peer], token: str) -> list[Peer]:
    for peer in found:
        peers.pin(peer.model_copy(update={"token": token}))
    return list(found)
