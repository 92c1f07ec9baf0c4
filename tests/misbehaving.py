"""A loopback model with the habits of real providers, which keeps the true bill of what it served.

Each behaviour is a function of one `Call`. It changes the call's outcome, or raises `Rejected`.
"""

import asyncio
import json
import random
import re
from dataclasses import dataclass

from loopback import Models, Use
from server import _texts

CHAT, RESPONSES, MESSAGES = "/chat/completions", "/responses", "/messages"


class Rejected(Exception):
    """An error in place of a reply. `code` is its status unless that is given."""

    def __init__(self, code, message, status=None, **fields):
        self.status, self.body = status or code, {"error": {"code": code, "message": message, **fields}}


@dataclass
class Call:
    """One request, and what it is about to be answered with."""

    api: str
    request: dict
    role: str
    prompt: str
    input_tokens: int = 50
    output_tokens: int = 10
    thinking_tokens: int = 0
    uncapped_tokens: int = 0
    cache_write_tokens: int = 0
    tier: str = "default"
    ending: str = "stop"
    spent_limit_is_an_error: bool = False

    @property
    def limit(self):
        return next(
            self.request[k] for k in ("max_tokens", "max_completion_tokens", "max_output_tokens") if k in self.request
        )


def refuses(call):
    """`stop_reason: refusal` in anthropic/types/stop_reason.py; `refusal` in openai's ChatCompletionMessage."""
    call.ending = "refusal"


def filters_output(call):
    """`finish_reason: content_filter` in openai's ChatCompletion, and in `incomplete_details` of its Response."""
    call.ending = "refusal" if call.api == MESSAGES else "content_filter"


def filters_input(call):
    """Azure OpenAI's content filter, which answers 400."""
    raise Rejected("content_filter", "The prompt triggered the content management policy.", 400)


def flags_input(call):
    """OpenRouter's 403 for moderation: openrouter.ai/docs/errors."""
    raise Rejected(403, "This model requires moderation", metadata={"reasons": ["violence"], "flagged_input": "..."})


def breaks_off(call):
    """OpenRouter's `finish_reason: error`; `schema_enforcement_failed` in anthropic/types/message.py."""
    call.ending = "schema_enforcement_failed" if call.api == MESSAGES else "error"


def is_rate_limited(call):
    """The 429 of any provider, with Retry-After."""
    raise Rejected(429, "Slow down")


def is_rate_limited_inside_a_200(call):
    """OpenRouter, once it has begun to answer: openrouter.ai/docs/errors."""
    raise Rejected(429, "Rate limit exceeded upstream", 200)


def has_too_much_in_flight(call):
    """OpenRouter's 402 with Retry-After: openrouter.ai/docs/api_reference/errors."""
    raise Rejected(402, "Wait for running requests to settle")


def thinks(tokens):
    """Thinking counts toward the output limit: anthropic/types/thinking_config_param.py, and openai's Response."""
    return lambda call: setattr(call, "thinking_tokens", tokens)


def reports_a_spent_limit_as_400(call):
    """OpenAI's reasoning models on Chat Completions, in the words that litellm passes on."""
    call.spent_limit_is_an_error = call.api == CHAT


def counts_reasoning_apart(tokens):
    """xAI's total is prompt + completion + reasoning. Here no limit covers the reasoning."""
    return lambda call: setattr(call, "uncapped_tokens", tokens * (call.api == CHAT))


def uses_the_priority_tier(call):
    """A project's default tier needs no asking: `service_tier` in openai/types/chat/completion_create_params.py."""
    call.tier = "default" if call.api == MESSAGES else "priority"


def writes_the_cache(call):
    """`cache_creation_input_tokens` in anthropic/types/usage.py, at 1.25 times the input price."""
    call.cache_write_tokens = 40 * (call.api == MESSAGES)


def refuses_temperature(call):
    """OpenAI's reasoning models, by the docstrings of the openai SDK."""
    if "temperature" in call.request:
        raise Rejected("unsupported_value", "Unsupported value: 'temperature' must be the default.", 400)


def refuses_max_tokens(call):
    """As OpenAI's reasoning models do."""
    if call.api == CHAT and "max_tokens" in call.request:
        raise Rejected("unsupported_parameter", "'max_tokens' is not supported. Use 'max_completion_tokens'.", 400)


