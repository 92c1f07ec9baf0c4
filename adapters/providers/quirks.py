"""What a model's replies and refusals have shown about it, kept in `.nightforge/models/` for later commands."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from nightforge.adapters.providers.faults import AttachmentRefused, SettingRefused
from nightforge.adapters.providers.target import Target
from nightforge.errors import BadInput, Transient
from nightforge.files import digest, write_atomically
from nightforge.models import Reply, Request
from nightforge.stores.project import Project

log = logging.getLogger("nightforge.progress")


class Quirks(BaseModel):
    """How one model at one address behaves."""

    refuses: set[str] = set()
    """Of `chat` (Chat Completions), `max_tokens` (by that name), `temperature`, `json_schema`, `json_object`, and
    `schema_keywords` (all of JSON Schema in a `response_format`)."""
    thinks: bool | None = None
    """None until it has replied."""
    uncapped_tokens: int = 0
    """The most output tokens of one reply that its token limit may not have covered."""


class QuirkStore:
    """Learns each model's quirks, and fits requests to them. Processes share it, since every use reads the file."""

    def __init__(self, project: Project) -> None:
        self._project = project

    def of(self, target: Target) -> Quirks:
        try:
            return Quirks.model_validate_json((self._project.root / ".nightforge/models" / _file(target)).read_bytes())
        except OSError, ValueError:
            return Quirks()

    def thinks(self, target: Target) -> bool:
        return target.thinks or bool(self.of(target).thinks)

    def takes_temperature(self, target: Target) -> bool:
        return target.sdk != "anthropic" and "temperature" not in self.of(target).refuses

    def fit(self, target: Target, request: Request) -> tuple[Target, Request]:
        """The call without what the model is known to refuse. A refused schema moves into the system prompt."""
        refuses = self.of(target).refuses
        if "chat" in refuses and not target.openai_api:
            target = replace(target, openai_api="responses")
        if "max_tokens" in refuses:
            target = replace(target, refuses_max_tokens=True)
        if "temperature" in refuses:
            request = replace(request, temperature=None)
        if "schema_keywords" in refuses:
            request = _with_simple_schema(target, request)
        if request.schema and "json_schema" in refuses:
            system = f"{request.system}\n\nYour reply must follow this JSON schema: {json.dumps(request.schema)}"
            json_mode = target.sdk == "openai" and "json_object" not in refuses
            request = replace(request, system=system, schema=None, json_mode=json_mode)
        return target, request

    @contextmanager
    def learning(self, target: Target, request: Request) -> Iterator[None]:
        """Around one attempt. A refusal that `fit` can get round is retried, and one of the owner's choice is final."""
        try:
            yield
        except SettingRefused as error:
            on_chat = target.sdk == "openai" and target.openai_api != "responses"
            avoidable = {
                "chat": on_chat and not target.openai_api,
                "max_tokens": on_chat and target.limit_name == "max_tokens",
                "temperature": request.temperature is not None,
                "json_schema": bool(request.schema),
                "json_object": request.json_mode,
                "schema_keywords": _with_simple_schema(target, request) != request,
            }
            if found := next((name for name, sent in avoidable.items() if sent and name in error.settings), None):
                if self._update(target, refuses={found}) and found == "temperature":
                    log.warning(temperature_note(target))
                raise Transient(str(error)) from None
            if request.attachments and "attachments" in error.settings:
                names = ", ".join(attachment.name for attachment in request.attachments[:3])
                raise AttachmentRefused(f"{error}\nIt cannot take {names}. Choose a model that can.") from None
            chosen = {*target.options.given, *(["openai_api"] if on_chat else [])} & error.settings
            if chosen and not request.tool_choice:  # which a caller set, and which thinking rules out
                raise BadInput(f"{error}\nIt refuses the setting {min(chosen)}. Change or remove it.") from None
            raise

    def observe(self, target: Target, request: Request, reply: Reply) -> None:
        usage, limit = reply.usage, request.max_tokens or 0
        apart = usage.reasoning_tokens if usage and usage.reasoning_apart else 0
        unseen = reply.truncated and not reply.text and not reply.tool_calls
        thinks = bool(reply.reasoning or (usage and usage.reasoning_tokens) or unseen or "</think>" in reply.text)
        thinks = thinks or reply.text.lstrip().startswith("<think>")
        if thinks or not reply.failure:
            self._update(target, thinks=thinks, uncapped_tokens=max(apart, usage.output_tokens - limit if usage else 0))

    def _update(self, target: Target, **seen: Any) -> bool:
        """Add what was seen. Returns whether any of it is new."""

        def merged(known: Quirks, new: Quirks) -> Quirks:
            return Quirks(
                refuses=known.refuses | new.refuses,
                thinks=known.thinks if new.thinks is None else known.thinks or new.thinks,
                uncapped_tokens=max(known.uncapped_tokens, new.uncapped_tokens),
            )

        if merged(known := self.of(target), new := Quirks(**seen)) == known:
            return False
        with self._project.lock("models"):
            quirks = merged(known := self.of(target), new)
            write_atomically(self._project.state("models") / _file(target), quirks.model_dump_json().encode())
        return quirks != known


def _with_simple_schema(target: Target, request: Request) -> Request:
    """Claude takes a subset of JSON Schema. Its SDK closes each object, and moves other keywords to descriptions."""
    if target.sdk == "anthropic" and not request.schema and (schema := target.reply_schema(request)):
        from anthropic import transform_schema

        with suppress(ValueError, TypeError, AttributeError):  # the server says what is wrong with such a schema
            if (simple := transform_schema(dict(schema))) != schema:
                return replace(request, response_format={"type": "json_schema", "json_schema": {"schema": simple}})
    return request


def temperature_note(target: Target) -> str:
    return f"{target} takes no temperature, so that setting is left out."


def _file(target: Target) -> str:
    return f"{digest(target.identity)}.json"
