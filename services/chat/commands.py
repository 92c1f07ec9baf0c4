"""The command `chat`."""

from contextlib import closing, suppress
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from nightforge.cli.console import Json, answer, project_here, show, tell
from nightforge.errors import BadInput, require_extra
from nightforge.services.serving.commands.choices import chosen
from nightforge.text import count, dollars

if TYPE_CHECKING:
    from nightforge.services.chat.messenger import Messenger
    from nightforge.stores.project import Project

app, chat = typer.Typer(), typer.Typer(no_args_is_help=True, rich_markup_mode=None)
app.add_typer(chat, name="chat", help="Get verdicts, decide, and talk to an agent on Telegram or Slack.")


class ChatPlatform(StrEnum):
    """Where a bot can run."""

    telegram, slack = "telegram", "slack"


@chat.command()
def run(
    platform: Annotated[ChatPlatform, typer.Argument(help="telegram or slack.")],
    record: Annotated[bool, typer.Option("--record", help="Keep requests and ratings as episodes.")] = False,
    api_url: Annotated[str | None, typer.Option(help="Another address for the platform's API.")] = None,
) -> None:
    """Run the project's bot, until it is stopped."""
    import asyncio
    import signal

    from nightforge.services.addresses import checked_url

    project = _project()
    messenger = _messenger(project, platform, api_url and checked_url(api_url, secret=True))
    from nightforge.services.chat.bot import run_bot

    def ready(name: str) -> None:
        show(f"The bot is {name} on {platform}. To pair a person: nightforge chat pair NAME")

    async def running() -> None:
        bot = asyncio.create_task(run_bot(project, messenger, record, ready))
        asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, bot.cancel)
        await bot

    with suppress(KeyboardInterrupt, asyncio.CancelledError):
        asyncio.run(running())


@chat.command()
def pair(
    name: Annotated[str, typer.Argument(help="Whom it is for. Receipts of their decisions have this name.")],
    agent: Annotated[
        list[str] | None, typer.Option("--agent", help="One that they may talk to. May be repeated. Default: all.")
    ] = None,
    budget: Annotated[float, typer.Option(min=0, help="Hard cap in US dollars on all their talk with agents.")] = 5.0,
    as_json: Json = False,
) -> None:
    """Print a one-time code. Whoever sends it to the bot can decide on all the project's nights and tool calls."""
    import math

    from nightforge.services.chat.pairings import CODE_MINUTES, Pairings
    from nightforge.stores.project import Project

    project, agents = _project(), chosen(agent)
    if not name.strip() or len(name) > 100 or not name.isprintable():
        raise BadInput("Give a name of 1 to 100 characters, on one line.")
    if not math.isfinite(budget):
        raise BadInput(f"--budget must be a number of dollars, got {budget}.")
    if any(Project.around(folder) != project for folder in agents.values()):
        raise BadInput("An agent is in another repository. Run this command there.")
    with closing(Pairings(project)) as pairings:
        code = pairings.new_code(name, list(agents), budget)
    answer(as_json, {"code": code, "minutes": CODE_MINUTES}, code)
    tell(f"Send this to the bot in a private chat within {CODE_MINUTES} minutes, while `chat run` is running.")


@chat.command("list")
def list_(as_json: Json = False) -> None:
    """List the paired people, with what each has spent."""
    from nightforge.services.chat.pairings import Pairings

    with closing(Pairings(_project())) as pairings:
        listed = pairings.listed()
    lines = [
        f"{p.id} | {p.grant.name} | {p.platform} {p.person} | since {p.paired_at:%Y-%m-%d} | "
        f"{dollars(p.grant.spent_usd)} of {dollars(p.grant.budget_usd)} on {', '.join(p.grant.agents)}"
        for p in listed
    ]
    answer(as_json, listed, *lines or ["Nobody is paired."])


@chat.command()
def remove(name: Annotated[str, typer.Argument(help="A pairing's id, or whom it is for.")]) -> None:
    """End a pairing at once, with its running tasks and any unused code."""
    from nightforge.services.chat.pairings import Pairings

    with closing(Pairings(_project())) as pairings:
        ended, codes = pairings.remove(name)
    show(f"Removed {count(ended, 'pairing')} and {count(codes, 'unused code')}.")


def _project() -> Project:
    if not (project := project_here()).has_git:
        raise BadInput("This is not a git repository. Run `nightforge chat` in the one that has your agents.")
    return project


def _messenger(project: Project, platform: ChatPlatform, url: str | None) -> Messenger:
    from nightforge.environment import Environment

    def token(variable: str) -> str:
        value = Environment.load(project.root).get(variable)
        if not value or not all("!" <= character <= "~" for character in value):
            raise BadInput(f"Set {variable} to the token alone, in the environment or .env. See docs/extras/chat.md.")
        return value

    if platform == ChatPlatform.telegram:
        require_extra("nightforge chat run telegram", "telegram", "aiogram")
        given = token("NIGHTFORGE_TELEGRAM_TOKEN")
        from nightforge.services.chat.telegram import TelegramMessenger

        return TelegramMessenger(given, url)
    require_extra("nightforge chat run slack", "slack", "slack_sdk", "aiohttp")
    from nightforge.services.chat.slack import SlackMessenger

    return SlackMessenger(token("NIGHTFORGE_SLACK_BOT_TOKEN"), token("NIGHTFORGE_SLACK_APP_TOKEN"), url)
