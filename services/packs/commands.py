"""The command `pack`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from nightforge.cli.console import Agent, Json, answer, tell
from nightforge.errors import BadInput

app = typer.Typer()


@app.command()
def pack(
    repository: Annotated[str, typer.Argument(help="The URL or path of the git repository to push to.")],
    agent: Agent = None,
    suite: Annotated[bool, typer.Option("--suite", help="Publish the evals without the agent.")] = False,
    name: Annotated[str | None, typer.Option(help="The pack's name. Default: the agent's id, or ID-suite.")] = None,
    include: Annotated[
        list[Path] | None, typer.Option(help="A further file or folder that the agent needs. May be repeated.")
    ] = None,
    index: Annotated[str | None, typer.Option(help="A git repository in which to list the pack by name.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Say what would be published, and push nothing.")] = False,
    as_json: Json = False,
) -> None:
    """Publish an agent or its suite to a git repository, signed, with its held-out cases and its audit."""
    from nightforge.services.packs.publish import PackPublisher
    from nightforge.services.packs.repository import PackAddress

    if "#" in repository + (index or ""):
        raise BadInput("A pack is pushed to the default branch, so the address takes no #. --name names the pack.")
    address, listing = PackAddress.parse(repository), PackAddress.parse(index) if index else None
    if listing and address.is_local and not listing.is_local:
        raise BadInput("The index's readers cannot reach a path on this machine. Give the repository's URL.")
    publisher = PackPublisher(agent, name, suite, include or [])
    summary = publisher.summary
    if dry_run:
        return answer(as_json, summary, *summary.lines())
    tell(*summary.lines())
    publisher.push(address, listing)
    how = f"nightforge init agents/{summary.name} --pack {shlex.quote(str(summary.pack))} --key={summary.key}"
    return answer(as_json, summary, f"Published. Others install it with: {how}")
