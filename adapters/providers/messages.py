"""The format of Anthropic's Messages API."""

from collections.abc import AsyncIterator, Mapping
from copy import deepcopy
from typing import Any

from nightforge.adapters.providers import faults
from nightforge.adapters.providers.content import content_of
from nightforge.adapters.providers.endings import ended
from nightforge.adapters.providers.target import Target
from nightforge.attachments import Attachment
from nightforge.models import Message, Reply, Request, Stream, Tool, ToolCall, Usage

_CACHED = {"cache_control": {"type": "ephemeral"}}


def body(target: Target, request: Request) -> dict[str, Any]:
    """The cache mark goes at the end of what all cases share."""
    messages = [turn for message in request.messages for turn in _turns(message)]
    sent = {"model": target.name, "messages": messages} | settings(target, request)
    if request.system:
        sent["system"] = [{"type": "text", "text": request.system, **_CACHED}]
    if request.tools:
        sent["tools"] = [
            {"name": t.name, "description": t.description, "input_schema": t.schema} for t in request.tools
        ]
        if request.tool_choice or not request.parallel_tool_calls:
            sent["tool_choice"] = _tool_choice(request)
    if request.messages[-1].tool_calls:
        messages[-1]["content"][-1] |= _CACHED
    elif len(messages) > 1 and (shared := messages[-2]["content"]):
        *earlier, last = [{"type": "text", "text": shared}] if isinstance(shared, str) else shared
        messages[-2]["content"] = [*earlier, last | _CACHED]
    if stops := [stop for stop in request.stop if stop.strip()]:  # white space alone is refused
        sent["stop_sequences"] = stops
    return sent


def settings(target: Target, request: Request) -> dict[str, Any]:
    """The part of a body that says how to reply. The API takes no temperature, and has no effort called `none`."""
    options, output = target.options, dict[str, Any]()
    sent: dict[str, Any] = {"max_tokens": request.max_tokens}
    if options.reasoning_effort == "none":
        sent["thinking"] = {"type": "disabled"}
    elif options.reasoning_effort:
        output["effort"] = options.reasoning_effort
    if options.thinking:
        sent["thinking"] = options.thinking
    if schema := target.reply_schema(request):
        output["format"] = {"type": "json_schema", "schema": schema}
    return sent | ({"output_config": output} if output else {}) | (options.extra_body or {})


def read(target: Target, message: Mapping[str, Any]) -> Reply:
    usage = _usage(message.get("usage"))
    if message.get("error"):
        raise faults.from_reply(target, message["error"], usage)
    blocks = message["content"]
    text, thinking = ("".join(b[kind] for b in blocks if b["type"] == kind) for kind in ("text", "thinking"))
    calls = tuple(ToolCall(b["name"], b["input"], id=b["id"]) for b in blocks if b["type"] == "tool_use")
    return ended(str(target), Reply(text, usage, False, calls, blocks, thinking), message.get("stop_reason"))


async def collect(events: AsyncIterator[Any], stream: Stream) -> dict[str, Any]:
    """Write a streamed reply as it comes, and return it as a whole message."""
    end, usage, thinking = dict[str, Any](), dict[str, Any](), ""
    async for event in events:
        counts = event.get("message", event).get("usage") or {}
        usage |= {name: number for name, number in counts.items() if number is not None}
        stream.write(event.get("delta", {}).get("text", ""))
        thinking += event.get("delta", {}).get("thinking", "")
        end = event["delta"] if event["type"] == "message_delta" else end
    content = [{"type": "thinking", "thinking": thinking}, {"type": "text", "text": stream.text}]
    return {"content": content, "stop_reason": end["stop_reason"], "usage": usage}


def _tool_choice(request: Request) -> dict[str, Any]:
    choice = request.tool_choice
    if choice == "none":
        return {"type": "none"}
    kind = {"type": "tool", "name": choice.name} if isinstance(choice, Tool) else {"type": "any" if choice else "auto"}
    return kind | ({} if request.parallel_tool_calls else {"disable_parallel_tool_use": True})


def _block(attachment: Attachment) -> dict[str, Any]:
    source = {"type": "base64", "media_type": attachment.media_type, "data": attachment.base64()}
    return {"type": "image" if attachment.pixels else "document", "source": source}


def _turns(message: Message) -> list[dict[str, Any]]:
    if message.written:
        return [deepcopy(message.written)]
    if not message.tool_calls:
        return [{"role": message.role, "content": content_of(message, "text", _block)}]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": call.result} for call in message.tool_calls]
    said = [{"type": "text", "text": message.text}] if message.text.strip() else []
    uses = [{"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments} for c in message.tool_calls]
    return [{"role": "assistant", "content": message.native or [*said, *uses]}, {"role": "user", "content": results}]


def _usage(usage: Mapping[str, Any] | None) -> Usage | None:
    """Anthropic's `input_tokens` leaves out the cached ones."""
    if not usage:
        return None
    read, written = usage.get("cache_read_input_tokens") or 0, usage.get("cache_creation_input_tokens") or 0
    thinking = (usage.get("output_tokens_details") or {}).get("thinking_tokens") or 0
    given = usage["input_tokens"] + read + written
    return Usage(
        given, usage["output_tokens"], read, written, reasoning_tokens=thinking, service_tier=usage.get("service_tier")
    )
