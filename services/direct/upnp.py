"""Keeping iroh from opening a port on the router.

Each new endpoint looks for a router by UPnP, and iroh's Python binding has no setting against that. The search is a
`sendto` on iroh's background thread, while QUIC uses `sendmsg`. So that thread is started under a seccomp filter, which
fails `sendto` for IPv4 addresses. No other thread has the filter.
"""

import asyncio
import ctypes
import os
import platform
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from errno import EPERM
from functools import cache

import iroh

from nightforge.errors import BadInput

CONSENT = "NIGHTFORGE_ALLOW_UPNP"
_SENDTO = {("Linux", "x86_64"): 44, ("Linux", "aarch64"): 206}
# From linux/filter.h, linux/seccomp.h and linux/prctl.h.
_LOAD, _IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_CALL_NUMBER, _SIXTH_ARGUMENT, _IPV4_ADDRESS_SIZE = 0, 56, 16
_FAIL, _ALLOW = 0x0005_0000, 0x7FFF_0000
_SET_NO_NEW_PRIVS, _SET_SECCOMP, _MODE_FILTER = 38, 22, 2


def block_upnp(needs_dns: bool) -> None:
    """Call it before anything of iroh's is awaited. The filter also stops iroh's own DNS queries."""
    if os.environ.get(CONSENT) == "1":
        return
    if needs_dns:
        raise BadInput(
            "With a relay given by name, iroh asks your router to open a UDP port (UPnP), and may ask public DNS "
            f"servers for that name. To agree, set {CONSENT}=1"
        )
    if not _blocked():
        raise BadInput(
            "iroh asks your router to open a UDP port (UPnP), and Nightforge cannot stop that on this system. "
            f"To agree, set {CONSENT}=1"
        )


@cache
def _blocked() -> bool:
    number = _SENDTO.get((platform.system(), platform.machine()))
    with ThreadPoolExecutor(1) as thread:
        return number is not None and thread.submit(_start_filtered, number).result()


def _start_filtered(sendto: int) -> bool:
    steps = [
        (_LOAD, 0, 0, _CALL_NUMBER),
        (_IF_EQUAL, 0, 3, sendto),
        (_LOAD, 0, 0, _SIXTH_ARGUMENT),
        (_IF_EQUAL, 0, 1, _IPV4_ADDRESS_SIZE),
        (_RETURN, 0, 0, _FAIL | EPERM),
        (_RETURN, 0, 0, _ALLOW),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    program = struct.pack("HP", len(steps), ctypes.addressof(code))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    if prctl(_SET_NO_NEW_PRIVS, *map(word, (1, 0, 0, 0))) or prctl(_SET_SECCOMP, word(_MODE_FILTER), program):
        return False
    with suppress(iroh.IrohError):  # without a preset it binds nothing, but it starts the thread
        asyncio.run(iroh.EndpointBuilder().bind())  # type: ignore[no-untyped-call]
    return True
