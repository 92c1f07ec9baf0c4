"""OpenAI, Azure OpenAI, and compatible servers such as Ollama, vLLM and llama.cpp, through the SDK's clients."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

from nightforge.adapters.providers import chat_completions, faults, responses
from nightforge.adapters.providers.batches import BatchResult, read_result
from nightforge.adapters.providers.target import Target
from nightforge.errors import CallFailed, NightforgeError
from nightforge.loading import lasting_imports
from nightforge.models import Reply, Request, Stream

with lasting_imports():
    import openai

FILE_SECONDS = 3 * 86_400
"""After this long OpenAI deletes a batch's files by itself, should no night have come back for them."""


class OpenAIModel:
    """A model behind Chat Completions or the Responses API, with its flex processing and batches."""

    def __init__(self, target: Target, key: str | None, timeout: float) -> None:
        self._target, self._client = target, client(target, key, timeout)
        self._format = responses if target.openai_api == "responses" else chat_completions

    async def complete(self, request: Request) -> Reply:
        with self._faults():
            reply: Reply = self._format.read(self._target, await self._post(self.body(request), request.stream))
        return reply

    async def complete_flex(self, request: Request, timeout: float) -> Reply:
        with self._faults():
            body = self.body(request) | {"service_tier": "flex"}
            answer = await self._client.post(self._format.PATH, body=body, cast_to=object, options={"timeout": timeout})
            reply: Reply = self._format.read(self._target, answer)
        return reply

    async def close(self) -> None:
        await self._client.close()

    def body(self, request: Request) -> dict[str, Any]:
        body: dict[str, Any] = self._format.body(self._target, request)
        return body

    async def submit(self, bodies: Mapping[str, Any]) -> str:
        url: Any = f"/v1{self._format.PATH}"
        expiry: Any = {"anchor": "created_at", "seconds": FILE_SECONDS}
        lines = (json.dumps({"custom_id": id_, "method": "POST", "url": url, "body": b}) for id_, b in bodies.items())
        try:
            with self._faults():
                upload = ("requests.jsonl", "\n".join(lines).encode())
                file_id = (await self._client.files.create(file=upload, purpose="batch", expires_after=expiry)).id
        except CallFailed as error:
            error.maybe_billed = False  # an upload starts nothing
            raise
        try:
            with self._faults():
                batch = await self._client.batches.create(
                    input_file_id=file_id, endpoint=url, completion_window="24h", output_expires_after=expiry
                )
                return "" + batch.id
        except NightforgeError:
            with suppress(openai.APIError):
                await self._client.files.delete(file_id)
            raise

    async def results(self, batch_id: str) -> dict[str, BatchResult] | None:
        with self._faults():
            batch = await self._client.batches.retrieve(batch_id)
            if batch.status not in ("completed", "failed", "expired", "cancelled"):
                return None
            text = (await self._client.files.content(batch.output_file_id)).content if batch.output_file_id else b""
            results = {
                line["custom_id"]: read_result(self._target, self._format.read, line["response"]["body"])
                for line in map(json.loads, text.splitlines())
                if (line.get("response") or {}).get("status_code") == 200
            }
            return results if len(results) >= (batch.request_counts.completed if batch.request_counts else 0) else None

    async def cancel(self, batch_id: str) -> None:
        with self._faults():
            await self._client.batches.cancel(batch_id)

    async def delete(self, batch_id: str) -> None:
        """OpenAI keeps the record of a batch, which holds no request."""
        with self._faults():
            batch = await self._client.batches.retrieve(batch_id)
            for file_id in filter(None, (batch.input_file_id, batch.output_file_id, batch.error_file_id)):
                with suppress(openai.NotFoundError):
                    await self._client.files.delete(file_id)

    @contextmanager
    def _faults(self) -> Iterator[None]:
        """Turns the SDK's errors into ours."""
        target = self._target
        try:
            yield
        except openai.APIStatusError as error:
            raise faults.from_response(target, error.response) from None
        except openai.APIConnectionError as error:
            raise faults.from_transport(str(target), error) from None
        except openai.APIError as error:
            raise faults.from_reply(target, error.body, None) from None
        except LookupError, TypeError, ValueError, AttributeError:
            raise faults.malformed(str(target)) from None

    async def _post(self, body: dict[str, Any], stream: Stream | None) -> Any:
        if not stream:
            return await self._client.post(self._format.PATH, body=body, cast_to=object)
        body |= self._format.STREAMING
        chunks: Any = await self._client.post(
            self._format.PATH, body=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
        )
        async with chunks:
            return await faults.unstreamed(chunks.response) or await self._format.collect(chunks, stream)


def client(target: Target, key: str | None, timeout: float) -> openai.AsyncOpenAI:
    # A placeholder keeps the SDK from finding a key by itself and sending it to a spec's own address.
    options: dict[str, Any] = {"api_key": key or "none", "timeout": timeout, "max_retries": 0}
    if target.provider == "azure" and target.base_url:
        return openai.AsyncAzureOpenAI(azure_endpoint=target.base_url, api_version=target.azure_version, **options)
    return openai.AsyncOpenAI(base_url=target.base_url, **options)
