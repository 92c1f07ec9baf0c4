"""OpenAI, Azure OpenAI, and compatible servers such as Ollama, vLLM and llama.cpp, through the SDK's clients."""

from __future__ import annotations

from typing import Any

from nightforge.adapters.providers import chat_completions, faults, responses
from nightforge.adapters.providers.target import Target
from nightforge.loading import lasting_imports
from nightforge.models import Reply, Request, Stream

with lasting_imports():
    import openai


class OpenAIModel:
    """A model behind Chat Completions or the Responses API."""

    def __init__(self, target: Target, key: str | None, timeout: float) -> None:
        self._target, self._client = target, client(target, key, timeout)
        self._format = responses if target.openai_api == "responses" else chat_completions

    async def complete(self, request: Request) -> Reply:
        target = self._target
        try:
            reply: Reply = self._format.read(
                target, await self._post(self._format.body(target, request), request.stream)
            )
        except openai.APIStatusError as error:
            raise faults.from_response(target, error.response) from None
        except openai.APIConnectionError as error:
            raise faults.from_transport(str(target), error) from None
        except openai.APIError as error:
            raise faults.from_reply(target, error.body, None) from None
        except (LookupError, TypeError, ValueError, AttributeError):
            raise faults.malformed(str(target)) from None
        return reply

    async def close(self) -> None:
        await self._client.close()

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
