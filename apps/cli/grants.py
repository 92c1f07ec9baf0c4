"""grant, peer"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nightforge.apps.cli.console import Json, answer, show, tell
from nightforge.errors import BadInput, NightforgeError
from nightforge.text import count, dollars, one_line

if TYPE_CHECKING:
    from nightforge.stores.project import Project
    from nightforge.stores.serving.grants import Grants
    from nightforge.stores.serving.peers import Peer

app = typer.Typer()
grant, peer = (typer.Typer(no_args_is_help=True, rich_markup_mode=None) for _ in range(2))
app.add_typer(grant, name="grant", help="Say who may call the served agents.")
app.add_typer(peer, name="peer", help="Keep the directory of other projects' agents.")
PORT = 4400
Agents = Annotated[list[str] | None, typer.Option("--agent", help="A folder or an id. May be repeated. Default: all.")]
TokenFile = Annotated[Path | None, typer.Option(help="A file with the token. Default: NIGHTFORGE_TOKEN.")]
PeerName = Annotated[str, typer.Argument(help="The peer's name.")]


class Action(StrEnum):
    ask, cancel, rate = "ask", "cancel", "rate"


def chosen(names: list[str] | None) -> dict[str, Path]:
    """Folders by agent id: of these agents, or of all in the project."""
    from nightforge.stores.project import Project, agent_folders, locate

    found: dict[str, Path] = {}
    for folder, _, agent_id in map(locate, names or agent_folders(Project.of(".").root) or [None]):
        if found.setdefault(agent_id, folder) != folder:
            raise BadInput(f"Two agents have the agent_id {agent_id}. Change one of them.")
    return found


def secret(file: Path | None, variable: str, needed: bool = True) -> str:
    """From a file or the environment, since other users can read a command's arguments."""
    import re

    from nightforge.environment import Environment
    from nightforge.files import MEGABYTE, read_bytes
    from nightforge.stores.project import Project

    if file and str(file).startswith("eyJ") and len(str(file)) > 100:
        raise BadInput(f"That is the secret itself. Give the name of a file that holds it, or set {variable}.")
    text = (
        read_bytes(file, MEGABYTE).decode(errors="replace")
        if file
        else Environment.load(Project.of(".").root).get(variable) or ""
    )
    text = "".join(text.removeprefix("\ufeff").strip().strip("\"'").removeprefix("Bearer ").split())
    if (text or file or needed) and not re.fullmatch(r"[!-~]{1,20000}", text):
        raise BadInput(
            f"{file} does not hold one token." if file else f"Give a file with the secret, or set {variable}."
        )
    return text


def _project() -> Project:
    from nightforge.stores.project import Project

    return Project.of(".")


@contextmanager
def _grants(project: Project) -> Iterator[Grants]:
    from nightforge.stores.serving.grants import Grants
    from nightforge.stores.serving.store import open_store

    with closing(open_store(project)) as store:
        yield Grants(project, store)


@grant.command("add", help="Make a grant, and print its token.")
@grant.command("invite", help="Make a grant, and print an invitation that can be redeemed for it once.")
def make(
    context: typer.Context,
    name: Annotated[str, typer.Argument(help="Whom it is for.")],
    agent: Agents = None,
    action: Annotated[
        list[Action] | None, typer.Option(help="ask, cancel or rate. May be repeated. Default: all.")
    ] = None,
    days: Annotated[float, typer.Option(min=0, max=3650, help="Until it expires.")] = 30,
    budget: Annotated[float, typer.Option(min=0, help="Hard cap in US dollars, over its whole life.")] = 15.0,
    rate: Annotated[int, typer.Option(min=1, max=10**7, help="Most requests a minute.")] = 600,
    url: Annotated[
        str, typer.Option(help="The server's address, as the caller reaches it.")
    ] = f"http://127.0.0.1:{PORT}",
    out: Annotated[Path | None, typer.Option(help="Write it to this new file, which only you can read.")] = None,
    as_json: Json = False,
) -> None:
    from nightforge.adapters.remote.address import checked_url
    from nightforge.stores.project import Project

    agents, invited, url = (
        chosen(agent),
        context.info_name == "invite",
        checked_url(url, secret=True).removesuffix("/v1"),
    )
    if out:
        try:
            out.touch(0o600, exist_ok=False)
        except OSError as error:
            raise BadInput(f"{out}: {error.strerror}. Give --out a new file.") from None
    with _grants(Project.around(min(agents.values()))) as grants:
        terms = {
            "agents": list(agents),
            "actions": list(map(str, action or Action)),
            "budget_usd": budget,
            "rate": rate,
        }
        made = grants.add(days, name=name, state="invited" if invited else "active", **terms)
        text = grants.invitation(made, url) if invited else grants.token(made)
    if out:
        out.write_text(text + "\n")
    tell(f"Grant {made.id}: {', '.join(agents)} until {made.expires_at:%Y-%m-%d %H:%M} UTC, up to {dollars(budget)}.")
    shown = {} if out else {"invitation" if invited else "token": text}
    answer(as_json, made.model_dump() | shown, f"Wrote {out}. Keep it out of git." if out else text)


