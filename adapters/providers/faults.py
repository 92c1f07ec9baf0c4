"""What an HTTP error from a model server means: try again, give up this call, or give up."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

from nightforge.adapters.providers.target import Target
from nightforge.environment import scrub
from nightforge.errors import AgentFailed, BadInput, CallFailed, NightforgeError, Transient, Unfinished
from nightforge.models import Usage
from nightforge.text import one_line

# Both providers report a spent quota as 429, the same status as a passing rate limit; Anthropic also uses 400.
_SPENT = re.compile(
    r"insufficient_quota|(spend|usage|[Bb]udget|[Kk]ey)[_ ]limit|credit[_ ]balance|budget_exceeded"
    r"|billing_(not_active|hard_limit|error)"
)
_FILTERED = re.compile(
    r"content[_ ]?(filter|policy|management policy|exists risk)|ResponsibleAIPolicy|flagged|requires moderation"
    r"|(bio|cyber)_policy|policy_violation|blocked by .{0,30}guardrail|request blocked",
    re.IGNORECASE,
)
_LIMIT_SPENT = re.compile(r"output limit was reached|max_tokens_exceeded")
_UNSUPPORTED = r"(?=.*(support|deprecated|allowed|permitted|unknown|unrecognized))"
_FORMAT = r"response_format|json_schema|json_object|(output_config|text)\.format|output format|structured output"
_SETTINGS = {
    name: re.compile(pattern, re.IGNORECASE | re.DOTALL)
    for names, pattern in {
        ("chat", "openai_api"): r"v1/responses|responses api|not a chat model|chatCompletion operation does not work",
        ("max_tokens",): r"use .?max_completion_tokens",
        ("temperature",): rf"\A{_UNSUPPORTED}.*temperature",
        ("json_schema", "json_object", "response_format", "schema_keywords"): _FORMAT,
        ("reasoning_effort",): r"effort|thinking\.type\.disabled",
        ("thinking",): r"thinking",
        ("service_tier",): r"service.tier|\bflex\b",
        ("tools",): r"tool_choice|tools[.\[]\d|schema for function",
        ("attachments",): r"\A(?=.*(support|unknown variant|not a multimodal))"
        r".*\b(images?|image_url|input_image|vision|multimodal|pdfs?|documents?|file|content type)\b",
    }.items()
    for name in names
}
_STATUS_OF_CODE = {
    "rate_limit_exceeded": 429,
    "rate_limit_error": 429,
    "insufficient_quota": 429,
    "invalid_prompt": 400,
}


class SettingRefused(CallFailed):
    """The server refused a request, and named these of its settings."""

    def __init__(self, message: str, settings: frozenset[str] = frozenset()) -> None:
        super().__init__(message)
        self.settings = settings


class AttachmentRefused(BadInput):
    """The server says that its model takes no images, or no PDFs."""


class LimitSpent(AgentFailed):
    """The reply ran into its token limit, which the server reports as an error."""


def from_response(target: Target, response: Any) -> NightforgeError:
    return from_status(
        str(target), target.key_name or "api_key_env", response.status_code, response.headers, response.text
    )


def from_reply(target: Target, error: Any, usage: Usage | None) -> NightforgeError:
    """An error object inside a reply with status 200. Its code says which status it stands for."""
    code = str(error.get("code") or error.get("type")) if isinstance(error, dict) else ""
    body = json.dumps({"error": error})
    status = int(code) if code.isdecimal() else _STATUS_OF_CODE.get(code, 400 if _FILTERED.search(body) else 500)
    status = status if 400 <= status < 600 else 500
    fault = from_status(str(target), target.key_name or "api_key_env", status, {}, body)
    if isinstance(fault, CallFailed):
        fault.usage = usage
        fault.maybe_billed |= status >= 500 or bool(usage and usage.output_tokens)
    return fault


def from_status(model: str, key_name: str, status: int, headers: Mapping[str, str], body: str) -> NightforgeError:
    said, wait = f"{model} answered {status}: {one_line(scrub(body))}", _retry_after(headers)
    complaint = _complaint(body)
    if status == 402 and (wait is not None or "in_flight_budget" in body):  # OpenRouter, until running calls settle
        return Transient(said, wait)
    if status in (400, 403) and _FILTERED.search(complaint):
        return AgentFailed(f"the provider's content filter stopped the request. {said}", "output" in complaint.lower())
    if status == 402 or (status in (400, 403, 429) and _SPENT.search(body)):
        return Unfinished(f"{said}\nThe account's quota is spent. Raise its limit, then run the same command again.")
    if status in (401, 403):
        return Unfinished(f"{said}\nThe key was refused. Check {key_name}.")
    if status == 400 and _LIMIT_SPENT.search(body):
        return LimitSpent(f"the model spent all its tokens before it answered. {said}", maybe_billed=True)
    named = frozenset(name for name, pattern in _SETTINGS.items() if pattern.search(complaint))
    if (status in (400, 422, 501) and named) or (status == 404 and "chat" in named):
        return SettingRefused(said, named)
    if status == 404:
        return BadInput(f"{said}\nCheck the model's name and the server's address.")
    if status in (408, 409, 429) or status >= 500:
        # A gateway that gave up waiting says nothing of whether the model behind it finished.
        return Transient(said, wait, maybe_billed=status in (504, 524))
    return CallFailed(said)


def from_transport(model: str, error: Exception) -> Transient:
    cause = type(error.__cause__ or error).__name__
    never_sent = {cause, type(error).__name__} & {"ConnectError", "ConnectTimeout", "PoolTimeout"}
    return Transient(f"{model} did not answer ({cause})", maybe_billed=not never_sent)


def malformed(model: str) -> Transient:
    return Transient(f"{model} sent a reply that is not in its API's format", maybe_billed=True)


async def unstreamed(response: Any) -> Any:
    """The whole reply of a server that was asked to stream and does not."""
    return "json" in response.headers.get("content-type", "") and json.loads(await response.aread())


def _complaint(body: str) -> str:
    """An error's text, without the copy of the request that servers built on pydantic add as `input`."""
    with suppress(ValueError, RecursionError):
        return json.dumps(json.loads(body, object_hook=lambda part: part | {"input": None}))
    return body


def _retry_after(headers: Mapping[str, str]) -> float | None:
    with suppress(KeyError, ValueError):
        return float(headers["retry-after-ms"]) / 1000
    with suppress(KeyError, ValueError):
        return float(headers["retry-after"])
    with suppress(KeyError, ValueError):
        return parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time()
    return None
