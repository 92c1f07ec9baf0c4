"""An iroh endpoint that uses no discovery service, and no relay but the one named."""

import asyncio
import socket
from collections.abc import Sequence
from contextlib import suppress

import httpx2
import iroh

from nightforge.services.direct.address import ip_address
from nightforge.services.direct.upnp import block_upnp

ALPN = b"nightforge/http/1"
IDLE_SECONDS = 30.0
"""A server ends a connection on which no request has begun for this long."""
CLOSE_SECONDS = 1.0


async def bind(hosts: Sequence[str], port: int, relay: str | None, server_key: bytes | None = None) -> iroh.Endpoint:
    """At most one host of each IP version. Without a key, it has a random one and accepts no connection."""
    block_upnp(needs_dns=relay is not None and not ip_address(httpx2.URL(relay).host))
    builder = iroh.EndpointBuilder()  # type: ignore[no-untyped-call]
    builder.apply_minimal()
    builder.relay_mode(iroh.RelayMode.custom_from_urls([relay]) if relay else iroh.RelayMode.disabled())
    if server_key:
        builder.secret_key(server_key)
        builder.alpns([ALPN])
    for host in hosts:
        builder.bind_addr(socket_address(host, port))
    for loopback in ("127.0.0.1", "::1"):  # or iroh would listen on every address of the other IP version
        if all(_family(host) != _family(loopback) for host in hosts) and source_for(loopback):
            builder.bind_addr(socket_address(loopback, 0))
    return await builder.bind()


async def close(endpoint: iroh.Endpoint) -> None:
    """Tell the other ends, without waiting long for one that is gone."""
    with suppress(TimeoutError):
        await asyncio.wait_for(endpoint.close(), CLOSE_SECONDS)


def source_for(host: str) -> str | None:
    """This machine's address on the route to a host, if there is a route. Nothing is sent."""
    with suppress(OSError), socket.socket(_family(host), socket.SOCK_DGRAM) as probe:
        probe.connect((host, 1))
        return str(probe.getsockname()[0])
    return None


def socket_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET
