"""What the serving commands share: which agents are meant, and where a secret comes from."""

from pathlib import Path
from typing import Annotated

import typer

from nightforge.cli.console import project_here
from nightforge.errors import BadInput

PORT = 4400
Agents = Annotated[list[str] | None, typer.Option("--agent", help="A folder or an id. May be repeated. Default: all.")]
TokenFile = Annotated[Path | None, typer.Option(help="A file with the token. Default: NIGHTFORGE_TOKEN.")]


def chosen(names: list[str] | None) -> dict[str, Path]:
    """Folders by agent id: of these agents, or of all in the project."""
    from nightforge.stores.project import agent_folders, locate

    found: dict[str, Path] = {}
    for folder, _, agent_id in map(locate, names or agent_folders(project_here().root) or [None]):
        if found.setdefault(agent_id, folder) != folder:
            raise BadInput(f"Two agents have the agent_id {agent_id}. Change one of them.")
    return found


def secret(file: Path | None, variable: str, needed: bool = True) -> str:
    """From a file or the environment, since other users can read a command's arguments."""
    import re

    from nightforge.environment import Environment
    from nightforge.files import MEGABYTE, read_bytes

    if file and str(file).startswith("eyJ") and len(str(file)) > 100:
        raise BadInput(f"That is the secret itself. Give the name of a file that holds it, or set {variable}.")
    text = (
        read_bytes(file, MEGABYTE).decode(errors="replace")
        if file
        else Environment.load(project_here().root).get(variable) or ""
    )
    text = "".join(text.removeprefix("\ufeff").strip().strip("\"'").removeprefix("Bearer ").split())
    if (text or file or needed) and not re.fullmatch(r"[!-~]{1,20000}", text):
        raise BadInput(
            f"{file} does not hold one token." if file else f"Give a file with the secret, or set {variable}."
        )
    return text
