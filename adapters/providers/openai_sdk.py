"""Chat Completions: OpenAI, Azure OpenAI, and compatible servers such as Ollama, vLLM and llama.cpp."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import openai

from nightforge.adapters.providers import faults
from nightforge.adapters.providers.target import Target
from nightforge.errors import CallFailed
from nightforge.models import Message, Reply, Request, Stream, ToolCall, Usage
from nightforge.replies import read_object


class OpenAIModel:
    def __init__(self, target: Target, key: str | None, timeout: float) -> None:
        self._target = target
        # A placeholder keeps the SDK from finding a key by itself and sending it to a spec's own address.
        options: dict[str, Any] = {"api_key": key or "none", "timeout": timeout, "max_retries": 0}
        self._client = (
            openai.AsyncAzureOpenAI(azure_endpoint=target.base_url, api_version=target.api_version, **options)
            if target.provider == "azure" and target.base_url
            else openai.AsyncOpenAI(base_url=target.base_url, **options)
        )

    async def complete(self, request: Request) -> Reply:
        try:
            completion = await self._post(self._body(request), request.stream)
            choice = completion["choices"][0]
            text = choice["message"].get("content") or choice["message"].get("refusal") or ""
            native, cut_off = choice["message"].get("tool_calls") or [], choice.get("finish_reason") == "length"
            return Reply("" + text, _usage(completion.get("usage")), cut_off, tuple(map(_tool_call, native)), native)
        except openai.APIStatusError as error:
            key_name = self._target.key_name or "api_key_env"
            response = error.response
            raise faults.from_status(
                str(self._target), key_name, error.status_code, response.headers, response.text
            ) from None
        except openai.APIConnectionError as error:
            raise faults.from_transport(str(self._target), error) from None
        except (openai.APIError, LookupError, TypeError, ValueError, AttributeError):
            raise faults.malformed(str(self._target)) from None

    async def close(self) -> None:
        await self._client.close()

    async def _post(self, body: dict[str, Any], stream: Stream | None) -> Any:
        if not stream:
            return await self._client.post("/chat/completions", body=body, cast_to=object)
        body |= {"stream": True, "stream_options": {"include_usage": True}}
        chunks: Any = await self._client.post(
            "/chat/completions", body=body, cast_to=object, stream=True, stream_cls=openai.AsyncStream[object]
        )
        end, usage = dict[str, Any](), None
        async with chunks:
            if whole := await faults.unstreamed(chunks.response):
                return whole
            async for chunk in chunks:
                usage = chunk.get("usage") or usage
                for choice in chunk.get("choices") or ():
                    delta = choice.get("delta") or {}
                    stream.write(delta.get("content") or delta.get("refusal") or "")
                    end = choice if choice.get("finish_reason") else end
        choice = {"message": {"content": stream.text}, "finish_reason": end["finish_reason"]}
        return {"choices": [choice], "usage": usage}

    def _body(self, request: Request) -> dict[str, Any]:
        """Prompt caching is automatic here, since what all cases share comes first."""
        system = [{"role": "system", "content": request.system}] if request.system else []
        messages = system + [turn for message in request.messages for turn in _turns(message)]
        body: dict[str, Any] = {"model": self._target.name, "messages": messages}
        body[self._target.limit_name] = request.max_tokens
        if request.temperature is not None:
            body["temperature"] = request.temperature
        if request.schema:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "answer", "strict": True, "schema": request.schema},
            }
        if request.tools:
            functions = [{"name": t.name, "description": t.description, "parameters": t.schema} for t in request.tools]
            body["tools"] = [{"type": "function", "function": function} for function in functions]
        if request.stop:
            body["stop"] = list(request.stop[:4])
        return body


def _turns(message: Message) -> list[dict[str, Any]]:
    turn = {"role": message.role, "content": message.text}
    results = [{"role": "tool", "tool_call_id": call.id, "content": call.result} for call in message.tool_calls]
    return [turn | {"tool_calls": message.native}, *results] if results else [turn]


def _tool_call(call: dict[str, Any]) -> ToolCall:
    """Arguments that are not a JSON object reach the tool as none, and its complaint goes back to the model."""
    arguments: dict[str, Any] = {}
    with suppress(CallFailed):
        arguments = read_object(Reply(call["function"].get("arguments") or "{}"))
    return ToolCall(call["function"]["name"], arguments, id=call["id"])


def _usage(usage: dict[str, Any] | None) -> Usage | None:
    if not usage:
        return None
    details = usage.get("prompt_tokens_details") or {}
    cached = (details.get(name) or 0 for name in ("cached_tokens", "cache_write_tokens"))
    return Usage(usage["prompt_tokens"], usage["completion_tokens"], *cached)
