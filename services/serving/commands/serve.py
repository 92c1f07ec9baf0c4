"""The commands `serve`, `ask` and `mcp`."""

import signal
import sys
from contextlib import nullcontext, redirect_stdout, suppress
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from nightforge.cli.console import Host, Json, Port, answer, show, tell
from nightforge.errors import BadInput, Refused, Unfinished, require_extra
from nightforge.services.serving.commands.choices import PORT, Agents, TokenFile, chosen, secret
from nightforge.text import dollars

app = typer.Typer()


class Permission(StrEnum):
    """What `mcp --allow` may allow."""

    evaluate, night, ask = "evaluate", "night", "ask"


@app.command()
def serve(
    agent: Agents = None,
    port: Port = PORT,
    host: Host = "127.0.0.1",
    url: Annotated[str | None, typer.Option(help="The address that callers use, for the agents' cards.")] = None,
    record: Annotated[bool, typer.Option("--record", help="Keep requests and ratings as episodes.")] = False,
    concurrency: Annotated[int, typer.Option(min=1, max=1000, help="Most tasks at once. More are refused.")] = 128,
    keep_hours: Annotated[float, typer.Option(min=0.001, max=10_000, help="How long a result can be fetched.")] = 24,
    acp: Annotated[bool, typer.Option("--acp", help="Speak ACP to an editor on stdin and stdout, not HTTP.")] = False,
    direct: Annotated[
        str | None, typer.Option(help="Also answer direct peers on this IP address, or 0.0.0.0, at --port over UDP.")
    ] = None,
    relay: Annotated[str | None, typer.Option(help="Also answer direct peers through this iroh relay.")] = None,
) -> None:
    """Serve the committed agents over the OpenAI chat API and A2A."""
    require_extra("nightforge serve", "serve", "acp" if acp else "a2a")
    if has_direct := direct is not None or relay is not None:
        require_extra("Answering direct peers", "direct", "iroh")
        if acp:
            raise BadInput("--acp answers only its editor. Leave out --direct and --relay.")
    import asyncio
    import gc

    from nightforge.services.serving.dispatcher import Dispatcher
    from nightforge.stores.project import find_agent

    folders = [find_agent(None)] if acp and not agent else list(chosen(agent).values())
    if acp and len(folders) > 1:
        raise BadInput("--acp serves one agent. Give --agent once.")
    with redirect_stdout(sys.stderr):  # the agent's tools may print as they load
        dispatcher = Dispatcher(folders, capped=not acp, record=record, concurrency=concurrency, keep_hours=keep_hours)
    if acp:
        from nightforge.services.serving.protocols.acp import serve_editor

        return asyncio.run(serve_editor(dispatcher))
    from nightforge.services.addresses import checked_url
    from nightforge.services.serving.protocols.server import create_server
    from nightforge.services.serving.storage.grants import Grants
    from nightforge.services.web import Listener

    listener = Listener(host, port)
    url = checked_url(url, secret=False) if url else listener.url
    endpoint = None
    if has_direct:
        from nightforge.services.direct.server import DirectListener

        endpoint = DirectListener(dispatcher.key, direct, listener.socket.getsockname()[1], relay)
    server = create_server(dispatcher, listener, url, also_serving=endpoint.serving if endpoint else nullcontext)
    cards = (
        f"A2A: {url}/agents/{name} at commit {served.commit or 'none':.7}" for name, served in dispatcher.agents.items()
    )
    show(f"OpenAI API: {url}/v1", *cards, *(f"Direct peers: {one}" for one in (endpoint.urls if endpoint else ())))
    if dispatcher.seller:
        show(*dispatcher.seller.summary())
    if not any(grant.standing == "active" for grant in Grants(dispatcher.project, dispatcher.tasks.store).listed()):
        tell("Callers need a grant. Make one: nightforge grant add NAME")
    if not listener.is_local:
        tell("It speaks plain HTTP. Put it behind a proxy that speaks HTTPS, and give that address as --url.")
    gc.freeze()
    with suppress(KeyboardInterrupt):
        server.run([listener.socket])
    return None


