"""The command `peer`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nightforge.cli.console import Json, answer, project_here, show, tell
from nightforge.errors import BadInput, NightforgeError
from nightforge.services.serving.commands.choices import TokenFile, secret
from nightforge.text import dollars, one_line

if TYPE_CHECKING:
    from nightforge.services.serving.storage.peers import Peer

app, peer = typer.Typer(), typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(peer, name="peer", help="Keep the directory of other projects' agents.")
PeerName = Annotated[str, typer.Argument(help="The peer's name.")]


@peer.command()
def add(
    invitation_file: Annotated[
        Path | None, typer.Option(help="A file with the invitation. Default: NIGHTFORGE_INVITATION_TOKEN.")
    ] = None,
    url: Annotated[str | None, typer.Option(help="In place of an invitation, the agent's A2A address.")] = None,
    token_file: TokenFile = None,
    key: Annotated[str | None, typer.Option(help="With --url, the key to pin. Default: the card's own.")] = None,
    prefix: Annotated[str, typer.Option(help="Put this before the agents' ids, to name them here.")] = "",
    relay: Annotated[str | None, typer.Option(help="The relay that the invitation names, if you agree to it.")] = None,
    as_json: Json = False,
) -> None:
    """Redeem an invitation, and pin its agents' key. A new invitation renews a known peer's grant."""
    import asyncio

    from nightforge.services.serving import peering

    if (invitation_file or relay) if url else (token_file or key):
        raise BadInput("Give either an invitation, or --url with a token.")
    added = asyncio.run(
        peering.add(project_here(), url, secret(token_file, "NIGHTFORGE_TOKEN"), key, prefix)
        if url
        else peering.join(project_here(), secret(invitation_file, "NIGHTFORGE_INVITATION_TOKEN"), prefix, relay)
    )
    answer(as_json, added, *map(_line, added))


@peer.command("list")
def list_(as_json: Json = False) -> None:
    """List the peers, as their cards last described them."""
    from nightforge.services.serving.storage.peers import Peers

    listed = list(Peers(project_here()).listed().values())
    answer(as_json, listed, *list(map(_line, listed)) or ["There are no peers."])


@peer.command()
def renew(name: Annotated[str | None, typer.Argument(help="The peer's name. Default: all.")] = None) -> None:
    """Fetch cards again, and check them against the pinned keys."""
    import asyncio

    from nightforge.services.serving.peering import renewed
    from nightforge.services.serving.storage.peers import Peers

    peers, status = Peers(project_here()), 0
    for one in [name] if name else [it.name for it in peers.listed().values() if not it.revoked]:
        try:
            asyncio.run(renewed(project_here(), one, force=True))
            show(_line(peers.find(one)))
        except NightforgeError as error:
            tell(f"{one}: {error}")
            status = status or error.exit_code
    raise typer.Exit(status)


@peer.command()
def rate(
    name: PeerName,
    task: Annotated[str, typer.Argument(help="The task's id.")],
    rating: Annotated[int, typer.Argument(help="From 1, bad, to 5, good.")],
    comment: Annotated[str, typer.Option(help="Why it got that rating.")] = "",
) -> None:
    """Rate a peer's answer."""
    import asyncio

    from nightforge.services.serving import peering

    recorded = asyncio.run(peering.rate(project_here(), name, task, rating, comment))
    show("Rated." if recorded else "Rated, but the peer keeps no episodes.")


@peer.command("revoke")
def revoke(name: PeerName) -> None:
    """Stop trusting a peer's key, under all its names, and drop its token."""
    from nightforge.services.serving.storage.peers import Peers

    show(f"Revoked {', '.join(Peers(project_here()).revoke(name))}.")


@peer.command()
def remove(name: PeerName) -> None:
    """Forget a peer and its key."""
    from nightforge.services.serving.storage.peers import Peers

    Peers(project_here()).remove(name)
    show(f"Removed {name}.")


def _line(it: Peer) -> str:
    audit = it.listing.audited
    score = f"audited {audit.score:.1f}, at least {audit.interval[0]:.1f}" if audit else "not audited"
    parts = [it.name, "revoked" * it.revoked, it.url, ", ".join(it.listing.capabilities), score, f"key {it.key}"]
    parts += [f"{dollars(it.listing.price.usd)} a request"] if it.listing.price else []
    return " | ".join(one_line(part) for part in parts if part)
