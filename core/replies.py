"""Reading a model's structured reply."""

import re
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from nightforge.errors import CallFailed
from nightforge.models import Reply


def split_thinking(text: str) -> tuple[str, str]:
    """The reasoning that a model wrote first, and its answer.

    Some chat templates open the `<think>` block themselves, so that only its end is in the reply.
    """
    thinking, closed, answer = text.partition("</think>")
    if thinking.lstrip().startswith("<think>"):
        return thinking.lstrip().removeprefix("<think>").strip(), answer.lstrip()
    return (
        (thinking.strip(), answer.lstrip())
        if closed and "<think>" not in thinking and not _is_json(text)
        else ("", text)
    )


def without_thinking(text: str) -> str:
    """A reply's answer alone."""
    return split_thinking(text)[1]


def _is_json(text: str) -> bool:
    with suppress(ValueError):
        return from_json(text) is not None
    return False


def read_object(reply: Reply) -> dict[str, Any]:
    """The JSON object that is the whole reply, or its only fenced block. One quoted amid prose does not count."""
    if reply.truncated:
        raise CallFailed("the reply was cut off at its token limit")
    text = without_thinking(reply.text).strip()
    if not text.startswith("{") and len(parts := re.split(r"^```(?:json)?[ \t]*$", text, flags=re.MULTILINE)) == 3:
        text = parts[1]
    try:
        value = from_json(text)
    except ValueError:
        value = None
    if not isinstance(value, dict):
        raise CallFailed(f"the reply is not a JSON object: {text[:80]!r}")
    return value


def object_schema(**properties: Any) -> dict[str, Any]:
    """A schema in the strict form that every provider's structured output accepts."""
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
