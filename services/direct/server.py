"""Answering direct peers with the app that answers HTTP, so that every rule of serving holds for them."""

import asyncio
import logging
from collections import Counter
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import unquote

import h11
import iroh
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from starlette.types import ASGIApp, Message

from nightforge.errors import BadInput
from nightforge.services.direct import endpoint
from nightforge.services.direct.address import checked_relay, ip_address
from nightforge.services.direct.exchange import HttpExchange

HANDSHAKE_SECONDS, REQUEST_SECONDS = 10.0, 60.0
MOST_OPEN, MOST_OPEN_EACH = 1200, 300
"""Connections and requests together: of all callers, and of one address."""
_PEER_FAULTS = (iroh.IrohError, h11.RemoteProtocolError, TimeoutError)
_log = logging.getLogger("nightforge.serving")


class DirectListener:
    """A bound endpoint under the project's key, and the addresses at which it is reached."""

    def __init__(self, key: Ed25519PrivateKey, host: str | None, port: int, relay: str | None) -> None:
        """Without a host, it is reached only through the relay."""
        relay = None if relay is None else checked_relay(relay)
        if host is not None and not ip_address(host):
            raise BadInput(f"--direct needs an IP address of this machine, or 0.0.0.0 for all, got {host!r}")
        hosts = [host] if host else []
        try:
            self._endpoint = asyncio.run(endpoint.bind(hosts, port, relay, key.private_bytes_raw()))
        except iroh.IrohError as error:
            raise BadInput(
                f"Cannot listen on {host}, UDP port {port}: {error.message()}. Choose another --direct or --port."
            ) from None
        named = ["<this machine's address>" if one in ("0.0.0.0", "::") else one for one in hosts]
        self.urls = [f"iroh://{endpoint.socket_address(one, port)}" for one in named] + [f"iroh+{relay}"] * bool(relay)
        self._relay = relay
        self._open, self._tasks = Counter[str](), set[asyncio.Task[None]]()

    @asynccontextmanager
    async def serving(self, app: ASGIApp) -> AsyncIterator[None]:
        own = [asyncio.create_task(work) for work in (self._accept(app), self._check_relay())]
        try:
            yield
        finally:
            for task in (tasks := [*own, *self._tasks]):
                task.cancel()
            await asyncio.wait(tasks)
            await endpoint.close(self._endpoint)
            del self._endpoint  # only that frees its port

    async def _check_relay(self) -> None:
        try:
            if self._relay:
                await asyncio.wait_for(self._endpoint.online(), HANDSHAKE_SECONDS)
        except TimeoutError:
            _log.warning("The relay %s does not answer yet. Check --relay.", self._relay)

    async def _accept(self, app: ASGIApp) -> None:
        while incoming := await self._endpoint.accept_next():
            with suppress(iroh.IrohError):
                source: Any = await incoming.remote_addr()
                caller = source.addr.rpartition(":")[0] if source.is_ip() else source.endpoint_id.to_bytes().hex()
                if not await incoming.remote_addr_validated():
                    await incoming.retry()  # or a forged sender could use up another's share
                elif self._has_room(caller):
                    self._start(caller, self._converse(app, incoming, caller))
                else:
                    await incoming.refuse()

    async def _converse(self, app: ASGIApp, incoming: iroh.Incoming, caller: str) -> None:
        async with asyncio.timeout(HANDSHAKE_SECONDS):
            connection = await (await incoming.accept()).connect()
        requests, watching = set[asyncio.Task[None]](), asyncio.create_task(_end_on_one_way_stream(connection))
        try:
            with suppress(TimeoutError):
                while True:
                    stream = await asyncio.wait_for(connection.accept_bi(), endpoint.IDLE_SECONDS)
                    if not self._has_room(caller):
                        return
                    requests.add(task := self._start(caller, _answer(app, stream, caller)))
                    task.add_done_callback(requests.discard)
            if requests:
                await asyncio.wait(requests)
        finally:
            connection.close(0, b"")
            watching.cancel()

    def _has_room(self, caller: str) -> bool:
        return len(self._tasks) < MOST_OPEN and self._open[caller] < MOST_OPEN_EACH

    def _start(self, caller: str, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            self._open -= Counter([caller])
            if not task.cancelled() and (error := task.exception()) and not isinstance(error, _PEER_FAULTS):
                _log.error("A direct request failed.", exc_info=error)

        self._open[caller] += 1
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(ended)
        return task


async def _end_on_one_way_stream(connection: iroh.Connection) -> None:
    """The protocol has none, and iroh would keep all that arrives on them."""
    with suppress(iroh.IrohError):
        await connection.accept_uni()
        connection.close(0, b"")


async def _answer(app: ASGIApp, stream: iroh.BiStream, caller: str) -> None:
    """Pass the stream's one request to the app. A caller that is slow, malformed or gone is a disconnect to it."""
    exchange, gone = HttpExchange(stream, h11.SERVER, REQUEST_SECONDS), asyncio.Event()

    async def receive() -> Message:
        with suppress(*_PEER_FAULTS):
            if exchange.http.their_state is h11.SEND_BODY and not gone.is_set():
                more = isinstance(event := await exchange.read(), h11.Data)
                return {"type": "http.request", "body": bytes(event.data) if more else b"", "more_body": more}
            if not gone.is_set():
                await exchange.ended()
        gone.set()
        return {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            events: list[h11.Event] = [h11.Response(status_code=message["status"], headers=message.get("headers", []))]
        else:
            events = [h11.Data(b"" if head.method == b"HEAD" else message.get("body", b""))]
            events += [] if message.get("more_body") else [h11.EndOfMessage()]
        try:
            if not gone.is_set():
                await exchange.write(*events)
        except _PEER_FAULTS:
            gone.set()

    try:
        if isinstance(head := await exchange.read(), h11.Request):
            await app(_scope(head, caller), receive, send)
            if not gone.is_set():
                await asyncio.wait_for(exchange.ended(), REQUEST_SECONDS)
    finally:
        await exchange.close()


def _scope(head: h11.Request, caller: str) -> dict[str, Any]:
    path, _, query = head.target.partition(b"?")
    return {
        "type": "http",
        "asgi": {"version": "3.0"},
        "http_version": "1.1",
        "method": head.method.decode(),
        "path": unquote(path),
        "query_string": query,
        "headers": list(head.headers),
        "client": (caller, 0),
    }
