"""What serving adds to a model call, through each interface, and how it holds up under load.

python benchmarks/serving.py [latency] [load] [others]
"""

import asyncio
import os
import subprocess
import sys
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from statistics import median, quantiles

import acp
import httpx2
import mcp
import openai
import psutil
from a2a import types
from a2a.client import ClientConfig, ClientFactory
from bench import NIGHTFORGE, Scratch, Shape, scratch

import nightforge
from nightforge.services.serving.messages import Question
from nightforge.services.serving.remote.client import RemoteAgent

Call = Callable[[str], Awaitable[object]]


@asynccontextmanager
async def interfaces(project: Scratch) -> AsyncIterator[tuple[dict[str, Call], psutil.Process]]:
    """Ways to get one answer. Episodes, receipts and the grant's ledger are all on."""
    spec = project.root / "agents/a0/AGENT.md"
    spec.write_text(spec.read_text().replace("claude-sonnet-4-6", "openai:gpt-5.4-mini"))
    project.git("commit", "-qam", "Use the same API on both sides")
    token = project.time(*NIGHTFORGE, "grant", "add", "bench", "--budget=1000", "--rate=100000").out.strip()
    os.environ.update(project.env)
    command = [*NIGHTFORGE, "serve", "--port=0", "--record"]

    def chat(client: openai.AsyncOpenAI, stream: bool) -> Call:
        async def call(text: str) -> object:
            messages = [{"role": "user", "content": text}]
            reply = await client.chat.completions.create(model="a0", messages=messages, stream=stream)
            return [chunk async for chunk in reply] if stream else reply

        return call

    async def send(text: str) -> None:
        message = types.Message(message_id=uuid.uuid4().hex, role="ROLE_USER", parts=[types.Part(text=text)])
        (event,) = [event async for event in peer.send_message(types.SendMessageRequest(message=message))]
        assert event.task.artifacts

    quiet = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, cwd=project.root, **quiet) as server, nightforge.load(spec, record=True) as agent:
        try:
            url = server.stdout.readline().split()[-1]
            direct, served = openai.AsyncOpenAI(), openai.AsyncOpenAI(base_url=url, api_key=token, max_retries=0)
            http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {token}"}, timeout=60)
            peer = await ClientFactory(ClientConfig(False, httpx_client=http)).create_from_url(url.removesuffix("/v1"))
            async with direct, served:
                calls = {
                    "direct": chat(direct, False),
                    "chat": chat(served, False),
                    "A2A": send,
                    "load": agent.ask_async,
                }
                streamed = {"direct, streamed": chat(direct, True), "chat, streamed": chat(served, True)}
                yield calls | streamed, psutil.Process(server.pid)
        finally:
            server.terminate()


async def timed(call: Call, text: str) -> float:
    start = time.perf_counter()
    await call(text)
    return 1000 * (time.perf_counter() - start)


def report(label: str, times: dict[str, list[float]]) -> None:
    for name, own in times.items():
        base = median(times["direct, streamed" if "streamed" in name else "direct"])
        middle, tail = median(own), quantiles(own, n=20)[-1]
        print(f"{label}, {name}: {middle:.1f} ms ({middle - base:+.1f} ms, {middle / base:.2f}x), 95th {tail:.1f} ms")


async def latency(project: Scratch) -> None:
    """One request at a time to a model that takes 20 ms. The interfaces take turns."""
    async with interfaces(project) as (calls, _):
        for words in (10, 10_000):
            times: dict[str, list[float]] = {name: [] for name in calls}
            for number in range(200):
                for name, call in calls.items():
                    times[name].append(await timed(call, f"{number} " + "word " * words))
            report(f"{words} words", times)


async def load(project: Scratch) -> None:
    """100 callers, each asking ten times in a row, and a model that takes a second."""

    async def caller(call: Call) -> list[float]:
        return [await timed(call, f"Question {number}") for number in range(10)]

    async with interfaces(project) as (calls, server):
        times, peaks = {}, {}
        for name, call in calls.items():
            project.arena.peak_in_flight = 0
            times[name] = [ms for own in await asyncio.gather(*(caller(call) for _ in range(100))) for ms in own]
            peaks[name] = project.arena.peak_in_flight
        report("100 callers", times)
        print(f"most at the model at once: {peaks}; the server holds {server.memory_info().rss / 1e6:.0f} MB")
    print(project.time(*NIGHTFORGE, "verify").out)


async def others(project: Scratch) -> None:
    """As `latency`, for an editor over ACP and MCP, and for a peer as a delegation reaches it."""

    class Editor:
        async def session_update(self, **_: object) -> None:
            pass

    async def prompt(text: str) -> None:
        session = await editor.new_session(cwd=str(project.root), mcp_servers=[])
        await editor.prompt(session_id=session.session_id, prompt=[acp.schema.TextContentBlock(text=text)])

    async def ask_peer(text: str) -> None:
        async with RemoteAgent(address, token) as remote:
            await remote.ask(Question.of("a0", [("user", text)]))

    async with interfaces(project) as (calls, server):
        address = f"http://127.0.0.1:{next(c for c in server.net_connections() if c.status == 'LISTEN').laddr.port}"
        token, here = (
            project.time(*NIGHTFORGE, "grant", "add", "peer").out.strip(),
            {"env": dict(os.environ), "cwd": project.root},
        )
        tools = mcp.StdioServerParameters(command=NIGHTFORGE[0], args=[*NIGHTFORGE[1:], "mcp", "--caller-only"], **here)
        async with (
            acp.spawn_agent_process(Editor(), *NIGHTFORGE, "serve", "--acp", **here) as (editor, _),
            mcp.Client(tools) as assistant,
        ):
            await editor.initialize(protocol_version=acp.PROTOCOL_VERSION)
            ways = {"direct": calls["direct"], "ACP": prompt, "a peer": ask_peer}
            ways["MCP"] = lambda text: assistant.call_tool("ask_agent", {"text": text})
            report(
                "10 words", {name: [await timed(call, "word " * 10) for _ in range(50)] for name, call in ways.items()}
            )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("latency", "load", "others"):
        measure, seconds = {"latency": (latency, 0.02), "load": (load, 1.0), "others": (others, 0.02)}[part]
        with scratch(Shape(), latency=seconds) as project:
            asyncio.run(measure(project))
