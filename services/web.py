"""What Nightforge's HTTP servers share: listening, rate limits and the bearer header."""

import ipaddress
import math
import socket
import time
from collections.abc import Awaitable, Callable

import uvicorn
from limits import RateLimitItemPerMinute
from limits.storage import MemoryStorage
from limits.strategies import MovingWindowRateLimiter
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp

from nightforge.errors import BadInput, PriceAsked, Refused


class Listener:
    """A bound socket and its URL, on which a server can be run."""

    def __init__(self, host: str, port: int) -> None:
        """Port 0 takes a free one."""
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            listening = socket.create_server((host, port), family=family, backlog=1024)
        except OSError as error:
            raise BadInput(f"Cannot listen on {host}, port {port}: {error.strerror}. Choose another --port.") from None
        # asyncio turns Nagle's 40 ms delay off only for a socket that names its protocol.
        self.socket = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP, listening.detach())
        bound, port = self.socket.getsockname()[:2]
        address = ipaddress.ip_address(bound)
        self.is_local = address.is_loopback
        name = "127.0.0.1" if address.is_unspecified else f"[{bound}]" if family == socket.AF_INET6 else bound
        self.url = f"http://{name}:{port}"

    def server(self, app: ASGIApp, before_stop: Callable[[], Awaitable[None]] | None = None) -> uvicorn.Server:
        """It keeps no access log, since some addresses hold a secret."""

        class _Server(uvicorn.Server):
            async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
                if before_stop:
                    await before_stop()
                await super().shutdown(sockets)

        options = {"access_log": False, "server_header": False, "timeout_graceful_shutdown": 5, "ws": "none"}
        return _Server(uvicorn.Config(app, log_level="error", **options))  # type: ignore[arg-type]


class RateLimiter:
    """Refuses requests beyond a limit per minute."""

    def __init__(self) -> None:
        self._limiter = MovingWindowRateLimiter(MemoryStorage())

    def count(self, per_minute: int, who: str, *key: str) -> None:
        limit = RateLimitItemPerMinute(per_minute)
        if not self._limiter.hit(limit, who, *key):
            wait = math.ceil(max(1.0, self._limiter.get_window_stats(limit, who, *key).reset_time - time.time()))
            raise Refused("rate_limited", f"Over {per_minute} requests a minute for this {who}. Wait {wait} s.", wait)


def bearer(request: HTTPConnection) -> str | None:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else None


def refusal_headers(error: Refused) -> dict[str, str]:
    wait = {"Retry-After": str(math.ceil(error.retry_after))} if error.retry_after else {}
    terms = {error.HEADER: error.terms} if isinstance(error, PriceAsked) else {}
    return wait | terms | ({"WWW-Authenticate": "Bearer"} if error.status == 401 else {})