@grant.command("list")
def list_grants(as_json: Json = False) -> None:
    """List the grants, with what each has spent."""
    with _grants(_project()) as grants:
        listed = grants.listed()
    lines = [
        f"{g.id} | {g.name} | {g.standing} | {', '.join(g.actions)} on {', '.join(g.agents)} | "
        f"{dollars(g.spent_usd)} of {dollars(g.budget_usd)} | until {g.expires_at:%Y-%m-%d}"
        for g in listed
    ]
    answer(as_json, [g.model_dump() | {"state": g.standing} for g in listed], *lines or ["There are no grants."])


@grant.command("revoke")
def revoke_grant(name: Annotated[str, typer.Argument(help="A grant's id, or whom it is for.")]) -> None:
    """End a grant or an invitation at once, and cancel its running tasks."""
    with _grants(_project()) as grants:
        show(f"Revoked {count(len(grants.revoke(name)), 'grant')}.")


@peer.command()
def add(
    invitation_file: Annotated[
        Path | None, typer.Option(help="A file with the invitation. Default: NIGHTFORGE_INVITATION_TOKEN.")
    ] = None,
    url: Annotated[str | None, typer.Option(help="In place of an invitation, the agent's A2A address.")] = None,
    token_file: TokenFile = None,
    key: Annotated[str | None, typer.Option(help="With --url, the key to pin. Default: the card's own.")] = None,
    prefix: Annotated[str, typer.Option(help="Put this before the agents' ids, to name them here.")] = "",
    as_json: Json = False,
) -> None:
    """Redeem an invitation, and pin its agents' key. A new invitation renews a known peer's grant."""
    import asyncio

    from nightforge.tasks import peering

    if invitation_file if url else (token_file or key):
        raise BadInput("Give either an invitation, or --url with a token.")
    added = asyncio.run(
        peering.add(_project(), url, secret(token_file, "NIGHTFORGE_TOKEN"), key, prefix)
        if url
        else peering.join(_project(), secret(invitation_file, "NIGHTFORGE_INVITATION_TOKEN"), prefix)
    )
    answer(as_json, added, *map(_line, added))


@peer.command("list")
def list_peers(as_json: Json = False) -> None:
    """List the peers, as their cards last described them."""
    from nightforge.stores.serving.peers import Peers

    listed = list(Peers(_project()).listed().values())
    answer(as_json, listed, *list(map(_line, listed)) or ["There are no peers."])


@peer.command()
def renew(name: Annotated[str | None, typer.Argument(help="The peer's name. Default: all.")] = None) -> None:
    """Fetch cards again, and check them against the pinned keys."""
    import asyncio

    from nightforge.stores.serving.peers import Peers
    from nightforge.tasks.peering import renewed

    peers, status = Peers(_project()), 0
    for one in [name] if name else [it.name for it in peers.listed().values() if not it.revoked]:
        try:
            asyncio.run(renewed(_project(), one, force=True))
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

    from nightforge.tasks import peering

    recorded = asyncio.run(peering.rate(_project(), name, task, rating, comment))
    show("Rated." if recorded else "Rated, but the peer keeps no episodes.")


@peer.command("revoke")
def revoke_peer(name: PeerName) -> None:
    """Stop trusting a peer's key, under all its names, and drop its token."""
    from nightforge.stores.serving.peers import Peers

    show(f"Revoked {', '.join(Peers(_project()).revoke(name))}.")


@peer.command()
def remove(name: PeerName) -> None:
    """Forget a peer and its key."""
    from nightforge.stores.serving.peers import Peers

    Peers(_project()).remove(name)
    show(f"Removed {name}.")


def _line(it: Peer) -> str:
    audit = it.listing.audited
    score = f"audited {audit.score:.1f}, at least {audit.interval[0]:.1f}" if audit else "not audited"
    parts = [it.name, "revoked" * it.revoked, it.url, ", ".join(it.listing.capabilities), score, f"key {it.key}"]
    return " | ".join(one_line(part) for part in parts if part)
