"""The address of a direct peer: `iroh://HOST:PORT`, or `iroh+` and the address of its relay."""

import ipaddress
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import httpx2

from nightforge.environment import scrub
from nightforge.errors import BadInput
from nightforge.services.addresses import is_direct

_ADDRESS = re.compile(r"iroh(\+https?)?://([a-z0-9._-]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?(/[^\s?#]*)?", re.IGNORECASE)


@dataclass(frozen=True)
class DirectAddress:
    """Where a direct peer is reached. With a `relay`, the host and the port are the relay's."""

    url: str
    host: str
    port: int
    relay: str | None

    @classmethod
    def read(cls, text: str) -> Self:
        with suppress(httpx2.InvalidURL, UnicodeError):
            if text.isascii() and _ADDRESS.fullmatch(text := text.strip().rstrip("/")):
                url = httpx2.URL(text)
                scheme = url.scheme.partition("+")[2]
                port = {"http": 80, "https": 443}.get(scheme, 0) if url.port is None else url.port
                if 0 < port < 2**16 and _is_one_machine(url.host):
                    relay = str(httpx2.URL(scheme=scheme, host=url.host, port=port)) if scheme else None
                    return cls(text, url.host, port, relay)
        raise BadInput(
            f"{scrub(text)[:200]!r} is not the address of one machine, such as iroh://192.0.2.7:4400, or of a relay, "
            "such as iroh+https://relay.example.com"
        )


def checked_relay(text: str) -> str:
    """A relay's address as its owner wrote it, in the one spelling by which relays are compared."""
    with suppress(BadInput):
        address = DirectAddress.read("iroh+" + text.strip().removeprefix("iroh+"))
        if address.relay and address.url.count("/") == 2:
            return address.relay
    raise BadInput(f"--relay needs an address such as https://relay.example.com, got {scrub(text)[:200]!r}")


def require_named_relay(url: str, named: str | None) -> None:
    """A relay is a third party, so someone else's invitation alone cannot choose one."""
    relay = DirectAddress.read(url).relay if is_direct(url) else None
    if named and not relay:
        raise BadInput("The invitation names no relay. Leave out --relay.")
    if relay != (checked_relay(named) if named else None):
        raise BadInput(
            f"The invitation goes through the relay {relay}, which would learn your address and when you call. "
            f"To agree, add: --relay {relay}"
        )


def ip_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    """None for a name."""
    with suppress(ValueError):
        return ipaddress.ip_address(host)
    return None


def _is_one_machine(host: str) -> bool:
    host.encode("idna")  # raises for a name that cannot be looked up
    return not (address := ip_address(host)) or not (address.is_unspecified or address.is_multicast)