def refuses_effort(call):
    """A model without that level of effort: livekit/agents pull request 7169."""
    if "reasoning_effort" in call.request:
        raise Rejected("unsupported_value", "'reasoning_effort' does not support that value with this model.", 400)


def refuses_json_schema(call):
    """As DeepSeek does."""
    if call.request.get("response_format", {}).get("type") == "json_schema":
        raise Rejected("invalid_request_error", "This response_format type is unavailable now", 400)


def takes_simple_schemas(call):
    """Claude: the keywords that anthropic/lib/_parse/_transform.py moves out of a schema."""
    if '"maximum"' in json.dumps(call.request.get("output_config")):
        raise Rejected(400, "output_config.format.schema: For 'integer' type, property 'maximum' is not supported")


def takes_no_images(call):
    """A text model behind Chat Completions."""
    if '"image_url"' in json.dumps(call.request):
        raise Rejected(400, "Invalid content type. image_url is only supported by certain models.")


def takes_tools_only_in_responses(call):
    """GPT-5.6 and later: litellm pull request 34569."""
    if call.api == CHAT and call.request.get("tools") and call.request.get("reasoning_effort") != "none":
        raise Rejected(None, "Function tools with reasoning_effort are not supported. Use /v1/responses.", 400)


def has_only_responses(call):
    """The models that openai/types/shared/responses_model.py adds to the chat models."""
    if call.api == CHAT:
        raise Rejected(None, "This model is only supported in v1/responses and not in v1/chat/completions.", 404)


def checks_tool_names(call):
    """The pattern in openai/types/shared/function_definition.py."""
    if not all(re.fullmatch(r"[\w-]{1,64}", t.get("function", t)["name"]) for t in call.request.get("tools", ())):
        raise Rejected("invalid_value", "A tool's name does not match the pattern.", 400)


def when(condition, behaviour):
    return lambda call: condition(call) and behaviour(call)


def once(behaviour):
    turns = iter([True])
    return when(lambda call: next(turns, False), behaviour)


def sometimes(share, behaviour, seed):
    dice = random.Random(seed)
    return when(lambda call: dice.random() < share, behaviour)


class Misbehaving(Models):
    """Speaks Messages (also at Bedrock's and Vertex's paths), Chat Completions and Responses."""

    def __init__(self):
        super().__init__()
        self.behaviours, self.served, self.rejected = [], [], []
        self.price = 3, 15
        """Dollars per million tokens in and out. The priority tier costs twice that."""
        self.bill, self.cut_off = 0.0, 0

    async def _route(self, path, body):
        self.paths.append(path)
        request = json.loads(body)
        *earlier, prompt = _texts([request.get("system"), request.get("messages") or _inputs(request)])
        system = "\n".join(earlier)
        role = {"You grade o": "judge", "You improve": "proposer", "This is a c": "probe"}.get(system[:11], "agent")
        call = Call(next((api for api in (CHAT, RESPONSES) if path.endswith(api)), MESSAGES), request, role, prompt)
        try:
            for behaviour in self.behaviours:
                behaviour(call)
        except Rejected as error:
            self.rejected.append(call)
            return error.status, error.body
        self.requests[role].append(request)
        self.served.append(call)
        if call.thinking_tokens + call.output_tokens > call.limit:
            call.ending, call.thinking_tokens, call.output_tokens, answer = "length", call.limit, 0, ""
            self.cut_off += 1
        elif role == "agent":
            answer = self.agent(system, prompt)
        elif role == "probe":
            answer = json.dumps(self.probe(request))
        else:
            answer = self.judge({"messages": prompt}) if role == "judge" else json.dumps(self._next_edit())
        made = call.output_tokens + call.thinking_tokens + call.uncapped_tokens
        cost = (call.input_tokens + 0.25 * call.cache_write_tokens) * self.price[0] + made * self.price[1]
        self.bill += cost * (2 if call.tier == "priority" else 1) / 1e6
        await asyncio.sleep(self.latency)
        if call.ending == "length" and call.spent_limit_is_an_error:
            return 400, Rejected(400, "Could not finish because max_tokens or model output limit was reached.").body
        answer = (
            answer if call.ending == "stop" else "" if call.ending in ("refusal", "content_filter", "length") else "Rep"
        )
        return 200, {"id": "r", "model": request.get("model")} | _FORMATS[call.api](call, answer)

    async def _send(self, writer, status, reply):
        data, wait = json.dumps(reply).encode(), "retry-after: 0.05\r\n" * (status in (402, 429))
        head = f"HTTP/1.1 {status} -\r\ncontent-type: application/json\r\n{wait}content-length: {len(data)}\r\n\r\n"
        writer.write(head.encode() + data)
        await writer.drain()

    async def _stream(self, writer, reply):
        if "output" not in reply:
            return await (self._send(writer, 200, reply) if "error" in reply else super()._stream(writer, reply))
        words = re.findall(r"\s*\S+", "".join(_texts(reply["output"])))
        events = [{"type": "response.output_text.delta", "delta": word} for word in words]
        events.append({"type": f"response.{reply['status']}", "response": reply})
        data = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
        writer.write(
            b"HTTP/1.1 200 -\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n" % len(data) + data
        )
        return await writer.drain()


