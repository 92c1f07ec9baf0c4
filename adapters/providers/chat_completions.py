"""The format of Chat Completions, which OpenAI and all compatible servers speak."""

import json
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import suppress
from typing import Any

from nightforge.adapters.providers import faults
from nightforge.adapters.providers.content import content_of
from nightforge.adapters.providers.endings import ended
from nightforge.adapters.providers.target import Target
from nightforge.attachments import Attachment
from nightforge.errors import CallFailed
from nightforge.models import Message, Reply, Request, Stream, Tool, ToolCall, Usage
from nightforge.replies import read_object

PATH = "/chat/completions"
STREAMING = {"stream": True, "stream_options": {"include_usage": True}}


def body(target: Target, request: Request) -> dict[str, Any]:
    """Prompt caching is automatic here, since what all cases share comes first."""
    system = [{"role": "system", "content": request.system}] if request.system else []
    messages = system + [turn for message in request.messages for turn in _turns(message)]
    sent = {"model": target.name, "messages": messages} | settings(target, request)
    if request.tools:
        sent["tools"] = [{"type": "function", "function": function(tool)} for tool in request.tools]
        sent |= tool_settings(request, lambda name: {"function": {"name": name}})
    if request.stop:
        sent["stop"] = list(request.stop[:4])
    return sent


def settings(target: Target, request: Request) -> dict[str, Any]:
    """The part of a body that says how to reply."""
    sent = {target.limit_name: request.max_tokens, **target.options.given}
    if request.temperature is not None:
        sent["temperature"] = request.temperature
    if request.schema:
        schema = {"name": "answer", "strict": True, "schema": request.schema}
        sent["response_format"] = {"type": "json_schema", "json_schema": schema}
    elif request.response_format:
        sent["response_format"] = request.response_format
    elif request.json_mode:
        sent["response_format"] = {"type": "json_object"}
    return sent


def function(tool: Tool) -> dict[str, Any]:
    strict = {"strict": True} if tool.strict else {}
    return {"name": tool.name, "description": tool.description, "parameters": tool.schema} | strict


def tool_settings(request: Request, naming: Callable[[str], dict[str, Any]]) -> dict[str, Any]:
    """Which tools the model may call, where that is not the default. `naming` is how the API names one."""
    sent: dict[str, Any] = {} if request.parallel_tool_calls else {"parallel_tool_calls": False}
    if choice := request.tool_choice:
        sent["tool_choice"] = {"type": "function", **naming(choice.name)} if isinstance(choice, Tool) else choice
    return sent


def written_call(call: ToolCall) -> dict[str, Any]:
    arguments = json.dumps(dict(call.arguments), ensure_ascii=False)
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": arguments}}


def calls_of(message: Message) -> dict[str, Any]:
    """The part of an assistant's turn that holds its tool calls."""
    return message.native or {"tool_calls": list(map(written_call, message.tool_calls))}


def read(target: Target, completion: Mapping[str, Any]) -> Reply:
    usage = read_usage(completion.get("usage"), completion.get("service_tier"))
    if error := completion.get("error") or completion["choices"][0].get("error"):
        raise faults.from_reply(target, error, usage)
    choice = completion["choices"][0]
    message = choice.get("message") or {}
    native = message.get("tool_calls") or []
    calls = tuple(tool_call(call["function"], call["id"]) for call in native)
    turn = {key: message[key] for key in ("tool_calls", "reasoning_content", "reasoning_details") if message.get(key)}
    reply = Reply("" + (message.get("content") or ""), usage, False, calls, turn if calls else None, _thought(message))
    if not message and not choice["finish_reason"]:
        raise faults.malformed(str(target))
    return ended(str(target), reply, choice.get("finish_reason"), message.get("refusal"))


async def collect(chunks: AsyncIterator[Any], stream: Stream) -> dict[str, Any]:
    """Write a streamed reply as it comes, and return it as a whole completion."""
    whole, end, refusal, reasoning = dict[str, Any](), dict[str, Any](), "", ""
    async for chunk in chunks:
        whole |= {key: chunk[key] for key in ("usage", "service_tier", "error") if chunk.get(key)}
        for choice in chunk.get("choices") or ():
            delta = choice.get("delta") or {}
            stream.write(delta.get("content") or "")
            refusal, reasoning = refusal + (delta.get("refusal") or ""), reasoning + _thought(delta)
            end = choice if choice.get("finish_reason") else end
    message = {"content": stream.text, "refusal": refusal, "reasoning": reasoning}
    return (
        whole
        if "error" in whole
        else whole | {"choices": [{"message": message, "finish_reason": end["finish_reason"]}]}
    )


def tool_call(function: Mapping[str, Any], id_: str) -> ToolCall:
    """Arguments that are not a JSON object reach the tool as none, and its complaint goes back to the model."""
    arguments: dict[str, Any] = {}
    with suppress(CallFailed):
        arguments = read_object(Reply(function.get("arguments") or "{}"))
    return ToolCall(function["name"], arguments, id=id_)


def read_usage(
    usage: Mapping[str, Any] | None, tier: str | None, names: tuple[str, str] = ("prompt", "completion")
) -> Usage | None:
    """Some servers leave reasoning out of the output tokens, and count it only in the total or in the details."""
    if not usage:
        return None
    given, made = (usage[f"{name}_tokens"] for name in names)
    cached, details = (usage.get(f"{name}_tokens_details") or {} for name in names)
    reasoning = details.get("reasoning_tokens") or usage.get("reasoning_tokens") or 0
    apart = max(0, (usage.get("total_tokens") or 0) - given - made) or (reasoning if reasoning > made else 0)
    read, written = (cached.get(name) or 0 for name in ("cached_tokens", "cache_write_tokens"))
    return Usage(
        given,
        made + apart,
        read,
        written,
        reasoning_tokens=apart or reasoning,
        reasoning_apart=bool(apart),
        service_tier=tier,
    )


def _thought(message: Mapping[str, Any]) -> str:
    return str(message.get("reasoning_content") or message.get("reasoning") or "")


def _part(attachment: Attachment) -> dict[str, Any]:
    if attachment.pixels:
        return {"type": "image_url", "image_url": {"url": attachment.data_url()}}
    return {"type": "file", "file": {"filename": attachment.name, "file_data": attachment.data_url()}}


def _turns(message: Message) -> list[dict[str, Any]]:
    turn = message.written or {"role": message.role, "content": content_of(message, "text", _part)}
    results = [{"role": "tool", "tool_call_id": call.id, "content": call.result} for call in message.tool_calls]
    return [turn | calls_of(message), *results] if results else [turn]
