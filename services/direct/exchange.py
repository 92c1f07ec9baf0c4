"""One HTTP/1.1 request and its response, on one QUIC stream."""

import asyncio
from contextlib import suppress
from typing import Any

import h11
import iroh

CHUNK = 64 * 1024


class HttpExchange:
    """Either end of it. Reading past the deadline raises TimeoutError, and so does a write that stalls as long."""

    def __init__(self, stream: iroh.BiStream, role: Any, seconds: float) -> None:
        self._sending, self._receiving, self.http = stream.send(), stream.recv(), h11.Connection(role)
        self._seconds, self._deadline = seconds, asyncio.get_running_loop().time() + seconds

    async def read(self) -> Any:
        """The next h11 event."""
        async with asyncio.timeout_at(self._deadline):
            while (event := self.http.next_event()) is h11.NEED_DATA:
                self.http.receive_data(await self._receiving.read(CHUNK))
        return event

    async def write(self, *events: h11.Event) -> None:
        data = b"".join(self.http.send(event) or b"" for event in events)
        async with asyncio.timeout(self._seconds):
            for start in range(0, len(data), CHUNK):
                await self._sending.write_all(data[start : start + CHUNK])
                await asyncio.sleep(0)  # the binding copies byte by byte, and others must not wait for all of it
        if isinstance(events[-1], h11.EndOfMessage):
            await self._sending.finish()

    async def ended(self) -> None:
        """Returns once the other end has all that was to be written, or has hung up."""
        with suppress(iroh.IrohError):
            await self._sending.stopped()

    async def close(self) -> None:
        """Drop whatever is unread or unsent."""
        for stop in (self._receiving.stop, self._sending.reset):
            with suppress(iroh.IrohError):
                await stop(0)
