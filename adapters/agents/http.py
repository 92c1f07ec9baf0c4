"""An agent behind an HTTP endpoint."""

import asyncio
import re
from functools import cached_property

import httpx2
from pydantic import Field

from nightforge.adapters.agents.protocol import read_json_answer
from nightforge.adapters.base import Adapter, Host
from nightforge.adapters.process import MAX_OUTPUT
from nightforge.adapters.providers import faults
from nightforge.agent import Output, Task
from nightforge.environment import keep_secret, scrub
from nightforge.errors import AgentFailed, BadInput, Unfinished
from nightforge.files import MEGABYTE, shown
from nightforge.spec.config import Strict


class _Settings(Strict):
    http_endpoint: str = Field(pattern=r"^https?://")
    http_health_endpoint: str | None = Field(None, pattern=r"^(https?://|/)")
    http_timeout_seconds: float = Field(120, gt=0)
    http_auth_header: str | None = None


class HttpAgent(Adapter):
    """Posts each task to the agent's endpoint as JSON."""

    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.takes_attachments = True
        self._settings = host.spec.settings(_Settings)
        self._name, self._headers = scrub(self._settings.http_endpoint.partition("?")[0]), self._auth()
        self._healthy = self._settings.http_health_endpoint is None
        self._checking = asyncio.Lock()

    async def run(self, task: Task) -> Output:
        await self._check_health()
        try:
            async with (
                asyncio.timeout(self._settings.http_timeout_seconds),
                self._client.stream("POST", self._settings.http_endpoint, json=task.payload()) as response,
            ):
                body = bytearray()
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > MAX_OUTPUT:
                        raise AgentFailed(f"{self._name} sent more than {MAX_OUTPUT // MEGABYTE} MB")
        except (httpx2.HTTPError, TimeoutError) as error:
            raise faults.from_transport(self._name, error) from None
        text = body.decode(errors="replace")
        if not response.is_success:
            raise faults.from_status(self._name, "http_auth_header", response.status_code, response.headers, text)
        return read_json_answer(text)

    async def close(self) -> None:
        if "_client" in vars(self):
            await self._client.aclose()

    @cached_property
    def _client(self) -> httpx2.AsyncClient:
        """It follows no redirect, so the header goes to the named address alone."""
        limits = httpx2.Limits(max_connections=None, max_keepalive_connections=None)
        return httpx2.AsyncClient(headers=self._headers, timeout=self._settings.http_timeout_seconds, limits=limits)

    async def _check_health(self) -> None:
        async with self._checking:
            if not self._healthy:
                url = httpx2.URL(self._settings.http_endpoint).join(self._settings.http_health_endpoint or "")
                try:
                    (await self._client.get(url)).raise_for_status()
                except httpx2.HTTPError as error:
                    raise Unfinished(scrub(f"The agent is not healthy: {url} gave {error!r}. Start it.")) from None
                self._healthy = True

    def _auth(self) -> dict[str, str]:
        if not self._settings.http_auth_header:
            return {}
        header = re.fullmatch(
            r"([\w-]+): *([ -~]+)", self.host.expand(self._settings.http_auth_header, "http_auth_header")
        )
        if not header:
            where = shown(self.host.spec.path)
            raise BadInput(
                f"{where}: http_auth_header must be one line of ASCII, such as `Authorization: Bearer ${{TOKEN}}`."
            )
        keep_secret(header[2].split()[-1])
        return {header[1]: header[2]}
