"""Where a token may be sent."""

import ipaddress
from contextlib import suppress

import httpx2

from nightforge.environment import scrub
from nightforge.errors import BadInput


def checked_url(url: str, secret: bool) -> str:
    """A secret goes over plain HTTP only within this machine."""
    try:
        scheme, host, _ = origin(url.strip())
    except httpx2.InvalidURL:
        scheme = host = ""
    if scheme not in ("http", "https") or not host:
        raise BadInput(f"{scrub(url)!r} is not an address such as https://agents.example.com")
    if secret and scheme == "http" and host != "localhost":
        raise BadInput(f"{scrub(url)} is plain HTTP, so the token could be read on its way. Use an https address.")
    return url.strip().rstrip("/")


def is_direct(url: str) -> bool:
    """Whether it is meant as a direct peer's address."""
    return url.strip().lower().startswith(("iroh:", "iroh+"))


def origin(url: str) -> tuple[str, str, int | None]:
    parsed = httpx2.URL(url)
    with suppress(ValueError):
        if ipaddress.ip_address(parsed.host).is_loopback:
            return parsed.scheme, "localhost", parsed.port
    return parsed.scheme, parsed.host, parsed.port
