"""The command `grant`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from nightforge.cli.console import Json, answer, project_here, show, tell
from nightforge.errors import BadInput
from nightforge.services.serving.commands.choices import PORT, Agents, chosen
from nightforge.text import count, dollars

if TYPE_CHECKING:
    from nightforge.services.serving.storage.grants import Grants
    from nightforge.stores.project import Project

app, grant = typer.Typer(), typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(grant, name="grant", help="Say who may call the served agents.")


class Action(StrEnum):
    """What a grant may allow."""

    ask, cancel, rate = "ask", "cancel", "rate"


@contextmanager
def _grants(project: Project) -> Iterator[Grants]:
    from nightforge.services.serving.storage.grants import Grants
    from nightforge.services.serving.storage.store import open_store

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
    from nightforge.services.addresses import checked_url, is_direct
    from nightforge.services.direct.address import DirectAddress
    from nightforge.stores.project import Project

    agents, invited = chosen(agent), context.info_name == "invite"
    url = (DirectAddress.read(url).url if is_direct(url) else checked_url(url, secret=True)).removesuffix("/v1")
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
def list_(as_json: Json = False) -> None:
    """List the grants, with what each has spent."""
    with _grants(project_here()) as grants:
        listed = grants.listed()
    lines = [
        f"{g.id} | {g.name} | {g.standing} | {', '.join(g.actions)} on {', '.join(g.agents)} | "
        f"{dollars(g.spent_usd)} of {dollars(g.budget_usd)} | until {g.expires_at:%Y-%m-%d}"
        for g in listed
    ]
    answer(as_json, [g.model_dump() | {"state": g.standing} for g in listed], *lines or ["There are no grants."])


@grant.command("revoke")
def revoke(name: Annotated[str, typer.Argument(help="A grant's id, or whom it is for.")]) -> None:
    """End a grant or an invitation at once, and cancel its running tasks."""
    with _grants(project_here()) as grants:
        show(f"Revoked {count(len(grants.revoke(name)), 'grant')}.")
