"""Anthropic's Messages API."""

from __future__ import annotations

from typing import Any

import anthropic

from nightforge.adapters.providers import faults
from nightforge.adapters.providers.target import Target
from nightforge.errors import Transient
from nightforge.models import Message, Reply, Request, Stream, ToolCall, Usage

_CACHED = {"cache_control": {"type": "ephemeral"}}


class AnthropicModel:
    def __init__(self, target: Target, key: str | None, timeout: float) -> None:
        self._target = target
        # A placeholder keeps the SDK from finding a key by itself and sending it to a spec's own address.
        self._client = anthropic.AsyncAnthropic(
            api_key=key or "none", base_url=target.base_url, timeout=timeout, max_retries=0
        )

    async def complete(self, request: Request) -> Reply:
        try:
            message = await self._post(self._body(request), request.stream)
            text = "".join(block["text"] for block in message["content"] if block["type"] == "text")
            cut_off = message.get("stop_reason") in ("max_tokens", "model_context_window_exceeded")
            uses = [block for block in message["content"] if block["type"] == "tool_use"]
            calls = tuple(ToolCall(use["name"], use["input"], id=use["id"]) for use in uses)
            return Reply(text, _usage(message.get("usage")), cut_off, calls, message["content"])
        except anthropic.APIStatusError as error:
            key_name = self._target.key_name or "api_key_env"
            response = error.response
            if response.is_success:
                raise Transient(f"{self._target} broke off its reply", maybe_billed=True) from None
            raise faults.from_status(
                str(self._target), key_name, error.status_code, response.headers, response.text
            ) from None
        except anthropic.APIConnectionError as error:
            raise faults.from_transport(str(self._target), error) from None
        except (KeyError, TypeError, ValueError):
            raise faults.malformed(str(self._target)) from None

    async def close(self) -> None:
        await self._client.close()

    async def _post(self, body: dict[str, Any], stream: Stream | None) -> Any:
        """The plain post skips the typed method's per-field transforms, which halve the rate of a large run."""
        if not stream:
            return await self._client.post("/v1/messages", body=body, cast_to=object)
        body["stream"] = True
        events: Any = await self._client.post(
            "/v1/messages", body=body, cast_to=object, stream=True, stream_cls=anthropic.AsyncStream[object]
        )
        end, usage = dict[str, Any](), dict[str, Any]()
        async with events:
            if whole := await faults.unstreamed(events.response):
                return whole
            async for event in events:
                counts = event.get("message", event).get("usage") or {}
                usage |= {name: number for name, number in counts.items() if number is not None}
                stream.write(event.get("delta", {}).get("text", ""))
                end = event["delta"] if event["type"] == "message_delta" else end
        return {"content": [{"type": "text", "text": stream.text}], "stop_reason": end["stop_reason"], "usage": usage}

    def _body(self, request: Request) -> dict[str, Any]:
        """The cache mark goes at the end of what all cases share. The API takes no temperature."""
        messages = [turn for message in request.messages for turn in _turns(message)]
        body: dict[str, Any] = {"model": self._target.name, "max_tokens": request.max_tokens, "messages": messages}
        if request.system:
            body["system"] = [{"type": "text", "text": request.system, **_CACHED}]
        if request.tools:
            body["tools"] = [
                {"name": t.name, "description": t.description, "input_schema": t.schema} for t in request.tools
            ]
        if request.messages[-1].tool_calls:
            messages[-1]["content"][-1] |= _CACHED
        elif len(messages) > 1 and messages[-2]["content"]:
            messages[-2]["content"] = [{"type": "text", "text": messages[-2]["content"], **_CACHED}]
        if request.schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
        if stops := [stop for stop in request.stop if stop.strip()]:  # white space alone is refused
            body["stop_sequences"] = stops
        return body


def _turns(message: Message) -> list[dict[str, Any]]:
    if not message.tool_calls:
        return [{"role": message.role, "content": message.text}]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": call.result} for call in message.tool_calls]
    return [{"role": "assistant", "content": message.native}, {"role": "user", "content": results}]


def _usage(usage: dict[str, Any] | None) -> Usage | None:
    """Anthropic's `input_tokens` leaves out the cached ones."""
    if not usage:
        return None
    read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
    return Usage(usage["input_tokens"] + read + written, usage["output_tokens"], read, written)
