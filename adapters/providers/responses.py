"""The format of OpenAI's Responses API. Nothing is stored there, so each request carries the whole conversation."""

from collections.abc import AsyncIterator, Mapping
from typing import Any

from nightforge.adapters.providers import chat_completions, faults
from nightforge.adapters.providers.content import content_of
from nightforge.adapters.providers.endings import ended
from nightforge.adapters.providers.target import Target
from nightforge.attachments import Attachment
from nightforge.models import Message, Reply, Request, Stream

PATH = "/responses"
STREAMING = {"stream": True}
LEAST_LIMIT = 16


def body(target: Target, request: Request) -> dict[str, Any]:
    """This API has no stop sequences."""
    items = [item for message in request.messages for item in _items(message)]
    system = [{"role": "system", "content": request.system}] if request.system else []
    sent = {"model": target.name, "input": system + items} | settings(target, request)
    if request.tools:
        sent["include"] = ["reasoning.encrypted_content"]
        sent["tools"] = [{"type": "function", "strict": False} | chat_completions.function(t) for t in request.tools]
        sent |= chat_completions.tool_settings(request, lambda name: {"name": name})
    return sent


def settings(target: Target, request: Request) -> dict[str, Any]:
    """The part of a body that says how to reply."""
    sent: dict[str, Any] = chat_completions.settings(target, request) | {"store": False}
    sent["max_output_tokens"] = max(sent.pop(target.limit_name), LEAST_LIMIT)
    if effort := sent.pop("reasoning_effort", None):
        sent["reasoning"] = {"effort": effort}
    if form := sent.pop("response_format", None):
        sent["text"] = {"format": {"type": form["type"], **form.get("json_schema", {})}}
    return sent


def read(target: Target, response: Mapping[str, Any]) -> Reply:
    usage = chat_completions.read_usage(response.get("usage"), response.get("service_tier"), ("input", "output"))
    if response.get("error"):
        raise faults.from_reply(target, response["error"], usage)
    items = response["output"]
    parts = [part for item in items for part in (*(item.get("summary") or ()), *(item.get("content") or ()))]

    def text(*kinds: str) -> str:
        return "".join(part.get("text") or part.get("refusal") or "" for part in parts if part["type"] in kinds)

    calls = tuple(chat_completions.tool_call(i, i["call_id"]) for i in items if i["type"] == "function_call")
    reply = Reply(text("output_text"), usage, False, calls, items, text("summary_text", "reasoning_text"))
    reason = (response.get("incomplete_details") or {}).get("reason") or response.get("status")
    return ended(str(target), reply, reason, text("refusal"))


async def collect(events: AsyncIterator[Any], stream: Stream) -> Any:
    """Write a streamed reply as it comes, and return the whole response that ends it."""
    async for event in events:
        if event["type"] == "response.output_text.delta":
            stream.write(event["delta"])
        elif event["type"] in ("response.completed", "response.incomplete", "response.failed"):
            return event["response"]
        elif event["type"] == "error":
            return {"error": event.get("error") or event}
    raise ValueError("the stream ended before its response")


def _part(attachment: Attachment) -> dict[str, Any]:
    if attachment.pixels:
        return {"type": "input_image", "image_url": attachment.data_url(), "detail": "auto"}
    return {"type": "input_file", "filename": attachment.name, "file_data": attachment.data_url()}


def _items(message: Message) -> list[dict[str, Any]]:
    if message.written:
        return [message.written]
    if not message.tool_calls:
        return [{"role": message.role, "content": content_of(message, "input_text", _part)}]
    results = [{"type": "function_call_output", "call_id": c.id, "output": c.result} for c in message.tool_calls]
    if isinstance(message.native, list):
        return [*message.native, *results]
    # The turn came from a caller, or through Chat Completions before the model was found to need this API.
    written = chat_completions.calls_of(message)["tool_calls"]
    calls = [{"type": "function_call", "call_id": call["id"], **call["function"]} for call in written]
    said = [{"role": "assistant", "content": message.text}] if message.text else []
    return [*said, *calls, *results]
