"""Calling an A2A agent through the official client."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import httpx2
from a2a import types
from a2a.client import A2ACardResolver, Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.utils.errors import A2AError
from google.protobuf.json_format import ParseError

from nightforge.adapters.process import MAX_OUTPUT
from nightforge.adapters.providers import faults
from nightforge.environment import keep_secret, scrub
from nightforge.errors import (
    BadInput,
    CallFailed,
    NightforgeError,
    PriceAsked,
    Refused,
    Transient,
    Untrusted,
    require_extra,
)
from nightforge.services.addresses import checked_url, is_direct, origin
from nightforge.services.direct.address import DirectAddress
from nightforge.services.serving.messages import PAYMENT_HEADER, Answer, Listing, Question
from nightforge.services.serving.remote import wire
from nightforge.services.serving.remote.cards import EXTENSION, read_card
from nightforge.services.tokens import unseal
from nightforge.stores.receipts import fingerprint
from nightforge.text import one_line

CARD = "/.well-known/agent-card.json"
HTTP_SECONDS, FIRST_POLL, LAST_POLL = 30.0, 0.01, 1.0
CANCEL_SECONDS, MOST_MISSED = 3.0, 5
PAID_SECONDS = 3600.0
_tls = cache(httpx2.create_ssl_context)
"""Making one takes tens of milliseconds, which every other request would wait."""


class RemoteAgent:
    """A client of one A2A agent, which follows no redirect. A `key` must have signed its card and answers."""

    def __init__(
        self, url: str, token: str | None = None, key: str | None = None, timeout: float = HTTP_SECONDS
    ) -> None:
        direct = DirectAddress.read(url) if is_direct(url) else None
        self.url, self._key = (direct.url if direct else checked_url(url, secret=bool(token))).removesuffix(CARD), key
        keep_secret(token)
        self.has_task = self._is_nightforge = False
        self.owed: float | None = 0.0
        """For the last question, if it got no answer. None is unknown."""
        self._token, self._client, self._opening = token, list[Client](), asyncio.Lock()
        self._http = httpx2.AsyncClient(
            transport=_direct_transport(direct, key) if direct else None,
            verify=_tls(),
            timeout=timeout,
            limits=httpx2.Limits(max_connections=None),
            event_hooks={"response": [self._vet]},
        )

    async def __aenter__(self) -> RemoteAgent:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._http.aclose()

    async def listing(self) -> tuple[Listing, str]:
        return read_card(await self._card(), self._key, self.url)

    async def ask(self, question: Question, payment: str | None = None) -> Answer:
        """Waits for the task's end. If the wait is cancelled, so is the task. `payment` is an x402 header."""
        question = question if question.key else question.model_copy(update={"key": uuid.uuid4().hex})
        client = await self._open()
        self.owed, sending = None, asyncio.ensure_future(self._send(client, question, payment))
        try:
            answer = await asyncio.shield(sending)
            self.has_task = True
            answer = await self._ended(client, answer)
        except asyncio.CancelledError:
            with suppress(NightforgeError, TimeoutError), self._explained():
                async with asyncio.timeout(CANCEL_SECONDS):
                    task = await client.cancel_task(types.CancelTaskRequest(id=(await sending).id))
                    self.owed = wire.from_reply(task, question.agent_id).cost_usd
            raise
        return self._verified(answer, question) if self._key and answer.state == "completed" else answer

    async def attempt(self, question: Question, payment: str | None = None) -> Answer:
        """Like `ask`, but a busy agent is worth a retry, which the question's key makes safe."""
        try:
            return await self.ask(question, payment)
        except Refused as error:
            if error.code in ("rate_limited", "busy"):
                raise Transient(str(error), error.retry_after) from None
            raise

    async def _send(self, client: Client, question: Question, payment: str | None) -> Answer:
        """Another maker's server would charge for each poll too, so a paid request waits there for its answer."""
        context = (
            ClientCallContext(service_parameters={PAYMENT_HEADER: payment}, timeout=PAID_SECONDS) if payment else None
        )
        with self._explained():
            request = types.SendMessageRequest(message=wire.to_message(question))
            request.configuration.return_immediately = self._is_nightforge or not payment
            (event,) = [e async for e in client.send_message(request, context=context)]
            return wire.from_reply(event.task if event.HasField("task") else event.message, question.agent_id)

    async def _ended(self, client: Client, answer: Answer) -> Answer:
        """The task runs on whether or not a poll gets through, so a few may fail."""
        pause, missed = FIRST_POLL, 0
        while answer.is_open:
            await asyncio.sleep(pause := LAST_POLL if missed else min(1.2 * pause, LAST_POLL))
            try:
                with self._explained():
                    task = await client.get_task(types.GetTaskRequest(id=answer.id))
                    answer, missed = wire.from_reply(task, answer.agent_id), 0
            except Transient as error:
                if (missed := missed + 1) > MOST_MISSED:
                    raise Transient(str(error), maybe_billed=True) from None
        return answer

    async def post(self, path: str, body: dict[str, Any]) -> Any:
        """To one of Nightforge's own routes, which lie beside `/agents/ID`."""
        with self._explained():
            return (await self._http.post(self._root + path, json=body, headers=self._authorization)).json()

    @property
    def _root(self) -> str:
        return self.url.rpartition("/agents/")[0] or self.url

    @property
    def _authorization(self) -> dict[str, str]:
        return {"Authorization": f"Bearer {self._token}"} if self._token else {}

    async def _card(self) -> types.AgentCard:
        with self._explained():
            return await A2ACardResolver(self._http, self.url).get_agent_card()

    async def _open(self) -> Client:
        """The token is sent only once the card has passed."""
        async with self._opening:
            if not self._client:
                card = await self._card()
                if self._key:
                    read_card(card, self._key, self.url)
                with self._explained():
                    for interface in card.supported_interfaces:
                        if is_direct(self.url):  # the card names the same server's HTTP address
                            interface.url = f"{self._root}/agents/{card.name}"
                        if interface.protocol_binding != "GRPC" and origin(interface.url) != origin(self.url):
                            named = one_line(interface.url)
                            raise Untrusted(f"The card at {self.url} names another server, {named}. Use that address.")
                    self._http.headers.update(self._authorization)
                    self._is_nightforge = any(one.uri == EXTENSION for one in card.capabilities.extensions)
                    bindings = ["JSONRPC", "HTTP+JSON"]
                    config = ClientConfig(False, False, self._http, supported_protocol_bindings=bindings)
                    self._client.append(ClientFactory(config).create(card))
        return self._client[0]

    def _verified(self, answer: Answer, question: Question) -> Answer:
        facts = unseal(self._key or "", answer.seal or "") or {}
        expected = {"task": answer.id, "prompt": fingerprint(question.prompt), "answer": fingerprint(answer.text)}
        expected |= {"commit": answer.commit or "", "agent_id": answer.agent_id}
        if any((facts.get(name) or "") != value for name, value in expected.items()):
            raise Untrusted(f"The answer from {self.url} is not signed with the pinned key.")
        return answer.model_copy(update={"cost_usd": facts.get("cost_usd")})

    async def _vet(self, response: httpx2.Response) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Capped(response.stream)
        if response.is_success:
            return
        await response.aread()
        if response.status_code == 402 and (terms := response.headers.get(PriceAsked.HEADER)):
            raise PriceAsked(f"{self.url} charges for each request, and is not paid from here.", terms)
        with suppress(ValueError, LookupError, TypeError):
            error, wait = response.json()["error"], float(response.headers.get("retry-after", 0))
            raise Refused(error["code"], one_line(scrub(f"{self.url} refused: {error['message']}"), 500), wait or None)
        raise faults.from_status(self.url, "the token", response.status_code, response.headers, response.text)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (
            A2AError,
            httpx2.HTTPError,
            httpx2.InvalidURL,
            ParseError,
            ValueError,
            TypeError,
            AttributeError,
        ) as error:
            cause = error if isinstance(error, httpx2.HTTPError) else error.__cause__
            if isinstance(cause, httpx2.HTTPError):
                raise faults.from_transport(self.url, cause) from None
            raise CallFailed(one_line(scrub(f"{self.url} gave no A2A answer: {error}")), maybe_billed=True) from None


def _direct_transport(address: DirectAddress, key: str | None) -> httpx2.AsyncBaseTransport:
    require_extra("Calling a direct peer", "direct", "iroh")
    from nightforge.services.direct.client import DirectTransport

    if not key:
        raise BadInput(f"{address.url} is known only by its key. Add it by an invitation or --key: nightforge peer add")
    return DirectTransport(address, key)


class _Capped(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > 8 * MAX_OUTPUT:
                raise ValueError("its reply is too large")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
