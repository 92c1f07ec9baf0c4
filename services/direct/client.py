"""Calling a direct peer."""

import asyncio
import math
import socket
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress

import h11
import httpx2
import iroh

from nightforge.errors import Untrusted
from nightforge.services.direct import endpoint
from nightforge.services.direct.address import DirectAddress
from nightforge.services.direct.exchange import HttpExchange
from nightforge.stores.keys import as_key

CONNECT_SECONDS = 10.0


class DirectTransport(httpx2.AsyncBaseTransport):
    """Sends every request to the holder of one key, whatever host the request names."""

    def __init__(self, address: DirectAddress, key: str) -> None:
        self._address, self._key = address, as_key(key).public_bytes_raw()
        self._endpoint: iroh.Endpoint | None = None
        self._connection: iroh.Connection | None = None
        self._used_at, self._connecting = -math.inf, asyncio.Lock()

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        """The request's read timeout is for the whole response, so a server gains nothing by dripping it."""
        seconds = request.extensions["timeout"]["read"]
        with _raising(httpx2.ConnectTimeout, httpx2.ConnectError):
            async with asyncio.timeout(CONNECT_SECONDS):
                connection = await self._connected()
            async with asyncio.timeout(seconds):
                exchange = HttpExchange(await connection.open_bi(), h11.CLIENT, seconds)
        try:
            with _raising(httpx2.ReadTimeout, httpx2.ReadError):
                head = h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw)
                with suppress(iroh.IrohError):  # a server may refuse a request without reading all of it
                    await exchange.write(head, h11.Data(await request.aread()), h11.EndOfMessage())
                if not isinstance(reply := await exchange.read(), h11.Response):
                    raise httpx2.RemoteProtocolError("no response")
        except BaseException:
            self._connection = None  # it may be dead, and the next request should not wait to find out
            await exchange.close()
            raise
        return httpx2.Response(reply.status_code, headers=list(reply.headers), stream=_Body(exchange))

    async def aclose(self) -> None:
        if self._endpoint:
            await endpoint.close(self._endpoint)
        self._endpoint = self._connection = None

    async def _connected(self) -> iroh.Connection:
        async with self._connecting:
            is_stale = time.monotonic() - self._used_at > endpoint.IDLE_SECONDS / 3
            if not self._connection or self._connection.close_reason() or is_stale:
                self._connection = await self._connect()
            self._used_at = time.monotonic()
            return self._connection

    async def _connect(self) -> iroh.Connection:
        relay, port = self._address.relay, self._address.port
        routes = {} if relay else await _routes(self._address.host)
        if not self._endpoint:
            # iroh tells the peer each address that it listens on, so it gets only those that lead there.
            anywhere = ["0.0.0.0", "::"] if endpoint.source_for("::1") else ["0.0.0.0"]
            sources = {":" in source: source for source in routes.values()}
            self._endpoint = await endpoint.bind(list(sources.values()) or anywhere, 0, relay)
        targets = [endpoint.socket_address(host, port) for host in routes]
        peer = iroh.EndpointAddr(iroh.EndpointId.from_bytes(self._key), relay, targets)
        try:
            return await self._endpoint.connect(peer, endpoint.ALPN)
        except iroh.IrohError as error:
            if "invalid peer certificate" in error.message():
                raise Untrusted(
                    f"The server at {self._address.url} does not hold the pinned key, so nothing was sent to it. "
                    "Ask its owner whether the address or the key has changed."
                ) from None
            raise


class _Body(httpx2.AsyncByteStream):
    def __init__(self, exchange: HttpExchange) -> None:
        self._exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        with _raising(httpx2.ReadTimeout, httpx2.ReadError):
            while isinstance(event := await self._exchange.read(), h11.Data):
                yield bytes(event.data)

    async def aclose(self) -> None:
        await self._exchange.close()


async def _routes(name: str) -> dict[str, str]:
    """Each of the host's IP addresses that can be reached, with this machine's address on the way there."""
    found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_DGRAM)
    hosts = [str(address[0]) for *_, address in found]
    if routes := {host: source for host in hosts if (source := endpoint.source_for(host))}:
        return routes
    raise OSError(f"no route to {name}")


@contextmanager
def _raising(late: type[httpx2.TransportError], broken: type[httpx2.TransportError]) -> Iterator[None]:
    """The errors of httpx, by which a caller knows whether its request may have arrived."""
    try:
        yield
    except TimeoutError:
        raise late("timed out") from None
    except (iroh.IrohError, h11.ProtocolError, OSError) as error:
        raise broken(str(error)) from None