@app.command()
def ask(
    text: Annotated[str, typer.Option(help="The request. `-` reads it from stdin.")],
    agent: Annotated[
        str | None,
        typer.Option(
            "--agent", "--peer", help="A peer, an agent of this project, or `capability:NAME`. Also `--peer`."
        ),
    ] = None,
    url: Annotated[str | None, typer.Option(help="In place of a name, any A2A agent's address.")] = None,
    token_file: TokenFile = None,
    effort: Annotated[str | None, typer.Option(help="low, medium, high, or a type of task in MODEL_CONFIG.")] = None,
    budget: Annotated[float | None, typer.Option(min=0, help="Hard cap in US dollars.")] = None,
    key: Annotated[
        str | None, typer.Option(help="A name of your own. Asking again with it runs nothing twice.")
    ] = None,
    pay: Annotated[float, typer.Option(min=0, help="Approve a price of up to this many US dollars.")] = 0,
    timeout: Annotated[float, typer.Option(min=0.01, help="Seconds after which the task is cancelled.")] = 600,
    as_json: Json = False,
) -> None:
    """Ask a peer or an agent. Exits with 1 if a signature fails, 2 if refused, and 3 if it got no answer."""
    import asyncio

    from nightforge.services.serving.agent_client import AgentClient
    from nightforge.services.serving.directory import directory
    from nightforge.services.serving.messages import MAX_REQUEST, Answer, Question
    from nightforge.services.serving.peering import ask_remote, reach
    from nightforge.stores.project import Project, locate
    from nightforge.verse import BY_CAPABILITY

    if (url and agent) or (token_file and not url):
        raise BadInput("Give either --agent, or --url and perhaps --token-file.")
    project, prompt = Project.of(agent or "."), sys.stdin.read(MAX_REQUEST + 1) if text == "-" else text
    terms: dict[str, Any] = {"effort": effort, "budget_usd": budget, "key": key}

    async def approved(what: str, usd: float) -> bool:
        if usd <= pay or not sys.stdin.isatty():
            return usd <= pay
        signal.signal(signal.SIGINT, signal.default_int_handler)  # asyncio's would not end the prompt
        return typer.confirm(f"Do you want to {what}?", err=True)

    async def asking() -> Answer:
        async with asyncio.timeout(timeout):
            if url:
                async with reach(url, secret(token_file, "NIGHTFORGE_TOKEN", needed=False)) as remote:
                    return await ask_remote(project, remote, Question.of(url, [("user", prompt)], **terms), approved)
            name = agent or ""
            if not name or (not name.startswith(BY_CAPABILITY) and (Path(name) / "AGENT.md").exists()):
                name = locate(agent)[2]
            async with AgentClient(project, budget is not None, approved) as agents:
                return await agents.ask(directory(project), name, prompt, **terms)

    try:
        result = asyncio.run(asking())
    except TimeoutError:
        raise Unfinished(f"No answer within {timeout:g} s, so the task was told to stop. Raise --timeout.") from None
    except KeyboardInterrupt:
        raise Unfinished("Interrupted, so the task was told to stop.") from None
    except Refused as error:
        hint = " Give --token-file, or set NIGHTFORGE_TOKEN." * (error.code == "unauthenticated" and bool(url))
        raise Refused(error.code, f"{error}{hint}") from None
    if as_json or not result.fault:
        answer(as_json, result, result.text)
    tell(
        f"{result.agent_id}, task {result.id}, commit {result.commit or 'unknown':.7}, cost {dollars(result.cost_usd)}"
    )
    if result.payment and result.payment.transaction:
        tell(f"Paid {dollars(result.payment.usd)} in transaction {result.payment.transaction}")
    elif result.payment:
        tell("The chain does not show the payment. It counts as spent until its authorisation expires.")
    if fault := result.fault:
        tell(str(fault))
        raise typer.Exit(fault.exit_code)


@app.command()
def mcp(
    agent: Agents = None,
    allow: Annotated[list[Permission] | None, typer.Option(help="evaluate, night or ask. May be repeated.")] = None,
    caller_only: Annotated[bool, typer.Option("--caller-only", help="Offer only to list and ask agents.")] = False,
    budget: Annotated[float, typer.Option(min=0, help="Hard cap in US dollars on all that this server starts.")] = 15.0,
) -> None:
    """Serve an editor's assistant over MCP, on stdin and stdout. It is read-only unless you allow more."""
    require_extra("nightforge mcp", "serve", "mcp")
    from nightforge.services.serving.protocols.mcp import create_server
    from nightforge.stores.project import Project

    if caller_only and allow:
        raise BadInput("Give --caller-only or --allow, not both.")
    only = chosen(agent) if agent else {}
    with suppress(KeyboardInterrupt):
        create_server(Project.of(min(only.values(), default=".")), only, allow or (), caller_only, budget).run()