def _inputs(request):
    return [item.get("output") or item for item in request["input"]]


def _message(call, answer):
    content = [{"type": "thinking", "thinking": "Hmm.", "signature": "s"}] * bool(call.thinking_tokens)
    if isinstance(answer, Use):
        content.append({"type": "tool_use", "id": "t1", "name": answer.name, "input": answer.arguments})
    elif answer:
        content.append({"type": "text", "text": answer})
    usage = {
        "input_tokens": call.input_tokens - call.cache_write_tokens,
        "cache_creation_input_tokens": call.cache_write_tokens,
        "output_tokens": call.output_tokens + call.thinking_tokens,
    }
    reason = {"stop": "end_turn", "length": "max_tokens"}.get(call.ending, call.ending)
    return {"type": "message", "role": "assistant", "content": content, "stop_reason": reason, "usage": usage}


def _chat(call, answer):
    message = {"role": "assistant", "content": answer if isinstance(answer, str) else None}
    if isinstance(answer, Use):
        function = {"name": answer.name, "arguments": json.dumps(answer.arguments)}
        message["tool_calls"] = [{"id": "t1", "type": "function", "function": function}]
    if call.ending == "refusal":
        message |= {"content": None, "refusal": "I cannot help with that."}
    made = call.output_tokens + call.thinking_tokens
    usage = {"prompt_tokens": call.input_tokens, "completion_tokens": made}
    usage["total_tokens"] = call.input_tokens + made + call.uncapped_tokens
    usage["completion_tokens_details"] = {"reasoning_tokens": call.thinking_tokens}
    choice = {"index": 0, "message": message, "finish_reason": call.ending.replace("refusal", "stop")}
    return {"object": "chat.completion", "created": 0, "choices": [choice], "usage": usage, "service_tier": call.tier}


def _response(call, answer):
    output = [{"type": "reasoning", "id": "rs", "summary": [], "encrypted_content": "sealed"}]
    if isinstance(answer, Use):
        arguments = json.dumps(answer.arguments)
        output.append({"type": "function_call", "call_id": "t1", "name": answer.name, "arguments": arguments})
    elif answer or call.ending == "refusal":
        part = (
            {"type": "output_text", "text": answer, "annotations": []}
            if answer
            else {"type": "refusal", "refusal": "No."}
        )
        output.append({"type": "message", "id": "m", "role": "assistant", "status": "completed", "content": [part]})
    made = call.output_tokens + call.thinking_tokens
    usage = {"input_tokens": call.input_tokens, "output_tokens": made, "total_tokens": call.input_tokens + made}
    usage["output_tokens_details"] = {"reasoning_tokens": call.thinking_tokens}
    response = {
        "object": "response",
        "status": "completed",
        "output": output,
        "usage": usage,
        "service_tier": call.tier,
    }
    if reason := {"length": "max_output_tokens", "content_filter": "content_filter"}.get(call.ending):
        return response | {"status": "incomplete", "incomplete_details": {"reason": reason}}
    if call.ending == "error":
        return response | {"status": "failed", "error": {"code": "server_error", "message": "It broke."}}
    return response


_FORMATS = {MESSAGES: _message, CHAT: _chat, RESPONSES: _response}
